"""`scrapy proxycool probe`: one request through each endpoint, as a crawl would make it."""

from __future__ import annotations

import argparse
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from rich.console import Console
from rich.progress import Progress
from scrapy import Request, Spider
from scrapy.commands import ScrapyCommand
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from ..classify.classifier import Classifier
from ..classify.echo import Echo, read_echo
from ..compat.environment import take_environment_proxy
from ..compat.selfcheck import SelfCheck
from ..compat.wrappers import intercept_downloads
from ..config import PRIORITY, Config
from ..core.endpoint import DIRECT, Endpoint
from ..core.outcome import SERVED, Outcome, Sign
from ..core.pool import Kind, Page, Pool
from ..core.states import Cause
from ..core.values import ConfigError
from ..crawl.clock import ReactorClock
from ..crawl.download import Transport, download_timeout
from ..crawl.meta import site_of
from ..crawl.watchdog import Download, Watchdog
from ..doors import guard
from ..doors.handler import Fetch
from ..errors import CannotCarry
from .common import config_of, load_spider, print_json, print_table

_KEY = "_proxycool_probe"
_COLUMNS = ("label", "verdict", "cause", "phase", "latency", "evidence")
_ECHO_COLUMNS = ("exit", "transparent", "passes_on")
# One request each, which nothing carries over to the next and which leaves nothing behind.
_SETTINGS = {
    "PROXYCOOL_ENABLED": False,
    "COOKIES_ENABLED": False,
    "HTTPCACHE_ENABLED": False,
    "METAREFRESH_ENABLED": False,
    "REDIRECT_ENABLED": False,
    "RETRY_ENABLED": False,
    "ROBOTSTXT_OBEY": False,
    "JOBDIR": None,
    **{
        f"CLOSESPIDER_{limit}": 0
        for limit in ("TIMEOUT", "PAGECOUNT", "ERRORCOUNT", "TIMEOUT_NO_ITEM", "PAGECOUNT_NO_ITEM")
    },
    "SCHEDULER": "scrapy.core.scheduler.Scheduler",
    "DUPEFILTER_CLASS": "scrapy.dupefilters.BaseDupeFilter",
}
_VERDICTS = {
    Sign.PROXY_FAILED: "failed",
    Sign.PROXY_BUSY: "failed",
    Sign.BROKEN: "failed",
    Sign.DENIED: "unreachable",
    Sign.REFUSED: "refused",
    Sign.THROTTLED: "refused",
    Sign.UNREACHABLE: "unreachable",
    Sign.NOTHING: "unknown",
}


@dataclass
class _Survey:
    config: Config
    endpoints: dict[str, Endpoint]
    record: Callable[[str, Outcome, float | None, Echo | None], None]
    is_echo: bool
    problem: str = "no request was sent; add -s LOG_ENABLED=1 to see why"


class _SurveyMiddleware:
    """Sends each request through the endpoint that it names, and through nothing else."""

    def __init__(self, crawler: Crawler) -> None:
        assert crawler.spider
        self._survey: _Survey = crawler.spider.proxycool_survey  # type: ignore[attr-defined]
        self._clock = ReactorClock()
        self._classifier = classifier = Classifier(crawler, self._survey.config.hooks)
        self._transport = Transport(Watchdog(crawler, self._clock), classifier)
        self._selfcheck = SelfCheck(crawler, stops_start=False)
        self._selfcheck.add("give requests their proxies", intercept_downloads, self._send)
        self._survey.config.handlers.add_hooks(self._selfcheck)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> _SurveyMiddleware:
        return cls(crawler)

    async def process_request(self, request: Request, spider: Spider | None = None) -> None:
        await self._selfcheck.run()
        take_environment_proxy(request)
        guard.hold(request)

    def process_exception(
        self, request: Request, exception: Exception, spider: Spider | None = None
    ) -> None:
        if isinstance(exception, CannotCarry | ConfigError):
            self._survey.problem = str(exception)

    async def _send(self, request: Request, fetch: Fetch) -> Response:
        config, endpoint = self._survey.config, self._survey.endpoints[request.meta[_KEY]]
        handler = config.handlers.for_request(request, urlparse_cached(request).scheme)
        assert handler
        if endpoint.scheme not in handler.schemes:
            problem = f"{handler.name} cannot use {endpoint.scheme}"
            self._survey.record(endpoint.label, Outcome(Sign.NOTHING, evidence=problem), None, None)
            raise ConfigError(problem)
        policy, now = config.policies.for_site(site_of(request)), self._clock.seconds
        pool = Pool([endpoint], policy, capacity=1, random=Random())
        kind = Kind(frozenset(), handler.carries, spare_country="us")
        page = Page(site_of(request), request.url, replace(policy, tiers=()), kind, may_retry=False)
        lease = pool.ask(page, now())
        assert lease
        pool.depart(lease, now(), download_timeout(request))
        download = Download(request, lease, handler, pool.review, now)
        result, reading = await self._transport.send(download, fetch)
        latency, echo = now() - lease.started, None
        if self._survey.is_echo and isinstance(result, Response) and reading.outcome is SERVED:
            echo = read_echo(self._classifier.readable(request, result).body.decode("latin-1"))
        self._survey.record(endpoint.label, reading.outcome, latency, echo)
        if isinstance(result, Exception):
            raise result
        return result


