"""An overview of the studies in the store. It changes nothing there."""

from dataclasses import dataclass

from filelock import Timeout
from mlflow import MlflowClient
from mlflow.entities import Run

from gbmtune.tracking import tags
from gbmtune.tracking.runs import is_alive_elsewhere, parent_runs, run_versions
from gbmtune.tracking.store import Store

_STATES = {"FINISHED": "finished", "FAILED": "failed"}


@dataclass(frozen=True)
class Listed:
    name: str
    data: str
    target: str
    state: str  # running, finished, refit, stopped or failed
    trials: int
    metric: str
    score: float | None  # the best trial's, on the validation rows
    test_score: float | None
    model: str | None  # the registered version that has `best` or else its latest, with any aliases
    active: float  # seconds since the epoch


def list_studies() -> list[Listed]:
    """One entry for each parent run, so a name comes back when its data or settings changed, or it was refitted."""
    store = Store.current()
    if store.database and not store.database.exists():
        return []
    with store.open() as client:
        runs = sorted(parent_runs(client), key=_last_active, reverse=True)
        return [_listed(client, store, run) for run in runs]


def _listed(client: MlflowClient, store: Store, run: Run) -> Listed:
    labels, params, metrics = run.data.tags, run.data.params, run.data.metrics
    return Listed(
        labels[tags.STUDY],
        labels.get(tags.DATA, "-"),
        params.get("columns.target", "-"),
        _state(store, run),
        int(metrics.get("trials", 0)),
        params.get("metric", "-"),
        metrics.get("score"),
        metrics.get("test_score"),
        _version_and_aliases(client, run),
        _last_active(run),
    )


def _state(store: Store, run: Run) -> str:
    if _is_running(store, run):
        return "running"
    state = _STATES.get(run.info.status, "stopped")
    return "refit" if state == "finished" and tags.REFIT in run.data.tags else state


def _last_active(run: Run) -> float:
    return max(float(run.data.tags[tags.HEARTBEAT]), (run.info.end_time or 0) / 1000)


def _is_running(store: Store, run: Run) -> bool:
    """A killed process leaves its run marked as running."""
    if run.info.status != "RUNNING":
        return False
    try:
        with store.lock(run.data.tags[tags.STUDY]).acquire(blocking=False):
            return is_alive_elsewhere(store, run)
    except Timeout:
        return True


def _version_and_aliases(client: MlflowClient, run: Run) -> str | None:
    if not (numbers := [str(each.version) for each in run_versions(client, run.info.run_id)]):
        return None
    aliases = {name: str(n) for name, n in client.get_registered_model(run.data.tags[tags.STUDY]).aliases.items()}
    shown = aliases[tags.BEST] if aliases.get(tags.BEST) in numbers else numbers[0]
    return " ".join([f"v{shown}", *(f"@{name}" for name in sorted(aliases) if aliases[name] == shown)])
