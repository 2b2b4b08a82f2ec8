"""Finding gbmtune's runs and model versions, and ending the runs that a dead process has left."""

from __future__ import annotations

import platform
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from filelock import Timeout

from gbmtune.tracking import tags
from gbmtune.tracking.store import Store, user

if TYPE_CHECKING:  # loading a model must not wait for MLflow's import
    from mlflow import MlflowClient
    from mlflow.entities import Run
    from mlflow.entities.model_registry import ModelVersion

HEARTBEAT_SECONDS = 10
SILENCE_SECONDS = 60  # after which a study on another machine counts as dead
_RUNNING = "attributes.status = 'RUNNING'"


def all_pages(search: Callable[..., Any]) -> Iterator[Any]:
    """The results on all the pages of one of MLflow's searches."""
    token = None
    while True:
        page = search(page_token=token)
        yield from page
        if not (token := page.token):
            return


def parent_runs(client: MlflowClient, study: str | None = None, condition: str | None = None) -> list[Run]:
    """The parent runs of one study name, or of all, newest first."""
    if study is None:
        experiments = list(all_pages(partial(client.search_experiments, filter_string=f"tags.`{tags.FORMAT}` != ''")))
    else:
        experiments = [found] if (found := client.get_experiment_by_name(study)) else []
    if not experiments:
        return []
    conditions = " AND ".join(filter(None, [f"tags.`{tags.KEY}` != ''", condition]))
    return list(all_pages(partial(client.search_runs, [each.experiment_id for each in experiments], conditions)))


def trial_runs(client: MlflowClient, parent: Run, condition: str, deleted_too: bool = False) -> list[Run]:
    from mlflow.entities import ViewType

    conditions = f"tags.`{tags.PARENT}` = '{parent.info.run_id}' AND {condition}"
    view = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY
    return list(all_pages(partial(client.search_runs, [parent.info.experiment_id], conditions, view, 200)))


def model_location(client: MlflowClient, trial: Run) -> str:
    outputs = client.get_run(trial.info.run_id).outputs
    assert outputs is not None  # a trial is logged with its model
    return client.get_logged_model(outputs.model_outputs[0].model_id).artifact_location


def registered_version(client: MlflowClient, study: str, which: str | int) -> ModelVersion | None:
    """The version with that alias or number, if there is one."""
    from mlflow.exceptions import MlflowException

    try:
        number = which if isinstance(which, int) else client.get_registered_model(study).aliases.get(which)
        return None if number is None else client.get_model_version(study, str(number))
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def run_versions(client: MlflowClient, run_id: str) -> list[ModelVersion]:
    """Newest first."""
    return sorted(client.search_model_versions(f"run_id = '{run_id}'"), key=lambda each: -int(each.version))


def owner() -> str:
    return f"{user()}@{platform.node()}"


def is_alive_elsewhere(store: Store, parent: Run) -> bool:
    """Whether a process that our lock files cannot see is running this study."""
    found = parent.data.tags
    return (
        store.database is None
        and parent.info.status == "RUNNING"
        and found[tags.OWNER] != owner()
        and time.time() - float(found[tags.HEARTBEAT]) < SILENCE_SECONDS
    )


def discard_trial(client: MlflowClient, run: Run) -> None:
    """Remove a trial that will be run again, with its model."""
    search = partial(client.search_logged_models, [run.info.experiment_id], f"source_run_id = '{run.info.run_id}'")
    for model in list(all_pages(search)):
        client.delete_logged_model(model.model_id)
    if run.info.lifecycle_stage != "active":
        client.restore_run(run.info.run_id)  # a deleted run cannot be changed
    client.set_terminated(run.info.run_id, "KILLED")
    client.delete_run(run.info.run_id)


def end_run(client: MlflowClient, parent: Run, status: str) -> None:
    """End a parent run, and leave nothing half-written under it."""
    for run in trial_runs(client, parent, _RUNNING, deleted_too=True):
        discard_trial(client, run)
    for model in client.search_logged_models([parent.info.experiment_id], f"source_run_id = '{parent.info.run_id}'"):
        if model.status != "READY":
            client.delete_logged_model(model.model_id)
    client.set_terminated(parent.info.run_id, status)


def end_dead_studies(client: MlflowClient, store: Store, locked_study: str) -> None:
    """End the runs that no process is running. On a shared server, other people's studies are theirs to tidy."""
    for parent in parent_runs(client, condition=_RUNNING):
        study = parent.data.tags[tags.STUDY]
        if study == locked_study:
            if not is_alive_elsewhere(store, parent):
                end_run(client, parent, "KILLED")
        elif store.database or parent.data.tags[tags.OWNER] == owner():
            with suppress(Timeout), store.lock(study).acquire(blocking=False):
                if (parent := client.get_run(parent.info.run_id)).info.status == "RUNNING":  # it may just have ended
                    end_run(client, parent, "KILLED")
