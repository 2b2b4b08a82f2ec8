"""Telling a set of series from other tables in time order, such as loans or orders."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gbmtune.arrays import Array, hash_rows
from gbmtune.data.dataset import Dataset
from gbmtune.data.names import listed, unused_name, words_of
from gbmtune.data.roles import Kind, Roles
from gbmtune.data.schema import Schema
from gbmtune.data.series.calendar import Calendar
from gbmtune.data.series.history import MOST_REPEATS, History
from gbmtune.data.series.lags import Windows
from gbmtune.errors import InputError

_FEWEST_STEPS, _MOST_KEYS, _MOST_CANDIDATES, _SAMPLE_ROWS = 12, 4, 200, 200_000
_LEAST_FOLLOWED = 0.5  # of the rows must be followed by one of their series at the table's next time
_HORIZONS_IN_TABLE = 5  # the default horizon is at most this fraction of the table
_PERIOD_WORDS = {"year", "yr", "quarter", "month", "week", "wk", "day", "hour", "period", "date", "yyyymm", "t"}
_USUAL_SEASONS = (4, 7, 12, 24, 52, 168)


def find_series(data: Dataset, roles: Roles) -> History | None:
    """The table's whole history, if it is a set of series. What the user has asked for must be possible."""
    is_asked = roles.series is not None or bool(roles.horizon)
    if roles.horizon == 0 or (roles.time is None and not is_asked):
        return None
    try:
        return _history(data, roles, is_asked)
    except InputError:
        if is_asked:
            raise
        return None


def text_keys(schema: Schema, history: History) -> dict[str, Kind]:
    """The kinds that make categories of the series' columns that were taken for text."""
    keys = {schema.features[index].column for index in history.key_features}
    return {column.name: "category" for column in schema.scored if column.name in keys}


def describe_series(schema: Schema) -> list[str]:
    """For the user: what the table was taken for."""
    assert schema.history is not None
    history, calendar = schema.history, schema.history.calendar
    *keys, time = (schema.features[index].column for index in (*history.key_features, history.time))
    series = f"{len(history.keys):,} series by {listed(keys)}" if keys else "one series"
    seasons = "".join(f", a season of {calendar.span(season)}" for season in sorted(history.windows.seasons))
    horizon = f"{calendar.span(history.windows.horizon)} (--horizon {history.windows.horizon})"
    lines = [
        f"Forecast: {series}, with a row every {calendar.span().removeprefix('1 ')}{seasons}; the horizon is {horizon}"
    ]
    if known := [column.name for column in schema.inputs if column.name not in (time, *keys)]:
        lines.append(f"Taken as known in advance: {listed(known, 12)}. Drop any that will not be.")
    return lines


