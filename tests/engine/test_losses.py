"""Each loss against numeric derivatives, a slow twin, and other libraries on real data."""

import lightgbm
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from sklearn import datasets, metrics
from sklearn.ensemble import HistGradientBoostingRegressor

import gbmtune
from gbmtune import GBMOptions, GbmtuneError
from gbmtune.engine.binning import bin_data
from gbmtune.engine.boosting import Labels, fit_forest
from gbmtune.engine.losses import Huber, default_huber_delta, loss_for
from gbmtune.model.metrics import METRICS, Outcome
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


SMOOTH_LOSSES = [
    ("squared", lambda raw, y: (raw[0] - y) ** 2 / 2, 0),
    ("poisson", tweedie(1), 0),
    ("tweedie", tweedie(1.5), 0),
    ("gamma", tweedie(2), 0),
    ("log_loss", lambda raw, y: np.logaddexp(0, raw[0]) - y * raw[0], 2),
    ("log_loss", softmax, 3),
]


@pytest.mark.parametrize(("name", "loss", "classes"), SMOOTH_LOSSES)
def test_newton_steps_follow_numeric_derivatives(name, loss, classes):
    random = np.random.default_rng(0)
    X, weights = random.integers(0, 8, (150, 3)).astype(float), random.lognormal(0, 1, 150) * 7
    y = random.integers(0, classes, 150) if classes else random.gamma(3, 5 + X[:, 0])
    shares = np.log(np.bincount(y, weights)) - np.log(weights.sum()) if classes else None
    mean = np.average(y, weights=weights)
    start = {2: lambda: shares[1] - shares[0], 3: lambda: shares}.get(classes, lambda: np.log(mean))()
    options = GBMOptions(4, 2, 10, 0.3, 1.0, l2=2.0, loss=name)
    twin = oracles.boost(X, mean if name == "squared" else start, numeric_derivatives(loss, y), options, weights)
    raw = gbmtune.train(X, y, weight=weights, options=options, positive=1 if classes == 2 else None).predict_raw(X)
    np.testing.assert_allclose(raw, twin.T.squeeze(), rtol=1e-5, atol=1e-5)


def boosted(X, train, valid, options, classes=0):
    """Fit to the first rows of X, and validate on the rest."""
    data = bin_data(X[: len(train.y)], X[len(train.y) :])
    return fit_forest(data, train, valid, loss_for(options, classes), options, np.zeros(X.shape[1]))


@pytest.mark.parametrize(("name", "loss", "classes"), SMOOTH_LOSSES)
def test_boosting_starts_from_the_offset_and_the_best_constant_beside_it(name, loss, classes):
    random = np.random.default_rng(0)
    X, weights = random.integers(0, 8, (150, 3)).astype(float), random.lognormal(0, 1, 150)
    y = random.integers(0, classes, 150).astype(float) if classes else random.gamma(3, 5 + X[:, 0])
    offset = random.normal(0.5, 0.3, (3 if classes == 3 else 1, 150))
    options = GBMOptions(4, 2, 10, 0.3, 1.0, l2=2.0, loss=name)
    fit = boosted(X, Labels(y, weights, offset), None, options, classes)
    start = 0 if classes else minimize_scalar(lambda c: loss(offset + c, y) @ weights, tol=1e-12).x
    twin = oracles.boost(X, offset + start, numeric_derivatives(loss, y), options, weights)
    np.testing.assert_allclose(fit.forest.start, start, atol=1e-6)
    np.testing.assert_allclose(fit.forest.raw(X) + offset, twin, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["squared", "absolute", "quantile", "huber", "poisson", "tweedie", "gamma", 2, 3])
def test_curves_and_early_stopping_include_the_offset(name):
    random, classes = np.random.default_rng(0), name if isinstance(name, int) else 0
    X, offset = random.normal(size=(500, 2)), random.normal(size=(3 if classes == 3 else 1, 500))
    signal = offset[0] + X[:, 0] + random.normal(size=500)
    y = np.digitize(signal, [0, 1][: classes - 1]).astype(float) if classes else np.exp(signal / 2)
    options = GBMOptions(200, 4, 3, 0.3, loss="log_loss" if classes else name, quantile=0.8, early_stopping_rounds=5)
    parts = slice(300), slice(300, None)
    fit = boosted(X, *(Labels(y[part], None, offset[:, part]) for part in parts), options, classes)
    loss, raw, history = loss_for(options, classes), fit.forest.raw(X) + offset, fit.history
    np.testing.assert_allclose(fit.valid_raw, raw[:, 300:])
    assert history.best_round == np.argmin(history.valid) + 1 == len(history.valid) - 5
    for part, curve in zip(parts, (history.train, history.valid), strict=True):
        score = METRICS[loss.metric].score(Outcome(y[part], loss.link(raw[:, part]), None, loss))
        assert curve[history.best_round - 1] == pytest.approx(score)


