"""What the current process holds, on Linux."""

import resource
from pathlib import Path


def resident_megabytes():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 1e6


def open_descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))
