import re
import subprocess
import sys

import polars as pl
import pytest
from typer.testing import CliRunner

import gbmtune
from gbmtune.cli.main import COMMANDS, application
from gbmtune.errors import InputError
from tests.helpers import QUICK, command, houses, runs


def invoke(*arguments):
    return CliRunner().invoke(application(*COMMANDS), [*map(str, arguments)], catch_exceptions=False)


def test_help_imports_nothing_slow():
    line = [sys.executable, "-X", "importtime", "-m", "gbmtune", "tune", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "--time-budget" in done.stdout
    assert not re.findall(r"\| +(numba|numpy|polars|optuna|mlflow|matplotlib|distributed)$", done.stderr, re.M)


def test_the_demo_runs_in_an_empty_folder_with_no_noise_and_reloads_here(folder, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    line = [sys.executable, "-m", "experiments.tune", "--trials", "2", "--folds", "1"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert all(word in done.stdout for word in ("Best options", "Best round", "carat", "Verdict", "gbmtune ui"))
    assert sorted(path.name for path in folder.iterdir()) == ["mlflow.db", "mlruns"]
    assert gbmtune.load_best("diamonds-price").scores["r2"] > 0.9


def test_bad_input_gets_one_line_and_a_failing_status(folder):
    with command("tune", "--trials", 0) as process:
        assert process.communicate() == ("", "Error: trials is 0, but it must be greater than or equal to 1.\n")
    assert process.returncode == 1
    with pytest.raises(InputError, match="NAME=VALUE"):
        invoke("tune", "--option", "l2")
    assert not list(folder.iterdir())


def test_flags_reach_the_study_and_predict_agrees(store):
    sold = pl.when(pl.col("price") > 400).then(pl.lit("yes")).otherwise(pl.lit("<=no"))
    table = houses().with_columns(sold=sold, w=pl.col("age") + 1).rename({"noise": "a, b"})
    table.write_csv("sold.csv", separator=";", decimal_comma=True)
    flags = [
        "--drop",
        'price,"a, b"',
        "--positive",
        "<=no",
        "--metric",
        "f1",
        "--weight",
        "w",
        "--kind",
        "age=category",
    ]
    flags += [
        "--option",
        "l2=2",
        "--option",
        "monotone={area: -1}",
        "--single",
        "--option",
        'class_weight={"<=no": 1}',
        "--decimal",
        ",",
        "--folds",
        2,
    ]
    invoke("tune", "--data", "sold.csv", "--target", "sold", "--config", QUICK, "--trials", 3, *flags)

    model = gbmtune.load_best("sold-sold")
    assert {column.name: column.kind for column in model.schema.columns} == {
        "area": "number",
        "age": "category",
        "town": "category",
    }
    assert (model.metric, model.target.positive, len(model.members)) == ("f1", 0, 1)
    assert (model.options.l2, model.options.monotone) == (2, {"area": -1})
    assert model.options.class_weight == {"<=no": 1}
    invoke("predict", "sold.csv", "--output", "out.csv")
    assert pl.read_csv("out.csv")["prediction"].to_list() == model.predict(table).tolist()
    invoke("refit", "--study", "sold-sold")
    assert gbmtune.load_best("sold-sold", alias="refit").threshold is not None


def test_test_data_is_scored_and_joins_a_refit(store):
    test = houses(100, seed=4)
    test.write_csv("test.csv")
    files = "--data", "houses.csv", "--test-data", "test.csv"
    printed = invoke("tune", *files, "--target", "price", "--config", QUICK, "--trials", 2, "--loss", "huber").output
    assert "400 rows in 3 folds, and 100 test rows" in printed
    errors = gbmtune.load_best().predict(test) - test["price"].to_numpy()
    assert runs()[0][0].data.metrics["test_mae"] == pytest.approx(abs(errors).mean())
    assert "500 rows" in invoke("refit").output
