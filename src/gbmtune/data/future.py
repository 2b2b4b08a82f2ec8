"""Moving a forecast on: newer actuals for its history, and the rows that come after its cutoff."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.columns import Column
from gbmtune.data.forked import fork_safe
from gbmtune.data.kinds.category import Category
from gbmtune.data.kinds.date import Date
from gbmtune.data.limits import check_memory
from gbmtune.data.names import find_columns, listed
from gbmtune.data.parse.coded import uncoded
from gbmtune.data.read_options import ReadState
from gbmtune.data.schema import Schema
from gbmtune.data.series.history import History
from gbmtune.data.table import filled_table
from gbmtune.data.target import Target
from gbmtune.errors import InputError

_OPEN_WEEKS = 3  # a time of the week that has had no row for so many weeks is taken to be closed


def history_of(schema: Schema) -> History:
    if schema.history is None:
        raise InputError("This model is no forecast, so it has no history and no horizon. Tune one with --time.")
    return schema.history


@fork_safe
def with_actuals(schema: Schema, target: Target, source: Any, reading: ReadState) -> Schema:
    """`source` needs only the time, the series' columns and the target. It may bring new series."""
    history, columns = history_of(schema), _identifying_columns(schema)
    names = (*(column.name for column in columns), target.name)
    table = filled_table(source, reading, names)
    *given, actuals = (table[name] for name in find_columns(names, table.columns, "a history needs it", schema.names))
    y, encoded = target.encode(actuals, reading), []
    for column, values in zip(columns, given, strict=True):
        parsed = column.parse(values, reading)
        if isinstance(column, Category):  # to the trees, a level that they never saw is still a missing one
            unseen = uncoded(parsed).filter(np.isnan(column.encode(parsed)[0]))
            new = Category(column.name).fitted(unseen).levels if unseen.count() else ()
            column = replace(column, levels=tuple(dict.fromkeys(column.levels + new)))
            schema = replace(schema, columns=tuple(column if c.name == column.name else c for c in schema.columns))
        encoded.append(column.encode(parsed)[0])
    rows, known = np.array(encoded, np.float64).T, ~np.isnan(y)
    if not known.any():
        raise InputError(f"No row of the history has a value for {target.name!r}.")
    if untimed := np.count_nonzero(~np.isfinite(rows[known, -1])):
        raise InputError(f"The time column {columns[-1].name!r} is missing in {untimed:,} rows of the history.")
    steps = history.calendar.steps(rows[known, -1]).astype(np.int64)
    reading.notes += history.doubts_about(rows[known, :-1], steps, y[known], names[:-1])
    extended, usual = history.extended(rows[known, :-1], steps, y[known]), history.calendar.step
    if len(gaps := np.diff(np.unique(steps))) > 1 and gaps.min() > np.diff(np.unique(history.observations()[1])).max():
        reading.notes.append(
            f"The model has a row every {usual}, but the history's lie further apart. Are they totals?"
        )
    if ended := np.count_nonzero(~np.isin(extended.series_of_keys(history.keys[history.live]), extended.live)):
        reading.notes.append(f"The history has no recent value of {ended:,} series, which now count as ended.")
    reading.warn()
    return replace(schema, history=extended)


def future_rows(schema: Schema, horizon: int | None = None) -> pl.DataFrame:
    """The series' columns and the time, for each step after the cutoff and each series that has not ended."""
    history, columns = history_of(schema), _identifying_columns(schema)
    if others := [column.name for column in schema.inputs if column not in columns]:
        raise InputError(
            f"The model also needs {listed(others)} for each future row. Give a table of those rows, "
            "or tune without such columns, with --drop."
        )
    if (count := history.windows.horizon if horizon is None else horizon) < 1:
        raise InputError(f"The horizon is {horizon}, but it must be at least 1 step.")
    check_memory(24.0 * count * len(history.live) * len(schema.features), f"A horizon of {count:,} steps")
    steps = _open_steps(history, count)
    if horizon is None:  # the model's own horizon counts closed steps too
        steps = steps[: max(1, np.count_nonzero(steps <= history.cutoff + count))]
    keys = history.keys[history.live].repeat(len(steps), axis=0)
    times = np.tile(history.calendar.times(steps), len(history.live))
    rows = pl.DataFrame([decoded(column, values) for column, values in zip(columns, [*keys.T, times], strict=True)])
    return rows.drop_nulls(columns[-1].name).sort(rows.columns)  # the hour that clocks skip has no row


def decoded(column: Column, values: Array) -> pl.Series:
    """The user's values, from those of a column's first feature."""
    numbers = pl.Series(column.name, values, nan_to_null=True)
    if column.levels or column.ranks:
        places = numbers.cast(pl.Int64) // (2 if column.ranks else 1)
        return pl.Series(column.name, column.levels or column.ranks).gather(places)
    if isinstance(column, Date):
        moments = ((numbers * 86_400_000).round() * 1000).cast(pl.Int64).cast(pl.Datetime("us"))
        if column.zone:
            return moments.dt.replace_time_zone(column.zone, ambiguous="earliest", non_existent="null")
        return moments if (numbers % 1).sum() or "hour" in column.parts else moments.cast(pl.Date)
    if column.kind == "boolean":
        return numbers.cast(pl.Boolean)
    return numbers if (numbers % 1).sum() else numbers.cast(pl.Int64)


def series_name(schema: Schema, series: int) -> str:
    keys = zip(_identifying_columns(schema), history_of(schema).keys[series], strict=False)
    return ", ".join(f"{column.name} = {decoded(column, np.array([code]))[0]}" for column, code in keys)


def _identifying_columns(schema: Schema) -> list[Column]:
    """The series' columns, and then the time."""
    history, columns = history_of(schema), {column.name: column for column in schema.inputs}
    return [columns[schema.features[index].column] for index in (*history.key_features, history.time)]


def _open_steps(history: History, count: int) -> Array:
    """The next steps, without the nights and weekends at which no series has rows."""
    week = history.calendar.week
    if week < 2 or history.cutoff - history.firsts.min() < _OPEN_WEEKS * week:
        return history.cutoff + 1 + np.arange(count)
    phases = np.unique((history.observations()[1] - history.cutoff - 1) % week)
    weeks, places = np.divmod(np.arange(count), len(phases))
    return history.cutoff + 1 + weeks * week + phases[places]
