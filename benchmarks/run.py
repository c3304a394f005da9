"""Runs the benchmarks on the lab and prints their figures. Use an idle machine."""

import argparse

import compare
import cost

PARTS = {
    part.__name__: part
    for part in (
        compare.dirty,
        compare.dirty_180,
        compare.healthy_pool,
        compare.blackout,
        cost.cpu,
        cost.start_up,
        cost.stores,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--runs", type=int, default=3, help="runs to take each median over")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    for name in options.parts or PARTS:
        PARTS[name](options.runs)
