"""Several threads inside one fit."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from gbmtune.engine.kernels.layout import Array
from gbmtune.engine.kernels.team import CANCELLED

_STARVED = 0.6  # of the time that a call took, spent on a core
_LONG_ENOUGH = 0.02  # seconds, to judge that


class Team:
    """Calls step(worker, workers) on all its threads at once.

    Workers wait for each other at every node, which is ruinous when other programs hold the cores. The team notices,
    and leaves ever longer stretches to one thread. The model is the same either way.
    """

    def __init__(self, size: int, signals: Array) -> None:
        self._size, self._signals = size, signals
        self._pool = ThreadPoolExecutor(max(1, size - 1))
        self._solo_calls, self._patience = 0, 1

    def run(self, step: Callable[[int, int], None]) -> None:
        if self._size == 1 or self._solo_calls:
            self._solo_calls = max(0, self._solo_calls - 1)
            return step(0, 1)

        def timed(worker: int) -> float:
            before = time.thread_time()
            step(worker, self._size)
            return time.thread_time() - before

        began = time.perf_counter()
        others = [self._pool.submit(timed, worker) for worker in range(1, self._size)]
        least = min(timed(0), *(other.result() for other in others))
        seconds = time.perf_counter() - began
        if seconds > _LONG_ENOUGH and least < _STARVED * seconds:
            self._solo_calls, self._patience = self._patience, 4 * self._patience
        else:
            self._patience = 1

    def close(self) -> None:
        # An interrupt can keep this thread from a call that the others have begun; they wait at its first barrier.
        self._signals[CANCELLED] = 1
        self._pool.shutdown()
