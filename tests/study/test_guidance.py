"""What a newcomer's slips and habits lead to: the job that was meant, or words that say how to get it."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import gbmtune
from gbmtune.errors import InputError
from gbmtune.tracking.load import fetch_model, load_described
from gbmtune.tracking.store import Store
from gbmtune.tuning.verdict import Baseline
from tests.helpers import houses, problem, tune

DAYS = pl.Series("day", np.datetime64("2024-01-01") + np.arange(400) // 2)


def warnings_of(table, **settings):
    """Without the column that is good enough to be taken for a leak."""
    return " ".join(problem(table.drop("area"), **settings).table.warnings)


def test_a_few_whole_numbers_may_be_classes():
    table = houses().with_columns(price=pl.col("price").round() % 10)
    assert "only 10 values" in warnings_of(table)
    assert warnings_of(table, task="regression") == warnings_of(houses().with_columns(pl.col("price").round())) == ""


def test_rows_in_order_of_a_date_may_be_a_forecast():
    table = houses().with_columns(DAYS)
    assert "in order of 'day'" in warnings_of(table)
    assert "in order of 'day'" in warnings_of(table.reverse())
    assert warnings_of(table, time="day") == warnings_of(table.sample(fraction=1, shuffle=True, seed=0)) == ""
    assert "split forward in 'day'" in problem(table, time="day").description


def test_a_target_needs_its_table(folder):
    with pytest.raises(InputError, match="'y', is named, but no table"):
        gbmtune.tune(target="y")


@pytest.mark.parametrize(
    ("call", "meant"),
    [
        (lambda: gbmtune.tune(n_trials=3), "trials"),
        (lambda: gbmtune.tune(max_depth=3), "tree_depth"),
        (lambda: gbmtune.train(houses(), "price", learning_rat=0.1), "learning_rate"),
        (lambda: gbmtune.train(houses(), "town", metric="rocauc"), "auc"),
        (lambda: gbmtune.GBMClassifier(n_estimators=10), "rounds"),
    ],
)
def test_another_library_s_name_leads_to_ours(call, meant, folder):
    with pytest.raises((InputError, TypeError), match=f"Did you mean '{meant}'"):
        call()


def test_rows_and_targets_apart_give_the_study_of_the_whole_table(store):
    table, test = houses().to_pandas(), houses(50, seed=1).to_pandas()
    whole = tune(table, trials=2, test_data=test)
    for X in (table.drop(columns="price"), table):  # a Series that is still in the frame is not an input
        apart = tune(X, table["price"], trials=2, test_data=(test.drop(columns="price"), test["price"].to_numpy()))
        assert (apart.run_id, apart.model.to_bytes()) == (whole.run_id, whole.model.to_bytes())
    derived = tune(table.drop(columns="price"), 2 * table["area"], trials=1).model  # it has that column's name
    assert (derived.target.name, derived.schema.columns[0].name) == ("area_", "area")
    twice = table.rename(columns={"age": "area"})
    assert "area.1" in tune(twice, table["price"], trials=1, duplicate_names="rename").model.schema.names
    X = table[["area", "age"]].to_numpy()
    assert np.corrcoef(tune(X, table["price"].to_numpy(), trials=1).model.predict(X), table["price"])[0, 1] > 0.9
    with pytest.raises(InputError, match="400 rows, but 3 values"):
        tune(X, [1, 2, 3])


def test_the_summary_repeats_the_warnings(store):
    table = houses().with_columns(price=(pl.col("price") - 350).clip(0), copy=(pl.col("price") - 350).clip(0))
    assert "Warning          Column 'copy' alone" in repr(tune(table, trials=1))
    result = tune(table.drop("copy"), trials=1)
    assert "Warning" not in repr(result)
    assert result.model.predict(table).min() == 0


def test_the_search_is_credited_only_for_its_own_trials(reference):
    result = reference[1]
    gains = dict.fromkeys(result.verdict.baselines, Baseline(1.0, 0.1, 0.2))
    result = replace(result, verdict=replace(result.verdict, baselines=gains))
    assert "Tuning helped" in replace(result, blend={3: 1.0}).conclusion
    assert "Tuning and blending helped" in replace(result, blend={0: 0.5, 3: 0.5}).conclusion
    assert "not the search" in replace(result, blend={0: 0.5, 1: 0.5}).conclusion


def test_the_best_model_loads_without_mlflow_and_is_the_one_that_mlflow_finds(tuned):
    tune(houses(seed=1), study="later", trials=1)
    gbmtune.refit("houses", quiet=True)
    for asked in [(None, "best"), ("houses", "best"), ("houses", "refit"), (None, 1), ("houses", 2)]:
        (quick, name), (usual, same) = load_described(*asked, None), fetch_model(Store.current(), *asked, None)
        assert (quick.to_bytes(), name) == (usual.to_bytes(), same)
    code = "import sys, gbmtune; print(gbmtune.load_best().target.name, 'mlflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "price False\n"
