"""Partial dependence: the mean prediction when one column is set to each of its usual values in every row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gbmtune.arrays import sample_rows
from gbmtune.data.columns import Column
from gbmtune.model.model import Model
from gbmtune.report.chart import Axis, Chart, class_name

_MOST_COLUMNS, _MOST_CLASSES, _MOST_LEVELS, _STEPS = 6, 4, 10, 24
_FEWEST_ROWS, _MOST_ROWS, _MOST_GRID_ROWS = 16, 400, 5000


@dataclass(frozen=True)
class Dependence:
    column: Column
    values: np.ndarray  # as encoded: a category's codes, a date's days since 1970
    means: np.ndarray  # [values, 1 or classes]


def partial_dependence(
    model: Model, matrix: np.ndarray, leading: Sequence[str], most_predictions: int, threads: int
) -> list[Dependence]:
    rows = int(np.clip(most_predictions // (_MOST_COLUMNS * _STEPS), _FEWEST_ROWS, _MOST_ROWS))
    donors = sample_rows(len(matrix), _MOST_GRID_ROWS)
    background = matrix[donors[:rows]]
    columns = {each.name: each for each in model.schema.inputs if each not in model.schema.scored}  # text has no axis
    found = []
    for name in [name for name in leading if name in columns][:_MOST_COLUMNS]:
        # A date is several features, which must change together: each step takes all of them from one real row.
        features = [at for at, feature in enumerate(model.schema.features) if feature.column == name]
        chosen = donors[_grid_rows(columns[name], matrix[donors, features[0]])]
        if len(chosen) > 1:
            grid, changed = matrix[np.ix_(chosen, features)], np.tile(background, (len(chosen), 1))
            changed[:, features] = np.repeat(grid, len(background), axis=0)
            predicted = model.link(model.raw_scores(changed, threads))
            means = predicted.reshape(len(chosen), len(background), -1).mean(axis=1)
            found.append(Dependence(columns[name], grid[:, 0], means))
    return found


def _grid_rows(column: Column, values: np.ndarray) -> np.ndarray:
    """The indices of the commonest levels, or of values spread over all but the extremes."""
    known = np.flatnonzero(np.isfinite(values))
    distinct, first, counts = np.unique(values[known], return_index=True, return_counts=True)
    if column.kind == "category":
        return known[first[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]]
    if len(distinct) <= _STEPS:
        return known[first]
    steps = np.unique(np.cumsum(counts).searchsorted(np.linspace(0.02, 0.98, _STEPS) * len(known)))
    if len(steps) < _STEPS // 4:  # one value fills nearly every row
        steps = np.linspace(0, len(distinct) - 1, _STEPS).astype(int)
    return known[first[steps]]


def dependence_charts(model: Model, found: Sequence[Dependence]) -> list[Chart]:
    """All share one scale, so that a steeper curve is a stronger effect."""
    if not found:
        return []
    target = model.target
    shown = [_shown_outputs(model, each.means) for each in found]
    title = target.name if not target.labels else "probability"
    if target.positive is not None:
        title = f"probability of {class_name(target, target.positive)}"
    means = [each.means[:, outputs] for each, outputs in zip(found, shown, strict=True)]
    up, across = (Axis.over(title, *means, percent=bool(target.labels), steps=steps) for steps in (6, 4))

    charts = []
    for each, outputs, mean in zip(found, shown, means, strict=True):
        column, values = each.column, each.values
        if has_levels := column.kind in ("category", "boolean"):
            order, levels = np.argsort(-mean[:, 0], kind="stable"), column.levels or ("false", "true")
            caption = f"The {len(values)} commonest of {len(levels):,} levels." if len(levels) > len(values) else ""
            chart = Chart(column.name, across, Axis.of_names([levels[int(code)] for code in values[order]]), caption)
        else:
            chart = Chart(column.name, _value_axis(column, values), up)
        for at, output in enumerate(outputs):
            colour, label = f"c{at}", target.spellings[output] if len(outputs) > 1 else ""
            if has_levels:
                chart.draw("points", mean[order, at], np.arange(len(order)), colour, label)
            else:
                chart.draw("line", values, mean[:, at], colour, label)
        charts.append(chart)
    return charts


def _shown_outputs(model: Model, means: np.ndarray) -> list[int]:
    if means.shape[1] <= 2:
        return [model.target.positive or 0]
    return sorted(np.argsort(-np.ptp(means, axis=0), kind="stable")[:_MOST_CLASSES].tolist())


def _value_axis(column: Column, values: np.ndarray) -> Axis:
    axis = Axis.over("hour of the day" if column.kind == "time" else "rank" if column.ranks else "", values)
    if column.kind != "date":
        return axis
    days = np.quantile([values[0], values[-1]], [0.15, 0.85])
    moments = (days * 86_400).astype("datetime64[s]")
    labels = np.datetime_as_string(moments, "D" if values[-1] - values[0] > 5 else "m")
    return replace(axis, ticks=[(day, label.replace("T", " ")) for day, label in zip(days, labels, strict=True)])
