"""Runs a world in a process of its own, forked from one that has imported Scrapy, and judges it."""

import gc
import multiprocessing
import os
import signal
import sys
import time
from dataclasses import dataclass, replace
from functools import cache
from multiprocessing import forkserver
from unittest.mock import patch

from .ideal import ideal_crawl
from .kinds import draw
from .rules import breaches
from .trace import Trace

CPU_LIMIT = 30  # seconds. A world needs from one to ten, unless the crawl spins while it waits.


@dataclass(frozen=True)
class Result:
    kind: str
    seed: int
    pages: int
    lost: int
    finished: bool  # if not, the ratios mean nothing
    time: float  # these three are over the ideal's
    requests: float
    spending: float | None
    refused: float  # the share of its requests
    breaches: dict[str, list[str]]
    cpu: float
    story: list[str]  # the world, then its downloads and the log in order of time, if asked for
    observed: object = None

    def __str__(self):
        heading = (
            f"{self.kind} {self.seed}: lost {self.lost} of {self.pages} pages, in {self.time:.2f} "
            f"times the ideal's time and {self.requests:.2f} times its requests"
        )
        broken = (f"{rule} ({len(lines)}): {lines[0]}" for rule, lines in self.breaches.items())
        return "\n  ".join([heading, *broken])


@cache
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"{__package__}.crawl", __name__])
    # With a fixed hash, sets of strings keep their order from one replay to the next.
    environment = {
        name: value for name, value in os.environ.items() if "_proxy" not in name.lower()
    }
    environment.update(PYTHONHASHSEED="0", PYTHONPATH=os.pathsep.join(sys.path))
    # Or Scrapy's first cookie would download the list of public suffixes.
    environment.update(TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS="")
    with patch.dict(os.environ, environment, clear=True):
        forkserver.ensure_running()
    return context


def run(
    kind, seed, *, contender="proxycool", cpu_limit=CPU_LIMIT, story=False, draw=draw, observe=None
):
    """`observe(trace, ideal)` is called in the world's process, and gives `Result.observed`."""
    receiver, sender = processes().Pipe(duplex=False)
    job = (sender, kind, seed, contender, cpu_limit, story, draw, observe)
    process = processes().Process(target=_crawl_and_judge, args=job, daemon=True)
    with receiver:
        with sender:
            process.start()
        try:
            return receiver.recv()
        except EOFError:
            raise RuntimeError(f"the process of {kind} {seed} died; see its stderr") from None
        finally:
            process.join()


def _crawl_and_judge(sender, kind, seed, contender, cpu_limit, story, draw, observe):
    from .crawl import crawl  # here, since it replaces the clocks

    gc.freeze()  # or a collection would copy every page of the parent's memory
    gc.collect()
    ideal, trace = ideal_crawl(draw(kind, seed)), Trace(draw(kind, seed))

    def report():
        signal.setitimer(signal.ITIMER_PROF, 0)
        result = _judge(kind, seed, trace, ideal, story)
        sender.send(replace(result, observed=observe(trace, ideal)) if observe else result)
        os._exit(0)  # Twisted would catch an exception, and go on

    def cut_off(*_):
        trace.close_reason = f"the CPU limit of {cpu_limit:g}s"
        report()

    signal.signal(signal.SIGPROF, cut_off)
    signal.setitimer(signal.ITIMER_PROF, cpu_limit)
    crawl(trace, seed, contender)
    report()


def _judge(kind, seed, trace, ideal, story):
    trace.visits = [visit for visit in trace.visits if visit.reply]  # a cut-off can come between
    return Result(
        kind=kind,
        seed=seed,
        pages=sum(page.fetchable for page in trace.world.pages),
        lost=len(trace.lost),
        finished=trace.close_reason == "finished",
        time=trace.seconds / ideal.seconds,
        requests=len(trace.visits) / len(ideal.visits),
        spending=trace.cost / ideal.cost if ideal.cost else None,
        refused=len(trace.refusals) / max(len(trace.visits), 1),
        breaches=breaches(trace, ideal),
        cpu=time.process_time(),
        story=_story(trace, ideal) if story else [],
    )


def _story(trace, ideal):
    downloads = (
        f"{visit.start:9.3f} NETWORK {visit}: {visit.reply}, "
        f"{'whole' if visit.answered else 'ended'} after {visit.end - visit.start:.3f}s"
        for visit in trace.visits
    )
    return [
        str(trace.world),
        *sorted([*trace.log, *downloads], key=lambda line: float(line.split(maxsplit=1)[0])),
        f"It took {trace.seconds:.1f}s and {len(trace.visits)} requests; "
        f"the ideal takes {ideal.seconds:.1f}s and {len(ideal.visits)}.",
    ]
