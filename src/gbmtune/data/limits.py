"""The largest tables that are accepted."""

import psutil

from gbmtune.errors import InputError

MOST_COLUMNS = 50_000


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"The table has {columns:,} columns, but the limit is {MOST_COLUMNS:,}.")


def check_memory(needed: float, what: str) -> None:
    """Refuse work that needs more bytes than are free, before the system kills the process for it."""
    if needed > 1e7 and needed > (free := psutil.virtual_memory().available):
        raise InputError(
            f"{what} needs about {needed / 1e9:.1f} GB of memory, but {free / 1e9:.1f} GB is free. "
            "Use fewer rows or columns, or a larger machine."
        )
