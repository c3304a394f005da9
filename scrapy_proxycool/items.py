"""Writes each page's provenance on the items that come from it."""

from __future__ import annotations

import logging
from typing import Any

from itemadapter import ItemAdapter
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware

from .api import provenance

logger = logging.getLogger(__name__)


class ProvenanceMiddleware(BaseSpiderMiddleware):
    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._field = crawler.settings["PROXYCOOL_ITEM_FIELD"]
        self._left_alone: set[type] = set()

    def get_processed_item(self, item: Any, response: Response | None) -> Any:
        record = provenance(response) if response else None
        if record is None or type(item) in self._left_alone or not ItemAdapter.is_item(item):
            return item
        try:
            ItemAdapter(item)[self._field] = record
        except (KeyError, AttributeError, TypeError, ValueError):  # undeclared, frozen or typed
            self._left_alone.add(type(item))
            logger.warning(
                "%s has no writable field %r (PROXYCOOL_ITEM_FIELD), so it gets no provenance",
                type(item).__name__,
                self._field,
            )
        return item
