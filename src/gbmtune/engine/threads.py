"""Running GIL-free kernels on several threads."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from gbmtune.arrays import Array
from gbmtune.engine.kernels.barrier import CANCELLED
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


_SLICE_WORK = 3e7  # for each worker: about 30 ms between returns to Python, where interrupts are heard
_FIRST_SLICE_WORK, _GROWTH = 5e5, 8
_STARVED = 0.6  # of the time that a call took, spent on a core
_LONG_ENOUGH = 0.02  # seconds, to judge that


class Team:
    """Calls step(work, worker, workers) on all its threads at once, for them to do about that much work.

    Workers wait for each other at every node, which can be a thousand times slower when other programs hold the cores.
    So the team starts with little work and, if starved, leaves ever longer stretches to one thread. The model is the
    same either way.
    """

    def __init__(self, size: int, signals: Array) -> None:
        self._size, self._signals = size, signals
        self._pool = ThreadPoolExecutor(max(1, size - 1))
        self._work, self._solo_until, self._patience = _FIRST_SLICE_WORK, 0.0, 1

    def run(self, step: Callable[[float, int, int], None]) -> None:
        began = time.perf_counter()
        if self._size == 1 or began < self._solo_until:
            return step(_SLICE_WORK, 0, 1)

        def timed(worker: int) -> float:
            before = time.thread_time()
            step(self._work, worker, self._size)
            return time.thread_time() - before

        others = [self._pool.submit(timed, worker) for worker in range(1, self._size)]
        least = min(timed(0), *(other.result() for other in others))
        seconds = time.perf_counter() - began
        if seconds > _LONG_ENOUGH and least < _STARVED * seconds:
            self._solo_until = time.perf_counter() + self._patience * (seconds - least)
            self._work, self._patience = _FIRST_SLICE_WORK, 4 * self._patience
        elif self._work < _SLICE_WORK * self._size:
            self._work = min(_GROWTH * self._work, _SLICE_WORK * self._size)
        else:
            self._patience = 1

    def close(self) -> None:
        # An interrupt can keep this thread from a call that the others have begun; they wait at its first barrier.
        self._signals[CANCELLED] = 1
        self._pool.shutdown()
