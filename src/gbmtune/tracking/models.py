"""Logged models, and the registry's versions and aliases."""

import json
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl
from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput, RunInfo
from mlflow.exceptions import MlflowException

from gbmtune.model.model import Model
from gbmtune.tracking import internals, packaging, tags
from gbmtune.tracking.runs import run_versions
from gbmtune.tracking.store import download


def log_model(
    client: MlflowClient,
    run: RunInfo,
    name: str,
    model: Model,
    recipe: Mapping[str, Any] | None = None,
    rows: pl.DataFrame | None = None,
) -> LoggedModel:
    """Log a model as the run's output. It turns READY only once its files are whole."""
    logged = client.create_logged_model(run.experiment_id, name=name, source_run_id=run.run_id)
    with tempfile.TemporaryDirectory() as folder:
        packaging.write_folder(Path(folder), model, logged.model_id, run.run_id, rows)
        if recipe is not None:
            Path(folder, tags.RECIPE_FILE).write_text(json.dumps(recipe, indent=1))
        internals.upload_folder(client, logged.artifact_location, folder)
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run.run_id, [LoggedModelOutput(logged.model_id, step=0)])
    return logged


def register(
    client: MlflowClient,
    run: RunInfo,
    study: str,
    model: Model,
    recipe: Mapping[str, Any],
    rows: pl.DataFrame,
    labels: Mapping[str, Any],
) -> str:
    """The registered version that holds this model: a new one, unless the run has it already, intact."""
    try:
        client.create_registered_model(study)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    labels = {key: str(value) for key, value in labels.items()}
    for earlier in run_versions(client, run.run_id):
        with suppress(MlflowException, OSError):
            is_alike = labels.items() <= earlier.tags.items()
            if is_alike and download(client, str(earlier.source), tags.MODEL_FILE) == model.to_bytes():
                return str(earlier.version)
    logged = log_model(client, run, "model", model, recipe, rows)
    # Given a models:/ source, MLflow would look it up in the default store, which need not be this one.
    version = client.create_model_version(study, logged.artifact_location, run.run_id, labels, model_id=logged.model_id)
    return str(version.version)
