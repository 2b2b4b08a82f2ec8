"""The SHAP summary: how far, and which way, each leading column moves the rows' predictions."""

from dataclasses import dataclass

import numpy as np

from gbmtune.data.series.lags import LEVEL
from gbmtune.engine.losses import Tweedie
from gbmtune.model.model import Model
from gbmtune.report.chart import Axis, Chart, Heat, brief, class_name

_MOST_COLUMNS, _MOST_CLASSES = 12, 30
_SHADES = 5  # from a column's low values to its high ones


@dataclass(frozen=True)
class ShapleySummary:
    rows: int
    unit: str
    swarms: list[Chart]  # one for each leading column, if the model has one output
    by_class: Heat | None  # if it has several


def shapley_summary(model: Model, matrix: np.ndarray, threads: int) -> ShapleySummary:
    values, _ = model.shapley_values(matrix, threads)
    sizes, target = np.abs(values).mean(axis=2), model.target
    order = [at for at in np.argsort(-sizes.sum(axis=0), kind="stable")[:_MOST_COLUMNS] if sizes[:, at].any()]
    names = [model.schema.credited[at] for at in order]
    if not order:
        return ShapleySummary(len(matrix), "", [], None)
    if len(values) > 1:
        classes = np.sort(np.argsort(-sizes.sum(axis=1), kind="stable")[:_MOST_CLASSES])
        shown = sizes[np.ix_(classes, order)].T
        texts = [[f"{size:.1f}" if shown.max() > 0.5 else brief(size) for size in row] for row in shown]
        heat = Heat(names, [target.spellings[at] for at in classes], texts, shown / (shown.max() or 1))
        return ShapleySummary(len(matrix), "the log odds of each class", [], heat)

    unit = f"the log of {target.name}" if isinstance(model.loss, Tweedie) else target.name
    effects = values[0, order]
    if target.positive is not None:
        unit = f"the log odds of {class_name(target, target.positive)}"
    axis = Axis.over(f"effect on {unit}", effects, [0], steps=9)
    swarms = [_swarm(model, name, matrix, row, axis) for name, row in zip(names, effects, strict=True)]
    return ShapleySummary(len(matrix), unit, swarms, None)


def _swarm(model: Model, name: str, matrix: np.ndarray, effects: np.ndarray, axis: Axis) -> Chart:
    """A dot for each row, spread upwards where they crowd, and coloured by the column's value."""
    slots = (100 * axis.share(effects)).astype(int)
    crowding = np.bincount(slots)[slots]
    heights = np.random.default_rng(0).uniform(-1, 1, len(effects)) * np.sqrt(crowding / crowding.max())
    at, feature = next((at, each) for at, each in enumerate(model.schema.features) if each.column == name)
    at += LEVEL * (name not in model.schema.names)  # a history is coloured by its level
    values, shades = matrix[:, at], np.full(len(effects), -1)
    is_text = any(column.name == name for column in model.schema.scored)
    if not (feature.levels or is_text) and (known := ~np.isnan(values)).any():
        ordered = np.sort(values[known])
        ranks = ordered.searchsorted(values[known], "left") + ordered.searchsorted(values[known], "right")
        shades[known] = np.rint((ranks - ranks.min()) / (np.ptp(ranks) or 1) * (_SHADES - 1))
    chart = Chart(name, axis, Axis("", -1.25, 1.25, []))
    for shade in np.unique(shades):
        chart.draw("dots", effects[shades == shade], heights[shades == shade], "grey" if shade < 0 else f"s{shade}")
    return chart
