"""Which rows train and which validate: stratified by class, with groups kept together, or forward in time."""

import numpy as np
import polars as pl

from gbmtune.data import words
from gbmtune.data.coded import uncoded
from gbmtune.data.columns import recognise
from gbmtune.data.reading import Reading
from gbmtune.data.roles import Roles
from gbmtune.data.settle import settle
from gbmtune.errors import InputError

Split = tuple[np.ndarray, np.ndarray]  # ascending row indices: to train on, and to score on


def holdout(table: pl.DataFrame, roles: Roles, fraction: float, seed: int) -> Split:
    """One split, with about `fraction` of the rows (or of the groups) held out."""
    if not 0 < fraction < 1:
        raise InputError(f"The share of rows to hold out is {fraction}, but it must be between 0 and 1.")
    if roles.time is not None:
        return _forward(table, roles, [1 - fraction])[0]
    classes, units, dealt, strata = _deal(table, roles, seed)
    # Every stratum is a run of `dealt`, so taking units at even steps takes its share of each.
    held = np.diff(np.floor(np.arange(len(dealt) + 1) * fraction + 0.5)) > 0
    if strata.max() <= 1:  # a score for two classes needs both, however rare one is
        for stratum in np.unique(strata):
            if not held[strata == stratum].any():
                held[np.argmax(strata == stratum)] = True
    return _checked([_split(dealt[held], units, classes)], table, roles)[0]


def make_folds(table: pl.DataFrame, roles: Roles, folds: int, holdout_fraction: float, seed: int) -> list[Split]:
    """At most `folds` splits, fewer where the table cannot fill them; 1 is a holdout."""
    if folds == 1:
        return [holdout(table, roles, holdout_fraction, seed)]
    if roles.time is not None:
        return _forward(table, roles, [fold / (folds + 1) for fold in range(1, folds + 1)])
    classes, units, dealt, strata = _deal(table, roles, seed)
    if classes.max() == 1:  # as above: each fold should validate on both classes
        folds = max(2, min(folds, int(np.count_nonzero(strata == strata[0]))))
    return _checked([_split(dealt[fold::folds], units, classes) for fold in range(folds)], table, roles)


def group_codes(table: pl.DataFrame, roles: Roles) -> np.ndarray | None:
    """A code from 0 for each row's group. A row without a group is one of its own."""
    if roles.group is None:
        return None
    text = words.as_text(table[roles.group]).str.strip_chars()
    missing = words.missing_words(words.na_is_level(text.drop_nulls().unique()))
    text = text.replace(list(missing), None)
    codes = text.rank("dense").fill_null(0).to_numpy().astype(np.int64) - 1
    alone = codes < 0
    codes[alone] = codes.max(initial=-1) + 1 + np.arange(alone.sum())
    return codes


def time_ranks(table: pl.DataFrame, roles: Roles) -> np.ndarray | None:
    if roles.time is None:
        return None
    times = table[roles.time]
    column, parsed, _ = recognise(times.cast(pl.String) if times.dtype == pl.Enum else times, Reading(), "number")
    times = uncoded(parsed)
    if column.kind not in ("number", "date", "time"):
        raise InputError(f"The time column {roles.time!r} must hold dates or numbers, but holds {times[0]!r}.")
    if missing := (times.fill_nan(None) if times.dtype.is_float() else times).null_count():
        raise InputError(f"The time column {roles.time!r} is missing in {missing:,} rows. Fill it, or remove them.")
    return times.rank("dense").to_numpy().astype(np.int64) - 1


def _deal(table: pl.DataFrame, roles: Roles, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Shuffle the units (groups, or else rows) and sort them into strata by the rarest class that each holds.

    Returns each row's class and unit, then the units in that order and the stratum of each.
    """
    _checked([(np.arange(table.height), np.arange(table.height - 1))], table, roles)
    settled = roles.settled or settle(dict(table.to_dict()), roles, Reading())[1].settled
    assert settled is not None
    classes = np.zeros(table.height, np.int64)
    if settled.target.labels:
        classes = np.nan_to_num(settled.target.encode(table[settled.target.name], Reading())).astype(np.int64)
    groups = group_codes(table, roles)
    units = np.arange(table.height) if groups is None else groups
    rarity = np.bincount(classes).argsort(kind="stable").argsort()
    strata = np.full(units.max() + 1, rarity.max())
    np.minimum.at(strata, units, rarity[classes])
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    dealt = shuffled[np.argsort(strata[shuffled], kind="stable")]
    return classes, units, dealt, strata[dealt]


def _split(held_units: np.ndarray, units: np.ndarray, classes: np.ndarray) -> Split:
    held = np.isin(units, held_units)
    while len(untrained := np.setdiff1d(classes[held], classes[~held])):
        held &= units != units[np.argmax(classes == untrained[0])]
    return np.flatnonzero(~held), np.flatnonzero(held)


def _forward(table: pl.DataFrame, roles: Roles, shares: list[float]) -> list[Split]:
    """For each share of the rows in time order: train on those before it, validate on those up to the next."""
    ranks, groups = time_ranks(table, roles), group_codes(table, roles)
    assert ranks is not None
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
    return _checked(splits, table, roles)


def _checked(splits: list[Split], table: pl.DataFrame, roles: Roles) -> list[Split]:
    if usable := [(train, valid) for train, valid in splits if len(train) and len(valid)]:
        return usable
    what = "rows" if roles.group is None else f"groups of {roles.group!r}"
    raise InputError(f"Too few {what} to hold some out and train on the rest: the table has {table.height:,} rows.")
