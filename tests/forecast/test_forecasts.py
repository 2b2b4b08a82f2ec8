"""Forecasts from whole studies, on rows that come after them."""

import io
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import gbmtune
from gbmtune.cli.main import COMMANDS, application
from gbmtune.errors import InputError, ModelFileError
from gbmtune.model.file import pack, unpack
from gbmtune.study.result import verdict_in_words
from tests.forecast.tables import START, final, shops, split

PAST, FUTURE = split(shops(308), 28)


@pytest.fixture(scope="module")
def fitted():
    return final(PAST, horizon=28)


def relative_errors(model, rows):
    return rows.select(error=(pl.Series(model.predict(rows)) / pl.col("sales") - 1).abs())["error"]


def test_every_series_is_forecast_with_its_trend_and_season(fitted):
    errors = FUTURE.with_columns(relative_errors(fitted.model, FUTURE)).group_by("shop").mean()["error"]
    assert errors.max() < 0.045  # the noise alone gives 0.032
    assert fitted.model.cutoff == str(PAST["date"].max())
    assert "clearly beats the naive forecast" in verdict_in_words(fitted.verdict)
    assert fitted.naive.description == "repeating the last week"


def test_the_naive_scores_are_those_of_repeating_the_last_week(fitted):
    before, test = split(PAST, 28)
    repeated = np.concatenate([np.tile(part["sales"][-7:], 4) for part in before.partition_by("shop")])
    assert fitted.naive.scores["mae"] == pytest.approx(np.abs(test["sales"].to_numpy() - repeated).mean())
    assert fitted.test_scores["mae"] == pytest.approx((test["sales"] - fitted.scored.predict(test)).abs().mean())


def test_changing_later_targets_changes_no_prediction(fitted):
    before, test = split(PAST, 28)
    other = final(pl.concat([before, test.with_columns(pl.col("sales") * 7 + 1)]).sort("shop", "date"), horizon=28)
    for predict in (gbmtune.Model.predict, gbmtune.Model.predict_interval):
        np.testing.assert_array_equal(predict(other.scored, test), predict(fitted.scored, test))
    assert other.model.predict(FUTURE).mean() > 3 * fitted.model.predict(FUTURE).mean()


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: stored["schema"]["history"].update(firsts=0.5),
        lambda stored: stored["schema"]["history"].update(name=[]),
        lambda stored: stored["schema"]["history"]["starts"].put(0, -1),
        lambda stored: stored["schema"]["history"]["calendar"].update(unit="fortnight"),
        lambda stored: stored["schema"]["history"]["calendar"].update(start=""),
        lambda stored: stored["members"][0].update(anchor={"level": 1.0, "terms": []}),
    ],
)
def test_a_damaged_forecast_is_refused_when_it_is_loaded(fitted, damage):
    damage(stored := unpack(fitted.model.to_bytes()))
    with pytest.raises(ModelFileError, match="damaged"):
        gbmtune.Model.from_bytes(pack(stored))


def test_a_prediction_depends_neither_on_its_batch_nor_on_saving(fitted):
    model, whole = gbmtune.Model.from_bytes(fitted.model.to_bytes()), fitted.model.predict(FUTURE)
    assert [model.predict(FUTURE[at : at + 1])[0] for at in (0, 27, 83)] == whole[[0, 27, 83]].tolist()
    np.testing.assert_array_equal(model.predict(FUTURE.reverse().to_pandas()), whole[::-1])
    assert model.predict_interval(FUTURE).equals(fitted.model.predict_interval(FUTURE))
    explained = model.explain(FUTURE[::9])
    assert explained.columns == ["date", "shop", "history of sales", "base_value"]
    np.testing.assert_allclose(explained.sum_horizontal(), whole[::9], 1e-7)
    assert (np.abs(explained["date"].to_numpy()) < whole[::9] / 4).all()  # in the units of each series


