"""Thinning rows of small gradients: it must save work, and bias nothing."""

import numpy as np
import pytest
from sklearn import datasets, metrics

import gbmtune
from gbmtune import GBMOptions
from gbmtune.data.roles import Roles
from gbmtune.features.fold import Fold
from gbmtune.model.training import fit
from tests.helpers import make_datasets


def blobs(rows, classes):
    """Classes that overlap, each rarer than the last."""
    random = np.random.default_rng(0)
    y = np.minimum(random.geometric(0.9 if classes == 2 else 0.3, rows), classes) - 1
    return random.normal(size=(classes, 12))[y] + random.normal(size=(rows, 12)), y


@pytest.mark.parametrize("weighted", [False, True])
def test_a_leaf_averages_to_newtons_step_on_all_rows(weighted):
    random = np.random.default_rng(0)
    side = np.arange(4001) % 2
    y = (random.random(4001) < np.where(side, 0.09, 0.02)).astype(int)
    weights = random.uniform(0.5, 2, 4001) if weighted else np.ones(4001)
    share = np.average(y, weights=weights)
    steps = [(np.average(y, weights=weights * (side == k)) - share) / (share * (1 - share)) for k in (0, 1)]

    options = GBMOptions(1, 1, 1, 1.0, 1.0, loss="log_loss", thinning=0.5)
    models = [gbmtune.train(side[:, None], y, weight=weights, options=options, seed=seed) for seed in range(100)]
    found = np.array([model.predict_raw(np.array([[0], [1]])) for model in models]) - np.log(share / (1 - share))
    assert found.std(axis=0).min() > 1e-3
    np.testing.assert_allclose(found.mean(axis=0), steps, atol=0.015)


@pytest.mark.parametrize("classes", [2, 7])
def test_shap_values_average_over_all_training_rows(classes):
    X, y = blobs(1500, classes)
    model = gbmtune.train(X, y, loss="log_loss", rounds=20, tree_depth=12, min_samples=1, thinning=1)
    forest = model.members[0].forest
    assert set(np.add.reduceat(forest.leaves["cover"], forest.starts[:-1])) == {1500}
    np.testing.assert_allclose(model.explain(X[:1])["base_value"], model.predict_raw(X).mean(axis=0), atol=1e-5)


@pytest.mark.parametrize("classes", [2, 5])
def test_threads_do_not_change_the_model(classes):
    X, y = blobs(20_001, classes)
    one, three = (gbmtune.train(X, y, loss="log_loss", rounds=8, thinning=0.5, threads=threads) for threads in (1, 3))
    assert one.to_bytes() == three.to_bytes()


def test_digits_are_learnt_as_well_with_far_less_work():
    X, y = datasets.load_digits(return_X_y=True)
    fold = Fold(*make_datasets(X[::2], X[1::2], Roles("y", task="classification"), y=y[::2], valid_y=y[1::2]))
    exact, thinned = (fit(fold, GBMOptions(100, 4, 2, 0.1, l2=1, thinning=thinning)) for thinning in (0, 0.5))
    assert thinned.model.history.best_valid < 1.05 * exact.model.history.best_valid
    assert thinned.work < 0.6 * exact.work


def test_sums_survive_extreme_weights_and_a_class_of_one_row():
    X, y = blobs(3000, 4)
    y[0], weights = 4, 10 ** np.random.default_rng(0).uniform(-6, 6, 3000)
    exact, thinned = (
        gbmtune.train(X, y, weight=weights, loss="log_loss", rounds=60, min_samples=1, thinning=thinning)
        for thinning in (0, 1)
    )
    loss = metrics.log_loss(y, thinned.predict_proba(X), sample_weight=weights)
    assert loss == pytest.approx(thinned.history.train[-1]) and loss < 1.5 * exact.history.train[-1]


def test_other_losses_are_not_thinned():
    X, y = blobs(500, 5)
    exact, same = (gbmtune.train(X, y, loss="poisson", rounds=5, thinning=thinning) for thinning in (0, 1))
    np.testing.assert_array_equal(exact.predict(X), same.predict(X))
