"""The boosting method, against scikit-learn's exact trees and a slow twin."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import GradientBoostingRegressor

import gbmtune
from gbmtune import GBMOptions
from gbmtune.engine import binning, boosting
from gbmtune.engine.binning import bin_data, list_sparse_bins
from gbmtune.engine.kernels.layout import Costs
from gbmtune.engine.kernels.sampling import draw_rows
from gbmtune.engine.losses import Loss
from tests import oracles


def sine(seed, rows=320):
    random = np.random.default_rng(seed)
    X = random.uniform(-3, 3, (rows, 2))
    return X, np.sin(X[:, 0]) + 0.35 * X[:, 1] ** 2 + random.normal(0, 0.15, rows)


REFERENCE = GBMOptions(rounds=80, min_samples=6, learning_rate=0.08, row_sample=1, early_stopping_rounds=None)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("weighted", [False, True])
def test_training_predictions_equal_exact_boosting(seed, weighted):
    X, y = sine(seed, 240)
    weights = np.random.default_rng(seed).lognormal(0, 2, 240) if weighted else None
    exact = GradientBoostingRegressor(n_estimators=80, min_samples_leaf=6, learning_rate=0.08).fit(X, y, weights)
    model = gbmtune.train(X, y, weight=weights, options=REFERENCE)
    np.testing.assert_allclose(model.predict(X), exact.predict(X), atol=1e-6)


def test_reference_problem_gives_the_known_curves():
    curves = []
    for seed in range(100):
        X, y = sine(seed)
        history = gbmtune.train(X[:240], y[:240], valid=(X[240:], y[240:]), options=REFERENCE).history
        curves.append([history.train, history.valid])
    expected = [[1.115, 0.862, 0.399, 0.127], [1.122, 0.881, 0.456, 0.226]]
    np.testing.assert_allclose(np.mean(curves, axis=0)[:, [0, 4, 19, 79]], expected, rtol=0.025)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    columns=st.sampled_from([1, 3, 9, 34]),
    depth=st.integers(1, 5),
    min_samples=st.integers(1, 12),
    l2=st.sampled_from([0.0, 3.0]),
    max_leaves=st.sampled_from([3, 5, 4096]),
    weighted=st.booleans(),
)
def test_twin_agrees_on_generated_tables(seed, columns, depth, min_samples, l2, max_leaves, weighted):
    random = np.random.default_rng(seed)
    X = random.integers(0, random.integers(2, 9, columns), (70, columns)) * 10.0 ** random.integers(-9, 9, columns)
    X[random.random(X.shape) < random.choice([0, 0.3], columns)] = np.nan
    y, weights = random.normal(size=70), random.lognormal(size=70) if weighted else None
    options = GBMOptions(3, depth, min_samples, 0.5, 1.0, l2=l2, max_leaves=max_leaves)
    twin = oracles.boost(X, np.average(y, weights=weights), lambda raw: (y - raw, 1), options, weights)
    np.testing.assert_allclose(gbmtune.train(X, y, weight=weights, options=options).predict(X), twin[0], atol=1e-6)


def test_trees_of_more_than_256_leaves_are_exact_too():
    random = np.random.default_rng(0)
    X, y = random.integers(0, 200, (3000, 3)).astype(float), random.normal(size=3000)
    y += np.sin(X).sum(axis=1) + X.sum(axis=1) / 10
    exact = GradientBoostingRegressor(n_estimators=1, max_depth=11, min_samples_leaf=3, learning_rate=1).fit(X, y)
    model = gbmtune.train(X, y, rounds=1, tree_depth=11, min_samples=3, learning_rate=1, row_sample=1)
    assert len(model.members[0].forest.leaves) > 256
    np.testing.assert_allclose(model.predict(X), exact.predict(X), atol=1e-4)


@pytest.mark.parametrize("patience", [1, 7, None])
def test_early_stopping(patience):
    X, y = sine(0, 200)
    y += np.random.default_rng(1).normal(size=200)
    valid = X[150:], y[150:]
    model = gbmtune.train(X[:150], y[:150], valid=valid, learning_rate=0.3, early_stopping_rounds=patience)
    history = model.history
    assert history.best_round == np.argmin(history.valid) + 1 == model.members[0].forest.trees
    assert len(history.train) == len(history.valid) == (history.best_round + patience if patience else 300)
    for rows, curve in ((slice(150), history.train), (slice(150, None), history.valid)):
        rmse = np.sqrt(np.mean((model.predict(X[rows]) - y[rows]) ** 2))
        assert rmse == pytest.approx(curve[history.best_round - 1], rel=1e-12)


def test_a_loss_that_never_improves_keeps_the_first_round():
    X, y = sine(0)
    assert gbmtune.train(X, y, valid=(X, -y), rounds=5).history.best_round == 1


def test_without_validation_every_round_is_kept():
    model = gbmtune.train(*sine(0), rounds=40)
    assert (model.history.best_round, model.history.valid, model.members[0].forest.trees) == (40, [], 40)


@pytest.mark.parametrize(("rows", "share", "drawn"), [(100, 0.8, 80), (9001, 0.5, 4500), (5000, 1e-9, 1), (7, 1.0, 7)])
def test_each_tree_sees_exactly_the_share(rows, share, drawn):
    forest = gbmtune.train(*sine(0, rows), rounds=10, row_sample=share, min_samples=5).members[0].forest
    assert [tree["cover"].sum() for tree in oracles.trees_of(forest)] == [drawn] * 10
    assert forest.leaves["cover"].min() >= min(5, drawn)


def test_draws_are_fresh_and_favour_no_row_or_pair():
    draws = np.zeros((4000, 50), np.uint8)
    for round_, drawn in enumerate(draws):
        draw_rows(drawn, 0, 50, 50, 0.4, 1, round_)
    together = draws.T.astype(float) @ draws / 4000
    np.testing.assert_allclose(np.diag(together), 0.4, atol=0.03)
    np.testing.assert_allclose(together[~np.eye(50, dtype=bool)], 0.4 * 19 / 49, atol=0.025)


def test_a_tree_is_fitted_to_the_drawn_rows_and_applied_to_all():
    X, y = sine(0, 200)
    drawn = np.zeros(200, np.uint8)
    draw_rows(drawn, 0, 200, 200, 0.5, 42, 0)
    predicted = gbmtune.train(X, y, rounds=1, row_sample=0.5, learning_rate=1).predict(X)
    for rows in oracles.grow(X, y, np.ones(200), np.flatnonzero(drawn), 3, 8):
        np.testing.assert_allclose(predicted[rows], y[rows].mean(), atol=1e-6)
    assert set(predicted[drawn == 0]) <= set(predicted[drawn == 1])


def test_the_seed_fixes_every_choice():
    X, y = sine(0)
    a, b, c = (gbmtune.train(X, y, rounds=9, column_sample=0.5, seed=seed).predict(X) for seed in (1, 1, 2))
    assert (a == b).all()
    assert (a != c).any()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"loss": "absolute"},
        {"loss": "poisson", "column_sample": 0.5, "random_thresholds": True},
        {"task": "classification", "max_leaves": 20},
    ],
)
@pytest.mark.parametrize("columns", [8, 70])
def test_threads_never_change_the_model(changes, columns):
    random = np.random.default_rng(0)
    X = random.normal(size=(20_000, columns))
    y = np.clip(np.round(X[:, 0] * X[:, -1] + random.normal(1, 1, len(X))), 0, 2)
    X[random.random(X.shape) < 0.1] = np.nan
    valid = X[:3000], y[:3000]
    files = {
        gbmtune.train(X, y, valid=valid, rounds=2, tree_depth=6, threads=n, **changes).to_bytes() for n in (1, 2, 4)
    }
    assert len(files) == 1


@pytest.mark.parametrize("changes", [{}, {"loss": "absolute"}, {"loss": "poisson"}, {"random_thresholds": True}])
def test_monotone_constraints_hold_everywhere(changes):
    random = np.random.default_rng(0)
    X = random.uniform(-3, 3, (2000, 3))
    y = np.exp((X[:, 0] + 2 * np.sin(3 * X[:, 0]) - X[:, 1] * (1 + X[:, 2]) + random.normal(size=2000)) / 5)
    X[random.random(X.shape) < 0.1] = np.nan
    model = gbmtune.train(X, y, tree_depth=6, rounds=60, monotone={0: 1, "x1": -1}, **changes)
    for column, sign in ((0, 1), (1, -1)):
        grid = np.repeat(X[:50], 61, axis=0)
        grid[:, column] = np.tile(np.linspace(-3, 3, 61), 50)
        steps = sign * np.diff(model.predict(grid).reshape(50, 61))
        assert steps.min() >= 0
        assert steps.sum(axis=1).mean() > 0.3


def test_column_sampling_draws_for_each_node():
    X = np.random.default_rng(0).normal(size=(500, 4))
    forest = gbmtune.train(X, X[:, 0], rounds=400, tree_depth=1, column_sample=0.25).members[0].forest
    np.testing.assert_allclose(np.bincount(forest.split_features) / 400, 0.25, atol=0.07)


def test_missing_values_that_training_never_saw_follow_most_rows():
    X = np.arange(100.0)[:, None]
    for cut, expected in ((20, 1), (80, 0)):
        model = gbmtune.train(X, X[:, 0] >= cut, task="regression", rounds=1, learning_rate=1, row_sample=1)
        assert model.predict(np.array([[np.nan]])) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("scale", [1e-300, 1e-20, 1e20, 1e300])
def test_targets_and_features_of_any_magnitude(scale):
    X, y = sine(0, 240)
    plain, scaled = (gbmtune.train(X * k, y * k, options=REFERENCE).predict(X * k) / k for k in (1, scale))
    np.testing.assert_allclose(scaled, plain, atol=1e-5)


def test_a_huge_outlier_does_not_blur_the_other_rows():
    X, y = sine(0, 240)
    X[0], y[0] = 9, 1e9
    options = {"learning_rate": 1, "min_samples": 1, "row_sample": 1, "rounds": 30}
    assert np.std(gbmtune.train(X, y, **options).predict(X) - y) < 0.1


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"loss": "huber", "column_sample": 0.5},
        {"random_thresholds": True},
        {"loss": "huber", "column_sample": 0.8, "random_thresholds": True},
        {"loss": "log_loss", "column_sample": 0.8},
        {"loss": "log_loss", "column_sample": 0.3, "random_thresholds": True},
    ],
)
@pytest.mark.parametrize("columns", [3, 12, 45])
def test_which_nodes_keep_a_histogram_never_changes_the_model(changes, columns, monkeypatch):
    random = np.random.default_rng(0)
    X = random.integers(0, random.choice([2, 20, 1000], columns), (1500, columns)).astype(float)
    y = np.sin(X).sum(axis=1) + random.normal(size=len(X))
    y = y > np.median(y) if changes.get("loss") == "log_loss" else y
    X[random.random(X.shape) < random.choice([0, 0.3], columns)] = np.nan
    files = set()
    for few_rows in (0, 40, 2000):
        monkeypatch.setattr(boosting, "node_costs", lambda *_, rows=few_rows: Costs(rows, 1.0, 1.0, 1.0, 1.0))
        files.add(gbmtune.train(X, y, rounds=3, tree_depth=16, max_leaves=150, min_samples=2, **changes).to_bytes())
    assert len(files) == 1


@pytest.mark.parametrize(
    "changes", [{}, {"loss": "huber"}, {"loss": "log_loss"}, {"loss": "absolute", "random_thresholds": True}]
)
@pytest.mark.parametrize(("dense", "threads"), [(0, 1), (3, 2), (37, 3)])
def test_sparse_features_give_the_trees_of_plain_ones(changes, dense, threads, monkeypatch):
    random = np.random.default_rng(0)
    X = random.integers(-50, 50, (3001, dense + 61)).astype(np.float32)
    y = np.sin(X / 9).sum(axis=1) + random.normal(size=len(X))
    y = y > np.median(y) if changes.get("loss") == "log_loss" else y
    X[:, dense:] = np.where(random.random((len(X), 61)) < 0.9, random.choice([0, 7, np.nan], 61), X[:, dense:])
    X[:, -1] = 1
    assert bin_data(X, None).by_row(1)[1].first == dense
    options = {"rounds": 3, "tree_depth": 9, "threads": threads, **changes}
    sparse = gbmtune.train(X, y, **options).to_bytes()
    monkeypatch.setattr(
        binning, "list_sparse_bins", lambda columns, rows, defaults, _: list_sparse_bins(columns, rows, defaults[:0], 1)
    )
    assert gbmtune.train(X, y, **options).to_bytes() == sparse


def test_a_callback_can_end_a_fit_and_keep_its_trees(monkeypatch):
    monkeypatch.setattr("gbmtune.engine.threads._SLICE_WORK", 1.0)
    X, y = sine(0)
    given = bin_data(X, None), boosting.Labels(y), None, Loss(), REFERENCE, np.zeros(2)
    ended, whole = boosting.fit_forest(*given, callback=lambda rounds: rounds >= 5), boosting.fit_forest(*given)
    assert ended.history.train == whole.history.train[:6]
    assert ended.forest.trees == 6
