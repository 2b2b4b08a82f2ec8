"""Keeping a date's parts from standing in for a trend.

In a rising year, trees can learn that late months are high, and would then predict next January as low as the last.
Where rows are split in time order, a part of a date is therefore used only if its cycle has shown itself.
"""

from dataclasses import replace

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset

# Each cycle's days, how many slices it is judged in, and the parts that repeat with it.
_CYCLES = [(365.25, 12, ("month", "day of year")), (30.44, 10, ("day",)), (7.0, 7, ("weekday",)), (1.0, 12, ("hour",))]
_FEWEST_CYCLES, _PLENTY_CYCLES = 1.25, 8
_CLEAR_TREND = 3.0  # standard errors


def without_false_cycles(data: Dataset, time: str, share: float) -> Dataset:
    """Only the earliest `share` of the rows is looked at, as the others will test the model."""
    assert data.order is not None
    early = data.take(np.flatnonzero(data.order <= np.quantile(data.order, share)))
    y = early.y == np.bincount(early.y.astype(np.intp)).argmax() if data.target.labels else early.y
    y = np.clip(y, *np.quantile(y * 1.0, [0.005, 0.995])) if not data.target.labels else y * 1.0
    hidden = set()
    for column in (column for column in data.schema.inputs if column.kind == "date"):
        features = data.schema.features_of[column.name]
        days, names = early.column(features[0]), {data.schema.features[index].name: index for index in features}
        # Another date, such as a shipping date, stands in just as well if it moves with the time.
        known = np.isfinite(days)
        if column.name == time or ((np.ptp(days[known]) if known.any() else 0) and _follows(days[known], early, known)):
            for length, slices, parts in _CYCLES:
                if _trend_outweighs_cycle(days[known] / length, y[known] / (np.abs(y).max() or 1), slices):
                    hidden |= {names[name] for part in parts if (name := f"{column.name} ({part})") in names}
    return replace(data, schema=replace(data.schema, hidden=frozenset(hidden)))


def _follows(days: Array, data: Dataset, rows: Array) -> bool:
    assert data.order is not None
    return bool(np.ptp(data.order[rows]) and np.corrcoef(days, data.order[rows])[0, 1] > 0.8)


def _trend_outweighs_cycle(cycles: Array, y: Array, slices: int) -> bool:
    """`cycles` is each row's time, counted in cycles."""
    if not 0 < (span := np.ptp(cycles)) < _PLENTY_CYCLES:
        return False
    cycles, y = cycles - cycles.mean(), y - y.mean()
    rise = np.sum(cycles * y) / np.sum(cycles**2)
    residuals = y - rise * cycles
    if abs(rise) * np.sqrt(np.sum(cycles**2)) <= _CLEAR_TREND * residuals.std():
        return False
    if span < _FEWEST_CYCLES:
        return True
    places = ((cycles - cycles.min()) * slices).astype(np.intp)
    means = np.bincount(places, residuals) / np.bincount(places).clip(1)
    # What slices a cycle apart have in common is the season's variance. A trend's, within one cycle, is rise² / 12.
    return bool(np.mean(means[slices:] * means[:-slices]) < rise**2 / 24)
