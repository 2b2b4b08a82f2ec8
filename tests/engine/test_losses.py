"""Each loss against numeric derivatives, a slow twin, and other libraries on real data."""

import lightgbm
import numpy as np
import pytest
from sklearn import datasets, metrics
from sklearn.ensemble import HistGradientBoostingRegressor

import gbmtune
from gbmtune import GBMOptions, GbmtuneError
from tests import oracles


def tweedie(power):
    def loss(raw, y):
        low, high = 1 - power, 2 - power
        return (np.exp(high * raw[0]) / high if high else raw[0]) - y * (np.exp(low * raw[0]) / low if low else raw[0])

    return loss


def softmax(raw, y):
    return np.log(np.exp(raw).sum(axis=0)) - raw[y.astype(int), np.arange(len(y))]


def numeric_derivatives(loss, y, step=1e-3):
    def derivatives(raw):
        nudges = np.eye(len(raw))[:, :, None] * step
        up, down = (np.array([loss(raw + sign * nudge, y) for nudge in nudges]) for sign in (1, -1))
        damping = len(raw) / (len(raw) - 1) if len(raw) > 1 else 1
        return (down - up) / (2 * step), (up + down - 2 * loss(raw, y)) / step**2 * damping

    return derivatives


@pytest.mark.parametrize(
    ("name", "loss", "classes"),
    [
        ("squared", lambda raw, y: (raw[0] - y) ** 2 / 2, 0),
        ("poisson", tweedie(1), 0),
        ("tweedie", tweedie(1.5), 0),
        ("gamma", tweedie(2), 0),
        ("log_loss", lambda raw, y: np.logaddexp(0, raw[0]) - y * raw[0], 2),
        ("log_loss", softmax, 3),
    ],
)
def test_newton_steps_follow_numeric_derivatives(name, loss, classes):
    random = np.random.default_rng(0)
    X, weights = random.integers(0, 8, (150, 3)).astype(float), random.lognormal(0, 1, 150) * 7
    y = random.integers(0, classes, 150) if classes else random.gamma(3, 5 + X[:, 0])
    shares = np.log(np.bincount(y, weights)) - np.log(weights.sum()) if classes else None
    mean = np.average(y, weights=weights)
    start = {2: lambda: shares[1] - shares[0], 3: lambda: shares}.get(classes, lambda: np.log(mean))()
    options = GBMOptions(4, 2, 10, 0.3, 1.0, l2=2.0, loss=name)
    twin = oracles.boost(X, mean if name == "squared" else start, numeric_derivatives(loss, y), options, weights)
    raw = gbmtune.train(X, y, weight=weights, options=options).predict_raw(X)
    np.testing.assert_allclose(raw, twin.T.squeeze(), rtol=1e-5, atol=1e-5)


def test_huber_follows_its_numeric_gradient_with_a_reweighted_hessian():
    random = np.random.default_rng(0)
    X, y = random.integers(0, 8, (151, 3)).astype(float), random.standard_t(2, 151) * 5

    def huber(raw, y):
        size = np.abs(y - raw[0])
        return np.where(size < 3, size**2 / 2, 3 * (size - 1.5))

    def derivatives(raw):
        return numeric_derivatives(huber, y, 1e-6)(raw)[0], 3 / np.maximum(np.abs(y - raw), 3)

    options = GBMOptions(4, 2, 10, 0.3, 1.0, loss="huber", huber_delta=3)
    model = gbmtune.train(X, y, options=options)
    twin = oracles.boost(X, np.median(y), derivatives, options)
    np.testing.assert_allclose(model.predict(X), twin[0], atol=1e-5)
    assert model.history.train[-1] == pytest.approx(huber(twin, y).mean())


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.93])
@pytest.mark.parametrize("weighted", [False, True])
def test_quantile_trees_split_on_the_slope_and_hold_quantiles(quantile, weighted):
    random = np.random.default_rng(0)
    X, y = random.integers(0, 30, (401, 2)).astype(float), random.standard_cauchy(401)
    weights = random.lognormal(0, 1, 401) if weighted else np.ones(401)
    options = GBMOptions(1, 2, 20, 1.0, 1.0, loss="quantile", quantile=quantile)
    predicted = gbmtune.train(X, y, weight=weights, options=options).predict(X)

    errors = y - np.quantile(y, quantile, weights=weights, method="inverted_cdf")
    slope = numeric_derivatives(lambda raw, e: (e - raw[0]) * (quantile - (e < raw[0])), errors, 1e-7)(
        np.zeros((1, 401))
    )[0]
    slope = np.where(errors == 0, 0, slope[0])
    for rows in oracles.grow(X, slope * weights, weights, np.arange(401), 2, 20):
        how = {"weights": weights[rows], "method": "inverted_cdf"} if weighted else {"method": "averaged_inverted_cdf"}
        np.testing.assert_allclose(predicted[rows], np.quantile(y[rows], quantile, **how), atol=1e-5)


