"""A number less its mean in a group: whether a house is large for its street."""

import itertools
from dataclasses import dataclass

import numpy as np

from gbmtune.arrays import Array
from gbmtune.features.families.base import DerivedFeature, Learned
from gbmtune.features.pilot import TrainingRows

_MOST_COLUMNS, _CANDIDATES = 16, 3
_FEWEST_ROWS = 3  # in a group: the mean of fewer says more about those rows than about the group


@dataclass(frozen=True)
class Relative(DerivedFeature):
    """The inputs are the number, and the category or coarse number whose values are the groups."""

    groups: Array  # sorted
    means: Array  # for each group, and then for all other rows

    def __post_init__(self) -> None:
        if len(self.means) != len(self.groups) + 1:
            raise ValueError("the means do not match the groups")

    @classmethod
    def learn(cls, rows: TrainingRows, count: int) -> list[Learned]:
        data, schema = rows.data.take(rows.sample), rows.data.schema.features
        columns = {index: data.column(index).astype(np.float64) for index in rows.leading[:_MOST_COLUMNS]}
        distinct = {index: np.unique(column, return_inverse=True) for index, column in columns.items()}
        numbers = [index for index in columns if not schema[index].levels and len(distinct[index][0]) > 10]
        keys = [index for index in columns if 2 <= len(distinct[index][0]) < len(data) / 10]
        pairs = [(a, b) for a, b in itertools.product(numbers, keys) if schema[a].column != schema[b].column]
        candidates = []
        for number, key in sorted(pairs, key=lambda pair: -rows.gains[list(pair)].prod())[: _CANDIDATES * count]:
            (groups, codes), known = distinct[key], np.abs(columns[number]) < 1e100
            values, codes = columns[number][known], codes[known]
            sums, sizes = np.bincount(codes, values, len(groups)), np.bincount(codes, minlength=len(groups))
            if (kept := (sizes >= _FEWEST_ROWS) & ~np.isnan(groups)).any():
                means = np.append((sums[kept] + values.mean()) / (sizes[kept] + 1), values.mean())
                candidates.append(cls((number, key), groups[kept], means))
        return [Learned(feature) for feature in rows.most_used(candidates, count)]

    def compute(self, *columns: Array) -> Array:
        at = np.searchsorted(self.groups[:-1], columns[1])
        return columns[0] - self.means[np.where(self.groups[at] == columns[1], at, -1)]

    def describe(self, names: list[str]) -> str:
        return f"{names[0]} less its mean for the same {names[1]}"
