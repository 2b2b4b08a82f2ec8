import numpy as np
import polars as pl
import pytest

from gbmtune.data.dataset import make_datasets
from gbmtune.data.roles import Roles
from gbmtune.data.splits import holdout, make_folds
from gbmtune.data.study_table import load_labelled
from gbmtune.errors import InputError


def study(y, **roles):
    rows = np.arange(len(y))
    loaded = load_labelled({"x": rows, "g": rows // 7, "t": rows[::-1] // 10, "y": y}, Roles("y", **roles))
    return loaded.table, loaded.roles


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
    for train, valid in make_folds(table, roles, folds, 0.2, seed=0):
        assert set(table["y"][train]) == set(y)
        assert make_datasets(table[train], table[valid], roles)[1].target.labels == tuple(sorted(set(y)))


@pytest.mark.parametrize("folds", [1, 4])
@pytest.mark.parametrize("given", [{"group": "g"}, {"time": "t"}, {"group": "g", "time": "t"}])
def test_groups_stay_together_and_validation_is_later(given, folds):
    table, roles = study(np.arange(200) % 2, **given)
    splits = make_folds(table, roles, folds, 0.2, seed=0)
    assert len(splits) == folds
    for train, valid in splits:
        dataset, _ = make_datasets(table[train], None, roles)
        if "group" in given:
            assert not set(table["g"][train]) & set(table["g"][valid])
            assert "g" not in [feature.column for feature in dataset.schema.features]
            assert len(set(dataset.groups)) == table["g"][train].n_unique()
        if "time" in given:
            assert table["t"][train].max() < table["t"][valid].min()
            assert dataset.order.argmax() == table["t"][train].arg_max()


def test_too_few_rows_or_groups():
    with pytest.raises(InputError, match="Too few rows"):
        holdout(*study([1.0]), 0.2, seed=0)
    with pytest.raises(InputError, match="Too few groups"):
        make_folds(*study(np.arange(7.0), group="g"), 3, 0.2, seed=0)


def test_held_out_rows_change_no_encoding():
    table = pl.DataFrame({"c": [*list("abab"), "z"], "y": [1.0, 2, 3, 4, 5]})
    loaded = load_labelled(table, Roles("y"))
    train, valid = make_datasets(loaded.table[:4], loaded.table[4:], loaded.roles)
    assert train.schema == make_datasets(table[:4], None, Roles("y"))[0].schema
    assert np.isnan(valid.matrix).all()
