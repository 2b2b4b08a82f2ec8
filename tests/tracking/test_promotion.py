"""The two final models, and which version has the alias `best`."""

import re
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import precision_recall_curve

import gbmtune
from gbmtune.errors import InputError, StoreError
from tests.helpers import command, houses, tune

POOR = {"trials": 1, "rounds": 2}


def test_best_learns_from_the_newest_rows_and_scored_does_not(store):
    table = houses().with_row_index("day").with_columns(price=pl.col("price") + 2000 * (pl.col("day") >= 348))
    result = tune(table, time="day", horizon=0, trials=2, study="step")
    best, scored = gbmtune.load_best("step"), gbmtune.load_best("step", alias="scored")
    assert (best.to_bytes(), scored.to_bytes()) == (result.model.to_bytes(), result.scored_model.to_bytes())
    assert best.predict(table[-40:]).mean() > 1500 > scored.predict(table[-40:]).mean()
    errors = scored.predict(table[-80:]) - table["price"][-80:].to_numpy()
    assert result.verdict.score == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert re.search("Version 2 learned from all 400 rows.*version 1.*320 rows without the 80 test", repr(result))


def test_a_worse_study_leaves_best_alone_until_it_is_promoted(tuned):
    worse = tune(**POOR)
    assert (worse.is_best, gbmtune.load_best().to_bytes()) == (False, tuned.model.to_bytes())
    assert f"test rmse {tuned.verdict.score:.5g}, against {worse.verdict.score:.5g} now" in repr(worse)
    assert eval(worse.reload_call).to_bytes() == worse.model.to_bytes()

    with command(*repr(worse).partition("gbmtune ")[2].splitlines()[0].split()) as process:
        assert process.communicate() == ("The alias best now names models:/houses/4.\n", "")
    assert gbmtune.load_best().to_bytes() == worse.model.to_bytes()
    assert gbmtune.load_best(alias="scored").to_bytes() == worse.scored_model.to_bytes()
    assert "It replaces version 4" in repr(tune())
    assert (gbmtune.promote(), gbmtune.promote("houses", 2)) == ("models:/houses/4", "models:/houses/2")
    for call in (gbmtune.promote, gbmtune.load_best):
        with pytest.raises(StoreError, match=r"no version 9\. Its best is version 2"):
            call(version=9)
        with pytest.raises(InputError, match="whole number"):
            call(version="newest")


@pytest.mark.parametrize(
    ("settings", "compared"),
    [
        ({"seed": 1}, "test rmse"),
        ({"metric": "r2"}, "test r2"),
        ({"loss": "huber"}, "test rmse"),
        ({"test_fraction": 0}, "validation rmse"),
        ({"kinds": {"age": "category"}}, "test rmse"),
    ],
)
def test_other_settings_do_not_excuse_a_worse_score(tuned, settings, compared):
    assert f"Version 2 stays, as it is better: {compared}" in repr(tune(**POOR, **settings))
    assert gbmtune.load_best().to_bytes() == tuned.model.to_bytes()


@pytest.mark.parametrize(
    ("settings", "change"),
    [
        ({"drop": ["area"]}, "without 'area'"),
        ({"data": houses()[:300]}, "300 rows, not 400"),
        ({"data": houses(seed=1)}, "the values in the rows"),
        ({"loss": "quantile", "quantile": 0.9}, "what is predicted"),
    ],
)
def test_other_rows_or_columns_take_the_alias_and_say_the_way_back(tuned, settings, change):
    result = tune(**POOR, **settings)
    assert gbmtune.load_best().to_bytes() == result.model.to_bytes()
    assert f"rmse {tuned.verdict.score:.5g}, against {result.test_scores['rmse']:.5g} now" in repr(result)
    assert f"changed: {change}. The way back: gbmtune promote --study houses --version 2" in repr(result)


def test_a_study_of_an_earlier_release_keeps_the_alias_too(folder):
    release = Path(__file__).parents[1] / "fixtures" / "0.2.0"
    with tarfile.open(release / "store.tar.xz") as archive:
        archive.extractall(filter="data")
    assert "Version 1 stays, as it is better: test rmse" in repr(
        tune(release / "rows.csv", "amount", study="stored", **POOR)
    )


def test_the_options_hold_the_rounds_that_were_fitted(store):
    result = tune(trials=2, single=True, study="single")
    assert result.options.rounds == result.model.members[0].forest.trees


def test_a_model_that_never_says_positive_shows_a_threshold_that_would(store):
    random, table = np.random.default_rng(7), houses(3000)
    is_rare = random.random(3000) < np.where(table["area"] > 160, 0.18, 0.015)
    table = table.with_columns(price=pl.Series(np.where(is_rare, "yes", "no")))
    result = tune(table, trials=1, study="rare", tree_depth=1)
    threshold = float(re.search(r"No test row is labelled 'yes'.* threshold of (\S+)", repr(result))[1])
    chances = result.model.predict_proba(table)[:, 1]
    precision, recall, _ = precision_recall_curve(is_rare, chances)
    f1 = 2 * (is_rare & (chances > threshold)).sum() / (is_rare.sum() + sum(chances > threshold))
    assert f1 > 0.8 * np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9))
    assert not tune(table, trials=1, study="rare", metric="f1").threshold_advice


def test_scores_on_different_test_files_are_not_compared(store):
    easy, hard = houses(100, seed=1), houses(100, seed=2).with_columns(pl.col("price") * 3)
    tune(test_data=easy, trials=1)
    later = tune(test_data=hard, trials=1)
    assert later.is_best and "What changed: the test rows" in repr(later)
