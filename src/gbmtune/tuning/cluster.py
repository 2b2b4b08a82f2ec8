"""Running trials on a Dask cluster. Dask schedules them, and runs a trial again if its worker dies."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from threading import Event
from typing import Any

from gbmtune.errors import GbmtuneError, InputError
from gbmtune.tuning.records import TrialResult
from gbmtune.tuning.trial import Objective, Plan, run_trial
from gbmtune.tuning.workers import Submit

try:
    from distributed import Client, WorkerPlugin, get_worker
except ImportError:
    raise InputError("A cluster needs Dask. Install it with: pip install 'dask[distributed]'") from None

_CONNECT_SECONDS = 5


class _ObjectivePlugin(WorkerPlugin):
    """Dask hands a plugin once to each worker, those that join later included."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.version = version("gbmtune")

    def setup(self, worker: Any) -> None:
        if (installed := version("gbmtune")) != self.version:
            raise GbmtuneError(f"A worker has gbmtune {installed}, but this machine has {self.version}.")
        self.stop = Event()

    def teardown(self, worker: Any) -> None:
        if hasattr(self, "stop"):
            self.stop.set()


def _run_on_worker(plugin_name: str, plan: Plan) -> TrialResult:
    plugin: Any = get_worker().plugins[plugin_name]
    return run_trial(plugin.objective, plan, 1, plugin.stop)


@contextmanager
def connect(scheduler: "str | Client") -> Iterator[Client]:
    """The user's own client, which stays open, or a new one."""
    if isinstance(scheduler, Client):
        yield scheduler
        return
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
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
def cluster_workers(client: Client, objective: Objective, key: str) -> Iterator[Submit]:
    # The name is the study's, so a continued study replaces what a killed one left on the workers.
    name = f"gbmtune-{key}"
    try:
        client.register_plugin(_ObjectivePlugin(objective), name=name)
    except Exception as error:
        raise GbmtuneError(f"The cluster cannot take the study. Is gbmtune installed there? ({error!r})") from error
    executor = client.get_executor(pure=False)
    try:
        yield lambda plan: executor.submit(_run_on_worker, name, plan)
    finally:
        if client.status == "running":
            executor.shutdown(wait=False)
            client.unregister_worker_plugin(name)
