"""How the threads in one kernel divide its work and wait for each other. Waits are short, so they spin."""

import sys
from typing import Any

from numba import types

from gbmtune.arrays import Array
from gbmtune.engine.kernels.jit import inline, inner
from gbmtune.engine.kernels.simd import address_of, define_intrinsic

ARRIVALS, CANCELLED, SIGNALS = 0, 8, 16  # two indexes into `signals`, a cache line apart, and its length
_SPINS = 2000
_yield_core = types.ExternalFunction("SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32())


@define_intrinsic
def _atomic_increment(array: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any) -> Any:
        return builder.atomic_rmw("add", address_of(context, builder, array, values, at), at.type(1), "acq_rel")

    return types.int64, emit


@define_intrinsic
def _atomic_load(array: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any) -> Any:
        return builder.load_atomic(address_of(context, builder, array, values, at), "acquire", 8)

    return types.int64, emit


@inner
def barrier(signals: Array, workers: int) -> bool:
    """Wait until all workers are here. False if the call was cancelled because one of them will never come."""
    if workers > 1:
        everyone = (_atomic_increment(signals, ARRIVALS) // workers + 1) * workers
        spins = 0
        while _atomic_load(signals, ARRIVALS) < everyone:
            spins += 1
            if spins > _SPINS:
                if _atomic_load(signals, CANCELLED):
                    return _atomic_load(signals, ARRIVALS) >= everyone
                _yield_core()
    return True


@inline
def worker_range(items: int, worker: int, workers: int) -> tuple[int, int]:
    """The start and stop of this worker's equal part of the items."""
    return items * worker // workers, items * (worker + 1) // workers
