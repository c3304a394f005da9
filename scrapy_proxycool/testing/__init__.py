"""A local site and real forwarding proxies whose faults can be scripted. See docs/guides.md."""

from contextlib import suppress

from .faults import Fault, Hit
from .lab import Lab

__all__ = ["Fault", "Hit", "Lab"]

with suppress(ImportError):  # pytest is optional
    from .fixtures import proxycool_lab as proxycool_lab