def test_intervals_scale_with_the_series_and_widen_with_the_steps():
    random, sizes = np.random.default_rng(0), np.geomspace(1, 1e5, 60)
    walks = sizes[:, None] * np.exp(random.normal(0, 0.02, (60, 112)).cumsum(axis=1))
    table = pl.DataFrame({"date": np.tile(START + np.arange(112), 60), "shop": np.arange(60).repeat(112)})
    past, future = split(table.with_columns(sales=walks.ravel()), 12)
    found = final(past, horizon=12)
    lower, upper = found.model.predict_interval(future).to_numpy().T
    assert 0.85 < np.mean((lower <= future["sales"].to_numpy()) & (future["sales"].to_numpy() <= upper)) < 0.95
    widths = (upper - lower).reshape(60, 12) / walks[:, 99:100]
    assert widths[:, -1].max() < 4 * widths[:, -1].min()
    assert widths[:, -1].mean() / widths[:, 0].mean() == pytest.approx(12**0.5, rel=0.25)
    assert "no better than naive" in verdict_in_words(found.verdict)


@pytest.mark.parametrize("seed", range(3))
def test_a_random_walk_is_no_better_than_naive(seed):
    walk = 500 + np.random.default_rng(seed).normal(size=400).cumsum()
    found = final(pl.DataFrame({"date": START + np.arange(400), "sales": walk}), trials=4)
    assert "no better than naive" in verdict_in_words(found.verdict)


def test_newer_actuals_move_the_cutoff_without_retraining(fitted):
    newer, rest = split(FUTURE.with_columns(pl.col("sales") * 1.5), 7)
    opened = shops(301, (900,)).with_columns(shop=pl.lit("new"))[-70:]
    model = fitted.model.with_history(pl.concat([newer, opened]))
    assert (model.cutoff, model.members) == (str(newer["date"].max()), fitted.model.members)
    assert relative_errors(model, rest).mean() < relative_errors(fitted.model, rest).mean() / 2
    assert relative_errors(model, shops(308, (900,)).with_columns(shop=pl.lit("new"))[-7:]).mean() < 0.08
    assert model.future_rows(2)["shop"].to_list() == [s for s in ("new", "shop 0", "shop 1", "shop 2") for _ in "ab"]
    with pytest.warns(UserWarning, match="Are they totals"):
        model.with_history(FUTURE.filter(pl.col("date").dt.weekday() == 1))
    with pytest.warns(UserWarning, match="2 series, which now count as ended"):
        fitted.model.with_history(FUTURE.filter(shop="shop 0"))
    with pytest.raises(InputError, match="repeat another's"):
        model.with_history(pl.concat([newer, newer.with_columns(sales=1.0)]))
    with pytest.raises(InputError, match="'sales'"):
        model.with_history(newer.drop("sales"))


def test_rows_out_of_reach_get_a_sensible_forecast_and_a_warning(fitted):
    far = split(shops(380), 28)[1]
    with pytest.warns(UserWarning, match="84 of the rows lie beyond the horizon"):
        assert relative_errors(fitted.model, far).mean() < 0.12
    with pytest.warns(UserWarning, match="of a series with no history"):
        typical = fitted.model.predict(FUTURE[:7].with_columns(shop=pl.lit("new")))
    np.testing.assert_allclose(typical, FUTURE.filter(shop="shop 1")["sales"][:7], 0.2)
    with pytest.warns(UserWarning, match="not after the model's cutoff"):
        assert np.isfinite(fitted.model.predict(PAST)).all()


@pytest.mark.parametrize("loss", [None, "poisson", "quantile"])
def test_gaps_zeros_and_short_new_and_ended_series(loss):
    random, table = np.random.default_rng(0), shops(200, (0.2, 0.5, 30, 40, 50, 60, 0, 70))
    table = table.with_columns(sales=random.poisson(table["sales"]), day=(pl.col("date") - START).dt.total_days())
    day, shop = pl.col("day"), pl.col("shop")
    table = table.remove(
        ((shop == "shop 2") & (day > 90))
        | ((shop == "shop 3") & (day < 183))
        | ((shop == "shop 4") & day.is_between(100, 160))
        | ((shop == "shop 5") & (day < 160))
    ).drop("day")
    past, future = split(table.filter(random.random(len(table)) < 0.93), 14)
    model = final(past, horizon=14, loss=loss).model
    assert "shop 2" not in model.future_rows()["shop"]
    means = future.with_columns(forecast=model.predict(future)).group_by("shop").mean()
    np.testing.assert_allclose(means["forecast"], means["sales"], rtol=0.25, atol=0.7)


