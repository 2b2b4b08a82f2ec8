"""How many threads to use, and two ways to run kernels on them: `over_ranges` for chunks, `Team` for one fit."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from gbmtune.arrays import Array
from gbmtune.engine.kernels.barrier import CANCELLED
from gbmtune.errors import InputError

_SLICE_WORK = 3e7  # for each worker: about 30 ms between returns to Python, which can then handle Ctrl-C
_FIRST_SLICE_WORK, _GROWTH = 5e5, 8
_STARVED = 0.6  # a worker is starved if its CPU time is below this fraction of the wall time
_LONG_ENOUGH = 0.02  # seconds; a shorter slice is too noisy to judge


@cache
def all_cores() -> int:
    """The cores that this process may use, within its affinity and its container's CPU quota."""
    from joblib import cpu_count  # not at the top: predicting one row need not wait for the import

    return cpu_count()


def thread_count(threads: int | None) -> int:
    """The number that a user's `threads` stands for: None and -1 mean all cores."""
    if threads is None or threads == -1:
        return all_cores()
    if not hasattr(threads, "__index__") or threads < 1:
        raise InputError(f"threads is {threads!r}, but it must be at least 1, or None for all cores.")
    return int(threads)


def over_ranges(task: Callable[[int, int], object], size: int, chunk: int, threads: int) -> None:
    """Call task(start, stop) for each chunk of range(size). Keep chunks short: Ctrl-C acts only between them."""
    starts = iter(range(0, size, chunk))

    def work() -> None:
        try:
            for start in starts:
                task(start, min(size, start + chunk))
        finally:
            for _ in starts:  # after a failure, leave the others nothing to do
                pass

    helpers = min(threads, -(-size // chunk)) - 1
    if helpers < 1:
        return work()
    with ThreadPoolExecutor(helpers) as pool:
        futures = [pool.submit(work) for _ in range(helpers)]
        work()
        for future in futures:
            future.result()


class Team:
    """Calls task(work, worker, workers) on all its threads at once, for a slice of about that much work.

    Workers wait for each other at every node, which can be a thousand times slower when other programs hold the cores.
    So the first slices are short and, when a worker is starved, one thread works alone for ever longer periods. The
    model is the same either way.
    """

    def __init__(self, size: int, signals: Array) -> None:
        self._size, self._signals = size, signals
        self._pool = ThreadPoolExecutor(max(1, size - 1))
        self._work, self._solo_until, self._backoff = _FIRST_SLICE_WORK, 0.0, 1

    def run(self, task: Callable[[float, int, int], None]) -> None:
        began = time.perf_counter()
        if self._size == 1 or began < self._solo_until:
            return task(_SLICE_WORK, 0, 1)

        def timed(worker: int) -> float:
            before = time.thread_time()
            task(self._work, worker, self._size)
            return time.thread_time() - before

        others = [self._pool.submit(timed, worker) for worker in range(1, self._size)]
        cpu_seconds = min(timed(0), *(other.result() for other in others))
        seconds = time.perf_counter() - began
        if seconds > _LONG_ENOUGH and cpu_seconds < _STARVED * seconds:
            self._solo_until = time.perf_counter() + self._backoff * (seconds - cpu_seconds)
            self._work, self._backoff = _FIRST_SLICE_WORK, 4 * self._backoff
        elif self._work < _SLICE_WORK * self._size:
            self._work = min(_GROWTH * self._work, _SLICE_WORK * self._size)
        else:
            self._backoff = 1

    def close(self) -> None:
        # An interrupt can keep this thread from a call that the others have begun; they wait at its first barrier.
        self._signals[CANCELLED] = 1
        self._pool.shutdown()
