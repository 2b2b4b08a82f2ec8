"""The user's own folds: from a splitter, pairs of indexes, or a column that names each row's fold."""

from typing import Any

import numpy as np
import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset
from gbmtune.data.names import listed
from gbmtune.data.parse.text import as_text
from gbmtune.data.roles import Roles
from gbmtune.data.splits import MOST_FOLDS, Split
from gbmtune.errors import InputError


def fold_codes(values: pl.Series) -> Array:
    """Each row's fold, from 0 in the values' order. As in PredefinedSplit, -1 or no value means none."""
    text = as_text(values).str.strip_chars().replace("", None)
    if (numbers := text.cast(pl.Float64, strict=False)).count() == text.count():
        text = numbers.fill_nan(None).replace(-1, None)
    return text.rank("dense").fill_null(0).to_numpy().astype(np.int64) - 1


def splits_by_code(codes: Array) -> list[Split]:
    return _checked([(np.flatnonzero(codes != at), np.flatnonzero(codes == at)) for at in np.unique(codes[codes >= 0])])


def own_splits(folds: Any, data: Dataset, positions: Array, given_rows: int) -> list[Split]:
    """A splitter sees the rows of `data`. Indexes count all `given_rows`, among which those have these `positions`."""
    is_splitter = hasattr(folds, "split")
    sees_all = not is_splitter or hasattr(folds, "test_fold")  # a PredefinedSplit is only indexes
    try:
        if is_splitter:
            y = data.y.astype(np.intp) if data.target.labels else data.y
            order = None if sees_all else data.order
            rows = np.arange(len(data)) if order is None else np.argsort(order, kind="stable")
            parts = folds.split(rows[:, None], y[rows], None if data.groups is None else data.groups[rows])
            folds = parts if order is None else ((rows[train], rows[valid]) for train, valid in parts)
        pairs = [(np.asarray(train), np.asarray(valid)) for train, valid in folds]
    except (AttributeError, TypeError, ValueError) as error:
        hint = " Name their column with group=." * ("'groups'" in str(error))
        raise InputError(f"folds must be a number, a splitter or (train, validation) indexes: {error}{hint}") from error
    count, kept = (given_rows, positions) if sees_all else (len(data), np.arange(len(data)))

    def among_kept(indexes: Array) -> Array:
        is_mask = indexes.dtype == bool and indexes.shape == (count,)
        are_indexes = indexes.dtype.kind in "iu" and indexes.ndim == 1 and np.all((indexes >= 0) & (indexes < count))
        if not (is_mask or are_indexes):
            raise InputError(f"A fold's indexes must be positions in the table, from 0 to {count - 1:,}.")
        mask = np.zeros(count, bool)
        mask[indexes] = True
        return np.flatnonzero(mask[kept])

    return _checked([(among_kept(train), among_kept(valid)) for train, valid in pairs])


def check_roles(splits: list[Split], data: Dataset, roles: Roles) -> list[str]:
    """Refuse folds that break what the time or the groups promise, and warn of classes that a fold cannot learn."""
    warnings = []
    for number, (train, valid) in enumerate(splits):
        if data.order is not None and data.order[train].max() > data.order[valid].min():
            raise InputError(f"Fold {number} trains on rows later in {roles.time!r} than it validates on.")
        if roles.group and data.groups is not None and np.isin(data.groups[valid], data.groups[train]).any():
            raise InputError(f"Fold {number} has a group of {roles.group!r} on both sides.")
        if data.target.labels and len(unseen := np.setdiff1d(data.y[valid], data.y[train])):
            names = listed([data.target.labels[int(index)] for index in unseen])
            said = f"Fold {number} validates on {names}, which none of its training rows has"
            if len(splits) == 1 and np.isin(data.y[valid], unseen).mean() > 0.5:
                raise InputError(f"{said}. Spell the classes alike, and shuffle a table that is sorted by class.")
            warnings.append(f"{said}.")
    return warnings


def _checked(splits: list[Split]) -> list[Split]:
    if not 0 < len(splits) <= MOST_FOLDS:
        raise InputError(f"There are {len(splits):,} folds, but there must be from 1 to {MOST_FOLDS}.")
    for number, (train, valid) in enumerate(splits):
        if not (len(train) and len(valid)):
            raise InputError(f"Fold {number} has no usable row to {'validate' if len(train) else 'train'} on.")
        if shared := np.count_nonzero(np.isin(valid, train)):
            raise InputError(f"Fold {number} would validate on {shared:,} of the rows that it trains on.")
    return splits