def probe(command: ScrapyCommand, opts: argparse.Namespace, url: str) -> int:
    if not url.startswith(("http://", "https://")):
        raise ConfigError("the URL must start with http:// or https://")
    rows = _survey(command, opts, url)
    ranked = sorted(rows, key=lambda row: (row["verdict"] != "working", row["latency"] or 0))
    working = sum(row["verdict"] == "working" for row in ranked)
    if opts.json:
        print_json(ranked)
    else:
        print_table(list(ranked[0]), (row.values() for row in ranked))
        print(f"{working} of {len(ranked)} working")
        if opts.echo:
            print(_echo_summary(url, ranked))
    return int(working < opts.min_working)


def _survey(command: ScrapyCommand, opts: argparse.Namespace, url: str) -> list[dict[str, Any]]:
    """Run the crawl, and return a row for each endpoint."""
    config = config_of(command, opts.spider)
    endpoints = {endpoint.label: endpoint for endpoint in config.load_endpoints()}
    unsent = Outcome(Sign.NOTHING, evidence="not sent")
    rows = {label: _row(label, unsent, None) for label in endpoints}
    echoes: dict[str, Echo | None] = {}
    progress = Progress(console=Console(stderr=True), transient=True, disable=opts.json)
    task = progress.add_task("Probing", total=len(endpoints))

    def record(label: str, outcome: Outcome, latency: float | None, echo: Echo | None) -> None:
        rows[label], echoes[label] = _row(label, outcome, latency), echo
        progress.advance(task)

    assert command.crawler_process
    survey = _Survey(config, endpoints, record, opts.echo)
    with progress:
        command.crawler_process.crawl(_probe_spider(load_spider(command, opts.spider), url, survey))
        command.crawler_process.start()
    if not progress.tasks[0].completed:
        raise ConfigError(survey.problem)
    if opts.echo:
        return [row | _echo_cells(label, echoes.get(label)) for label, row in rows.items()]
    return list(rows.values())


def _row(label: str, outcome: Outcome, latency: float | None) -> dict[str, Any]:
    verdict = _VERDICTS.get(outcome.sign, "site_error" if outcome.cause else "working")
    verdict = "failed" if outcome.cause is Cause.AUTH else verdict
    phase = outcome.phase if outcome.cause else None
    cells = (label, verdict, outcome.cause, phase, latency and round(latency, 3), outcome.evidence)
    return dict(zip(_COLUMNS, cells, strict=True))


def _echo_cells(label: str, echo: Echo | None) -> dict[str, Any]:
    if echo is None:
        return dict.fromkeys(_ECHO_COLUMNS)
    is_transparent = bool(echo.passed_on) or label == DIRECT.label
    return dict(zip(_ECHO_COLUMNS, (echo.exit, is_transparent, echo.passed_on), strict=True))


def _echo_summary(url: str, rows: list[dict[str, Any]]) -> str:
    shown = [row["transparent"] for row in rows if row["transparent"] is not None]
    if not shown:
        return "No answer echoed the request, so nothing is known of the exits"
    summary = f"{sum(shown)} of {len(shown)} give this machine's own address away"
    if url.startswith("https"):
        summary += "; a proxy cannot add to a request in a tunnel, so try an http:// URL too"
    return summary


def _probe_spider(base: type[Spider], url: str, survey: _Survey) -> type[Spider]:
    class Probe(base):  # type: ignore[valid-type,misc]
        name = getattr(base, "name", "proxycool_probe")
        allowed_domains = None
        closed = None  # the spider's own crawl has not ended
        proxycool_survey = survey

        @classmethod
        def from_crawler(cls, crawler: Crawler) -> Any:
            try:
                return super().from_crawler(crawler)
            except Exception as error:
                survey.problem = f"the spider cannot be created without arguments: {error!r}"
                raise

        @classmethod
        def update_settings(cls, settings: Any) -> None:
            super().update_settings(settings)
            settings.setdict(_SETTINGS, "cmdline")
            for name in ("FEEDS", "ITEM_PIPELINES"):
                del settings[name]
                settings.set(name, {}, "cmdline")
            settings["DOWNLOADER_MIDDLEWARES"][_SurveyMiddleware] = PRIORITY + 1

        async def start(self) -> AsyncIterator[Request]:
            for label in survey.endpoints:
                yield Request(url, self._ignore, errback=self._ignore, meta={_KEY: label})

        def _ignore(self, result: object) -> None:
            """The middleware has recorded all that matters."""

    return Probe
