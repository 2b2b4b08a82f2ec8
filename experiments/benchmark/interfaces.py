"""Each way to call gbmtune, on tables of awkward shapes, against the same job done with LightGBM or XGBoost."""

import contextlib
import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import gbmtune
from experiments.benchmark import libraries
from experiments.benchmark.accuracy import lightgbm_search
from experiments.benchmark.cases import Case
from experiments.benchmark.commands import run_python
from experiments.benchmark.libraries import Setup, timed
from experiments.benchmark.shapes import SHAPES

THREADS, DEPTH, TRIALS, EXPLAINED_ROWS = 2, 6, 10, 200

_PREDICT_SCRIPT = """
import lightgbm, pandas as pd
rows = pd.read_csv("new.csv")
for name in rows.select_dtypes("str"):
    rows[name] = rows[name].astype("category")
pd.DataFrame(lightgbm.Booster(model_file="peer.txt").predict(rows)).to_csv("out.csv", index=False)
"""

Race = tuple[str, float, float]  # what was timed, our seconds and the peer's


def _coded(rows: Any) -> Any:
    """The peers take no text, so this step is a part of their time."""
    text = list(rows.select_dtypes("str"))
    return rows.astype(dict.fromkeys(text, "category")) if text else rows


def _race(name: str, ours: Callable[[], object], *peers: Callable[[], object]) -> Race:
    ours()  # loads the compiled code
    return name, timed(ours)[0], min(timed(peer, 1)[0] for peer in peers)


def one_model(case: Case) -> Iterator[Race]:
    """The same forest in each library: training, and then all that can be done with it."""
    import lightgbm
    import mlflow

    from gbmtune.tracking import models, tags
    from gbmtune.tracking.client import Client

    setup = Setup(DEPTH, THREADS, 20 if case.task == "multiclass" else 100)

    def train_peer(train: Callable[[Case, Setup], object]) -> object:
        return train(replace(case, X=_coded(case.X)), setup)

    peers = partial(train_peer, libraries.train_lightgbm), partial(train_peer, libraries.train_xgboost)
    yield _race("`train`", partial(libraries.gbmtune_model, case, setup), *peers)

    ours = gbmtune.GBMClassifier if case.classes else gbmtune.GBMRegressor
    theirs = lightgbm.LGBMClassifier if case.classes else lightgbm.LGBMRegressor
    options = {name: value for name, value in vars(setup.options).items() if name != "class_weight"}
    estimator = ours(**options, threads=THREADS)
    rival = theirs(n_estimators=setup.rounds, **libraries.lightgbm_parameters(case, setup))
    yield _race("Estimator's `fit`", lambda: estimator.fit(case.X, case.y), lambda: rival.fit(_coded(case.X), case.y))

    model, booster, rows = estimator.model_, rival.booster_, case.X_test
    predict = model.predict_proba if case.classes else model.predict
    yield _race("`predict`", partial(predict, rows), lambda: booster.predict(_coded(rows)))
    one = rows[:1]
    yield _race("`predict`, one row", partial(predict, one), lambda: booster.predict(_coded(one)))
    few = rows[:EXPLAINED_ROWS]
    yield _race("`explain`", partial(model.explain, few), lambda: booster.predict(_coded(few), pred_contrib=True))

    model.save("own.gbm")
    booster.save_model("peer.txt")
    yield _race("`load_model`", partial(gbmtune.load_model, "own.gbm"), lambda: lightgbm.Booster(model_file="peer.txt"))

    mlflow.set_tracking_uri(f"sqlite:///{Path.cwd()}/mlflow.db")
    client = mlflow.MlflowClient()
    with mlflow.start_run(experiment_id=client.create_experiment("own", (Path.cwd() / "mlruns").as_uri())) as run:
        number = models.register(Client(client, False), run.info, "own", model, {}, pl.from_pandas(few), {})
        client.set_registered_model_alias("own", "best", number)
        client.set_registered_model_tag("own", tags.FINISHED, 0)
        logged = mlflow.lightgbm.log_model(booster, name="peer", pip_requirements=[], registered_model_name="peer")
        client.set_registered_model_alias("peer", "best", logged.registered_model_version)
    yield _race("`load_best`", gbmtune.load_best, partial(mlflow.lightgbm.load_model, "models:/peer@best"))
    own, peer = (mlflow.pyfunc.load_model(f"models:/{name}@best") for name in ("own", "peer"))
    yield _race("MLflow model's `predict`", partial(own.predict, rows), lambda: peer.predict(_coded(rows)))

    pl.from_pandas(rows).write_csv("new.csv")
    command = partial(run_python, "-m", "gbmtune", "predict", "new.csv", "--output=out.csv")
    yield _race("`gbmtune predict`", command, partial(run_python, "-c", _PREDICT_SCRIPT))


def studies(case: Case, peer_seconds: float) -> str:
    """A short default study from the shell, a bare LightGBM search of as many trials, and one trial from Python."""
    table, task = case.X.assign(y=case.y), "classification" if case.classes else "regression"
    pl.from_pandas(table).write_csv("table.csv")
    flags = ["--target=y", f"--task={task}", f"--trials={TRIALS}", f"--threads={THREADS}", "--test-fraction=0"]
    shell, memory = run_python("-m", "gbmtune", "tune", "table.csv", *flags)
    model = gbmtune.load_best()
    loss = case.loss(model.predict_proba(case.X_test) if case.classes else model.predict(case.X_test))
    python, _ = timed(partial(gbmtune.tune, table, "y", task=task, trials=1, threads=THREADS, quiet=True))
    (peer,) = lightgbm_search(replace(case, X=_coded(case.X), X_test=_coded(case.X_test)), (TRIALS,), peer_seconds)
    ours = f"{shell:.0f} s, {memory:,.0f} MB | {loss:.4g}"
    return f"{ours} | {peer.seconds:.0f} s ({peer.trials}) | {peer.loss:.4g} | {python:.1f} s"


def _seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def main(shapes: str = ",".join(SHAPES), parts: str = "model,study", peer_seconds: float = 40) -> None:
    """Every interface on tables that are tiny, wide, sparse, or of many levels or classes, against its peer."""
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for shape in shapes.split(","):
        case = SHAPES[shape](np.random.default_rng(0))
        print(f"\n{case.name}")
        for part in parts.split(","):
            os.environ.pop("MLFLOW_TRACKING_URI", None)
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                for name, ours, peer in one_model(case) if part == "model" else ():
                    print(f"| {name} | {_seconds(ours)} | {peer / ours:.1f} times as fast |", flush=True)
                if part == "study":
                    print("| `gbmtune tune` | Its loss | LightGBM search (trials run) | Its loss | `tune`, one trial |")
                    print(f"| {studies(case, peer_seconds)} |", flush=True)
