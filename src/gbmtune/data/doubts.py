"""Signs that a study is not the one its user meant. None is sure enough to act on, so each becomes a warning."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gbmtune.data.dataset import make_datasets
from gbmtune.data.leaks import suspicious_columns
from gbmtune.data.roles import Roles

_LEAK_CELLS = 400_000  # rows times columns in the sample that is searched for leaks
_MOST_LABELS, _ROWS_PER_LABEL = 100, 10


def doubts(table: pl.DataFrame, roles: Roles, y: np.ndarray, task_was_given: bool) -> Iterator[str]:
    assert roles.settled is not None
    size = min(table.height, int(np.clip(_LEAK_CELLS // table.width, 1000, 20_000)))
    sample = table[np.random.default_rng(0).choice(table.height, size, replace=False)]
    unweighted = Roles(roles.target, settled=roles.settled)
    for name in suspicious_columns(make_datasets(sample, None, unweighted)[0]):
        yield f"Column {name!r} alone predicts the target almost perfectly. If it is not known at prediction, drop it."

    if roles.task == "regression" and not task_was_given and (y == y.round()).all():
        values = len(np.unique(y))
        if 2 < values <= min(_MOST_LABELS, len(y) // _ROWS_PER_LABEL):
            yield (
                f"The target has only {values} values, all whole, and is taken for a number. "
                "If they are classes, pass --task classification (task= in Python)."
            )

    dates = (table[column.name] for column in roles.settled.columns if column.kind == "date" and roles.time is None)
    if in_order := [each.name for each in dates if _is_in_order(each.drop_nulls())]:
        yield (
            f"The rows are in order of {in_order[0]!r}, but are split at random, which flatters a forecast. "
            "To validate and test on later rows, name that column with --time (time= in Python)."
        )


def _is_in_order(values: pl.Series) -> bool:
    return values.is_sorted() or values.is_sorted(descending=True)
