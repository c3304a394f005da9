"""Contracts for `scrapy check`. Each runs on the response to its docstring's @url."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from scrapy import Spider
from scrapy.contracts import Contract
from scrapy.exceptions import ContractFail
from scrapy.http import HtmlResponse, Response

from .api import middleware_of, provenance
from .core import values
from .core.outcome import BANS, Sign
from .core.policy import CAUSE_FIELDS, READERS
from .core.states import Cause
from .core.values import ConfigError, check_names, located
from .crawl.meta import site_of


class _Contract(Contract):
    def __init__(self, method: Callable[..., Any], *args: str) -> None:
        super().__init__(method, *args)
        self.spider: Spider = method.__self__  # type: ignore[attr-defined]
        # Words, in which a quoted part may hold spaces. A lone quote is just a character.
        words = re.findall(r"""(?:"[^"]*"|(?<![^\s=])'[^']*'|\S)+""", " ".join(args))
        self.words = [re.sub(r"""(^|=)(["'])(.*)\2$""", r"\1\3", word) for word in words]

    def pairs(self) -> list[tuple[str, str]]:
        if not all("=" in word for word in self.words):
            raise ConfigError(f"@{self.name} takes name=value pairs")
        return [(word.partition("=")[0], word.partition("=")[2]) for word in self.words]


class ProxiedContract(_Contract):
    """@proxied [tag=TAG]... [attempts=N]"""

    name = "proxied"

    def pre_process(self, response: Response) -> None:
        pairs = self.pairs()
        check_names(dict(pairs), ("tag", "attempts"), "argument")
        record = provenance(response)
        if record is None:
            why = "the plugin is off, or the request opted out or set its own proxy"
            if "cached" in response.flags:
                why = "it came from the HTTP cache"
            raise ContractFail(f"{response.url} did not come through the pool: {why}")
        for name, value in pairs:
            if name == "tag" and value not in record["tags"]:
                raise ContractFail(
                    f"expected a proxy tagged {value!r}, but {record['endpoint']} "
                    f"has {record['tags']}"
                )
            if name == "attempts" and record["attempts"] > values.count(value):
                raise ContractFail(
                    f"expected at most {value} attempts, but it took {record['attempts']}, "
                    f"after {', '.join(record['causes'])}"
                )


class PolicyContract(_Contract):
    """@proxy_policy [site=HOST] [cause=CAUSE] FIELD=VALUE..."""

    name = "proxy_policy"

    def pre_process(self, response: Response) -> None:
        expected = dict(self.pairs())
        policies = middleware_of(self.spider.crawler).runtime.config.policies
        policy, allowed = policies.for_site(expected.pop("site", "")), set(READERS)
        if cause := expected.pop("cause", None):
            check_names([cause], [each.value for each in Cause], "cause")
            policy, allowed = policy.for_cause(Cause(cause)), set(CAUSE_FIELDS)
        check_names(expected, allowed, "field")
        if not expected:
            raise ConfigError("@proxy_policy needs at least one field=value")
        for name, text in expected.items():
            with located(name):
                value, actual = READERS[name](text), getattr(policy, name)
            if actual != value:
                origin = policies.origins.get(name, "the default")
                if actual != getattr(policies.base, name):
                    origin = "the entry for that site or cause"
                raise ContractFail(
                    f"expected {name}={text}, but it is {values.plain(actual)}, from {origin}"
                )


class ClassifiesContract(_Contract):
    """@proxy_classifies [STATUS] [FILE] CAUSE, where CAUSE may also be `ban` or `ok`"""

    name = "proxy_classifies"

    def pre_process(self, response: Response) -> None:
        if len(self.words) not in (2, 3):
            raise ConfigError("@proxy_classifies takes a status or a saved page, then a cause")
        *sample, expected = self.words
        check_names([expected], ["ok", "ban", *(cause.value for cause in Cause)], "cause")
        status, body = 200, b"<html></html>"
        for word in sample:
            if word.isdigit():
                status = int(word)
            else:
                body = (Path(inspect.getfile(type(self.spider))).parent / word).read_bytes()

        assert response.request
        runtime = middleware_of(self.spider.crawler).runtime
        page = HtmlResponse(response.url, status=status, body=body, request=response.request)
        policy = runtime.config.policies.for_site(site_of(response.request))
        # As over plain http, where a status can be the proxy's own.
        outcome = runtime.classifier.of_response(
            response.request, page, policy, tunnelled=False
        ).outcome
        is_ban = outcome.sign in BANS
        actual = str(outcome.cause or "ok")
        if outcome.sign is Sign.NOTHING:
            raise ContractFail(
                "the spider's classifier raised an exception; run with -s LOG_ENABLED=1"
            )
        if expected != actual and not (expected == "ban" and is_ban):
            if outcome.cause:
                actual += f" ({outcome.evidence}; {'a' if is_ban else 'not a'} ban)"
            raise ContractFail(f"expected {' '.join(sample)} to be {expected}, but it is {actual}")


CONTRACTS = (ProxiedContract, PolicyContract, ClassifiesContract)
