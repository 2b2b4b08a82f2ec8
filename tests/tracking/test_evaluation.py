"""Scoring a model on newly labelled rows: `Model.evaluate`, the command, and MLflow's own evaluator."""

import json
import warnings
from pathlib import Path

import mlflow
import numpy as np
import polars as pl
import pytest
from sklearn import metrics
from typer.testing import CliRunner

import gbmtune
from gbmtune.cli.main import COMMANDS, application
from gbmtune.tracking import tags
from gbmtune.tracking.listing import list_studies
from gbmtune.tracking.store import Store
from tests.helpers import houses, tune

NEW = houses(300, seed=1)
MOVED = NEW.with_columns(pl.col("noise") + 2, pl.col("area") * 0.7, pl.col("town").replace("a", "Aa"))


def run(*arguments):
    return CliRunner().invoke(application(*COMMANDS), list(arguments), catch_exceptions=False).stdout


def test_the_scores_stand_beside_the_test_scores(tuned):
    model = gbmtune.load_best()
    result = model.evaluate(NEW.with_columns(w=pl.col("age")), weight="w")
    assert result.rows == (NEW["age"] > 0).sum()
    assert result.scores["mae"] == pytest.approx(
        metrics.mean_absolute_error(NEW["price"], model.predict(NEW), sample_weight=NEW["age"])
    )
    assert result.test_scores == tuned.test_scores
    assert model.evaluate(NEW.drop("price").to_pandas(), NEW["price"].to_numpy()).scores == model.evaluate(NEW).scores
    assert repr(result).endswith("No column has drifted.")
    with pytest.raises(gbmtune.GbmtuneError, match="no column 'price'"):
        model.evaluate(NEW.drop("price"))


def test_drifted_columns_come_by_importance(reference):
    drift = reference[1].model.evaluate(MOVED).drift
    assert drift["column"].to_list() == ["area", "town", "noise"]
    assert drift["psi"].arg_max() == 2
    assert drift["missing"].to_list() == [0, pytest.approx((NEW["town"] == "a").mean()), 0]


def table(random, rows, start=0):
    columns = {
        "plain": random.normal(size=rows),
        "skewed": random.lognormal(0, 2, rows),
        "mostly": 1.0 * (random.random(rows) < 0.95),
        "gaps": np.where(random.random(rows) < 0.3, np.nan, random.integers(0, 5, rows)),
        "customer": [f"c{number}" for number in random.zipf(1.3, rows)],
        "day": (start + random.integers(0, 300, rows)).astype("datetime64[D]"),
    }
    return pl.DataFrame(columns).with_columns(y=random.normal(size=rows))


def test_chance_and_later_dates_are_not_drift_but_modest_shifts_are():
    random = np.random.default_rng(0)
    model = gbmtune.train(table(random, 3000), "y", rounds=3)
    with warnings.catch_warnings(action="ignore"):
        alarms = [len(model.evaluate(table(random, rows, 400)).drift) for rows in [1, 5, 30, 200, 5000] * 6]
    assert sum(alarms) <= 1
    moved = table(random, 1000).with_columns(
        pl.col("plain") + 0.5, pl.col("gaps").fill_nan(0), mostly=1.0 * (random.random(1000) < 0.7)
    )
    assert set(model.evaluate(moved).drift["column"]) == {"plain", "gaps", "mostly"}


def test_the_command_prints_and_records(tuned):
    MOVED.write_csv("march.csv", separator=";")
    result, studies = gbmtune.load_best().evaluate(MOVED), list_studies()
    printed = run("evaluate", "march.csv", "--separator=;")
    assert printed.startswith(repr(result))
    with Store.current().open() as client:
        recorded = client.get_run(printed.split()[-1].rstrip("."))
        assert recorded.info.experiment_id == client.get_run(tuned.run_id).info.experiment_id
        assert (recorded.info.status, recorded.data.tags[tags.EVALUATED]) == ("FINISHED", "houses")
        assert recorded.data.params == {"data": "march.csv", "model": "Version 2 of 'houses'"}
        expected = {"rmse": result.scores["rmse"], "test_rmse": tuned.test_scores["rmse"], "drifted_columns": 3}
        assert recorded.data.metrics.items() >= expected.items()
        assert json.loads(client.download(recorded.info.artifact_uri, "drift.json")) == result.drift.to_dicts()
        logged = client.get_logged_model(Path(client.get_model_version("houses", "2").source).parent.name)
        assert result.scores["rmse"] in [metric.value for metric in logged.metrics]
    assert list_studies() == studies

    run("save", "own.gbm")
    assert run("evaluate", "march.csv", "--model=own.gbm").startswith(repr(result))
    assert "Drift is not checked" in run("evaluate", "march.csv", "--trial=1")
    with pytest.raises(gbmtune.GbmtuneError, match=r"must end in \.onnx or \.gbm"):
        run("save", "march.csv")


def test_mlflow_evaluates_a_registered_regressor_and_classifier(tuned, monkeypatch):
    is_dear = (pl.col("price") > 300).cast(int)
    classifier = tune(houses().with_columns(is_dear), study="dear", trials=1).model
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Store.current().uri)

    def evaluated(study, rows, kind):
        with warnings.catch_warnings(action="ignore"):
            return mlflow.models.evaluate(f"models:/{study}@best", rows.to_pandas(), targets="price", model_type=kind)

    found, ours = evaluated("houses", NEW, "regressor").metrics, tuned.model.evaluate(NEW).scores
    assert found["root_mean_squared_error"] == pytest.approx(ours["rmse"])
    rows = NEW.with_columns(is_dear)
    found, ours = evaluated("dear", rows, "classifier").metrics, classifier.evaluate(rows).scores
    assert (found["roc_auc"], found["log_loss"]) == pytest.approx((ours["auc"], ours["log_loss"]))
