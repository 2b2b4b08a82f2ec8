"""Rows that are copies of each other. A split must not divide them, or a model is scored on rows that it has seen.

Equal rows are not always copies. In a table of a few coarse columns they are separate observations, and new rows will
repeat old ones too, so there it is right to score a model on them.
"""

import numpy as np

from gbmtune.arrays import Array, hash_rows, sample_rows
from gbmtune.data.dataset import Dataset

_MOST_COPIES = 20  # a table whose average row comes more often than this has few distinct rows by nature
_DISAGREEING = 0.15  # further targets for each repeated input; copies would have none
_MOSTLY = 0.75
_SAMPLE_ROWS = 2000
_LEAST_DISTINCT = 0.7


def copy_groups(data: Dataset) -> Array | None:
    """A code for each row, which its copies share. None if the table has no copies."""
    matrix = data.matrix
    input_hashes = hash_rows([*matrix.T, *([] if data.order is None else [data.order])], len(data))
    row_hashes = hash_rows([input_hashes >> 32, input_hashes & 0xFFFFFFFF, data.y], len(data))
    if np.diff(np.sort(row_hashes)).all():
        return None
    _, inputs, input_counts = np.unique(input_hashes, return_inverse=True, return_counts=True)
    _, first, rows, row_counts = np.unique(row_hashes, return_index=True, return_inverse=True, return_counts=True)
    if len(data) > _MOST_COPIES * len(row_counts):
        return None

    # A fine measurement, which differs from one repeated row to the next, does not come twice by chance.
    repeated = first[row_counts > 1][:_SAMPLE_ROWS]
    measured = [matrix[repeated, at] for at, feature in enumerate(data.schema.features) if not feature.levels]
    targets_disagree = len(row_counts) - len(input_counts) > _DISAGREEING * np.count_nonzero(input_counts > 1)
    measured += [data.y[repeated]] if targets_disagree else []
    is_fine = any(len(np.unique(values)) > _MOSTLY * len(repeated) for values in measured)
    if not is_fine and (targets_disagree or _chance_of_repeat(matrix) > _MOSTLY * np.mean(input_counts[inputs] > 1)):
        return None

    # Rows with equal inputs stay together whatever their targets. Otherwise the only twins of a held-out row that
    # training sees would be those with another target, and the score would be too low.
    groups, sizes = (rows, row_counts) if len(row_counts) > 2 * len(input_counts) else (inputs, input_counts)
    # One row that fills much of the table, such as all zeros, is common by nature, and would make the folds uneven.
    most = max(_MOST_COPIES, np.clip(5 * np.median(sizes[sizes > 1]), 0.02 * len(data), 0.1 * len(data)))
    groups = np.where(sizes[groups] > most, len(sizes) + np.arange(len(data)), groups)
    _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
    return first[groups] if len(first) < len(data) else None


def is_mostly_copies(groups: Array | None) -> bool:
    """Whether folds, and not only the test share, must keep these copies together.

    Where a minority of rows repeat, some new rows will repeat old ones too, and a model that is tuned never to see
    that does worse on them. Where much of the table is copies, the file was made so, and tuning would memorise it.
    """
    return groups is not None and len(np.unique(groups)) < _LEAST_DISTINCT * len(groups)


def first_copies(data: Dataset, groups: Array | None) -> Array:
    """For each row, the index of the first row that has its group from `copy_groups` and its target."""
    if groups is None:
        return np.arange(len(data))
    _, first, rows = np.unique(hash_rows([groups, data.y], len(data)), return_index=True, return_inverse=True)
    return first[rows]


def _chance_of_repeat(matrix: Array) -> float:
    """The share of made-up rows that the table holds, where each column's value is drawn from a different row."""
    sample, random = matrix[sample_rows(len(matrix), _SAMPLE_ROWS)], np.random.default_rng(0)
    made_up = hash_rows(map(random.permutation, sample.T), len(sample))
    return float(np.isin(made_up, hash_rows(matrix.T, len(matrix))).mean())
