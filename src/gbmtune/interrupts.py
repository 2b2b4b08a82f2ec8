"""Long steps run in threads, so that the main one hears Ctrl-C at once, even while compiled code runs."""

import gc
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import Event

TICK_SECONDS = 0.1
# A fit needs the GIL for moments only. At Python's usual 5 ms, it would idle that long behind MLflow each time.
_SWITCH_SECONDS = 0.0002


class Abandoned(Exception):
    """Nobody wants this step's result any more."""


def raise_if_set(stop: Event, *_: object) -> None:
    if stop.is_set():
        raise Abandoned


def wait_for[T](future: Future[T]) -> T:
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


@contextmanager
def no_collection() -> Iterator[None]:
    """For importing a large library, where a third of the time would go to looking for garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def interruptibly[T](task: Callable[[], T]) -> T:
    with stoppable_pool(1) as (pool, _):
        return wait_for(pool.submit(task))
