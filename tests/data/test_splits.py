import numpy as np
import pytest

from gbmtune.data.roles import Roles
from gbmtune.data.splits import holdout, make_folds
from gbmtune.data.study_table import load_study_table
from gbmtune.errors import InputError


def study(y, **roles):
    rows = np.arange(len(y))
    loaded = load_study_table({"x": rows, "g": rows // 7, "t": rows[::-1] // 10, "y": y}, Roles("y", **roles))
    return loaded.dataset, loaded.roles


def test_folds_are_stratified_and_cover_every_row_once():
    table, roles = study(["a"] * 80 + ["b"] * 20)
    folds = make_folds(table, roles, 5, 0.2, seed=0)
    assert sorted(np.concatenate([valid for _, valid in folds])) == list(range(100))
    assert [(len(train), np.sum(valid >= 80)) for train, valid in folds] == [(80, 4)] * 5
    assert np.sum(holdout(table, roles, 0.25, seed=0)[1] >= 80) == 5


def test_the_seed_decides():
    table, roles = study(np.arange(50.0))
    first, again, other = (holdout(table, roles, 0.2, seed)[1].tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("folds", [1, 2, 5])
@pytest.mark.parametrize("y", [["a"] * 30 + ["b"] * 2 + ["c"], ["a"] * 30 + ["b"] * 2, ["a", "a", "b"]])
def test_every_class_is_trained_on(y, folds):
    table, roles = study(y)
    for train, _ in make_folds(table, roles, folds, 0.2, seed=0):
        assert {y[row] for row in train} == set(y)


@pytest.mark.parametrize("folds", [1, 4])
@pytest.mark.parametrize("given", [{"group": "g"}, {"time": "t"}, {"group": "g", "time": "t"}])
def test_groups_stay_together_and_validation_is_later(given, folds):
    table, roles = study(np.arange(200) % 2, **given)
    splits = make_folds(table, roles, folds, 0.2, seed=0)
    assert len(splits) == folds
    for train, valid in splits:
        dataset = table.take(train)
        if "group" in given:
            assert not set(train // 7) & set(valid // 7)
            assert "g" not in [feature.column for feature in dataset.schema.features]
            assert len(set(dataset.groups)) == len(set(train // 7))
        if "time" in given:
            assert ((199 - train) // 10).max() < ((199 - valid) // 10).min()
            assert dataset.order.argmax() == ((199 - train) // 10).argmax()


def test_too_few_rows_or_groups():
    with pytest.raises(InputError, match="Too few rows"):
        holdout(*study([1.0]), 0.2, seed=0)
    with pytest.raises(InputError, match="Too few groups"):
        make_folds(*study(np.arange(7.0), group="g"), 3, 0.2, seed=0)
