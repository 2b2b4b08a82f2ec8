"""Where trials run: in threads here, unless a cluster is given."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from gbmtune.interrupts import stoppable_pool
from gbmtune.tuning.records import TrialResult
from gbmtune.tuning.trial import Objective, Plan, run_trial

Submit = Callable[[Plan], Future[TrialResult]]


@contextmanager
def thread_workers(objective: Objective, threads: int, most_at_once: int) -> Iterator[Submit]:
    """Trials side by side use cores best, so a fit gets several threads only when there are some to spare."""
    side_by_side = min(threads, most_at_once)
    with stoppable_pool(side_by_side) as (pool, stop):
        yield lambda plan: pool.submit(run_trial, objective, plan, threads // side_by_side, stop)
