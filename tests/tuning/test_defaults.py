"""What a study gives by default is the right answer."""

import numpy as np
import polars as pl
import pytest
from scipy.special import huber
from sklearn.metrics import mean_tweedie_deviance

import gbmtune
from gbmtune.errors import InputError
from gbmtune.tuning.final_model import make_final_model
from gbmtune.tuning.search import outdated
from tests.helpers import essence, houses, problem, searched


def final(table=None, **settings):
    return make_final_model(searched(problem(table, **{"trials": 3} | settings)), 1)


def test_the_model_to_ship_has_learned_from_the_latest_rows():
    table = houses().with_columns(day=np.arange(400), price=pl.col("price") + 1000 * (np.arange(400) >= 348))
    found, latest = final(table, time="day", horizon=0), table[-30:]
    assert np.abs(found.model.predict(latest) - latest["price"].to_numpy()).mean() < 100
    assert np.abs(found.scored.predict(latest) - latest["price"].to_numpy()).mean() > 900


def prices(rows, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 3))
    return pl.DataFrame(X).with_columns(price=np.exp(X[:, 0] + 0.5 * X[:, 1] + 0.5 * random.normal(size=rows)))


def test_intervals_hold_in_each_fifth_of_a_skewed_target_and_nothing_is_below_zero():
    rows = prices(10_000, 1)
    for model in (final(prices(3000, 0)).model, gbmtune.train(prices(3000, 0), "price", valid=prices(2000, 2))):
        predicted, bounds = model.predict(rows), model.predict_interval(rows)
        inside = rows["price"].is_between(bounds["lower"], bounds["upper"]).to_numpy()
        assert inside[np.argsort(predicted)].reshape(5, -1).mean(axis=1).min() >= 0.85
        assert 0.88 <= inside.mean() <= 0.93
        assert min(predicted.min(), bounds["lower"].min()) >= 0


def test_only_a_target_that_is_never_negative_is_never_predicted_so():
    table = houses().with_columns(pl.col("price").sub(350).clip(0))
    model = gbmtune.train(table, "price", learning_rate=0.3)
    assert model.predict_raw(table).min() < 0 == model.predict(table).min()
    assert gbmtune.train(table.with_columns(pl.col("price") - 1), "price").predict(table).min() < 0


@pytest.mark.parametrize(
    ("loss", "option", "values"), [("tweedie", "tweedie_power", [1.1, 1.9]), ("huber", "huber_delta", [1.0, 500.0])]
)
def test_a_trials_options_never_change_its_metric(loss, option, values):
    table = houses().with_columns(pl.col("price") + 100)
    search = searched(problem(table, loss=loss, trials=6, search={"space": {option: values}, "candidates": 6}))
    valid, delta = table[search.problem.folds[0].valid.rows], search.problem.objective.metric_options["huber_delta"]
    y, fitted = valid["price"].to_numpy(), set()
    for number, fit in search.fits.items():
        predicted = fit.model.predict(valid)
        score = huber(delta, y - predicted).mean() if delta else mean_tweedie_deviance(y, predicted, power=1.5)
        assert search.trials[number].fold_scores[0] == pytest.approx(score)
        fitted.add(getattr(fit.model.options, option))
    assert fitted > set(values)


def test_a_budget_leaves_no_trace_on_a_continued_search():
    whole, hurried = searched(problem(trials=8)), searched(problem(trials=6, time_budget=0.02))
    assert essence(hurried.trials.values()) != essence(whole.trials.values())[:6]
    assert not outdated(hurried.trials.values(), hurried.problem)
    kept = set(hurried.trials) - outdated(hurried.trials.values(), whole.problem)
    continued = searched(whole.problem, [hurried.trials[number] for number in kept], hurried.fits)
    assert essence(continued.trials.values()) == essence(whole.trials.values())
    assert essence(searched(problem(trials=8, time_budget=1e4)).trials.values()) == essence(whole.trials.values())


@pytest.mark.parametrize("time", [None, "age"])
def test_a_fixed_rounds_is_a_limit(time):
    found = final(rounds=20, time=time)
    assert max(member.forest.trees for model in (found.model, found.scored) for member in model.members) == 20


def test_the_best_trials_options_hold_the_rounds_that_were_fitted():
    search = searched(problem(trials=3, single=True, search={"base": {"rounds": 3000}}))
    model = make_final_model(search, 1).model
    again = gbmtune.train(houses(), "price", options=search.fitted_options(search.candidates[0]))
    np.testing.assert_array_equal(again.predict(houses()), model.predict(houses()))


def test_a_key_at_the_wrong_level_of_a_config_is_told_its_place(folder):
    (folder / "my.yaml").write_text("space: {l2: [1, 2]}")
    with pytest.raises(InputError, match=r"`search\.space`"):
        gbmtune.Config.load("my.yaml")


def test_the_order_of_dropped_columns_and_kinds_makes_no_other_study():
    kinds = {"age": "category", "area": "number"}
    a = problem(drop=["noise", "town"], kinds=kinds)
    b = problem(drop=["town", "noise"], kinds=dict(reversed(kinds.items())))
    assert repr(a.identity) == repr(b.identity)


def test_copies_are_no_skill_and_a_few_repeats_are_left_to_the_folds():
    random = np.random.default_rng(0)
    coins = pl.DataFrame(random.normal(size=(300, 4))).with_columns(price=random.random(300) < 0.5)
    assert final(pl.concat([coins] * 4), metric="auc").verdict.baselines["constant"].gain_low < 0
    study = problem(pl.concat([coins, coins[:50]]))
    assert not set(study.dataset.rows % 300) & set(study.test.rows % 300)
    assert any(set(fold.train.rows % 300) & set(fold.valid.rows % 300) for fold in study.folds)
