"""The quick set. `python benchmarks/simulate.py` runs thousands more."""

import pytest

from .kinds import CONTENT_GROUPS, GROUPS, KINDS, name_of
from .run import run

# Block pages beside the duplicate filter, on another host, and in a session; liars that agree.
HARD_MIXTURES = [7, 10, 88, 104, 192, 502, 544, 647]
ONCE_FAILED = [443, 776]
# Bad pages amid bans. These miss the bounds on speed, as docs/benchmarks.md reports.
AMID_BANS = [("timed_bans_and_forbidden", 0), ("mixed", 621)]
# The mixtures draw on these faults too, so half of them run alone only in the benchmark.
LEFT_OUT = {name_of(fault) for group in GROUPS + CONTENT_GROUPS for fault in group[1::2]}
QUICK = [
    *((kind, 0) for kind in KINDS if kind not in LEFT_OUT and (kind, 0) not in AMID_BANS),
    *(("mixed", seed) for seed in [1, 2, *ONCE_FAILED]),
    *(pytest.param("mixed", seed, marks=pytest.mark.slow) for seed in HARD_MIXTURES),
    *(("mixed_content", seed) for seed in (1, 2, 3)),
]


@pytest.mark.parametrize(("kind", "seed"), QUICK)
def test_the_rules_hold(kind, seed):
    result = run(kind, seed)
    assert not result.breaches, f"{result}\npython benchmarks/simulate.py {kind} --replay {seed}"


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "seed"), AMID_BANS)
def test_bad_pages_amid_bans_cost_no_good_page(kind, seed):
    result = run(kind, seed)
    assert result.finished
    assert result.lost == 0
    assert result.breaches.keys() <= {"time_is_bounded", "requests_are_bounded"}, result


def test_a_seed_replays_exactly():
    def downloads(seed):
        return [line for line in run("cold_start", seed, story=True).story if " NETWORK " in line]

    first = downloads(1)
    assert len(first) > 100
    assert downloads(1) == first


def test_a_world_is_cut_off_at_its_cpu_limit():
    result = run("healthy", 0, cpu_limit=0.01)
    assert not result.finished
    assert result.breaches["the_crawl_finishes"] == ["it ended with the CPU limit of 0.01s"]
