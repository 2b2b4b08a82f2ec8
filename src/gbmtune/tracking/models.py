"""Logged models, and the registry's versions and aliases."""

import json
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl
from mlflow.entities import LoggedModel, Metric, RunInfo

from gbmtune.formatting import markdown
from gbmtune.model.model import Model
from gbmtune.tracking import packaging, tags
from gbmtune.tracking.client import PRESENT, Client, ignoring
from gbmtune.tracking.runs import run_versions


def log_model(
    client: Client,
    run: RunInfo,
    name: str,
    model: Model,
    recipe: Mapping[str, Any] | None = None,
    rows: pl.DataFrame | None = None,
) -> LoggedModel:
    """Log a model as the run's output. It turns READY only once its files are whole."""
    logged = client.create_logged_model(run, name)
    with tempfile.TemporaryDirectory() as folder:
        packaging.write_folder(Path(folder), model, logged.model_id, run.run_id, rows)
        if recipe is not None:
            Path(folder, tags.RECIPE_FILE).write_text(json.dumps(recipe, indent=1))
        client.upload_folder(logged.artifact_location, folder)
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_output(run.run_id, logged.model_id)
    return logged


def register(
    client: Client,
    run: RunInfo,
    study: str,
    model: Model,
    recipe: Mapping[str, Any],
    rows: pl.DataFrame,
    labels: Mapping[str, Any],
    name: str = "model",
) -> str:
    """The registered version that holds this model: a new one, unless the run has it already, intact."""
    with ignoring(PRESENT):
        client.create_registered_model(study, description=_description(study, model))
    labels = {key: str(value) for key, value in labels.items()}
    for earlier in run_versions(client, run.run_id):
        with suppress(FileNotFoundError):
            is_alike = labels.items() <= earlier.tags.items()
            if is_alike and client.download(str(earlier.source), tags.MODEL_FILE) == model.to_bytes():
                return str(earlier.version)
    logged = log_model(client, run, name, model, recipe, rows)
    version = str(client.create_model_version(study, logged, labels).version)
    # These two are what the logged model's page shows. MLflow's `register_model` sets the same tag.
    client.set_logged_model_tags(
        logged.model_id, {"mlflow.modelVersions": json.dumps([{"name": study, "version": version}])}
    )
    scores = {key: float(value) for key, value in labels.items() if key.startswith(tags.TEST)}
    scores = scores or {f"validation_{metric}": score for metric, score in model.scores.items()}
    now = int(1000 * time.time())
    points = [Metric(key, value, now, 0, model_id=logged.model_id) for key, value in scores.items()]
    client.log_batch(run.run_id, points, synchronous=True)
    return version


def _description(study: str, model: Model) -> str:
    return f'Predicts **{markdown(model.target.name)}**. To load it: `gbmtune.load_best("{study}")`'
