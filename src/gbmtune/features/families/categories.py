"""Target encoding: a category becomes the mean target of its level."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset
from gbmtune.features.families.base import DerivedFeature, Learned
from gbmtune.features.pilot import TrainingRows
from gbmtune.features.target_means import TargetMeans, class_mixtures, winsorized

_FEW_LEVELS = 32


@dataclass(frozen=True)
class Lookup(DerivedFeature):
    """A number for each level of a category. A level that is missing, or that no training row had, stays missing."""

    values: Array  # float64 [levels]
    is_cheap = True

    @classmethod
    def learn(cls, rows: TrainingRows, count: int) -> list[Learned]:
        return learn_lookups(rows.data, count)

    @classmethod
    def pack(cls, features: Sequence[Self], places: list[list[int]]) -> tuple[Any, ...]:
        sizes = np.array([[len(feature.values)] for feature in features])
        values = np.concatenate([part for feature in features for part in (feature.values, [np.nan])])
        return np.array([place for (place,) in places]), 1.0 * sizes, (sizes + 1).cumsum(axis=0) - sizes - 1, values

    @staticmethod
    def fill(table: Array, out: Array, *packed: Any) -> None:
        places, sizes, firsts, values = packed
        out[:] = values.take(np.fmin(table[places], sizes).astype(np.intp) + firsts)  # fmin drops NaN

    def describe(self, names: list[str]) -> str:
        return f"the mean target by {names[0]}"


def learn_lookups(data: Dataset, count: int = 4) -> list[Learned]:
    """One feature for each category or, with more than two classes, up to `count`. The pilot needs them."""
    categories = [(index, feature.levels) for index, feature in enumerate(data.schema.features) if feature.levels]
    if not categories:
        return []
    means, many_classes, found = TargetMeans(data), len(data.target.labels) > 2, []
    signals = [] if many_classes else [_without_leading_number(data, winsorized(data.y))]
    for index, levels in categories:
        codes = np.fmin(data.column(index), levels).astype(np.intp)
        seen = int(np.count_nonzero(np.bincount(codes)[:levels]))  # held-out rows' levels must not count
        if many_classes:
            signals = class_mixtures(data, codes, levels, means.weights)[: min(count, seen - 1) or 1]
        for signal in signals:
            signal = signal - np.average(signal, weights=means.weights)
            values = means.overall(codes, levels, signal)
            if seen <= _FEW_LEVELS:
                # Only the order is kept, with ties broken, so that trees can tell every level from every other.
                ranks = np.where(np.isnan(values), np.nan, values.argsort(kind="stable").argsort())
                found.append(Learned(Lookup((index,), ranks), np.append(ranks, np.nan)[codes]))
            else:
                # A rare level's mean is mostly the noise of its rows, which trees would take for skill.
                found.append(Learned(Lookup((index,), values), means.held_out(codes, levels, signal)))
    return found


def _without_leading_number(data: Dataset, y: Array) -> Array:
    """The residuals of y from a line in the number that it follows best, if that line explains a quarter of it.

    Trees fit that number first, and the levels' effects on the rest can be in quite another order: flawless diamonds
    are cheap on average, because they are small.
    """
    numbers = [index for index, feature in enumerate(data.schema.features) if not feature.levels]
    rows = np.arange(0, len(y), len(y) // 1000 + 1)
    sample, centred = data.take(rows).matrix[:, numbers].T.astype(np.float64), y[rows] - y[rows].mean()
    with np.errstate(all="ignore"):  # a column that is empty, constant or infinite gets NaN, and is passed over
        known = ~np.isnan(sample)
        centres = np.where(known, sample, 0).sum(axis=1) / known.sum(axis=1)
        sample = np.where(known, sample - centres[:, None], 0)
        overlaps = (sample * centred).sum(axis=1)
        slopes = overlaps / np.square(sample).sum(axis=1)
        explained = np.nan_to_num(slopes * overlaps, posinf=0)
        if not np.any(explained > 0.25 * np.square(centred).sum()):
            return y
        at = int(explained.argmax())
        return y - np.nan_to_num(slopes[at] * (data.column(numbers[at]) - centres[at])).clip(-2, 2)
