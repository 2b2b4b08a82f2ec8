"""Where trials run: in threads here, unless a cluster is given."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from gbmtune.records import TrialResult
from gbmtune.tuning.trial import Bench, Plan, run_trial
from gbmtune.waiting import stoppable_pool

Submit = Callable[[Plan], Future[TrialResult]]


@contextmanager
def thread_workers(bench: Bench, threads: int, most_at_once: int) -> Iterator[Submit]:
    """Trials side by side use cores best, so a fit gets several threads only when there are some to spare."""
    side_by_side = min(threads, most_at_once)
    with stoppable_pool(side_by_side) as (pool, stop):
        yield lambda plan: pool.submit(run_trial, bench, plan, threads // side_by_side, stop)
