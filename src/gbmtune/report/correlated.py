"""Columns that stand in for each other. Shuffling one leaves the other, so importance understates both."""

from collections.abc import Sequence

import numpy as np

from gbmtune.arrays import sample_rows
from gbmtune.data.dataset import Dataset

_ALIKE = 0.9
_CELLS = 400_000
_MOST_LEVELS = 0.2  # for each row: a category with more would seem to explain anything


def correlated_columns(data: Dataset, leading: Sequence[str]) -> list[list[str]]:
    """Groups of a leading column and the columns whose values follow its own, or its theirs.

    Numbers are compared by rank correlation, and a category with any column by the correlation ratio of its ranks.
    """
    if not leading:
        return []
    first = {feature.column: at for at, feature in reversed(list(enumerate(data.schema.features)))}
    names = [column.name for column in data.schema.inputs]
    rows = data.take(sample_rows(len(data.y), int(np.clip(_CELLS // len(names), 200, 2000)))).matrix
    codes = [np.unique(rows[:, first[name]], return_inverse=True)[1] for name in names]
    ranks = np.array([_standard_ranks(each) for each in codes])
    is_category = np.array([column.kind == "category" for column in data.schema.inputs])
    leads = [names.index(name) for name in leading]

    likeness = np.abs(ranks[leads] @ ranks.T)
    for at in np.flatnonzero(is_category).tolist():
        if codes[at].max() < _MOST_LEVELS * len(rows):
            likeness[:, at] = np.maximum(likeness[:, at], _correlation_ratio(codes[at], ranks[leads]))
            if at in leads:
                likeness[leads.index(at)] = np.maximum(likeness[leads.index(at)], _correlation_ratio(codes[at], ranks))

    groups: list[list[int]] = []
    for lead, row in zip(leads, likeness, strict=True):
        group = [lead, *(at for at in np.flatnonzero(row >= _ALIKE).tolist() if at != lead)]
        if len(group) > 1 and not any(set(group) <= set(earlier) for earlier in groups):
            groups = [*(earlier for earlier in groups if not set(earlier) <= set(group)), group]
    return [[names[at] for at in group] for group in groups]


def _standard_ranks(codes: np.ndarray) -> np.ndarray:
    """Ranks with mean 0 and length 1, so that a product of two is their correlation."""
    counts = np.bincount(codes)
    ranks = (np.cumsum(counts) - counts / 2)[codes] - len(codes) / 2
    return ranks / (np.linalg.norm(ranks) or 1)


def _correlation_ratio(codes: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    counts = np.bincount(codes)
    sums = np.add.reduceat(ranks[:, np.argsort(codes)], np.cumsum(counts) - counts, axis=1)
    return np.sqrt((sums**2 / counts).sum(axis=1))
