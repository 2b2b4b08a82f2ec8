"""Columns that keep their meaning: units, durations, periods, local time and order."""

import multiprocessing
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gbmtune
from gbmtune.data.inference import make_dataset
from gbmtune.data.read_options import DataWarning, ReadOptions
from gbmtune.data.roles import Roles
from gbmtune.data.schema import Schema
from gbmtune.data.study_table import load_study_table
from gbmtune.data.table import with_target


def learn(values, name="x", **roles):
    data = load_study_table({name: values, "y": np.arange(len(values)) + 0.5}, Roles("y", **roles)).dataset
    return Schema.from_dict(data.schema.to_dict()), data.matrix


@pytest.mark.parametrize(
    ("cells", "numbers", "later", "number"),
    [
        (["12.5 kg", "80 kg", "7KG", "", "3"], [12.5, 80, 7, np.nan, 3], "500 g", 0.5),
        (["1,5 kg", "2 kg", "250 g"], [1.5, 2, 0.25], 4, 4),
        (["1,200 m²", "85.5 m²"], [1200, 85.5], "70m2", 70),
        (["-3 °C", "21°C"], [-3, 21], "4 °C", 4),
        (["1 year", "10 years", "6 months"], [1, 10, 0.5], "2 years", 2),
        (["€500K", "€1.5M", "€900"], [5e5, 1.5e6, 900], "€2M", 2e6),
        (["1h 05m", "45m", "2h", "1h 0m 30s"], [3900, 2700, 7200, 3630], "10m", 600),
        (["30 min", "45 min"], [30, 45], "1h 05m", 65),
        (["PT1H5M", "P1DT2S"], [3900, 86402], timedelta(hours=2), 7200),
        (["2 days 03:00:00", "0 days 00:00:01.5"], [183600, 1.5], "1 day, 0:00:00", 86400),
        (["26:30:00", "120:00:00", "0:05:00"], [95400, 432000, 300], "1:00:00", 3600),
    ],
)
def test_numbers_with_units(cells, numbers, later, number):
    schema, matrix = learn(cells)
    assert_allclose(matrix[:, 0], numbers)
    assert_allclose(schema.encode({"x": [later]}), [[number]])


def test_another_unit_is_no_value():
    with pytest.warns(DataWarning, match="'3 km'"):
        assert np.isnan(learn(["1 kg", "2 kg"])[0].encode({"x": ["3 km"]})).all()


@pytest.mark.parametrize(
    "cells",
    [["12A", "3B", "7C"], ["1st", "2nd", "3rd"], ["2 doors", "4 wheels"], ["10-20 kg", "20-30 kg"], ["007A", "012A"]],
)
def test_codes_are_no_quantities(cells):
    assert learn(cells)[0].columns[0].kind == "category"


def test_a_target_with_a_unit():
    stars = make_dataset({"x": [1, 2, 3], "y": ["1 star", "2 stars", "5 stars"]}, Roles("y"))
    assert stars.target.labels == ("1 star", "2 stars", "5 stars")
    assert_array_equal(make_dataset({"x": [0] * 20, "y": [f"{n} kg" for n in range(20)]}, Roles("y")).y, range(20))


DAYS = [date(2024, 1, 1), date(2024, 4, 1), date(2024, 7, 1)]  # all are Mondays


@pytest.mark.parametrize(
    "values",
    [
        ["2024-Q1", "2024Q2", "Q3 2024"],
        ["2024-W01", "2024W14", "2024-W27-1"],
        ["2024M01", "2024/04", "07/2024"],
        ["2024-01-01/2024-01-07", "2024-04-01/2024-04-07", "2024 Jul"],
        [45292, 45383, 45474],
        ["45292", "45383.0", "2024-07-01"],
        [20240101, 20240401, 20240701],
        [1704067200, 1711929600, 1719792000],
        *(pd.Series(pd.PeriodIndex(DAYS, freq=freq)) for freq in ("Q", "Q-MAR", "M", "W", "D", "h")),
        list(pd.PeriodIndex(DAYS, freq="Q")),
    ],
)
def test_periods_and_counts_give_the_model_of_the_dates(values):
    (schema, matrix), (expected, same) = (learn(each, "order_date", time="order_date") for each in (values, DAYS))
    assert schema.columns == expected.columns
    assert_array_equal(matrix, same)
    assert_array_equal(expected.encode({"order_date": values}), same)


@pytest.mark.parametrize("name", ["salary", "sales_to_date", "per_day", "candidate"])
def test_other_numbers_of_that_size_stay_numbers(name):
    assert learn([45292, 45383, 45474], name)[0].columns[0].kind == "number"