@pytest.mark.parametrize("offset", [None, np.zeros(3), np.full((1, 3), np.inf)])
def test_a_missing_misshapen_or_infinite_offset_is_refused(offset):
    y = np.arange(3.0)
    with pytest.raises(ValueError, match="offset"):
        boosted(np.eye(6), Labels(y, None, np.zeros((1, 3))), Labels(y, None, offset), GBMOptions())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["squared", "absolute", "quantile", "huber", "poisson", "tweedie", "gamma", 2, 3])
@pytest.mark.parametrize("kind", ["equal", "whole", "spread"])
def test_the_scale_of_the_weights_never_changes_the_model(name, kind):
    random, classes = np.random.default_rng(0), name if isinstance(name, int) else 0
    X = random.normal(size=(300, 3))
    y = random.integers(0, classes, 300).astype(float) if classes else random.gamma(3, np.exp(X[:, 0]))
    weights = {"equal": np.ones(300), "whole": random.integers(1, 4, 300), "spread": random.lognormal(0, 2, 300)}[kind]
    options = GBMOptions(10, l2=5.0, loss="log_loss" if classes else name, thinning=0.5)
    fits = []
    for w in (weights / weights.mean(), weights / weights.sum(), weights / weights.max() * 1.7e308, weights * 1e-300):
        fit = boosted(X, Labels(y[:200], w[:200]), Labels(y[200:], w[200:]), options, classes)
        fits.append((fit.forest.raw(X).tolist(), fit.history))
    assert all(each == fits[0] for each in fits)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["squared", "absolute", "huber"])
@pytest.mark.parametrize(("x_power", "y_power"), [(1022, 0), (0, 664), (0, -664), (0, 1022)])
def test_extreme_magnitudes_give_the_scaled_tables_model(name, x_power, y_power):
    random = np.random.default_rng(0)
    X = random.uniform(-3.9, 3.9, (900, 2))
    y = 3 * np.sin(X[:, 0]) + random.uniform(-0.9, 0.9, 900)

    def predictions(X, y):
        options = GBMOptions(30, l2=1.0, loss=name, huber_delta=default_huber_delta(y))
        return boosted(X, Labels(y[:600]), Labels(y[600:]), options).forest.raw(X)

    scaled = predictions(np.ldexp(X, x_power), np.ldexp(y, y_power))
    np.testing.assert_allclose(np.ldexp(scaled, -y_power), predictions(X, y), atol=1e-6)


def test_hubers_best_constant_ignores_the_scale_of_the_weights():
    y, weights = np.array([0.0, 1, 2, 50]), np.array([1.0, 1, 1, 1.5])
    assert Huber(2).best_constant(y, weights * 1e308) == pytest.approx(2)  # where -2 - 1 + 0 + 1.5 * 2 = 0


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
    unclipped = model.loss.link(model.predict_raw(X)[None])  # the curves are of the trees alone, which may go below 0
    assert model.history.train[-1] == pytest.approx(score(y, unclipped, sample_weight=weights), rel=1e-7)
    assert ours < 1.1 * theirs


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_digits])
@pytest.mark.parametrize("weighted", [False, True])
def test_log_loss_reaches_what_lightgbm_does(load, weighted):
    X, y = load(return_X_y=True)
    weights = 10 ** np.random.default_rng(0).uniform(-3, 3, len(y)) if weighted else None
    peer = lightgbm.LGBMClassifier(n_estimators=15, max_depth=3, min_child_samples=8, reg_lambda=1, verbose=-1)
    model = gbmtune.train(X, y, weight=weights, loss="log_loss", rounds=15, learning_rate=0.1, row_sample=1, l2=1)
    peer.fit(X, y, sample_weight=weights / weights.mean() if weighted else None)  # its l2 depends on their scale
    ours, theirs = (metrics.log_loss(y, each.predict_proba(X), sample_weight=weights) for each in (model, peer))
    assert model.history.train[-1] == pytest.approx(ours, rel=1e-7)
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