def _history(data: Dataset, roles: Roles, is_asked: bool) -> History:
    schema, columns = data.schema, {column.name: column for column in data.schema.inputs}
    if roles.time not in columns or columns[roles.time].kind not in ("date", "number") or columns[roles.time].ranks:
        raise InputError("A forecast needs --time: a column of dates or numbers that is not dropped.")
    if data.target.labels:
        raise InputError(f"A forecast needs a number to predict, but {roles.target!r} holds classes.")
    if roles.group or roles.offset:
        raise InputError("A forecast takes neither --group nor --offset. Name the series' columns with --series.")
    time, is_date = schema.features_of[roles.time][0], columns[roles.time].kind == "date"
    times = np.unique(data.column(time))
    if len(times) < _FEWEST_STEPS or not np.isfinite(times).all():
        raise InputError(f"A forecast needs {_FEWEST_STEPS} different times, but {roles.time!r} has {len(times)}.")
    calendar = Calendar.of(times, is_date)
    if not (is_asked or calendar.is_regular(times)):
        raise InputError("The times keep to no calendar.")
    steps = calendar.steps(data.column(time)).astype(np.int64)

    keys = _inferred_keys(data, roles, steps) if roles.series is None else _named_keys(data, roles.series)
    key_values = np.array([*map(data.column, keys)]).reshape(-1, len(data)).T
    cells = _cells(hash_rows(key_values.T, len(data)), steps)
    # A bare number may well count transactions, so it is a calendar only if its name says so, or series share it.
    is_calendar = is_date or keys or _PERIOD_WORDS & set(words_of(roles.time))
    if not (is_asked or (is_calendar and _followed(cells) >= _LEAST_FOLLOWED * len(data))):
        raise InputError("The rows do not follow each other in series.")

    span = int(steps.max()) + 1
    horizon = roles.horizon or max(1, min(calendar.usual_horizon, span // _HORIZONS_IN_TABLE))
    if 3 * horizon > span:
        raise InputError(
            f"The horizon is {calendar.span(horizon)}, but the table spans {calendar.span(span)}. "
            f"It must hold three horizons, to train, validate and test on, so the longest is {span // 3}."
        )
    # Nothing that is decided from the target here may know the steps that are held out.
    early = steps < max(span // 3, steps[data.y != 0].min(initial=span) + 1)
    idle_scale = float(np.abs(data.y[early & (data.y != 0)]).min(initial=np.inf if data.y.any() else 1.0))
    name, empty = unused_name(f"history of {roles.target}", schema.names), np.empty(0)
    history = History(name, time, keys, calendar, Windows(horizon, ()), idle_scale, empty, empty, empty, empty)
    history.check_repeats(key_values, steps, [schema.features[index].column for index in (*keys, time)])
    history = history.holding(key_values, steps, data.y)
    seasons = _repeating_season(history, span // 2) if calendar.unit == "number" else calendar.seasons
    seasons = [season for season in seasons if season + horizon < span - horizon]
    # The main season is the longest that the table has often, as a week is in a table of hours.
    seasons.sort(key=lambda season: (6 * season > span or season == 364, -season))
    return replace(history, windows=Windows(horizon, tuple(seasons)))


def _named_keys(data: Dataset, names: Sequence[str]) -> tuple[int, ...]:
    keys, columns = [], {column.name: column for column in data.schema.columns}
    for name in names:
        if columns[name].reason not in ("", "constant"):
            raise InputError(f"Column {name!r} cannot tell series apart, as it is {columns[name].reason}.")
        keys += [] if columns[name].reason else [_key_feature(data.schema, name)]
    return tuple(keys)


def _key_feature(schema: Schema, name: str) -> int:
    """The column's level, if it has one, as names of products do."""
    return max(schema.features_of[name], key=lambda index: schema.features[index].levels)


def _inferred_keys(data: Dataset, roles: Roles, steps: Array) -> tuple[int, ...]:
    """Columns are added while rows share a step, each time the one that makes the most rows follow each other."""
    since = np.partition(steps, -_SAMPLE_ROWS)[-_SAMPLE_ROWS] - 2 if len(steps) > _SAMPLE_ROWS else 0
    recent, steps = data.take(np.flatnonzero(steps >= since)), steps[steps >= since]
    candidates = {}
    for column in sorted(data.schema.inputs, key=lambda column: column.kind == "number")[:_MOST_CANDIDATES]:
        values = recent.column(index := _key_feature(data.schema, column.name))
        can_name = column.kind in ("category", "boolean", "number") or data.schema.features[index].levels
        if column.name != roles.time and can_name and not np.nan_to_num(values % 1).any():
            candidates[index] = values

    def cells(keys: Sequence[int]) -> Array:
        return _cells(hash_rows((candidates[index] for index in keys), len(steps)), steps)

    keys: list[int] = []
    while len(cells(keys)) < len(steps) and len(keys) < _MOST_KEYS:
        gains = {index: _followed(cells([*keys, index])) for index in candidates if index not in keys}
        if not gains or max(gains.values()) <= _followed(cells(keys)) * (1 + MOST_REPEATS):
            break
        keys.append(max(gains, key=gains.__getitem__))
    for index in list(keys):  # a region is implied by its stores
        if len(cells(others := [each for each in keys if each != index])) == len(cells(keys)):
            keys = others
    return tuple(sorted(keys))


def _cells(series: Array, steps: Array) -> Array:
    """A number for each pair of a series and a time that has a row, rising. A series' next time is one higher."""
    (_, series), (_, ranks) = np.unique_inverse(series), np.unique_inverse(steps)
    return np.unique_counts(series * (ranks.max() + 2) + ranks).values  # it sorts, which beats hashing here


def _followed(cells: Array) -> int:
    return int(np.count_nonzero(np.diff(cells) == 1))


def _repeating_season(history: History, steps: int) -> list[int]:
    """For times that are plain numbers: the usual season at which the changes in these first steps clearly repeat."""
    series, at, y = history.observations()
    grid = np.full(history.starts[-1], np.nan)
    grid[(history.starts[series] + at - history.firsts[series])[at < steps]] = y[at < steps]
    grid[history.starts[1:] - 1] = np.nan  # no change spans two series
    moves = np.sign(np.diff(grid))
    agreement = {}
    for season in _USUAL_SEASONS:
        pairs = moves[season:] * moves[:-season] if 2 * season <= steps else np.empty(0)
        if len(pairs := pairs[~np.isnan(pairs)]):
            agreement[season] = pairs.mean() - np.nanmean(moves) ** 2 - 3 / len(pairs) ** 0.5
    best = max(agreement.values(), default=0)
    return [season for season, each in agreement.items() if each > max(0.05, 0.8 * best)][:1]
