"""A trial as an MLflow run: writing it, and reading it back to continue a study."""

import io
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from mlflow.entities import Metric, Param, Run, RunTag

from gbmtune.engine.boosting import FitHistory
from gbmtune.errors import ModelFileError
from gbmtune.formatting import markdown, number
from gbmtune.model.importance import Importance
from gbmtune.model.model import Model
from gbmtune.tracking import models, tags
from gbmtune.tracking.client import ABSENT, Client, ignoring
from gbmtune.tracking.runs import model_location
from gbmtune.tuning.records import TrialFit, TrialResult

_HISTORY, _IMPORTANCE, _OOF = "history.json", "importance.json", "out_of_fold.npy"
_CURVE_POINTS = 12  # each costs MLflow about 0.1 ms, and curve.png shows every round
_MOST_PARAM_CHARACTERS = 6000


def params(values: Mapping[str, Any]) -> list[Param]:
    return [Param(key, str(value)[:_MOST_PARAM_CHARACTERS]) for key, value in values.items()]


def fit_files(fit: TrialFit) -> dict[str, bytes]:
    importance = {name: np.asarray(value).tolist() for name, value in vars(fit.importance).items()}
    return {_HISTORY: json.dumps(vars(fit.model.history)).encode(), _IMPORTANCE: json.dumps(importance).encode()}


def log_trial(client: Client, parent: Run, result: TrialResult, plots: Mapping[str, bytes]) -> None:
    """Write one child run. It ends last of all, so a run that has ended is whole."""
    trial, fit = result.trial, result.fit
    ended = int(1000 * (trial.started + trial.seconds))
    run_tags = {
        tags.PARENT: parent.info.run_id,
        tags.GROUP: parent.data.tags[tags.KEY],
        tags.NUMBER: str(trial.number),
        tags.STATE: trial.state,
        tags.TRIAL: trial.to_json(),
    }
    name = f"trial-{trial.number}"
    run = client.create_run(parent.info.experiment_id, trial.started, run_tags, name).info
    metrics = []
    if fit is not None and trial.score is not None:
        logged = models.log_model(client, run, name, fit.model)
        files = {**fit_files(fit), **plots}
        if trial.state == "complete":
            np.save(buffer := io.BytesIO(), fit.oof)
            files[_OOF] = buffer.getvalue()
        client.upload(run.artifact_uri, files)
        single = {"best_round": fit.model.history.best_round, "work": trial.work}
        single |= {f"best_{metric}": score for metric, score in result.scores.items()}
        single |= {"gain": float(np.mean(trial.fold_gains))} if trial.fold_gains else {}
        metrics = [
            Metric("score", trial.score, ended, 0, model_id=logged.model_id),
            *(Metric(key, value, ended, 0) for key, value in single.items()),
            *(Metric("fold_score", score, ended, fold) for fold, score in enumerate(trial.fold_scores, 1)),
            *_curves(fit.model.history, ended),
        ]
    note = RunTag(tags.DESCRIPTION, _trial_description(result, run.run_id))
    client.log_batch(run.run_id, metrics, params(result.options), [note], synchronous=True)
    client.set_terminated(run.run_id, "FINISHED" if fit else "FAILED", ended)


def _trial_description(result: TrialResult, run_id: str) -> str:
    trial = result.trial
    if result.fit is None:
        return f"**Failed:** {markdown(trial.error or '')}"
    folds = f"{len(trial.fold_scores)} fold{'s' * (len(trial.fold_scores) > 1)}"
    state = "**Pruned** as unpromising, with an estimated" if trial.state == "pruned" else "**Complete**, with a"
    return (
        f"{state} validation {result.fit.model.metric} of {number(trial.score)} from {folds}.\n\n"
        f"![Train and validation loss by round](get-artifact?run_uuid={run_id}&path=curve.png)"
    )


def _curves(history: FitHistory, timestamp: int) -> list[Metric]:
    """A few rounds of each curve, closer together where it is steep, and always the best one."""
    spread = 1 + (len(history.train) - 1) * np.linspace(0, 1, _CURVE_POINTS) ** 2
    rounds = sorted({*spread.round().astype(int).tolist(), history.best_round})
    return [
        Metric(f"{part}_{history.metric}", curve[step - 1], timestamp, step)
        for part, curve in (("train", history.train), ("valid", history.valid))
        for step in rounds
    ]


def read_fit(client: Client, run: Run) -> TrialFit | None:
    """What `log_trial` stored, or None if any of it is lost or damaged. A file that cannot be fetched is neither."""

    def read(name: str) -> bytes:
        return client.download(run.info.artifact_uri, name)

    with suppress(ModelFileError, FileNotFoundError, ValueError, EOFError), ignoring(ABSENT):
        model_file = client.download(model_location(client, run), tags.MODEL_FILE)
        stored = json.loads(read(_IMPORTANCE))
        importance = Importance(**stored | {"mean": np.array(stored["mean"]), "std": np.array(stored["std"])})
        return TrialFit(Model.from_bytes(model_file), importance, np.load(io.BytesIO(read(_OOF))))
    return None
