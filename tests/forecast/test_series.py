"""What a table is taken for, and the features that its history gives."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from gbmtune.config.settings import Config
from gbmtune.data.find_series import find_series
from gbmtune.data.future import future_rows
from gbmtune.data.roles import Roles
from gbmtune.data.study_table import load_study_table
from gbmtune.errors import InputError
from gbmtune.tuning.problem import load_problem
from tests.forecast.tables import START, problem, shops


def found(table, **roles):
    loaded = load_study_table(table, Roles(**{"target": "sales", "time": "date"} | roles))
    history, features = find_series(loaded)[1], loaded.dataset.schema.features
    return history and (history.calendar.span(), [features[at].column for at in history.key_features])


def one_series(times):
    return pd.DataFrame({"date": times, "sales": np.random.default_rng(0).random(len(times))})


@pytest.mark.parametrize(
    ("frequency", "zone", "step"),
    [
        ("15min", None, "15 minutes"),
        ("h", "Europe/Paris", "1 hour"),  # the clocks go back within it
        ("bh", None, "1 hour"),
        ("D", "America/New_York", "1 day"),
        ("B", None, "1 day"),
        ("W-WED", None, "1 week"),
        ("4W", None, "4 weeks"),
        ("MS", None, "1 month"),
        ("ME", None, "1 month"),
        ("QE", None, "1 quarter"),
        ("YS", None, "1 year"),
    ],
)
def test_the_future_rows_continue_the_calendar_as_pandas_does(frequency, zone, step):
    times = pd.date_range("2023-10-16 09:00" if frequency[-1] in "hn" else "1960", periods=400, freq=frequency, tz=zone)
    times = times[:60] if frequency == "YS" else times
    table = one_series(times[:-6].delete(20))
    assert found(table) == (step, [])
    future = future_rows(problem(table, horizon=3).table.dataset.schema, 6)
    assert pd.DatetimeIndex(future["date"].to_list(), tz=zone).tolist() == times[-6:].tolist()


def test_numbers_are_a_calendar_if_their_name_or_several_series_say_so():
    months = [year * 100 + month for year in range(2019, 2024) for month in range(1, 13)]
    assert found(one_series(months).rename(columns={"date": "month"}), time="month") == ("1 month", [])
    numbered = shops().with_columns(date=pl.col("date").to_physical() % 1000).rename({"date": "n"})
    assert problem(numbered, time="n").dataset.schema.history.windows.seasons == (7,)
    assert found(numbered.filter(shop="shop 0"), time="n") is None


@pytest.mark.parametrize(
    ("frequency", "code", "seasons"),
    [("W-THU", "%G%V", (52,)), ("D", "%Y%m%d", (7,)), ("MS", "%Y%m", (12,)), ("QS", "%Y%q", (4,))],
)
def test_coded_periods_continue_over_the_end_of_a_year(frequency, code, seasons):
    times = pd.date_range(end="2021-01-20", periods=160, freq=frequency).shift(2)
    coded = (times.to_period("Q") if "q" in code else times).strftime(code).astype(int)
    schema = problem(one_series(coded[:-25]).rename(columns={"date": "when"}), time="when").table.dataset.schema
    future = future_rows(schema, 25)["when"]
    assert (future.dt.strftime(code).cast(int) if frequency == "D" else future).to_list() == coded[-25:].tolist()
    assert schema.history.windows.seasons == seasons


def test_times_that_are_a_little_off_keep_their_calendar():
    hours = pd.date_range("2024", periods=500, freq="h")
    assert found(one_series(hours + pd.to_timedelta(np.random.default_rng(0).random(500), "s"))) == ("1 hour", [])
    midnights = pd.date_range("2024", periods=500, tz="Europe/Paris").tz_convert("UTC")
    assert found(one_series(midnights)) == ("1 day", [])


@pytest.mark.parametrize("seed", range(3))
def test_a_price_names_no_series(seed):
    table = pl.DataFrame({"day": range(120)})
    for name, count in {"store": 4, "item": 10}.items():
        table = table.join(pl.DataFrame({name: range(count)}), how="cross")
    prices = np.random.default_rng(seed).integers(100, 900, (4, 10))[table["day"] // 30, table["item"]]
    table = table.with_columns(date=START + table["day"].to_numpy(), price=prices, sales=prices / 7).drop("day")
    assert found(table) == ("1 day", ["store", "item"])


def test_near_misses_are_forecasts_and_say_what_is_wrong():
    def said(table):
        study = problem(table)
        return study.dataset.schema.history is not None, " ".join(study.table.decisions + study.table.warnings)

    table = shops(100)
    assert said(table.to_pandas().set_index(["shop", "date"]))[0]
    assert said(pl.concat([table, table[:50]]))[0]
    is_forecast, words = said(pl.concat([table, table[:3].with_columns(sales=0.0)]))
    assert is_forecast and "3 rows repeat another's 'shop', 'date'" in words
    is_forecast, words = said(table.drop("shop"))
    assert not is_forecast and "This is no forecast of series" in words
    counts = table.with_columns(sales=np.random.default_rng(0).poisson(1.5, len(table)))
    assert "never 0" in said(counts.filter(pl.col("sales") > 0))[1] and "never 0" not in said(counts)[1]


def test_a_test_has_several_cutoffs_if_one_holds_few_rows_and_only_later_rows_of_a_table():
    assert len(problem(shops(sizes=(5,)), horizon=1).test) == 30
    config = Config.load(target="sales", time="date")
    with pytest.warns(UserWarning, match="not after the model's cutoff"):
        assert len(load_problem(config, shops(100), shops(110)).test) == 30


def test_the_fewest_columns_that_identify_the_rows_name_the_series():
    random = np.random.default_rng(0)
    table = pl.DataFrame({"date": START + np.arange(60)}).join(pl.DataFrame({"store": range(6)}), how="cross")
    table = table.join(pl.DataFrame({"item": ["tea", "jam", "ham"]}), how="cross").sample(fraction=0.9, seed=0)
    others = {name: random.integers(0, most, len(table)) for name, most in {"promo": 2, "visits": 50}.items()}
    table = table.with_columns(region=pl.col("store") // 3, sales=random.random(len(table)), **others)
    assert found(table) == ("1 day", ["store", "item"])
    assert found(table, series=("Store", "item", "region")) == ("1 day", ["store", "item", "region"])
    assert found(table, horizon=0) is None
    with pytest.raises(InputError, match=r"rows repeat another's 'store', 'date'.*--series"):
        found(table, series=("store",))


def test_names_of_products_name_series_and_are_not_text():
    words = ["green", "black", "white", "large", "small", "loose", "organic"]
    names = [f"{a} {b} {c} tea" for a in words[:4] for b in words[3:] for c in words[2:6]]
    table = shops(40, range(1, len(names) + 1)).with_columns(pl.col("shop").str.slice(5).cast(int))
    schema = problem(table.with_columns(shop=pl.Series(names).gather(table["shop"]))).table.dataset.schema
    assert sorted(set(future_rows(schema, 1)["shop"])) == sorted(names)


def test_orders_and_classes_are_not_series():
    random, rows = np.random.default_rng(0), 3000
    columns = {"customer": random.integers(0, 900, rows).astype(str), "size": random.integers(0, 9, rows)}
    orders = pl.DataFrame({"date": START + random.integers(0, 200, rows), "sales": random.random(rows), **columns})
    assert found(orders) is None
    seconds = np.datetime64("2024-01-01T00:00:00", "ms") + 1000 * random.integers(0, 10**7, rows)
    assert found(orders.with_columns(date=seconds)) is None
    classes = shops().with_columns(pl.col("sales") > 300)
    assert found(classes) is None
    with pytest.raises(InputError, match="needs a number to predict"):
        found(classes, horizon=7)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"horizon": 100}, "the longest is 93"),
        ({"horizon": 7, "time": None}, "needs --time"),
        ({"series": "shop", "drop": "shop"}, "another role"),
        ({"series": "shop", "group": "other"}, "neither --group"),
        ({"horizon": 7, "fold_column": "other"}, "own folds"),
        ({"horizon": 0, "metric": "mase"}, "MASE is for forecasts"),
    ],
)
def test_what_cannot_be_a_forecast_is_refused(settings, words):
    with pytest.raises(InputError, match=words):
        problem(shops().with_columns(other=pl.int_range(pl.len()) % 3), **settings)


def test_features_equal_those_that_pandas_computes_at_the_origin():
    table = shops().filter(pl.int_range(pl.len()) % 23 != 5)
    schema = problem(table, horizon=14).table.dataset.schema
    row = schema.encode(pl.DataFrame({"date": [table["date"].max() + timedelta(10)], "shop": "shop 1"}))[0]
    got = dict(zip((feature.name for feature in schema.features), row, strict=True))
    y = table.filter(shop="shop 1").to_pandas().set_index("date")["sales"].asfreq("D")
    assert (got["steps ahead"], got["level"]) == pytest.approx((10, y.iloc[-7:].mean()))
    assert got["scale"] == pytest.approx(y.diff(7).abs().iloc[-56:].mean(), rel=0.1)
    expected = {
        "last value": y.iloc[-1],
        "lag 2": y.iloc[-2],
        "lag 3": y.iloc[-3],  # a gap
        "mean of 28 steps": y.iloc[-28:].mean(),
        "value a season of 7 steps ago": y.iloc[-5],
        "mean over 8 seasons of 7 steps": y.iloc[-5::-7].iloc[:8].mean(),
    }
    assert {name: got["level"] + got["scale"] * got[name] for name in expected} == pytest.approx(expected, nan_ok=True)


def test_no_sample_sees_past_its_origin_and_no_fold_past_its_cutoff():
    """Every target from some day on is changed. Only samples whose origin is that late may notice."""
    table, day = shops(), date(2023, 8, 20)
    changed = table.with_columns(sales=pl.when(pl.col("date") >= day).then(-3 * pl.col("sales")).otherwise("sales"))
    study, other = (problem(each, horizon=14) for each in (table, changed))
    before, after = study.table.dataset.matrix, other.table.dataset.matrix
    schema = study.dataset.schema
    days, ahead = before[:, schema.history.time], before[:, schema.features_of[schema.history.name][0]]
    is_early = days - ahead < (day - date(1970, 1, 1)).days
    np.testing.assert_array_equal(before[is_early], after[is_early])
    assert (before[~is_early] != after[~is_early]).any(axis=1).all()

    for train, held_out in [*((fold.train, fold.valid) for fold in study.folds), (study.dataset, study.test)]:
        cutoff = train.schema.history.calendar.times(train.schema.history.cutoff)
        assert days[train.rows].max() == cutoff == (days - ahead)[held_out.rows].min()
        assert set(ahead[held_out.rows]) == set(range(1, 15))
    assert len(set((days - ahead)[study.held_out.rows])) >= 6


def test_the_stored_history_gives_the_features_of_the_whole():
    table = shops(1500, (5, 70))
    study = problem(table, horizon=14)
    schema = study.dataset.schema
    assert len(schema.history.values) < 0.9 * len(table)
    np.testing.assert_allclose(schema.encode(table[study.test.sources[study.test.rows]]), study.test.matrix, 1e-7, 1e-9)


def test_a_date_part_does_not_stand_in_for_a_trend_in_orders():
    def hidden(days, season):
        random = np.random.default_rng(0)
        day = random.integers(0, days, 4000)
        sales = day / 4 + season * np.sin(day * 2 * np.pi / 365) + random.normal(0, 10, len(day))
        table = pl.DataFrame({"date": START + day, "shipped": START + (day + 3), "sales": sales})
        schema = problem(table).dataset.schema
        return {schema.features[index].name for index in schema.hidden}

    yearly = {f"{column} ({part})" for column in ("date", "shipped") for part in ("month", "day of year")}
    assert hidden(365, 0) == hidden(1100, 0) == yearly
    assert hidden(1100, 100) == set()


def test_times_of_day_are_shown_with_the_cutoff():
    times = pl.datetime_range(datetime(2024, 1, 1), datetime(2024, 1, 9, 5, 30), "30m", eager=True)
    history = problem(one_series(times.to_numpy())).table.dataset.schema.history
    assert history.calendar.label(history.cutoff) == "2024-01-09 05:30"