def test_a_target_named_as_a_date_stays_a_number():
    assert make_dataset({"x": [1, 2, 3], "date": [45292, 45383, 45474]}, Roles("date")).y[0] == 45292


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kathmandu", "+05:30"])
@pytest.mark.parametrize("as_text", [False, True])
def test_the_calendar_follows_the_local_clock(zone, as_text):
    local = pd.Series(pd.date_range("2024-01-01 08:00", periods=40, freq="217h"))
    times = local.dt.tz_localize(zone)
    schema, matrix = learn(times.astype(str) if as_text else times)
    assert_array_equal(matrix[:, schema.columns[0].parts.index("hour")], local.dt.hour)
    utc = times.dt.tz_convert("UTC")
    for arrival in (times, local, utc, times.astype(str), local.astype(str), utc.astype(str)):
        assert_array_equal(schema.encode(pd.DataFrame({"x": arrival})), matrix)
    assert not np.isnan(schema.encode({"x": [datetime(2024, 3, 10, 2, 30), datetime(2024, 11, 3, 1, 30)]})).any()


@pytest.mark.parametrize("carrier", ["pandas", "polars", "parquet"])
def test_an_unseen_top_grade_is_predicted_as_its_neighbour(carrier, tmp_path):
    grades = ["low", "mid", "high", "top"]
    rows = pd.DataFrame({"grade": pd.Categorical(grades[:3] * 30, grades, ordered=True), "y": [1.0, 2, 6] * 30})
    if carrier == "parquet":
        rows.assign(q=pd.Period("2024Q1")).to_parquet(rows := tmp_path / "t.parquet")
    elif carrier == "polars":
        rows = pl.from_pandas(rows).cast({"grade": pl.Enum(grades)})
    low, mid, high, top = gbmtune.train(rows, "y", rounds=50, monotone={"grade": 1}).predict({"grade": grades})
    assert low < mid < high == top


def test_an_unordered_category_gains_no_order():
    rows = pd.DataFrame({"x": pd.Categorical(list("abc"))})
    for source in (rows.assign(target=[1, 2, 3]), with_target(rows, [1, 2, 3], ReadOptions(), ())[0]):
        assert make_dataset(source, Roles("target")).schema.features[0].levels == 3


def test_tuples_as_column_names(save):
    names = pd.MultiIndex.from_tuples([("size", "w"), ("size", "h"), ("sale", "price")])
    frame = pd.DataFrame([[1, 2, 3.5], [4, 6, 7.5], [2, 9, 1.5]], columns=names)
    data = make_dataset(frame, Roles(("sale", "price"), drop=[("size", "w")]))
    for rows in (frame, save(frame.to_csv(index=False)), {("size", "h"): [2, 6, 9]}):
        assert_array_equal(data.schema.encode(rows), [[2], [6], [9]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [2.0**1020, 2.0**-1000])
def test_extreme_weights_give_the_model_of_ordinary_ones(scale):
    rows = pl.DataFrame({"x": np.arange(60) % 9, "y": np.arange(60) % 5 + 0.5, "w": (1 + np.arange(60) % 3) / 4})
    extreme = rows.with_columns(pl.col("w") * scale)
    assert_array_equal(*(gbmtune.train(each, "y", weight="w", rounds=5).predict(rows) for each in (rows, extreme)))
    assert_array_equal(load_study_table(extreme, Roles("y", weight="w")).dataset.weights, rows["w"])


def _work(frame, path):
    model = gbmtune.train(frame, "y", valid=frame, rounds=5)
    arrays = gbmtune.train(frame[["x"]].to_numpy(), frame["y"].to_numpy(), rounds=5)
    with pytest.raises(gbmtune.GbmtuneError, match="no column 'kind'"):
        model.predict(frame[["x"]])
    predicted = [model.predict(frame), model.predict(path), arrays.predict(frame[["x"]].to_numpy())]
    return [*predicted, model.explain(frame)["x"].to_list(), model.predict_interval(frame)["lower"].to_list()]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")
def test_a_forked_process_works_or_names_spawn(save):
    frame = pd.DataFrame({"x": np.arange(60) % 9, "kind": list("abc") * 20, "y": np.arange(60) % 5 + 0.5})
    expected = _work(frame, path := save(frame.to_csv(index=False)))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(_work, (frame, path)).get(60), expected)
        for function, arguments in ((gbmtune.read_table, [path]), (load_study_table, [frame, Roles("y")])):
            with pytest.raises(gbmtune.GbmtuneError, match="spawn"):
                pool.apply_async(function, arguments).get(60)
