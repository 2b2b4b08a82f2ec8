"""Finding gbmtune's runs and model versions, and ending the runs that a dead process has left."""

import math
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from filelock import Timeout

from gbmtune.tracking import tags
from gbmtune.tracking.client import ABSENT, Client, ignoring
from gbmtune.tracking.store import Store, user

if TYPE_CHECKING:
    from mlflow.entities import Run
    from mlflow.entities.model_registry import ModelVersion

HEARTBEAT_SECONDS = 10
SILENCE_SECONDS = 60  # after which a study on another machine may be taken over
_ABANDONED_SECONDS = 600  # after which any command of its user ends it: it may be riding out a fault until then
_RUNNING = "attributes.status = 'RUNNING'"


def all_pages(search: Callable[..., Any]) -> Iterator[Any]:
    """The results on all the pages of one of MLflow's searches."""
    token = None
    while True:
        page = search(page_token=token)
        yield from page
        if not (token := page.token):
            return


def parent_runs(client: Client, study: str | None = None, condition: str | None = None) -> list[Run]:
    """The parent runs of one study name, or of all, newest first."""
    experiments = list(all_pages(partial(client.search_experiments, filter_string=f"tags.`{tags.FORMAT}` != ''")))
    if not experiments or "'" in (study or ""):  # no study's name holds a quote
        return []
    named = study and f"tags.`{tags.STUDY}` = '{study}'"
    conditions = " AND ".join(filter(None, [f"tags.`{tags.KEY}` != ''", named, condition]))
    return list(all_pages(partial(client.search_runs, [each.experiment_id for each in experiments], conditions)))


def trial_runs(client: Client, parent: Run, condition: str, deleted_too: bool = False) -> list[Run]:
    from mlflow.entities import ViewType

    conditions = f"tags.`{tags.PARENT}` = '{parent.info.run_id}' AND {condition}"
    view = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY
    return list(all_pages(partial(client.search_runs, [parent.info.experiment_id], conditions, view, 200)))


def model_location(client: Client, trial: Run) -> str:
    outputs = client.get_run(trial.info.run_id).outputs
    assert outputs is not None  # a trial is logged with its model
    return client.get_logged_model(outputs.model_outputs[0].model_id).artifact_location


def registered_version(client: Client, study: str, which: str | int) -> ModelVersion | None:
    """The version with that alias or number, if there is one."""
    with ignoring(ABSENT):
        number = which if isinstance(which, int) else client.get_registered_model(study).aliases.get(which)
        return None if number is None else client.get_model_version(study, str(number))
    return None


def run_versions(client: Client, run_id: str) -> list[ModelVersion]:
    """Newest first."""
    return sorted(client.search_model_versions(f"run_id = '{run_id}'"), key=lambda each: -int(each.version))


def owner() -> str:
    return f"{user()}@{platform.node()}"


def silent_seconds(parent: Run) -> float:
    return time.time() - float(parent.data.tags[tags.HEARTBEAT])


def last_active(parent: Run) -> float:
    return max(float(parent.data.tags[tags.HEARTBEAT]), (parent.info.end_time or 0) / 1000)


def discard_trial(client: Client, run: Run) -> None:
    """Remove a trial that will be run again, with its model."""
    search = partial(client.search_logged_models, [run.info.experiment_id], f"source_run_id = '{run.info.run_id}'")
    for model in list(all_pages(search)):
        _delete_model(client, model.model_id)
    if run.info.lifecycle_stage != "active":
        client.restore_run(run.info.run_id)  # a deleted run cannot be changed
    client.set_terminated(run.info.run_id, "KILLED")
    client.delete_run(run.info.run_id)


def end_run(client: Client, parent: Run, status: str) -> None:
    """End a parent run, and leave nothing half-written under it."""
    for run in trial_runs(client, parent, _RUNNING, deleted_too=True):
        discard_trial(client, run)
    for model in client.search_logged_models([parent.info.experiment_id], f"source_run_id = '{parent.info.run_id}'"):
        if model.status != "READY":
            _delete_model(client, model.model_id)
    if status != "FINISHED":
        words = "**Stopped** before its end. Its finished trials are kept: run the same command again to continue."
        client.set_tag(parent.info.run_id, tags.DESCRIPTION, words)
    client.set_terminated(parent.info.run_id, status)


def _delete_model(client: Client, model_id: str) -> None:
    with ignoring(ABSENT):  # an attempt whose reply was lost has done it
        client.delete_logged_model(model_id)


def end_dead_studies(client: Client, store: Store, locked_study: str | None = None) -> None:
    """End the runs that a killed process has left as running. Other people's studies are theirs to end."""
    from mlflow.exceptions import MlflowException

    for parent in parent_runs(client, condition=_RUNNING):
        study = parent.data.tags[tags.STUDY]
        is_locked = study == locked_study
        with (
            suppress(
                *(() if is_locked else (Timeout, PermissionError, MlflowException))
            ),  # running, or not ours to end
            nullcontext() if is_locked else store.lock(study).acquire(blocking=False),
        ):
            parent = client.get_run(parent.info.run_id)  # it may just have ended
            found = parent.data.tags
            # A free lock proves the study dead only if it is the very lock that its process held.
            is_dead = store.database or (found[tags.OWNER], found.get(tags.LOCK)) == (owner(), store.lock_id(study))
            allowed = (
                SILENCE_SECONDS if is_locked else _ABANDONED_SECONDS if found["mlflow.user"] == user() else math.inf
            )
            if parent.info.status == "RUNNING" and (is_dead or silent_seconds(parent) > allowed):
                end_run(client, parent, "KILLED")
