"""Splitting a set of series: every validation and test row is forecast from what was known at a cutoff.

A table's row becomes one sample for each origin that it is forecast from. The samples of the held-out stretches come
from their cutoffs. All others draw their steps ahead at random, so that the trees meet the whole horizon.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.config.settings import Config
from gbmtune.data.dataset import Dataset, dataset_for
from gbmtune.data.future import history_of
from gbmtune.data.limits import check_memory
from gbmtune.data.series.history import History, Origins
from gbmtune.data.study_table import Parts, StudyTable
from gbmtune.errors import InputError
from gbmtune.tuning.policy import fold_count

_SAMPLES, _MOST_COPIES = 20_000, 6  # a small table's rows are each forecast from several origins
_HELD_OUT_ROWS, _FEWEST_CUTOFFS, _MOST_CUTOFFS = 12_000, 6, 60
_MOST_FOLDS, _FEWEST_TEST_ROWS = 3, 10
_VALIDATED_SHARE = 0.35  # of the steps before the test


def backtest(table: StudyTable, history: History, config: Config, own_test: Any, wants_test: bool) -> Parts:
    """`history` holds all of the table. Each part's schema holds the history as it stood at that part's cutoff."""
    data, has_test = table.dataset, wants_test and own_test is None
    folds = config.validation.folds or min(_MOST_FOLDS, fold_count(config.validation, len(data)))
    horizon, series = history.windows.horizon, history.series_of(data.matrix)
    steps = history.calendar.steps(data.column(history.time)).astype(np.int64)
    stretches = _test_stretches(history, steps) * has_test
    end = history.cutoff - horizon * stretches
    cutoffs = _cutoffs(history, steps, end, folds)

    random, copies = np.random.default_rng(0), int(np.clip(_SAMPLES // len(data), 1, min(_MOST_COPIES, horizon)))
    ages, shares = steps - history.firsts[series], random.random(len(data))
    rows = [np.arange(len(data))] * copies
    origins = [
        steps - 1 - ((shares + at) / copies * np.minimum(ages, horizon)).astype(np.int64) for at in range(copies)
    ]
    for cutoff in [*cutoffs, *range(end, history.cutoff, horizon)]:
        rows.append(np.flatnonzero((steps > cutoff) & (steps <= cutoff + horizon)))
        origins.append(np.full(len(rows[-1]), cutoff))
    parts = np.repeat(np.arange(len(rows)) - copies, list(map(len, rows)))  # from 0: the position of the cutoff
    row, origin = np.concatenate(rows), np.concatenate(origins)
    has_past = origin >= history.firsts[series[row]]  # a series' first rows cannot be forecast from its own past
    row, origin, parts = row[has_past], origin[has_past], parts[has_past]

    schema = replace(data.schema, history=history)
    check_memory(8 * len(row) * len(schema.features), f"A forecast from {len(row):,} samples")
    matrix = np.empty((len(schema.features), len(row))).T
    for index in range(data.encoded.shape[1]):
        matrix[:, index] = data.column(index)[row]
    history.fill(matrix, Origins(series[row], steps[row], origin))
    terms = tuple(each.take(row) for each in data.terms)
    samples = replace(data.take(row), encoded=matrix, rows=None, groups=None, terms=terms, sources=row)

    def part(cutoff: int, mask: Array | None = None) -> Dataset:
        known = replace(samples, schema=replace(schema, history=history.until(cutoff)))
        mask = steps[row] <= cutoff if mask is None else mask
        return known if mask.all() else known.take(np.flatnonzero(mask))

    splits = []
    for group in np.array_split(np.arange(len(cutoffs)), min(folds, len(cutoffs))):
        train = part(cutoffs[group[0]])
        splits.append((train, replace(samples, schema=train.schema).take(np.flatnonzero(np.isin(parts, group)))))
    # The first fold gives a trial its model and decides its pruning, so it is the latest.
    splits = [(train, valid) for train, valid in reversed(splits) if len(train) > 1 and len(valid)]
    test = part(end, parts >= len(cutoffs)) if has_test else None
    if not splits or (test is not None and not len(test)):
        raise InputError(
            f"The series are too short to forecast {history.calendar.span(horizon)} ahead from an earlier cutoff. "
            "Give a shorter --horizon, or --horizon 0 for no forecast."
        )
    whole, label = part(history.cutoff), history.calendar.label
    validated = f"Validation: from {len(cutoffs)} cutoffs, {label(cutoffs[0])} to {label(cutoffs[-1])}"
    decisions = [validated + f"; the test from {label(end)}" * has_test]
    if own_test is not None:
        test = _later_rows(whole, own_test, table.roles.weight, config)
    # What was inferred is written down, so that a refit on other rows makes the same kind of forecast.
    names = tuple(schema.features[index].column for index in history.key_features)
    roles = replace(table.roles, series=names, horizon=horizon)
    table = replace(table, dataset=whole, roles=roles, decisions=(*table.decisions, *decisions))
    return Parts(table, part(end) if has_test else whole, test, splits)


def _later_rows(data: Dataset, source: Any, weight: str | None, config: Config) -> Dataset:
    """The rows of the user's test table that can be forecast. Reading it warns of the others."""
    test = dataset_for(data.schema, data.target, source, weight, read_options=config.read)
    history = history_of(data.schema)
    if not len(later := np.flatnonzero((history.series_of(test.matrix) >= 0) & ~history.knows(test.matrix))):
        raise InputError("No test row is of a known series and later than its last row, so none can test a forecast.")
    return test.take(later)


def _test_stretches(history: History, steps: Array) -> int:
    """One horizon, unless that holds only a few rows, as tomorrow's forecast of one series does."""
    horizon = history.windows.horizon
    rows = int(np.count_nonzero(steps > history.cutoff - horizon))
    return (
        1 if rows >= _FEWEST_TEST_ROWS else max(1, min(3 * _FEWEST_TEST_ROWS // rows, history.cutoff // (6 * horizon)))
    )


def _cutoffs(history: History, steps: Array, end: int, folds: int) -> list[int]:
    """Enough to fill the validation, a horizon apart or, where the table is too short for that, overlapping."""
    horizon, last = history.windows.horizon, end - history.windows.horizon
    stretch_rows = int(np.count_nonzero((steps > last) & (steps <= end)))
    wanted = int(np.clip(_HELD_OUT_ROWS // max(1, stretch_rows), max(folds, _FEWEST_CUTOFFS), _MOST_CUTOFFS))
    # The first cutoff still has most of the rows behind it, wherever in time they lie.
    earliest = min(last, max(int(np.quantile(steps[steps <= end], 1 - _VALIDATED_SHARE)) - horizon // 2, horizon))
    # A stride of a whole season would confound the steps ahead with the season's phase.
    stride = horizon - (horizon > 1 and not horizon % history.windows.season)
    first = max(earliest, last - (wanted - 1) * stride)
    return np.unique(np.linspace(first, last, wanted).round().astype(int)).tolist()
