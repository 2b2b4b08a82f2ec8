"""The script that `gbmtune tune --config basic` replaces: Optuna, LightGBM and MLflow, glued with care.

It searches the same four options on a 20% holdout, and logs the same things for each trial: options, both curves,
best round and score, a permutation-importance plot and a loadable model. It takes the usual savings: trials side by
side, data binned once, thinned curves in one batch, stated requirements, and no pyplot.
"""

import logging
import tempfile
from pathlib import Path
from threading import Lock
from typing import Any

import lightgbm
import mlflow
import numpy as np
import optuna
import pandas as pd
import typer
from matplotlib.figure import Figure
from mlflow.entities import Metric
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.inspection import permutation_importance
from sklearn.model_selection import train_test_split

CURVE_POINTS = 24


class Fitted(RegressorMixin, BaseEstimator):
    """A booster as scikit-learn's importance wants it."""

    def __init__(self, booster: lightgbm.Booster) -> None:
        self.booster = booster

    def fit(self, *_: Any) -> Fitted:
        return self

    def predict(self, rows: np.ndarray) -> Any:
        return self.booster.predict(rows, num_threads=1)


def bars(names: list[str], mean: Any, spread: Any = None) -> Figure:
    figure, order = Figure(figsize=(8, 4)), np.argsort(mean)
    spread = None if spread is None else spread[order]
    figure.add_subplot().barh(np.array(names)[order], np.array(mean)[order], xerr=spread)
    return figure


def lines(**series: Any) -> Figure:
    axes = (figure := Figure(figsize=(8, 4))).add_subplot()
    for name, values in series.items():
        axes.plot(values, label=name)
    axes.legend()
    return figure


def main(file: Path, target: str, trials: int = 100, threads: int = 2, seed: int = 42) -> None:
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    table = pd.read_csv(file).dropna(subset=[target])
    y, columns = table.pop(target).to_numpy(), list(table.columns)
    text = [index for index, name in enumerate(columns) if not pd.api.types.is_numeric_dtype(table[name])]
    for index in text:
        table[columns[index]] = table[columns[index]].astype("category").cat.codes
    x_train, x_valid, y_train, y_valid = train_test_split(table.to_numpy(float), y, test_size=0.2, random_state=seed)
    fixed = {"objective": "l2", "metric": "rmse", "min_data_in_leaf": 8, "num_threads": 1, "verbose": -1, "seed": seed}
    train = lightgbm.Dataset(x_train, y_train, categorical_feature=text, params=fixed).construct()
    valid = lightgbm.Dataset(x_valid, y_valid, reference=train, categorical_feature=text, params=fixed).construct()

    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    experiment, client, drawing = mlflow.set_experiment("glue").experiment_id, mlflow.MlflowClient(), Lock()

    def objective(trial: optuna.Trial) -> float:
        depth = trial.suggest_int("tree_depth", 2, 8)
        options = fixed | {
            "max_depth": depth,
            "num_leaves": 2**depth,
            "learning_rate": trial.suggest_float("learning_rate", 0.01, 0.3, log=True),
            "bagging_fraction": trial.suggest_float("row_sample", 0.5, 1.0),
            "bagging_freq": 1,
        }
        patience, curves = trial.suggest_int("early_stopping_rounds", 10, 100), dict[str, Any]()
        callbacks: Any = [lightgbm.early_stopping(patience, verbose=False), lightgbm.record_evaluation(curves)]
        booster = lightgbm.train(options, train, 2000, [train, valid], ["train", "valid"], callbacks=callbacks)
        best, score = booster.best_iteration, booster.best_score["valid"]["rmse"]
        shuffled = permutation_importance(
            Fitted(booster), x_valid, y_valid, scoring="neg_root_mean_squared_error", n_repeats=3, random_state=seed
        )
        tags = {"mlflow.parentRunId": parent.info.run_id}
        with mlflow.start_run(experiment_id=experiment, run_name=f"trial-{trial.number}", tags=tags) as run:
            logged = mlflow.lightgbm.log_model(booster, name="model", pip_requirements=["lightgbm"])
            mlflow.log_params(options | trial.params)
            history = {part: curves[part]["rmse"] for part in curves}
            rounds = {best, *np.linspace(1, len(history["valid"]), CURVE_POINTS).astype(int).tolist()}
            points = [Metric(f"{part}_rmse", history[part][at - 1], 0, at) for part in history for at in rounds]
            client.log_batch(run.info.run_id, [*points, Metric("best_round", best, 0, 0), Metric("score", score, 0, 0)])
            mlflow.log_dict(history, "history.json")
            with drawing:  # matplotlib's text is not thread-safe
                mlflow.log_figure(bars(columns, shuffled.importances_mean, shuffled.importances_std), "importance.png")
        trial.set_user_attr("result", (logged.model_uri, run.info.run_id))
        return score

    with mlflow.start_run(run_name="glue") as parent:
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        study.optimize(objective, trials, n_jobs=threads)
        model_uri, run_id = study.best_trial.user_attrs["result"]
        mlflow.log_params({"data": file.name, "target": target, "trials": trials, **study.best_params})
        scores = [trial.value or np.nan for trial in study.trials]
        mlflow.log_figure(lines(score=scores, best=np.minimum.accumulate(scores)), "search.png")
        shares = optuna.importance.get_param_importances(study)
        mlflow.log_figure(bars(list(shares), list(shares.values())), "options.png")
        with tempfile.TemporaryDirectory() as folder:
            mlflow.log_artifact(client.download_artifacts(run_id, "importance.png", folder))
            curves = mlflow.artifacts.load_dict(client.download_artifacts(run_id, "history.json", folder))
        mlflow.log_figure(lines(**curves), "curve.png")
        client.set_registered_model_alias("glue", "best", mlflow.register_model(model_uri, "glue").version)
    print(f"Validation rmse {study.best_value:.5g}")


if __name__ == "__main__":
    typer.run(main)
