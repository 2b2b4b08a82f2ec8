"""A trial as an MLflow run: writing it, and reading it back to continue a study."""

import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run
from mlflow.exceptions import MlflowException

from gbmtune.engine.boosting import FitHistory
from gbmtune.errors import ModelFileError
from gbmtune.model.importance import Importance
from gbmtune.model.model import Model
from gbmtune.tracking import models, tags
from gbmtune.tracking.runs import model_location
from gbmtune.tracking.store import download, upload
from gbmtune.tuning.records import TrialFit, TrialResult

_HISTORY, _IMPORTANCE, _OOF = "history.json", "importance.json", "out_of_fold.npy"
_CURVE_POINTS = 24  # each costs MLflow about 0.1 ms
_MOST_PARAM_CHARACTERS = 6000


def params(values: Mapping[str, Any]) -> list[Param]:
    return [Param(key, str(value)[:_MOST_PARAM_CHARACTERS]) for key, value in values.items()]


def fit_files(fit: TrialFit) -> dict[str, bytes]:
    importance = {name: np.asarray(value).tolist() for name, value in vars(fit.importance).items()}
    return {_HISTORY: json.dumps(vars(fit.model.history)).encode(), _IMPORTANCE: json.dumps(importance).encode()}


def log_trial(client: MlflowClient, parent: Run, result: TrialResult, plots: Mapping[str, bytes]) -> None:
    """Write one child run. It ends last of all, so a run that has ended is whole."""
    trial, fit = result.trial, result.fit
    ended = int(1000 * (trial.started + trial.seconds))
    run_tags = {
        tags.PARENT: parent.info.run_id,
        tags.GROUP: parent.data.tags[tags.KEY],
        tags.NUMBER: str(trial.number),
        tags.STATE: trial.state,
        tags.TRIAL: trial.to_json(),
        **({tags.DESCRIPTION: trial.error} if trial.error else {}),
    }
    name = f"trial-{trial.number}"
    run = client.create_run(parent.info.experiment_id, int(1000 * trial.started), run_tags, name).info
    metrics = []
    if fit is not None and trial.score is not None:
        logged = models.log_model(client, run, name, fit.model)
        files = {**fit_files(fit), **plots}
        if trial.state == "complete":
            np.save(buffer := io.BytesIO(), fit.oof)
            files[_OOF] = buffer.getvalue()
        upload(client, run.artifact_uri, files)
        single = {"best_round": fit.model.history.best_round, "work": trial.work}
        single |= {f"best_{metric}": score for metric, score in result.scores.items()}
        metrics = [
            Metric("score", trial.score, ended, 0, model_id=logged.model_id),
            *(Metric(key, value, ended, 0) for key, value in single.items()),
            *(Metric("fold_score", score, ended, fold) for fold, score in enumerate(trial.fold_scores, 1)),
            *_curves(fit.model.history, ended),
        ]
    client.log_batch(run.run_id, metrics, params(result.options), synchronous=True)
    client.set_terminated(run.run_id, "FINISHED" if fit else "FAILED", ended)


def _curves(history: FitHistory, timestamp: int) -> list[Metric]:
    """A few rounds of each curve, closer together where it is steep, and always the best one."""
    spread = 1 + (len(history.train) - 1) * np.linspace(0, 1, _CURVE_POINTS) ** 2
    rounds = sorted({*spread.round().astype(int).tolist(), history.best_round})
    return [
        Metric(f"{part}_{history.metric}", curve[number - 1], timestamp, number)
        for part, curve in (("train", history.train), ("valid", history.valid))
        for number in rounds
    ]


def read_fit(client: MlflowClient, run: Run) -> TrialFit | None:
    """What `log_trial` stored, or None if any of it is lost or damaged."""

    def read(name: str) -> bytes:
        return download(client, run.info.artifact_uri, name)

    try:
        model_file = download(client, model_location(client, run), tags.MODEL_FILE)
        stored = json.loads(read(_IMPORTANCE))
        importance = Importance(**stored | {"mean": np.array(stored["mean"]), "std": np.array(stored["std"])})
        oof = np.load(io.BytesIO(read(_OOF)))
        return TrialFit(Model.from_bytes(model_file), importance, oof)
    except (ModelFileError, MlflowException, OSError, ValueError, EOFError):
        client.get_run(run.info.run_id)  # raises if it is the store that has failed, not the file
        return None
