"""`gbmtune studies`, and the columns that `gbmtune predict` can add."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import gbmtune
from gbmtune.cli.studies import studies
from gbmtune.model import predictions
from gbmtune.tracking.store import Store
from tests.helpers import command, houses, statuses, tune


def test_studies_are_listed_with_their_data_state_and_scores(folder, capsys):
    def listed():
        studies()
        return [line.split()[:-2] for line in capsys.readouterr().out.splitlines()[1:]]

    assert listed() == []
    assert not list(folder.iterdir())

    houses().write_csv("houses.csv")
    first, second = tune("houses.csv", trials=3), tune(target="area", study="sizes", trials=1, test_fraction=0)
    scores = [f"{score:.5g}" for score in (first.best_trial.score, first.verdict.score, second.best_trial.score)]
    assert listed() == [
        [
            "sizes",
            "a",
            "table",
            "in",
            "memory",
            "area",
            "finished",
            "1",
            "rmse",
            scores[2],
            "-",
            "v1",
            "@best",
            "@scored",
        ],
        ["houses", "houses.csv", "price", "finished", "3", "rmse", scores[0], scores[1], "v2", "@best"],
    ]

    with Store.current().open() as client:
        client.update_run(first.run_id, status="RUNNING")  # as a killed process leaves it
    with Store.current().lock("houses"):
        assert listed()[1][3] == "running"
    assert (listed()[0][3], statuses()) == ("stopped", {"FINISHED", "KILLED"})

    for number, depth in first.trials.select("number", "tree_depth").rows():
        assert gbmtune.load_best("houses", trial=number).options.tree_depth == depth


def test_predict_writes_intervals_and_shapley_values(folder):
    model = gbmtune.train(houses(), "price", valid=houses(seed=1), rounds=30)
    model.save("houses.gbm")
    (rows := houses(20, seed=2)).write_csv("rows.csv")
    flags = ["--model", "houses.gbm", "--explain", "--interval", 0.8, "--keep", "town", "--output", "out.parquet"]
    assert command("predict", "rows.csv", *flags).communicate() == ("", "")
    explained = model.explain(rows).rename(lambda name: name if name == "base_value" else f"shap_{name}")
    expected = rows.select("town", prediction=model.predict(rows)).hstack(model.predict_interval(rows, 0.8))
    assert_frame_equal(pl.read_parquet("out.parquet"), expected.hstack(explained), check_exact=True)


def test_of_many_classes_the_predicted_one_is_explained(monkeypatch):
    monkeypatch.setattr("gbmtune.model.predictions._EXPLAINED_VALUES", 1000)
    model, rows = gbmtune.train(houses(), "town", rounds=10), houses(120, seed=2)
    table = predictions.predictions(model, model.schema.encode(rows), explain=True)
    expected = model.explain(rows).filter(pl.col("class") == np.repeat(model.predict(rows), 4)).drop("class")
    assert np.array_equal(table.select("^shap_.*$", "base_value"), expected)
    assert predictions.predictions(model, model.schema.encode(rows.clear()), explain=True).columns == table.columns
    with pytest.raises(gbmtune.GbmtuneError, match="predicts classes"):
        predictions.predictions(model, model.schema.encode(rows), coverage=0.9)
