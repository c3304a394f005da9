"""A local site and real forwarding proxies whose faults can be scripted. See docs/guides.md."""

import sys

from .faults import Fault, Hit
from .lab import Lab

__all__ = ["Fault", "Hit", "Lab"]

if "pytest" in sys.modules:  # it is optional, and slow to import in every crawl's process
    from .fixtures import proxycool_lab as proxycool_lab
