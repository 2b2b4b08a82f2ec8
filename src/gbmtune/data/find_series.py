"""Telling a set of series from other tables in time order, such as loans or orders."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gbmtune.arrays import Array, hash_rows
from gbmtune.data.checks import leak_warning
from gbmtune.data.dataset import Dataset
from gbmtune.data.names import listed, unused_name, words_of
from gbmtune.data.roles import Kind, Roles
from gbmtune.data.schema import Schema
from gbmtune.data.series.calendar import Calendar, are_coded
from gbmtune.data.series.history import History
from gbmtune.data.series.lags import Windows
from gbmtune.data.study_table import StudyTable
from gbmtune.errors import InputError

_FEWEST_STEPS, _MOST_KEYS, _MOST_CANDIDATES, _SAMPLE_ROWS = 12, 4, 200, 50_000
_LEAST_FOLLOWED = 0.5  # of the rows must be followed by one of their series at the table's next time
_HORIZONS_IN_TABLE = 5  # the default horizon is at most this fraction of the table
_LEAST_GAIN = 0.002  # of the rows, for a column to be worth taking as a series' name
_MOST_GAPS, _MOST_STRAYS = 0.05, 0.002
_PERIOD_WORDS = {"year", "yr", "quarter", "month", "week", "wk", "day", "hour", "period", "date", "t", "ds", "ts"}
_USUAL_SEASONS = (4, 7, 12, 24, 52, 168)


class _StrayTime(InputError):
    """The table is a set of series, but one of its times looks mistyped."""


def find_series(table: StudyTable) -> tuple[StudyTable, History | None]:
    """The table with all that is to be said of this, and its whole history if it is a set of series."""
    roles, is_asked = table.roles, table.roles.series is not None or bool(table.roles.horizon)
    if roles.horizon == 0 or (roles.time is None and not is_asked):
        return table, None
    try:
        history, doubts = _history(table.dataset, roles, is_asked)
    except InputError as error:
        if is_asked or isinstance(error, _StrayTime):
            raise
        return replace(table, decisions=(*table.decisions, f"This is no forecast of series. {error}")), None
    # The time, or a series' name, may well tell a series' level.
    harmless = {leak_warning(table.dataset.schema.features[at].column) for at in (history.time, *history.key_features)}
    warnings = tuple(each for each in (*table.warnings, *doubts) if each not in harmless)
    decisions = (*table.decisions, *_description(table.dataset.schema, history))
    return replace(table, decisions=decisions, warnings=warnings), history


def better_kinds(table: StudyTable, history: History | None) -> dict[str, Kind]:
    """The kinds to read the table with again: a time such as 20240131 is a date, and names of series are no prose."""
    schema, time = table.dataset.schema, table.roles.time
    keys = {schema.features[index].column for index in history.key_features} if history else set()
    kinds: dict[str, Kind] = {column.name: "category" for column in schema.scored if column.name in keys}
    if time and time not in table.roles.kinds and any(c.name == time and c.kind == "number" for c in schema.inputs):
        times = table.dataset.column(schema.features_of[time][0])
        if are_coded(times // 100, 100, 12) and np.isin(times % 100, range(1, 32)).all():
            kinds[time] = "date"
    return kinds


def _description(schema: Schema, history: History) -> list[str]:
    calendar = history.calendar
    *keys, time = (schema.features[index].column for index in (*history.key_features, history.time))
    series = f"{len(history.keys):,} series by {listed(keys)}" if keys else "one series"
    seasons = "".join(f", a season of {calendar.span(season)}" for season in sorted(history.windows.seasons))
    horizon = f"{calendar.span(history.windows.horizon)} (--horizon {history.windows.horizon})"
    lines = [f"Forecast: {series}, with a row every {calendar.step}{seasons}; the horizon is {horizon}"]
    if known := [column.name for column in schema.inputs if column.name not in (time, *keys)]:
        lines.append(f"Taken as known in advance: {listed(known, 12)}. Drop any that will not be.")
    return lines


def _history(data: Dataset, roles: Roles, is_asked: bool) -> tuple[History, list[str]]:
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
        raise InputError("The times keep to no regular calendar. To forecast all the same, give --horizon.")
    steps = calendar.steps(data.column(time)).astype(np.int64)

    keys = _inferred_keys(data, roles, steps) if roles.series is None else _named_keys(data, roles.series)
    key_values = np.array([*map(data.column, keys)]).reshape(-1, len(data)).T
    cells = _cells(hash_rows(key_values.T, len(data)), steps)
    # A bare number may well count transactions, so it is a calendar only if its name says so, or series share it.
    is_calendar = calendar.unit != "number" or keys or _PERIOD_WORDS & set(words_of(roles.time))
    if not (is_asked or (is_calendar and _followed(cells) >= _LEAST_FOLLOWED * len(data))):
        raise InputError("No columns put the rows in series with one row for each time. If some do, give --series.")

    _refuse_stray_times(steps, calendar, roles)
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
    doubts = history.doubts_about(key_values, steps, data.y, [schema.features[at].column for at in (*keys, time)])
    history = history.holding(key_values, steps, data.y)
    if data.y.min() == 1 and not (data.y % 1).any() and (gaps := _share_of_gaps(history, steps)) > _MOST_GAPS:
        doubts.append(
            f"The target is a count that is never 0, and {gaps:.0%} of the series' steps have no row. If those mean 0, "
            "add them: a missing row is taken for an unknown value, so the forecasts would be too high."
        )
    seasons = _repeating_season(history, span // 3) if calendar.unit == "number" else calendar.seasons
    seasons = [season for season in seasons if season + horizon < span - horizon]
    # The main season is the longest that the table has often, as a week is in a table of hours.
    seasons.sort(key=lambda season: (6 * season > span or season == 364, -season))
    return replace(history, windows=Windows(horizon, tuple(seasons))), doubts


def _refuse_stray_times(steps: Array, calendar: Calendar, roles: Roles) -> None:
    """A few rows long after all others would end every other series, and ones long before would stretch the table."""
    times, counts = np.unique_counts(steps)
    gaps, before = np.diff(times), np.cumsum(counts)[:-1]
    few = max(1, min(len(steps) * _MOST_STRAYS, np.median(counts) / 2))
    is_early, is_late = before <= few, len(steps) - before <= few
    inner = gaps[~is_early & ~is_late]
    far = max(roles.horizon or 0, min(calendar.usual_horizon, inner.sum() // _HORIZONS_IN_TABLE), _FEWEST_STEPS)
    late = np.flatnonzero(is_late & (gaps > max(far, 3 * inner.max(initial=0))))
    early = np.flatnonzero(is_early & (gaps > max(far, inner.sum())))
    if len(late) or len(early):
        gap, time, side = (late[0], late[0] + 1, "after") if len(late) else (early[-1], early[-1], "before")
        raise _StrayTime(
            f"The time {calendar.label(times[time])} in {roles.time!r} lies {calendar.span(int(gaps[gap]))} {side} "
            "nearly all others. Correct it or remove its row, or give --horizon 0 for no forecast."
        )


def _share_of_gaps(history: History, steps: Array) -> float:
    """Among the steps within each series at which the table has any row."""
    times = np.unique(steps)
    return 1 - len(steps) / float(
        np.sum(times.searchsorted(history.lasts, "right") - times.searchsorted(history.firsts))
    )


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
        # With the months of a year for the time, the year would pass for a series.
        can_name = can_name and not {"year", "yr"} & set(words_of(column.name))
        if column.name != roles.time and can_name and not np.nan_to_num(values % 1).any():
            candidates[index] = values

    def cells(keys: Sequence[int]) -> Array:
        return _cells(hash_rows((candidates[index] for index in keys), len(steps)), steps)

    def greedy(allowed: set[int]) -> list[int]:
        keys: list[int] = []
        while len(found := cells(keys)) < len(steps) and len(keys) < _MOST_KEYS:
            gains = {index: _followed(cells([*keys, index])) for index in candidates if index in allowed - {*keys}}
            if not gains or max(gains.values()) <= _followed(found) * (1 + _LEAST_GAIN):
                break
            keys.append(max(gains, key=gains.__getitem__))
        for index in list(keys):  # a region is implied by its stores
            if len(cells(others := [each for each in keys if each != index])) >= len(cells(keys)) * (1 - _LEAST_GAIN):
                keys = others
        return keys

    def count(keys: list[int]) -> int:
        return len(np.unique(hash_rows(map(data.column, keys), len(data))))

    # A price tells most rows apart too, but it cuts each series into pieces. So each column is tried for a better one.
    keys = greedy(allowed := set(candidates))
    for index in list(keys):
        others = greedy(allowed - {index})
        if len(cells(others)) >= len(cells(keys)) * (1 - _LEAST_GAIN) and count(others) < count(keys):
            keys, allowed = others, allowed - {index}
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
