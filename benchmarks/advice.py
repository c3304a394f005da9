"""How often the report's advice is right, in simulated worlds where the truth is known.

A useless proxy is dead, lies, or is banned by the only site. A sound one has nothing of its own
wrong with it. The rest, such as the slow and those banned at one site of several, are mixed.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from simulation.advice import advise
from simulation.kinds import KINDS

TRUTHS, ADVICE = ("useless", "sound", "mixed"), ("replace", "watch", "keep")


def show(name, counts):
    cells = ("/".join(str(counts[truth, advice]) for advice in ADVICE) for truth in TRUTHS)
    print(f"{name:28}", *(f"{cell:>16}" for cell in cells), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help="default: all")
    parser.add_argument("--first", type=int, default=0, metavar="SEED", help="default: 0")
    parser.add_argument("--count", type=int, default=3, help="worlds of each kind (default: 3)")
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(KINDS):
        parser.error(f"no such kind: {', '.join(sorted(unknown))}")
    print(f"{'/'.join(ADVICE):28}", *(f"{truth:>16}" for truth in TRUTHS))
    total = Counter()
    for kind in options.kinds or KINDS:
        seeds = range(options.first, options.first + options.count)
        counts = sum((advise(kind, seed) for seed in seeds), Counter())
        show(kind, counts)
        total += counts
    show("all", total)


if __name__ == "__main__":
    main()
