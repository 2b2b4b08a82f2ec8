"""Running GIL-free kernels on several threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from gbmtune.errors import InputError


def all_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count(threads: int | None) -> int:
    """The number that a user's `threads` stands for: None and -1 mean all cores."""
    if threads is None or threads == -1:
        return all_cores()
    if not hasattr(threads, "__index__") or threads < 1:
        raise InputError(f"threads is {threads!r}, but it must be at least 1, or None for all cores.")
    return int(threads)


def over_ranges(task: Callable[[int, int], object], size: int, step: int, threads: int) -> None:
    """Call task(start, stop) for each `step` items. Steps are short, so an interrupt is heard between them."""
    starts = iter(range(0, size, step))

    def work() -> None:
        try:
            for start in starts:
                task(start, min(size, start + step))
        finally:
            for _ in starts:  # after a failure, leave the others nothing to do
                pass

    helpers = min(threads, -(-size // step)) - 1
    if helpers < 1:
        return work()
    with ThreadPoolExecutor(helpers) as pool:
        futures = [pool.submit(work) for _ in range(helpers)]
        work()
        for future in futures:
            future.result()
