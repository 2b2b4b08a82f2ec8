"""A few made-up rows that stand for the training rows when a prediction is explained."""

import numpy as np

from gbmtune.arrays import Array, sample_rows
from gbmtune.data.dataset import Dataset

BACKGROUND_ROWS, _SAMPLE_ROWS = 32, 4096


def background_rows(data: Dataset) -> Array:
    """[rows, features]. The first 8, the first 16 and all of them each cover every column evenly.

    A column's values are its quantiles. They are dealt out in the order of some real rows' values, which keeps the
    columns' correlations roughly. Only columns that rise strictly together keep one real row's values.
    """
    chosen = sample_rows(len(data), _SAMPLE_ROWS)
    sample = data.take(np.resize(chosen, max(BACKGROUND_ROWS, len(chosen)))).matrix
    # Each block of rows takes quantiles that lie between those of the blocks before it.
    blocks = [(0, 8, 1.5 / 4), (8, 16, 3.5 / 4), (16, 32, 0.5 / 2)]
    rows = np.empty((BACKGROUND_ROWS, sample.shape[1]))
    for features in data.schema.features_of.values():  # the parts of a date move together
        order = np.argsort(sample[:, features[0]], kind="stable")
        for first, stop, shift in blocks:
            ranks = sample[first:stop, features[0]].argsort(kind="stable").argsort()
            donors = order[((ranks + shift) / (stop - first) * len(order)).astype(np.intp)]
            rows[first:stop, features] = sample[donors[:, None], features]
    return rows
