"""Requests that can go are reached past a crowded lane's, whatever the scheduler's order."""

import gzip
import itertools
import os
import pickle

import pytest
from scrapy import Request
from scrapy.http import Response

from scrapy_proxycool.crawl.backlog import Backlog
from scrapy_proxycool.crawl.bodies import KEPT_BYTES, shortened

ORDERS = {
    "fifo": lambda request, number: number,
    "lifo": lambda request, number: -number,
    "priority": lambda request, number: (-request.priority, -number),
    "memory first": lambda request, number: ("busy" not in request.url, -request.priority, number),
}


class Queue:
    def __init__(self, order):
        self.order, self.numbers, self.entries, self.pops = order, itertools.count(), [], 0

    def __len__(self):
        return len(self.entries)

    def enqueue_request(self, request):
        self.entries.append((self.order(request, next(self.numbers)), pickle.dumps(request)))
        return True

    def next_request(self):
        self.pops += 1
        self.entries.sort(reverse=True)
        return pickle.loads(self.entries.pop()[1]) if self.entries else None


def lane_of(request):
    return request.url.split("/")[2], ""


def pages(site, count):
    return [Request(f"http://{site}/{number}", priority=3) for number in range(count)]


def backlog_of(queue, *crowded):
    backlog = Backlog(queue, lane_of, lambda: None)
    for site in crowded:
        backlog.set_crowded((site, ""), True)
    return backlog


def drain(backlog):
    found = []
    while (request := backlog.pop()) or backlog.is_searching:
        found += filter(None, [request])
    return found


def urls(requests):
    return sorted(request.url for request in requests)


@pytest.mark.parametrize("is_resumed", [False, True])
@pytest.mark.parametrize("order", ORDERS)
def test_crowded_lane_hides_nothing_and_stays_in_the_scheduler(order, is_resumed):
    queue, busy, free = Queue(ORDERS[order]), pages("busy", 300), pages("free", 20)
    backlog = backlog_of(queue, "busy")
    for request in busy[:150] + free + busy[150:]:
        (queue.enqueue_request if is_resumed else backlog.push)(request)
    assert urls(drain(backlog)) == urls(free)
    assert queue.pops <= 3 * len(busy) + len(free) + 1

    backlog.rest(0)
    backlog.rest(5)
    pops = queue.pops
    assert (drain(backlog), len(queue), queue.pops) == ([], len(busy), pops)

    backlog.set_crowded(("busy", ""), False)
    rest = drain(backlog)
    assert urls(rest) == urls(busy)
    assert {(each.priority, each.dont_filter, len(each.meta)) for each in rest} == {(3, False, 0)}


@pytest.mark.parametrize("order", ["fifo", "priority"])
def test_lane_that_was_set_back_is_found_again_with_nothing_in_hand(order):
    backlog = backlog_of(Queue(ORDERS[order]), "a", "b")
    for request in pages("a", 30) + pages("free", 1) + pages("b", 30) + pages("a", 30):
        backlog.push(request)
    assert len(drain(backlog)) == 1
    backlog.set_crowded(("b", ""), False)
    assert (backlog.has_work_for("a"), backlog.has_work_for("b")) == (False, True)
    assert (urls(drain(backlog)), backlog.in_hand) == (urls(pages("b", 30)), 0)


def test_single_site_keeps_its_order():
    backlog, wanted, found = backlog_of(Queue(ORDERS["fifo"])), pages("busy", 12), []
    for request in wanted:
        backlog.push(request)
    for _ in wanted:
        backlog.set_crowded(("busy", ""), True)
        assert backlog.pop() is None
        backlog.set_crowded(("busy", ""), False)
        found.append(backlog.pop().url)
    assert found == [request.url for request in wanted]


def test_counts_are_made_again_after_another_worker_has_used_the_queue():
    backlog = backlog_of(queue := Queue(ORDERS["lifo"]), "busy")
    for request in pages("busy", 50):
        backlog.push(request)
    queue.entries.clear()
    for request in pages("free", 5) + pages("busy", 10):
        queue.enqueue_request(request)
    found = drain(backlog)
    backlog.rest(0)
    backlog.rest(100)
    assert urls(found + drain(backlog)) == urls(pages("free", 5))


def test_lane_that_was_set_back_is_found_though_another_worker_has_taken_others():
    backlog = backlog_of(queue := Queue(ORDERS["fifo"]), "a", "b")
    for request in pages("a", 50) + pages("b", 5) + pages("free", 1):
        backlog.push(request)
    assert len(drain(backlog)) == 1
    for _ in range(20):
        queue.next_request()
    backlog.set_crowded(("b", ""), False)
    assert urls(drain(backlog)) == urls(pages("b", 5))


def test_requests_that_another_worker_has_taken_are_searched_for_only_once():
    backlog = backlog_of(queue := Queue(ORDERS["fifo"]), "a", "b")
    for request in pages("b", 5) + pages("a", 50) + pages("free", 1):
        backlog.push(request)
    drain(backlog)
    for _ in range(5):
        queue.next_request()
    backlog.set_crowded(("b", ""), False)
    assert drain(backlog) == []
    backlog.push(pages("free", 1)[0])
    assert len(drain(backlog)) == 1
    pops = queue.pops
    assert drain(backlog) == []
    assert queue.pops <= pops + 1


def test_large_body_is_kept_as_its_unpacked_start():
    text, request = os.urandom(100_000).hex().encode(), Request("http://busy/")
    headers = {"Content-Encoding": "gzip", "Content-Type": "text/html", "Retry-After": "9"}
    whole = Response(request.url, 429, headers, gzip.compress(text), request=request)
    kept = shortened(whole, request)
    assert (kept.status, kept.text.encode(), kept.flags) == (429, text[:KEPT_BYTES], ["truncated"])
    assert sorted(kept.headers) == [b"Content-Type", b"Retry-After"]
    assert shortened(kept, request) is kept