def test_a_column_known_in_advance_is_used_and_needed():
    table = shops(308, (10, 20)).with_columns(offer=np.random.default_rng(1).random(616) < 0.2)
    past, future = split(table.with_columns(pl.col("sales") * (1 + pl.col("offer") / 2)), 14)
    model = final(past, horizon=14, rounds=150, trials=6).model
    assert relative_errors(model, future).mean() < 0.06
    with pytest.raises(InputError, match="also needs 'offer'"):
        model.future_rows()


def test_the_commands_forecast_with_no_other_flag(store, folder):
    def run(*words):
        result = CliRunner().invoke(application(*COMMANDS), words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    PAST.write_csv("sales.csv"), FUTURE.drop("sales").write_csv("next.csv"), split(FUTURE, 7)[0].write_csv("newer.csv")
    said = run("tune", "sales.csv", "--target=sales", "--time=date", "--trials=3", "--option=rounds=40")
    for words in ("3 series by 'shop', with a row every day", "Cutoff", "2023-10-08", "Naive", "mase"):
        assert words in said
    report = next(
        each for each in folder.glob("mlruns/**/report.html") if "sales-sales" in each.read_text()
    ).read_text()
    assert all(words in report for words in ("Error by step", "shop = shop 2", "The naive forecast"))
    assert "leaves out" not in report

    forecast = pl.read_csv(io.StringIO(run("predict", "next.csv")))["prediction"]
    assert (forecast / FUTURE["sales"] - 1).abs().mean() < 0.05
    made = pl.read_csv(io.StringIO(run("predict", "--horizon=28", "--interval=0.9")), try_parse_dates=True)
    assert made.select("date", "shop", "prediction").equals(FUTURE.drop("sales").with_columns(forecast))
    later = pl.read_csv(io.StringIO(run("predict", "--horizon=1", "--history=newer.csv")), try_parse_dates=True)
    assert set(later["date"]) == {PAST["date"].max() + timedelta(22)}

    refitted = gbmtune.refit("sales-sales", pl.concat([PAST, FUTURE]), quiet=True)
    assert refitted.cutoff == str(FUTURE["date"].max())


def test_a_quantile_of_a_series_that_starts_near_zero_stays_near_it():
    sales = np.arange(60) + np.random.default_rng(1).normal(size=60)
    table = pl.DataFrame({"date": (np.datetime64("2018-01") + np.arange(60)).astype("M8[D]"), "sales": sales})
    model = final(table, loss="quantile", quantile=0.9, trials=3, rounds=3000).model
    assert np.abs(model.predict(model.future_rows(12)) - np.arange(60, 72)).max() < 12


@pytest.mark.parametrize(("days", "side"), [(100, "after"), (4000, "after"), (-19_000, "before")])
def test_a_mistyped_date_is_refused_by_name(days, side):
    stray = PAST[-1:].with_columns(pl.col("date") + pl.duration(days=days))
    with pytest.raises(InputError, match=f"{stray['date'][0]} in 'date' lies .* {side} nearly all others"):
        final(pl.concat([PAST, stray]))


def test_evaluating_a_cumulative_file_scores_only_the_rows_after_the_cutoff(fitted):
    with pytest.warns(UserWarning, match="not after the model's cutoff"):
        whole = fitted.model.evaluate(pl.concat([PAST, FUTURE]))
        with pytest.raises(InputError, match="No row is later"):
            fitted.model.evaluate(PAST)
    assert (whole.rows, whole.scores) == (len(FUTURE), fitted.model.evaluate(FUTURE).scores)
