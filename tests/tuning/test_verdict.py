"""The verdict claims nothing that the test rows cannot show."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats

from gbmtune import GBMOptions
from gbmtune.data.roles import Roles
from gbmtune.features.fold import Fold
from gbmtune.model.training import fit, resolve_options
from gbmtune.study.result import verdict_in_words
from gbmtune.tuning.verdict import compare, constant_model, score_model
from tests.helpers import make_datasets


def halves(X, y):
    half = len(y) // 2
    return make_datasets(X[:half], X[half:], Roles("y"), y=y[:half], valid_y=y[half:])


def judge(train, metric, **changes):
    """A function from test rows to the verdict on a model of these training rows."""
    model = fit(Fold(train, None), GBMOptions(**changes), metric=metric).model
    constant = constant_model(train, model.options, metric)
    return lambda test: compare(model, {"constant": constant}, test, seed=0)


@pytest.fixture(scope="module")
def X():
    return np.random.default_rng(0).normal(size=(4000, 3))


@pytest.mark.parametrize("rows", [3, 5, 30])
def test_few_rows_get_students_interval(X, rows):
    train, test = halves(X, X[:, 0] + np.random.default_rng(1).normal(size=4000))
    test = test.take(np.arange(rows))
    model = fit(Fold(train, None), GBMOptions(rounds=20), metric="mae").model
    errors = np.abs(model.raw_scores(test.matrix)[0] - test.y)
    high = stats.t.interval(0.95, rows - 1, errors.mean(), stats.sem(errors))[1]
    verdict = compare(model, {}, test, seed=0)
    assert verdict.high - verdict.score == pytest.approx(high - errors.mean(), rel=0.12)
    assert verdict.low >= 0


def test_one_row_one_group_or_one_class_shows_nothing(X):
    train, test = halves(X, X[:, 0] > 1)
    verdict_on = judge(train, "log_loss")
    assert verdict_on(test).baselines["constant"].gain_low > 0
    one_group = replace(test, groups=np.zeros(2000, np.int64))
    for few in (test.take(np.arange(1)), one_group, test.take(np.flatnonzero(test.y == 0))):
        assert verdict_in_words(verdict_on(few)).startswith("The test rows can show no skill")


def test_one_positive_row_is_no_evidence(X):
    train, test = halves(X, np.random.default_rng(1).random(4000) < 0.1)
    verdict_on, negatives = judge(train, "auc"), np.flatnonzero(test.y == 0)[:60]
    verdicts = [verdict_on(test.take(np.append(negatives, row))) for row in np.flatnonzero(test.y)[:20]]
    assert sum(verdict.score > 0.65 for verdict in verdicts) > 4
    assert sum(verdict.baselines["constant"].gain_low > 0 for verdict in verdicts) <= 1
    assert max(verdict.high for verdict in verdicts) == 1


def test_guessing_among_many_classes_is_no_skill(X):
    train, test = halves(X, np.random.default_rng(1).choice(["a", "b", "c"], 4000))
    verdict = judge(train, "f1", rounds=30)(test)
    assert verdict.score > 1.5 * verdict.baselines["constant"].score
    assert verdict.baselines["constant"].gain_low < 0


def test_the_constant_is_the_best_one_for_the_metric(X):
    train, _ = halves(X, np.random.default_rng(1).lognormal(size=4000))
    options = resolve_options(GBMOptions(loss="huber"), train)[0]
    best = optimize.minimize_scalar(lambda value: special.huber(options.huber_delta, train.y - value).mean())
    assert score_model(constant_model(train, options, "huber"), train)["huber"] == pytest.approx(best.fun)
    assert constant_model(train, GBMOptions(), "pinball").predict(X[:1]) == pytest.approx(np.median(train.y), rel=0.01)


def test_r2_of_a_constant_target_is_no_rounding_error(X):
    train, test = halves(X, X[:, 0])
    test = replace(test.take(np.arange(3)), y=np.full(3, 0.1))
    assert score_model(constant_model(train, GBMOptions(), "r2"), test)["r2"] == 0
