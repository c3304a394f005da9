"""Refuses a placeholder that nothing would fill, since the provider would get it as it stands."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..core.endpoint import COUNTRY, SESSION, Endpoint
from ..core.values import ConfigError

_UNKNOWN = rf"(?!{re.escape(SESSION)}|{re.escape(COUNTRY)})\{{[A-Za-z_][\w-]*\}}"
_ANYWHERE = re.compile(_UNKNOWN)
# A list's generated passwords may hold braces, so there it must stand as a parameter does.
_AS_PARAMETER = re.compile(rf"[A-Za-z]{{2}}[-_=]{_UNKNOWN}")
# It is not quoted, since it may be part of a password.
_ADVICE = (
    f"has an unknown placeholder; only {SESSION} and {COUNTRY} are filled in. If the braces belong "
    "to the login, write them as %7B and %7D in a URL of PROXYCOOL_PROXIES"
)


def check_url(url: str) -> None:
    if "{" in url and _ANYWHERE.search(url):
        raise ConfigError(f"the URL {_ADVICE}")


def check_listed(endpoints: Iterable[Endpoint]) -> None:
    for each in endpoints:
        has_braces = "{" in each.user or "{" in each.password
        if has_braces and (_ANYWHERE.search(each.user) or _AS_PARAMETER.search(each.password)):
            raise ConfigError(f"the login of {each.label} {_ADVICE}")
