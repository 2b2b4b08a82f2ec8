"""Where trials run: in threads here, unless a cluster is given."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import Event
from typing import TypeVar

from gbmtune.records import TrialResult
from gbmtune.tuning.trial import Bench, Plan, run_trial

T = TypeVar("T")
Submit = Callable[[Plan], Future[TrialResult]]

TICK_SECONDS = 0.1
# A fit needs the GIL for moments only. At Python's usual 5 ms, it would idle that long behind MLflow each time.
_SWITCH_SECONDS = 0.0002


def patiently(future: Future[T]) -> T:
    """The future's result. The waits are short because, on some systems, Ctrl-C cannot break a long one."""
    while not future.done():
        wait([future], TICK_SECONDS)
    return future.result()


@contextmanager
def stoppable_pool(size: int) -> Iterator[tuple[ThreadPoolExecutor, Event]]:
    """Threads, and the event that tells their fits to give up when the block is left."""
    pool, stop = ThreadPoolExecutor(size, thread_name_prefix="gbmtune-fit"), Event()
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield pool, stop
    finally:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)
        sys.setswitchinterval(usual)


def interruptibly(task: Callable[[], T]) -> T:
    """Run a long step in a thread, so that Ctrl-C is heard at once even inside compiled code."""
    with stoppable_pool(1) as (pool, _):
        return patiently(pool.submit(task))


@contextmanager
def thread_workers(bench: Bench, threads: int, most_at_once: int) -> Iterator[Submit]:
    """Trials side by side use cores best, so a fit gets several threads only when there are some to spare."""
    side_by_side = min(threads, most_at_once)
    with stoppable_pool(side_by_side) as (pool, stop):
        yield lambda plan: pool.submit(run_trial, bench, plan, threads // side_by_side, stop)
