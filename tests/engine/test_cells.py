"""Log loss in narrow cells, whose gradients are rounded at random, against the same fit in wide ones."""

import numpy as np
import pytest

import gbmtune
from gbmtune.engine import boosting


def classes(rows, cuts):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 4))
    score = X[:, 0] * X[:, 1] + 2 * X[:, 2] + random.normal(0, 0.5, rows)
    X[random.random(X.shape) < 0.05] = np.nan
    return X, np.searchsorted(np.quantile(score, cuts), score)


@pytest.mark.parametrize("cuts", [[0.5], [0.2, 0.7]])
def test_a_small_table_gets_the_same_trees(cuts, monkeypatch):
    X, y = classes(1500, cuts)
    options = {"task": "classification", "rounds": 5, "tree_depth": 2, "l2": 1.0}
    narrow = gbmtune.train(X, y, **options).predict_raw(X)
    monkeypatch.setattr(boosting, "_NARROW_LOG_LOSS", ())
    wide = gbmtune.train(X, y, **options).predict_raw(X)
    assert (narrow != wide).any()
    np.testing.assert_allclose(narrow, wide, atol=1e-5)


@pytest.mark.parametrize(("cuts", "thinning"), [([0.5], 0.0), ([0.995], 0.0), ([0.995], 0.5)])
def test_a_long_table_gets_the_same_loss(cuts, thinning, monkeypatch):
    X, y = classes(2**19 + 50_000, cuts)
    options = {"rounds": 12, "tree_depth": 4, "learning_rate": 0.3, "l2": 10.0, "thinning": thinning, "threads": 1}
    narrow = gbmtune.train(X, y, **options).history.train[-1]
    monkeypatch.setattr(boosting, "_NARROW_LOG_LOSS", ())
    assert narrow == pytest.approx(gbmtune.train(X, y, **options).history.train[-1], rel=0.02)


def test_rounding_noise_splits_no_node_whose_rows_are_alike():
    X = np.random.default_rng(0).integers(0, 100, (40_000, 6)).astype(float)
    forest = gbmtune.train(X, X[:, 0] > 30, rounds=20, tree_depth=6).members[0].forest
    assert np.diff(forest.starts).tolist() == [2] * 20
