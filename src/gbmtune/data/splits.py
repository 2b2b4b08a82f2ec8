"""Which rows train and which validate: stratified by class, with groups kept together, or forward in time."""

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset
from gbmtune.data.roles import Roles
from gbmtune.errors import InputError

MOST_FOLDS = 50

Split = tuple[Array, Array]  # ascending row indexes: to train on, and to score on


def encoded_rows(data: Dataset) -> Array:
    """Where these rows are in `data.encoded`."""
    return np.arange(len(data)) if data.rows is None else data.rows


def holdout(data: Dataset, roles: Roles, fraction: float, seed: int) -> Split:
    """One split, with about `fraction` of the rows (or of the groups) held out."""
    if data.order is not None:
        return _forward_splits(data, roles, [1 - fraction])[0]
    classes, units, shuffled, strata = _stratify(data, roles, seed)
    # Every stratum is a run of `shuffled`, so taking units at even steps takes the same share of each.
    held = np.diff(np.floor(np.arange(len(shuffled) + 1) * fraction + 0.5)) > 0
    if strata.max() <= 1:  # a score for two classes needs both, however rare one is
        for stratum in np.unique(strata):
            if not held[strata == stratum].any():
                held[np.argmax(strata == stratum)] = True
    return _usable([_split(shuffled[held], units, classes)], data, roles)[0]


def make_folds(data: Dataset, roles: Roles, folds: int, holdout_fraction: float, seed: int) -> list[Split]:
    """At most `folds` splits, fewer where the table cannot fill them; 1 is a holdout."""
    if folds == 1:
        return [holdout(data, roles, holdout_fraction, seed)]
    if data.order is not None:
        return _forward_splits(data, roles, [fold / (folds + 1) for fold in range(1, folds + 1)])
    classes, units, shuffled, strata = _stratify(data, roles, seed)
    if classes.max() == 1:  # each fold should validate on both classes
        folds = max(2, min(folds, int(np.count_nonzero(strata == strata[0]))))
    return _usable([_split(shuffled[fold::folds], units, classes) for fold in range(folds)], data, roles)


def _stratify(data: Dataset, roles: Roles, seed: int) -> tuple[Array, Array, Array, Array]:
    """Shuffle the units (groups, or else rows) and sort them into strata by the rarest class that each holds.

    Returns each row's class and unit, then the units in that order and the stratum of each.
    """
    classes, units = data.y.astype(np.int64) if data.target.labels else np.zeros(len(data), np.int64), data.units()
    rarity = np.bincount(classes).argsort(kind="stable").argsort()
    strata = np.full(units.max() + 1, rarity.max())
    np.minimum.at(strata, units, rarity[classes])
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    # Copies are also sorted by their number, so that units taken at even steps hold equal shares of the rows.
    sizes = np.bincount(units) if roles.group is None else np.ones(len(strata))
    shuffled = shuffled[np.lexsort((sizes[shuffled], strata[shuffled]))]
    return classes, units, shuffled, strata[shuffled]


def _split(held_units: Array, units: Array, classes: Array) -> Split:
    """A held-out unit goes back to training if no training row has its class."""
    held = np.isin(units, held_units)
    while len(untrained := np.setdiff1d(classes[held], classes[~held])):
        held &= units != units[np.argmax(classes == untrained[0])]
    return np.flatnonzero(~held), np.flatnonzero(held)


def _forward_splits(data: Dataset, roles: Roles, shares: list[float]) -> list[Split]:
    """For each share of the rows in time order: train on those before it, validate on those up to the next."""
    assert data.order is not None
    ranks, groups = np.unique(data.order, return_inverse=True)[1], data.groups
    if not ranks.any():
        raise InputError(f"The time column {roles.time!r} has one value, so no rows are later than others.")
    ordered = np.sort(ranks)
    starts = sorted({max(1, ordered[min(round(share * len(ranks)), len(ranks) - 1)]) for share in shares})
    splits = []
    for start, end in zip(starts, [*starts[1:], ordered[-1] + 1], strict=True):
        before, held = ranks < start, (ranks >= start) & (ranks < end)
        if groups is not None:
            held &= ~np.isin(groups, groups[before])
        splits.append((np.flatnonzero(before), np.flatnonzero(held)))
    if not any(len(valid) for _, valid in splits):
        raise InputError(
            f"No group of {roles.group!r} starts late in {roles.time!r}, so no rows are both later and of a new group. "
            "Give only one of group and time."
        )
    return _usable(splits, data, roles)


def _usable(splits: list[Split], data: Dataset, roles: Roles) -> list[Split]:
    if usable := [(train, valid) for train, valid in splits if len(train) and len(valid)]:
        return usable
    what = f"groups of {roles.group!r}" if roles.group else "rows" if data.groups is None else "distinct rows"
    raise InputError(f"Too few {what} to hold some out and train on the rest: the table has {len(data):,} rows.")
