"""The largest tables that are accepted."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from gbmtune.errors import InputError

MOST_COLUMNS = 50_000
_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_RESERVED_BYTES = 3e8  # of address space, which polars' threads take when they start


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"The table has {columns:,} columns, but the limit is {MOST_COLUMNS:,}.")


def check_memory(needed: float, what: str) -> None:
    """Refuse work that needs more bytes than are free, before the system kills the process for it."""
    if needed > 1e7 and needed > (
        free := min(psutil.virtual_memory().available, *_ulimit_room(), *_cgroup_room(), 1e18)
    ):
        raise InputError(
            f"{what} needs about {needed / 1e9:.2f} GB of memory, but this process has {max(free, 0) / 1e9:.2f} GB "
            "left. Use fewer rows or columns, or more memory."
        )


def _ulimit_room() -> Iterator[float]:
    if hasattr(process := psutil.Process(), "rlimit"):
        used = process.memory_info()
        for limit, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (most := process.rlimit(limit)[0]) != psutil.RLIM_INFINITY:
                yield most - taken - _RESERVED_BYTES


def _cgroup_room() -> Iterator[float]:
    """What each limit leaves, of this process's cgroup and those above it. The file cache counts as free."""
    lines = _OWN_CGROUPS.read_text() if _OWN_CGROUPS.exists() else ""
    for version_1, own in re.findall(r"(?m)^\d+:(memory)?:/(.*)", lines):
        limit, usage = (
            ("memory.limit_in_bytes", "memory.usage_in_bytes") if version_1 else ("memory.max", "memory.current")
        )
        for group in (Path(own), *Path(own).parents):
            folder = _CGROUPS / version_1 / group
            with suppress(OSError, ValueError):  # not mounted here, or the limit is "max"
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                pattern = rf"(?m)^{'total_' if version_1 else ''}(?:in)?active_file (\d+)"
                yield room + sum(map(int, re.findall(pattern, (folder / "memory.stat").read_text())))
