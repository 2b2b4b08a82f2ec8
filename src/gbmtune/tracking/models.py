"""Logged models, and the registry's versions and aliases."""

import json
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl
from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput, Run, RunInfo
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from gbmtune.tracking import artifacts, flavor, tags


def log_model(
    client: MlflowClient,
    run: RunInfo,
    name: str,
    model_file: bytes,
    recipe: Mapping[str, Any] | None = None,
    rows: pl.DataFrame | None = None,
) -> LoggedModel:
    """Log a model as the run's output. It turns READY only once its files are whole."""
    logged = client.create_logged_model(run.experiment_id, name=name, source_run_id=run.run_id)
    with tempfile.TemporaryDirectory() as folder:
        flavor.write_folder(Path(folder), model_file, logged.model_id, run.run_id, rows)
        if recipe is not None:
            Path(folder, tags.RECIPE_FILE).write_text(json.dumps(recipe, indent=1))
        artifacts.upload_folder(client, logged.artifact_location, folder)
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run.run_id, [LoggedModelOutput(logged.model_id, step=0)])
    return logged


def location_of(client: MlflowClient, run: Run) -> str:
    """Where a trial's model is."""
    outputs = client.get_run(run.info.run_id).outputs
    assert outputs is not None  # a trial is logged with its model
    return client.get_logged_model(outputs.model_outputs[0].model_id).artifact_location


def aliased_version(client: MlflowClient, study: str, alias: str) -> ModelVersion | None:
    try:
        number = client.get_registered_model(study).aliases.get(alias)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
    return None if number is None else client.get_model_version(study, str(number))


def register(
    client: MlflowClient,
    run: RunInfo,
    study: str,
    model_file: bytes,
    recipe: Mapping[str, Any],
    scored: str,
    rows: pl.DataFrame,
) -> str:
    """The registered version that holds this model: a new one, unless the run's latest is the same and intact."""
    try:
        client.create_registered_model(study)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    earlier = client.search_model_versions(f"name = '{study}' AND run_id = '{run.run_id}'")
    latest = max(earlier, key=lambda version: int(version.version), default=None)
    if latest is not None and _holds(client, latest, model_file):
        return str(latest.version)
    logged = log_model(client, run, "model", model_file, recipe, rows)
    # Given a models:/ source, MLflow would look it up in the default store, which need not be this one.
    version = client.create_model_version(
        study, logged.artifact_location, run.run_id, tags={tags.SCORED: scored}, model_id=logged.model_id
    )
    return str(version.version)


def promote(client: MlflowClient, study: str, version: str) -> None:
    """Make this version the study's best, and the study the one that finished last."""
    client.set_registered_model_tag(study, tags.FINISHED, time.time())
    client.set_registered_model_alias(study, tags.BEST, version)


def _holds(client: MlflowClient, version: ModelVersion, model_file: bytes) -> bool:
    try:
        return artifacts.download(client, str(version.source), tags.MODEL_FILE) == model_file
    except (MlflowException, OSError):
        return False
