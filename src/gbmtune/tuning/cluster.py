"""Running trials on a Dask cluster. Dask schedules them, and runs a trial again if its worker dies."""

import logging
import pickle
import uuid
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from importlib.metadata import version
from threading import Event
from typing import Any

from gbmtune.errors import GbmtuneError, InputError
from gbmtune.tuning.records import TrialResult
from gbmtune.tuning.trial import Objective, Plan, run_trial
from gbmtune.tuning.workers import Submit

try:
    import cloudpickle
    from distributed import Client, WorkerPlugin, get_worker
except ImportError:
    raise InputError("A cluster needs Dask. Install it with: pip install 'dask[distributed]'") from None

_CONNECT_SECONDS = 5


class _ObjectivePlugin(WorkerPlugin):
    """Dask hands a plugin once to each worker, those that join later included."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    def setup(self, worker: Any) -> None:
        self.stop = Event()

    def teardown(self, worker: Any) -> None:
        self.stop.set()

    def run(self, pickled_plan: bytes) -> TrialResult:
        return run_trial(self.objective, pickle.loads(pickled_plan), 1, self.stop)


@contextmanager
def connect(scheduler: str | Client) -> Iterator[Client]:
    """The user's own client, which stays open, or a new one."""
    if isinstance(scheduler, Client):
        yield scheduler
        return
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError, ValueError:
        address = scheduler.rpartition("@")[2]
        raise InputError(f"No Dask scheduler answers at {address}. Start it with `dask scheduler`.") from None
    logger = logging.getLogger("distributed.client")  # it prints tracebacks when the scheduler goes
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with client:
            yield client
    finally:
        logger.disabled = was_disabled


@contextmanager
def cluster_workers(client: Client, objective: Objective) -> Iterator[Submit]:
    name, release, pending = f"gbmtune {client.id} {uuid.uuid4().hex}", version("gbmtune"), list[Future[TrialResult]]()

    # Nested functions travel as code, so these two run under any release of gbmtune, or none.
    def check_release() -> None:
        if (installed := version("gbmtune")) != release:
            raise ImportError(f"A worker has gbmtune {installed}, but this machine has {release}.")

    def run_on_worker(pickled_plan: bytes) -> TrialResult:
        check_release()
        return get_worker().plugins[name].run(pickled_plan)  # type: ignore[attr-defined]

    def submit(plan: Plan) -> Future[TrialResult]:
        for future in [each for each in pending if each.done()]:
            pending.remove(future)
            if not future.cancelled() and isinstance(error := future.exception(), ImportError):
                raise GbmtuneError(f"{error} Install the same release there, and run the same command again.")
        pending.append(executor.submit(run_on_worker, cloudpickle.dumps(plan)))
        return pending[-1]

    executor = client.get_executor(pure=False)
    try:
        try:
            client.run(check_release)
            _free_abandoned_tables(client)
            client.register_plugin(_ObjectivePlugin(objective), name=name)
        except Exception as error:
            raise GbmtuneError(
                f"The cluster cannot take the study. Is this gbmtune installed there? ({error})"
            ) from error
        if not client.nthreads():
            warnings.warn("The cluster has no worker yet, so the study waits for one.", stacklevel=1)
        yield submit
    finally:
        if client.status == "running":
            executor.shutdown(wait=False)
            with suppress(Exception):  # some workers, or all, may never have taken it
                client.unregister_worker_plugin(name)


def _free_abandoned_tables(client: Client) -> None:
    """A killed study leaves its plugin, and so its table, on the workers."""
    plugins, clients = client.run_on_scheduler(
        lambda dask_scheduler: ([*dask_scheduler.worker_plugins], [*dask_scheduler.clients])
    )
    for name in plugins:
        if name.startswith("gbmtune ") and name.split()[1] not in clients:
            with suppress(Exception):  # another study may be doing the same
                client.unregister_worker_plugin(name)
