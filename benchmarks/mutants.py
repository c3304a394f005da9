"""How many small faults in the core do its unit tests catch? Needs mutmut and `os.fork`.

    python benchmarks/mutants.py --sample 300 --seed 1

The mutants are mutmut's, with properties included. The tests are imported once. Each mutant then
runs in a fork, against only the tests that reach its line, until one fails.
"""

import argparse
import ast
import difflib
import gc
import math
import os
import pickle
import re
import signal
import sys
import time
import traceback
from collections import defaultdict
from pathlib import Path
from random import Random
from types import FunctionType
from typing import NamedTuple

import libcst
import pytest
from _pytest.runner import runtestprotocol
from mutmut.mutation.file_mutation import create_mutations

ROOT = Path(__file__).resolve().parents[1]
CORE = ROOT / "scrapy_proxycool" / "core"
TESTS = ROOT / "tests" / "unit" / "core"
LOOP_SECONDS = 2  # of CPU, beyond a test's usual time, after which a mutant is taken to loop


class Mutant(NamedTuple):
    path: Path
    line: int
    mutation: object

    @property
    def function(self):
        return self.mutation.contained_by_top_level_function

    @property
    def mutated(self):
        return self.function.deep_replace(self.mutation.original_node, self.mutation.mutated_node)

    def apply(self, function):
        """Swap the function's code in place, so that every reference to it is mutated too."""
        name = self.function.name.value
        namesakes = FUNCTIONS[str(self.path)][name]
        original = namesakes[max(line for line in namesakes if line <= self.line)]
        # Within a class, so that super() compiles as it does in the original.
        holder = libcst.ClassDef(libcst.Name("Holder"), libcst.IndentedBlock([function]))
        scope = dict(original.__globals__)
        exec(f"from __future__ import annotations\n{_code(holder)}", scope)
        for part in ("__code__", "__defaults__", "__kwdefaults__"):
            setattr(original, part, getattr(vars(scope["Holder"])[name], part))

    def __str__(self):
        lines = difflib.ndiff(_code(self.function).splitlines(), _code(self.mutated).splitlines())
        changed = " ".join(line[1:].strip() for line in lines if line.startswith("+"))
        return f"{self.path.relative_to(CORE)}:{self.line}: {changed or '(removed)'}"


FUNCTIONS = defaultdict(lambda: defaultdict(dict))  # the live ones, by file, name and first line


def _code(node):
    return libcst.Module([]).code_for_node(node)


def mutants_of(path):
    # mutmut passes over decorated functions, which it cannot swap. `Mutant.apply` can.
    source = re.sub(r"@(property|contextmanager|classmethod)\n", "#\n", path.read_text())
    for mutation in create_mutations(str(path), source)[1]:
        function = mutation.contained_by_top_level_function
        if isinstance(function, libcst.FunctionDef) and mutation.source_span:
            yield Mutant(path, mutation.source_span.start_line, mutation)


def lines_around(mutant):
    """Those of its statement, since a trace does not stop at every line of a long one."""
    holders = (
        node
        for node in ast.walk(ast.parse(mutant.path.read_text()))
        if isinstance(node, ast.stmt) and node.lineno <= mutant.line <= node.end_lineno
    )
    statement = max(holders, key=lambda node: node.lineno)
    return range(statement.lineno, statement.end_lineno + 1)


def in_fork(function, *arguments):
    """The function's result, or None if its process died."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            with os.fdopen(writer, "wb") as pipe:
                pipe.write(pickle.dumps(function(*arguments)))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        result = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(result) if result else None


def passes(test):
    return not any(report.failed for report in runtestprotocol(test, log=False))


def trace(tests):
    """The seconds that each test takes, and the lines of the core that it reaches."""
    found = []

    def on_line(frame, event, argument):
        lines.add((frame.f_code.co_filename, frame.f_lineno))
        return on_line

    for test in tests:
        lines, started = set(), time.process_time()
        sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename in FUNCTIONS else None)
        if not passes(test):
            print(f"{test.nodeid} fails without any mutant", flush=True)
            return None
        sys.settrace(None)
        found.append((time.process_time() - started, lines))
    return found


def survives(mutant, timed_tests):
    try:
        mutant.apply(mutant.mutated)
    except Exception:
        return True  # no test has caught it
    for seconds, test in timed_tests:
        signal.setitimer(signal.ITIMER_PROF, seconds + LOOP_SECONDS)
        if not passes(test):
            return False
    return True


def swapping_is_harmless(mutants, tests):
    """Or a fault of this script's would pass for a mutant that was caught."""
    for mutant in {mutant.function: mutant for mutant in mutants}.values():
        mutant.apply(mutant.function)
    failing = [test.nodeid for test in tests if not passes(test)]
    print(*failing, sep="\n", flush=True)
    return not failing


class Run:
    """A pytest plugin that takes over once the tests are collected."""

    def __init__(self, mutants):
        self.mutants = mutants
        self.survivors = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item, call):
        """Quicker than pytest's own report, which would format the traceback."""
        outcome = "failed" if call.excinfo else "passed"
        return pytest.TestReport(item.nodeid, item.location, {}, outcome, None, call.when)

    def pytest_runtestloop(self, session):
        for each in gc.get_objects():
            if type(each) is FunctionType and each.__code__.co_filename.startswith(str(CORE)):
                code = each.__code__
                FUNCTIONS[code.co_filename][code.co_name][code.co_firstlineno] = each
        gc.freeze()
        if session.testsfailed or not (traces := in_fork(trace, session.items)):
            pytest.exit("the tests must pass first")
        if not in_fork(swapping_is_harmless, self.mutants, session.items):
            pytest.exit("the tests fail even when functions are swapped for themselves")
        tests = sorted(zip(traces, session.items, strict=True), key=lambda each: each[0][0])
        for mutant in self.mutants:
            lines = {(str(mutant.path), line) for line in lines_around(mutant)}
            reaching = [(seconds, test) for (seconds, seen), test in tests if lines & seen]
            if in_fork(survives, mutant, reaching):
                self.survivors.append(mutant)
                print(mutant, "" if reaching else "(not reached)", flush=True)
        return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path, help="the default is all of the core")
    parser.add_argument("--sample", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    paths = sorted(path.resolve() for path in options.files or CORE.rglob("*.py"))
    os.chdir(ROOT)
    mutants = [mutant for path in paths for mutant in mutants_of(path)]
    sample = Random(options.seed).sample(mutants, min(options.sample, len(mutants)))
    run = Run(sorted(sample, key=lambda mutant: mutant[:2]))
    arguments = ["-n0", "-q", "--no-summary", "--capture=no", "-p", "no:cacheprovider"]
    if failure := pytest.main([str(TESTS), *arguments], plugins=[run]):
        sys.exit(failure)
    share = 1 - len(run.survivors) / len(sample)
    margin = 1.96 * math.sqrt(share * (1 - share) / len(sample))
    print(
        f"Caught {len(sample) - len(run.survivors)} of {len(sample)}, drawn from {len(mutants)} "
        f"with seed {options.seed}: {share:.1%} (within {margin:.1%}, at 95% confidence)"
    )


if __name__ == "__main__":
    main()
