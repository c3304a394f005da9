"""Puts the wrappers into the settings. Nothing is imported, since no reactor may be there yet."""

from __future__ import annotations

from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings

from .fingerprints import FingerprinterWrapper
from .handler import WRAPPERS
from .scheduler import SchedulerWrapper
from .settings import WRAPPED


def wrap_components(settings: BaseSettings) -> None:
    wrapped, handlers = settings.getdict(WRAPPED), settings["DOWNLOAD_HANDLERS"]
    # Without a reactor, Scrapy sets its default handlers after us, at the project's priority.
    least = (
        0 if settings.getbool("TWISTED_REACTOR_ENABLED", True) else SETTINGS_PRIORITIES["project"]
    )
    for scheme, wrapper in WRAPPERS.items():
        if settings.getwithbase("DOWNLOAD_HANDLERS").get(scheme) not in (None, wrapper):
            if scheme in handlers:
                wrapped[scheme] = handlers[scheme]
            _replace(handlers, scheme, wrapper, least)
    if settings["SCHEDULER"] is not SchedulerWrapper:
        wrapped["scheduler"] = settings["SCHEDULER"]
        _replace(settings, "SCHEDULER", SchedulerWrapper)
    if settings["REQUEST_FINGERPRINTER_CLASS"] is not FingerprinterWrapper:
        wrapped["fingerprinter"] = settings["REQUEST_FINGERPRINTER_CLASS"]
        _replace(settings, "REQUEST_FINGERPRINTER_CLASS", FingerprinterWrapper)
    _replace(settings, WRAPPED, wrapped)


def _replace(settings: BaseSettings, name: str, value: object, least: int = 0) -> None:
    """At the priority that it has, which may be the command line's."""
    settings.set(name, value, max(least, settings.getpriority(name) or 0))
