"""Rows that share a long text and its target, as a review does that is listed under each size of a product."""

import numpy as np

from gbmtune.arrays import Array, hash_rows
from gbmtune.data.copies import copy_groups
from gbmtune.data.dataset import Dataset

_LONG = 50  # characters, which two people do not write alike by chance
_MOST_ROWS = 20  # a text that more rows have is a stock phrase, which new rows will have too
_AGREEING = 0.85  # of the repeated texts have one target, if it belongs to the text and not to the row


def text_groups(data: Dataset) -> tuple[str, Array] | None:
    """The column, and a code for each row that also joins its copies. None if no such rows differ in anything."""
    for column in (column for column in data.schema.scored if column.kind == "text"):
        features = data.schema.features_of[column.name]
        lengths, checksums = data.column(features[0]), data.column(features[-len(column.slot_names)])
        _, first, texts, sizes = np.unique(checksums, return_index=True, return_inverse=True, return_counts=True)
        is_shared = (sizes > 1) & (sizes <= _MOST_ROWS) & (lengths[first] >= _LONG)
        differing = np.bincount(texts, data.y != data.y[first][texts]) > 0
        if not is_shared.any() or np.mean(differing[is_shared]) > 1 - _AGREEING:
            continue
        rows = hash_rows(data.matrix.T, len(data))
        if (is_shared[texts] & (rows != rows[first][texts])).any():
            copies = copy_groups(data)
            return column.name, np.where(
                is_shared[texts], first[texts], np.arange(len(data)) if copies is None else copies
            )
    return None
