"""Drives the handlers' adapters inside a crawl, with no pool to choose or to retry."""

import time

import scrapy

from scrapy_proxycool.classify.exceptions import classify_exception
from scrapy_proxycool.compat.selfcheck import SelfCheck
from scrapy_proxycool.compat.wrappers import handler_wrapper
from scrapy_proxycool.core.endpoint import DIRECT, parse_url
from scrapy_proxycool.handlers import Handlers
from scrapy_proxycool.handlers.metering import travelled
from scrapy_proxycool.handlers.transfer import Transfer


class Transfers(scrapy.Spider):
    """`jobs` holds pairs of a proxy URL and a Request's arguments. They are sent one by one."""

    name = "transfers"
    custom_settings = {"PROXYCOOL_ENABLED": False}
    meta = {}
    new_connection = False

    async def start(self):
        handlers, selfcheck = Handlers(self.settings), SelfCheck(self.crawler)
        handlers.add_hooks(selfcheck)
        await selfcheck.run()
        for proxy, options in self.jobs:
            request = scrapy.Request(**{"meta": dict(self.meta), **options})
            endpoint = DIRECT if proxy == DIRECT.label else parse_url(proxy)
            now = time.monotonic
            transfer = Transfer(request, endpoint, 10, now, now(), self.new_connection)
            scheme = request.url.partition(":")[0]
            handler = handlers.for_request(request, scheme)
            wrapper = handler_wrapper(self.crawler, scheme)
            try:
                response = await handler.send(transfer, wrapper.fetch)
                result = {"status": response.status}
            except Exception as error:
                outcome = classify_exception(error, in_body=transfer.headers_at is not None)
                response, result = None, {"error": repr(error), "reach": outcome.reach.name}
            yield {**result, "bytes": travelled(transfer, response), "meta": request.meta}
