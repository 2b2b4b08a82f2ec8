"""An overview of the studies in the store."""

from dataclasses import dataclass

from mlflow.entities import Run

from gbmtune.tracking import tags
from gbmtune.tracking.client import Client
from gbmtune.tracking.runs import (
    SILENCE_SECONDS,
    end_dead_studies,
    last_active,
    parent_runs,
    run_versions,
    silent_seconds,
)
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
    with store.open(read_only=store.is_read_only) as client:
        if not store.is_read_only:
            end_dead_studies(client, store)
        runs = sorted(parent_runs(client), key=last_active, reverse=True)
        return [_listed(client, run) for run in runs]


def _listed(client: Client, run: Run) -> Listed:
    labels, params, metrics = run.data.tags, run.data.params, run.data.metrics
    return Listed(
        labels[tags.STUDY],
        labels.get(tags.DATA, "-"),
        params.get("columns.target", "-"),
        _state(run),
        int(metrics.get("trials", 0)),
        params.get("metric", "-"),
        metrics.get("score"),
        metrics.get("test_score"),
        _version_and_aliases(client, run),
        last_active(run),
    )


def _state(run: Run) -> str:
    if run.info.status == "RUNNING" and silent_seconds(run) < SILENCE_SECONDS:
        return "running"
    state = _STATES.get(run.info.status, "stopped")
    return "refit" if state == "finished" and tags.REFIT in run.data.tags else state


def _version_and_aliases(client: Client, run: Run) -> str | None:
    if not (versions := run_versions(client, run.info.run_id)):
        return None
    aliases = {name: str(n) for name, n in client.get_registered_model(versions[0].name).aliases.items()}
    numbers = [str(each.version) for each in versions]
    shown = aliases[tags.BEST] if aliases.get(tags.BEST) in numbers else numbers[0]
    return " ".join([f"v{shown}", *(f"@{name}" for name in sorted(aliases) if aliases[name] == shown)])
