"""Explanations credit the columns that a prediction depends on, whatever features were derived from them."""

import itertools
import math

import numpy as np
import polars as pl
import pytest

import gbmtune
from gbmtune.features.families import OPTIONAL
from gbmtune.model.predictions import predictions

NAMES = ["a", "b", "c", "shop", "noise"]


def table(rows, seed, classes=0):
    random = np.random.default_rng(seed)
    a, b, c, noise = random.random((4, rows))
    shop = random.integers(0, 6, rows)
    y = 10 * a + 8 * a * b + 4 * np.sin(5 * b) + c + 3 * (shop % 2) * (b > 0.5) + random.normal(0, 0.5, rows)
    y = np.array(["bad", "good", "great"])[np.searchsorted([6, 11][: classes - 1], y)] if classes else y
    return pl.DataFrame({"a": a, "b": b, "c": c, "shop": [f"s{k}" for k in shop], "noise": noise, "y": y})


def brute_force(model, rows, background):
    """Shapley values [rows, columns] of the first raw score, by the definition."""
    both = rows.join(background, how="cross", suffix="_absent", maintain_order="left_right")
    values = np.zeros((len(rows), len(NAMES)))
    for known in map(np.array, itertools.product([False, True], repeat=len(NAMES))):
        mixed = both.select(pl.col(n if k else f"{n}_absent").alias(n) for n, k in zip(NAMES, known, strict=True))
        worth = model.predict_raw(mixed).reshape(len(rows), len(background), -1)[:, :, 0].mean(axis=1)
        for at, size in enumerate(known.sum() - known):
            values[:, at] += worth * (1 if known[at] else -1) / len(NAMES) / math.comb(len(NAMES) - 1, size)
    return values


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_with_every_family_on_they_are_the_shapley_values_of_the_users_columns(classes):
    families = dict.fromkeys(OPTIONAL, 4) | {"pair_features": 20, "network_share": 0.5}
    model = gbmtune.train(table(3000, 0, classes), "y", rounds=100, learning_rate=0.1, tree_depth=4, **families)
    rows = table(25, 1, classes)
    explained = model.explain(rows)
    np.testing.assert_allclose(explained.drop("class", strict=False).sum_horizontal(), model.predict_raw(rows).ravel())
    found = explained.gather_every(3 if classes == 3 else 1).select(NAMES).to_numpy()
    exact = brute_force(model, rows, table(400, 2, classes))
    assert np.abs(found - exact).sum() < 0.15 * np.abs(exact).sum()
    sizes = np.abs(found).mean(axis=0)
    leaned_on = np.abs(exact[:, -1]).mean() if classes else 0  # a classifier overfits the noise, and that is shown
    assert sizes[-1] < leaned_on + 0.02 * sizes.max()
    assert model.explain(rows[7]).row(0) == explained.row(7 * (3 if classes == 3 else 1))


@pytest.mark.parametrize("positive", ["bad", "good"])
def test_of_two_classes_the_positive_one_is_explained_and_named(positive):
    model, rows = gbmtune.train(table(500, 0, 2), "y", positive=positive, rounds=30), table(20, 1, 2)
    chance = model.predict_proba(rows)[:, list(model.classes).index(positive)]
    np.testing.assert_allclose(model.explain(rows).sum_horizontal(), np.log(chance / (1 - chance)), atol=1e-9)
    np.testing.assert_allclose(model.explain(rows).sum_horizontal(), model.predict_raw(rows), atol=1e-9)
    written = predictions(model, model.schema.encode(rows), explain=True)
    assert written["shap_a"].to_list() == model.explain(rows)["a"].to_list()
    assert set(written["explained_class"]) == {positive}


def test_a_row_that_is_explained_in_parts_gets_the_same_values(monkeypatch):
    X = np.random.default_rng(0).random((300, 6))
    model = gbmtune.train(X, X[:, 0] * X[:, 1] + X.sum(axis=1), rounds=20, pair_features=4)
    whole = model.explain(X[:3])
    monkeypatch.setattr("gbmtune.model.shapley._MOST_VALUES", 100)
    assert model.members[0].background is not None and model.explain(X[:3]).equals(whole)
