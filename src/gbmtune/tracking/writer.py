"""One thread that does a study's writes in order, so that neither trials nor Ctrl-C ever wait for the store."""

import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from gbmtune.errors import StoreError
from gbmtune.interrupts import TICK_SECONDS, wait_for
from gbmtune.tracking.store import Store

_MOST_WAITING = 25  # about as many trials as can still be written after Ctrl-C
_FLUSH_SECONDS, _STOP_SECONDS = 0.8, 1.6  # when stopping early: for the queued writes, and for everything


class Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="gbmtune-record")
        self._waiting: deque[Future[Any]] = deque()
        self._give_up_at = math.inf

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    def queue[T](self, write: Callable[[], T]) -> Future[T]:
        def guarded() -> T:
            self.refuse_if_late()
            try:
                with self._store.explained():
                    return write()
            except BaseException:
                self._give_up_at = 0  # what follows may depend on it
                raise

        self._waiting.append(future := self._thread.submit(guarded))
        return future

    def check(self, is_store_down: Callable[[], bool]) -> None:
        """Raise if a write has failed. While too many are queued, wait, unless trials should go on through a fault."""
        while self._waiting and (self._waiting[0].done() or (self.backlog > _MOST_WAITING and not is_store_down())):
            if wait([self._waiting[0]], TICK_SECONDS).done:
                self._waiting.popleft().result()

    def answer[T](self, ask: Callable[[], T]) -> T:
        future = self.queue(ask)
        while self._waiting:
            wait_for(self._waiting.popleft())
        return future.result()

    def refuse_if_late(self) -> None:
        if time.monotonic() > self._give_up_at:
            raise StoreError("The study has stopped.")

    def abandon(self, last_write: Callable[[], object]) -> None:
        """Write what there is time for, then try the last write whatever has failed before."""
        self._give_up_at = min(self._give_up_at, time.monotonic() + _FLUSH_SECONDS)
        wait([self._thread.submit(last_write)], _STOP_SECONDS)

    def close(self) -> None:
        self._thread.shutdown(wait=False)