PEERS = {
    "squared": ("squared_error", metrics.root_mean_squared_error),
    "absolute": ("absolute_error", metrics.mean_absolute_error),
    "quantile": ("quantile", lambda *args, **weights: metrics.mean_pinball_loss(*args, alpha=0.8, **weights)),
    "poisson": ("poisson", metrics.mean_poisson_deviance),
    "gamma": ("gamma", metrics.mean_gamma_deviance),
    "tweedie": (None, lambda *args, **weights: metrics.mean_tweedie_deviance(*args, power=1.5, **weights)),
}


@pytest.mark.parametrize("loss", PEERS)
@pytest.mark.parametrize("case", ["plain", "heavy tail", "unequal weights"])
def test_regression_losses_reach_what_other_libraries_do(loss, case):
    X, y = datasets.load_diabetes(return_X_y=True)
    random = np.random.default_rng(0)
    y = y * random.lognormal(0, 2, len(y)) if case == "heavy tail" else y
    weights = 10 ** random.uniform(-5, 5, len(y)) if case == "unequal weights" else None
    name, score = PEERS[loss]
    if name:
        peer = HistGradientBoostingRegressor(name, quantile=0.8, max_iter=60, max_depth=3, min_samples_leaf=8)
    else:
        peer = lightgbm.LGBMRegressor(objective=loss, n_estimators=60, max_depth=3, min_child_samples=8, verbose=-1)
    model = gbmtune.train(X, y, weight=weights, loss=loss, quantile=0.8, rounds=60, learning_rate=0.1, row_sample=1)
    ours, theirs = (score(y, each.predict(X), sample_weight=weights) for each in (model, peer.fit(X, y, weights)))
    assert model.history.train[-1] == pytest.approx(ours, rel=1e-9)
    assert ours < 1.1 * theirs


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_digits])
@pytest.mark.parametrize("weighted", [False, True])
def test_log_loss_reaches_what_lightgbm_does(load, weighted):
    X, y = load(return_X_y=True)
    weights = 10 ** np.random.default_rng(0).uniform(-3, 3, len(y)) if weighted else None
    peer = lightgbm.LGBMClassifier(n_estimators=15, max_depth=3, min_child_samples=8, reg_lambda=1, verbose=-1)
    model = gbmtune.train(X, y, weight=weights, loss="log_loss", rounds=15, learning_rate=0.1, row_sample=1, l2=1)
    peer.fit(X, y, sample_weight=weights)
    ours, theirs = (metrics.log_loss(y, each.predict_proba(X), sample_weight=weights) for each in (model, peer))
    assert model.history.train[-1] == pytest.approx(ours, rel=1e-9)
    assert ours < 1.05 * theirs


@pytest.mark.parametrize("changes", [{"loss": "log_loss"}, {"loss": "poisson"}, {"loss": "tweedie"}])
def test_full_steps_on_separable_rows_stay_finite(changes):
    X = np.arange(300.0)[:, None]
    y = (X[:, 0] > 296) * 1000.0
    model = gbmtune.train(X, y, learning_rate=1, min_samples=1, row_sample=1, **changes)
    assert np.isfinite(model.history.train).all()
    np.testing.assert_allclose(model.predict(X), y, atol=0.5)


@pytest.mark.parametrize(("loss", "target"), [("poisson", [-1, 2, 3]), ("gamma", [0, 2, 3]), ("tweedie", [0, 0, 0])])
def test_targets_outside_a_loss_are_refused(loss, target):
    with pytest.raises(GbmtuneError, match=loss):
        gbmtune.train(np.eye(3), np.array(target, float), loss=loss)
