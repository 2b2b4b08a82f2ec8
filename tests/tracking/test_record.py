"""What a finished study leaves in MLflow, and how it is loaded."""

import json
from dataclasses import fields

import mlflow
import numpy as np
import polars as pl
import pytest
from PIL import Image

import gbmtune
from gbmtune.errors import InputError, StoreError
from gbmtune.options import GBMOptions
from gbmtune.study.refit import refit
from gbmtune.tracking.store import Store
from tests.helpers import QUICK, houses, problem, runs, tune


def artifact(run, name):
    return mlflow.artifacts.download_artifacts(f"{run.info.artifact_uri}/{name}")


def test_every_trial_is_a_whole_child_run(tuned):
    (parent,), children = runs()
    assert sorted(int(run.data.tags["trial"]) for run in children) == list(range(12))
    assert {run.data.tags["state"] for run in children} == {"complete", "pruned"}
    with Store.current().open() as client:
        for run in children:
            assert (run.info.status, run.data.tags["mlflow.parentRunId"]) == ("FINISHED", parent.info.run_id)
            assert run.data.params.keys() == {field.name for field in fields(GBMOptions)}
            with open(artifact(run, "history.json")) as file:  # noqa: PTH123
                history = json.load(file)
            assert run.data.metrics["best_round"] == history["best_round"]
            for part in ("train", "valid"):
                curve = {
                    point.step: point.value for point in client.get_metric_history(run.info.run_id, f"{part}_rmse")
                }
                assert history["best_round"] in curve
                assert all(history[part][step - 1] == value for step, value in curve.items())
            assert Image.open(artifact(run, "importance.png")).size[0] > 400
            (output,) = client.get_run(run.info.run_id).outputs.model_outputs
            assert client.get_logged_model(output.model_id).status == "READY"
    assert int(min(children, key=lambda run: run.data.metrics["score"]).data.tags["trial"]) == tuned.best_trial.number


def test_a_trials_model_has_its_logged_score(tuned):
    study, pruned = problem(), next(run for run in runs()[1] if run.data.tags["state"] == "pruned")
    valid = houses()[study.folds[0].valid.rows]
    errors = (
        gbmtune.load_best("houses", trial=int(pruned.data.tags["trial"])).predict(valid) - valid["price"].to_numpy()
    )
    with Store.current().open() as client:
        first_fold = min(client.get_metric_history(pruned.info.run_id, "fold_score"), key=lambda point: point.step)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(first_fold.value)


def test_the_parent_describes_the_study(tuned):
    (parent,), _ = runs()
    assert parent.info.status == "FINISHED"
    assert parent.data.params["data.fingerprint"] == problem().table.fingerprint
    assert {"version.gbmtune", "version.mlflow", "verdict", "best.tree_depth"} <= parent.data.tags.keys()
    metrics = parent.data.metrics
    assert (metrics["trials"], metrics["score"], metrics["test_rmse"]) == (
        12,
        tuned.best_trial.score,
        tuned.verdict.score,
    )
    assert {"test_score_low", "test_score_untuned", "test_score_constant", "importance.learning_rate"} <= metrics.keys()
    for name in ("curve.png", "importance.png", "search.png", "options.png"):
        Image.open(artifact(parent, name)).verify()
    assert gbmtune.Config.load(artifact(parent, "config.yaml")).search == gbmtune.Config.load(QUICK).search


def test_every_way_of_reloading_gives_the_same_model(tuned):
    rows = houses(50, seed=3).drop("price")
    loaded = [gbmtune.load_best(), gbmtune.load_best("houses"), mlflow.pyfunc.load_model("models:/houses@best")]
    for model in loaded:
        for table in (rows, rows.to_pandas()):
            assert model.predict(table).tobytes() == tuned.model.predict(rows).tobytes()


def test_no_logged_requirement_names_this_package(tuned, folder):
    lists = [path.read_text() for path in folder.rglob("requirements.txt")]
    assert len(lists) == 14
    assert not any("gbmtune" in text for text in lists)


def test_one_trial_of_the_reference_problem_gives_the_latest_best(store):
    result = gbmtune.tune(config="sine", trials=1, quiet=True)
    assert (result.study, result.best_trial.rounds, result.verdict) == ("sine-y", 80, None)
    assert 0.15 < result.best_trial.score < 0.3
    assert gbmtune.load_best().to_bytes() == result.model.to_bytes()
    with pytest.raises(StoreError, match=r"no study named 'sin'.*sine-y, houses"):
        gbmtune.load_best("sin")


def test_users_text_is_safe_everywhere(store, folder, capsys):
    names = {"area": "size, [m²] $a^$", "age": "[/bold]\x1b[2J../a", "town": "цена'\n", "price": "a/b: c@d%"}
    table = houses().rename(names)
    table.write_parquet(folder / "дом [1].parquet")
    result = tune("дом [1].parquet", names["price"], study=None, trials=2, quiet=False, monotone={names["area"]: 1})
    printed = capsys.readouterr().out
    assert "size, [m²] $a^$" in printed
    assert "\x1b" not in printed
    assert result.study == "дом_1_-a_b_c_d"
    served = mlflow.pyfunc.load_model(f"models:/{result.study}@best")
    assert np.array_equal(served.predict(table), gbmtune.load_best().predict(table))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"data": "absent.csv"}, "absent.csv"),
        ({"target": "cost"}, "'cost'"),
        ({"target": None}, "--target"),
        ({"drop": ["colour"]}, "'colour'"),
        ({"data": houses(1)}, "(?i)too few"),
        ({"metric": "auc"}, "does not suit"),
        ({"loss": "log_loss", "task": "regression"}, "log_loss"),
        ({"monotone": {"town": 1}}, "not a plain number"),
        ({"study": "a/b"}, "Try 'a_b'"),
        ({"threads": 0}, "threads is 0"),
        ({"trails": 3}, "'trails'"),
        ({"test_data": houses().drop("age")}, "'age'"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(folder, settings, cause):
    with pytest.raises(InputError, match=cause):
        tune(**settings)
    with pytest.raises(StoreError, match="no study here"):
        gbmtune.load_best()
    assert not list(folder.iterdir())


def test_refit_uses_all_rows_and_leaves_best_alone(tuned):
    model = refit(quiet=True)
    assert gbmtune.load_best("houses", alias="refit").to_bytes() == model.to_bytes()
    assert gbmtune.load_best("houses").to_bytes() == tuned.model.to_bytes()
    recipes = [[(each.options.learning_rate, each.weight) for each in m.members] for m in (model, tuned.model)]
    assert recipes[0] == recipes[1]
    assert model.members[0].forest.start[0] == pytest.approx(houses()["price"].mean())
    with Store.current().open() as client:
        assert [client.get_model_version_by_alias("houses", a).tags["scored"] for a in ("scored", "refit")] == [
            "test",
            "no",
        ]

    assert gbmtune.load_best(alias="so-far").to_bytes() == gbmtune.load_best(trial=tuned.best_trial.number).to_bytes()

    dearer = houses(seed=5).with_columns(pl.col("price") + 1000)
    assert refit("houses", dearer, quiet=True).predict(dearer).min() > 900


def test_a_time_budget_ends_the_search_with_a_scored_model(store, capsys):
    result = tune(study="hurried", trials=100_000, time_budget=1, quiet=False)
    assert "time budget ends the search" in capsys.readouterr().out
    assert result.verdict is not None
    assert gbmtune.load_best("hurried").to_bytes() == result.model.to_bytes()
