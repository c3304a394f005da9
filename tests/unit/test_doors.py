"""The add-on wraps the user's components, and the wrappers pass for them."""

import asyncio
from types import SimpleNamespace

import pytest
from scrapy import Request
from scrapy.core.scheduler import BaseScheduler
from scrapy.exceptions import NotConfigured, NotSupported
from scrapy.settings import Settings
from scrapy.signalmanager import SignalManager

from scrapy_proxycool import Addon, CannotCarry
from scrapy_proxycool.doors import guard
from scrapy_proxycool.doors.handler import HttpWrapper
from scrapy_proxycool.doors.scheduler import SchedulerWrapper
from scrapy_proxycool.doors.settings import handler_class


class Handler:
    lazy, contexts = False, 3


class Unconfigured:
    def __init__(self):
        raise NotConfigured("it has no key")


class Stack(BaseScheduler):
    """With no length."""

    def __init__(self):
        self.requests = []

    def enqueue_request(self, request):
        self.requests.append(request)
        return True

    def next_request(self):
        return self.requests.pop()

    def has_pending_requests(self):
        return bool(self.requests)


def crawler_with(**values):
    settings = Settings()
    settings.setdict(values, "cmdline")
    for _ in range(2):  # as when one crawl's settings are given to another
        Addon().update_settings(settings)
    return SimpleNamespace(settings=settings, signals=SignalManager())


def test_handler_from_the_command_line_is_wrapped_and_a_disabled_one_is_not():
    crawler = crawler_with(DOWNLOAD_HANDLERS={"http": Handler, "https": None})
    assert dict(crawler.settings["DOWNLOAD_HANDLERS"]) == {"http": HttpWrapper, "https": None}
    assert handler_class(crawler.settings, "http") is Handler
    wrapper = HttpWrapper.from_crawler(crawler)
    assert (isinstance(wrapper, Handler), wrapper.contexts) == (True, 3)
    assert HttpWrapper.all_in(crawler) == [wrapper]
    guard.hold(request := Request("http://127.0.0.1/"))
    with pytest.raises(CannotCarry, match="without being given its proxy"):
        asyncio.run(wrapper.fetch(request))


def test_lazy_handler_that_cannot_be_built_fails_its_requests():
    wrapper = HttpWrapper.from_crawler(crawler_with(DOWNLOAD_HANDLERS={"http": Unconfigured}))
    with pytest.raises(NotSupported, match="it has no key"):
        asyncio.run(wrapper.fetch(Request("http://127.0.0.1/")))


def test_wrapper_outlasts_the_defaults_that_scrapy_sets_without_a_reactor():
    settings = crawler_with(TWISTED_REACTOR_ENABLED=False).settings
    settings["DOWNLOAD_HANDLERS_BASE"]["http"] = Handler
    assert settings.getwithbase("DOWNLOAD_HANDLERS")["http"] is HttpWrapper


def test_nothing_is_wrapped_while_the_plugin_is_off():
    settings = crawler_with(PROXYCOOL_ENABLED=False, SCHEDULER=Stack).settings
    assert (settings["SCHEDULER"], dict(settings["DOWNLOAD_HANDLERS"])) == (Stack, {})


def test_requests_in_hand_keep_the_spider_open_and_are_returned_before_the_scheduler_closes():
    scheduler, hand = SchedulerWrapper.from_crawler(crawler_with(SCHEDULER=Stack)), ["request"]
    scheduler.feeder = SimpleNamespace(
        in_hand=hand.__len__, empty_hand=lambda: scheduler.wrapped.enqueue_request(hand.pop())
    )
    scheduler.wrapped.close = lambda reason: list(scheduler.requests)
    assert scheduler.has_pending_requests()
    assert scheduler.close("shutdown") == ["request"]
