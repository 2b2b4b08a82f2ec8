"""`--offset`, against LightGBM with the same starting scores."""

import lightgbm
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import mean_poisson_deviance

import gbmtune
from gbmtune.errors import InputError
from gbmtune.tuning.final_model import make_final_model
from tests.helpers import problem, searched


def policies(rows, seed):
    random = np.random.default_rng(seed)
    age, years = random.uniform(18, 80, rows), random.uniform(0.02, 3, rows)
    return pl.DataFrame({"age": age, "years": years, "claims": random.poisson(years * np.exp(2 - age / 25))})


def tuned(table, **settings):
    return make_final_model(searched(problem(table, target="claims", trials=4, **settings)), 1)


def test_counts_are_proportional_to_the_exposure_and_as_good_as_lightgbm():
    table, new = policies(3000, 0), policies(3000, 1)
    found = tuned(table, offset="years")
    model = gbmtune.Model.from_bytes(found.model.to_bytes())
    assert model.options.loss == "poisson"
    predicted = model.predict(new)
    np.testing.assert_allclose(model.predict(new.with_columns(pl.col("years") * 10)), 10 * predicted)
    np.testing.assert_allclose(model.explain(new[:5]).sum_horizontal(), np.log(predicted[:5]))

    ages = table.select("age").to_numpy()
    rows = lightgbm.Dataset(ages, table["claims"].to_numpy(), init_score=np.log(table["years"].to_numpy()))
    peer = lightgbm.train({"objective": "poisson", "num_leaves": 4, "verbose": -1, "num_threads": 1}, rows, 100)
    theirs = peer.predict(new.select("age").to_numpy()) * new["years"].to_numpy()
    assert mean_poisson_deviance(new["claims"], predicted) < 1.02 * mean_poisson_deviance(new["claims"], theirs)
    assert found.verdict.baselines["constant"].gain_low > 0

    def logged(rows):
        return rows.with_columns(pl.col("years").log()).rename({"years": "log_years"})

    np.testing.assert_allclose(tuned(logged(table), offset="log_years").model.predict(logged(new)), predicted, 1e-3)
    with pytest.raises(InputError, match="'years' is missing, infinite or below 0 in 3 rows"):
        model.predict(new[:3].with_columns(years=None))


def test_the_exposure_alone_is_no_skill():
    table = policies(2000, 0).with_columns(pl.col("age").shuffle(1))
    assert tuned(table, offset="years", metric="rmse").verdict.baselines["constant"].gain_low <= 0


def test_under_the_squared_loss_an_offset_is_added():
    table = policies(500, 0).with_columns(claims=100 * pl.col("years") + pl.col("age") / 10)
    table = table.with_columns(pl.col("years") * 100)
    model = tuned(table, offset="years").model
    np.testing.assert_allclose(
        model.predict(table.with_columns(pl.col("years") + 1e4)), table["claims"] + 1e4, atol=0.5
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"claims": pl.col("claims") > 0}, "holds classes"),
        ({"years": (pl.col("years") - 1).clip(0)}, "is 0 in"),
        ({"years": pl.when(pl.col("age") > 30).then("years")}, "is missing"),
    ],
)
def test_an_unusable_offset_is_refused(change, words):
    with pytest.raises(InputError, match=words):
        problem(policies(200, 0).with_columns(**change), target="claims", offset="years")


@pytest.mark.parametrize(
    ("name", "offset", "target", "loss", "is_raw"),
    [
        ("exposure", pl.col("years"), pl.col("claims") * 950.5, "tweedie", False),
        ("offset", pl.col("years").log(), pl.col("claims"), "poisson", True),
        ("logpop", (1000 * pl.col("years")).log(), pl.col("claims"), "poisson", True),
        ("log_lines", 15 * pl.col("years"), pl.col("claims"), "poisson", False),
        ("correction", pl.col("years") - 1, pl.col("age"), None, True),
    ],
)
def test_what_an_offset_is_taken_for(name, offset, target, loss, is_raw):
    study = problem(policies(1000, 0).select("age", offset.alias(name), y=target), target="y", offset=name)
    assert (study.config.options.get("loss"), study.dataset.schema.offset.is_raw) == (loss, is_raw)


def test_an_exposure_is_no_log_just_because_its_name_starts_so():
    random = np.random.default_rng(0)
    logins = random.integers(0, 15, 600)
    table = pl.DataFrame({"age": random.random(600), "logins": logins, "claims": random.poisson(logins / 2)})
    with pytest.raises(InputError, match="The exposure 'logins' is 0 in"):
        tuned(table, offset="logins")
    model = tuned(table.filter(pl.col("logins") > 0), offset="logins").model
    assert model.predict(pl.DataFrame({"age": 0.5, "logins": [2, 14]})) == pytest.approx([1, 7], rel=0.2)
