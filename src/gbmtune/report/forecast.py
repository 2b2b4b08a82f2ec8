"""A forecast beside what happened, and its error by the steps ahead."""

from dataclasses import replace

import numpy as np

from gbmtune.data.dataset import Dataset
from gbmtune.data.future import history_of, series_name
from gbmtune.data.series.lags import AHEAD
from gbmtune.errors import InputError
from gbmtune.model.model import Model
from gbmtune.report.chart import Axis, Chart, Shape

_SHOWN_QUANTILES = [0.98, 0.75, 0.5, 0.1]  # of the series by size
_MOST_POINTS = 14  # of the error by step


def forecast_charts(model: Model, naive: Model, test: Dataset, coverage: float) -> list[Chart]:
    history, matrix = history_of(model.schema), test.scored_by(model.schema).matrix
    series, steps = history.series_of(matrix), history.calendar.steps(matrix[:, history.time]).astype(np.int64)
    predicted, repeated = (each.link(each.raw_scores(matrix)) for each in (model, naive))
    known = np.unique(series[series >= 0])
    sizes = np.bincount(series + 1, np.abs(test.y))[known + 1] / np.bincount(series + 1)[known + 1]
    shown = known[np.argsort(sizes, kind="stable")[(np.array(_SHOWN_QUANTILES) * len(known)).astype(int)]]

    charts, (past_series, past_steps, past_values) = [], history.observations()
    # As much of the past as shows the pattern, without crowding the forecast.
    since = history.cutoff - min(
        2 * max(history.windows.horizon, history.windows.season), max(history.windows.horizon, 120)
    )
    for each in dict.fromkeys(shown.tolist()):
        rows = np.flatnonzero(series == each)
        rows, past = rows[np.argsort(steps[rows])], (past_series == each) & (past_steps > since)
        at, actual = np.append(past_steps[past], steps[rows]), np.append(past_values[past], test.y[rows])
        try:
            bounds = model.bounds(matrix[rows], predicted[rows], coverage).to_numpy().T
        except InputError:  # there were too few rows to calibrate on
            bounds = np.empty((0, len(rows)))
        ticks = np.quantile(at, [0.12, 0.5, 0.88]).round().tolist()
        x = replace(Axis.over("", at), ticks=[(tick, history.calendar.label(tick)[:10]) for tick in ticks])
        y = Axis.over(model.target.name, actual, predicted[rows], bounds)
        chart = Chart(series_name(model.schema, each) or "The forecast and what happened", x, y)
        if len(bounds):
            chart.draw("band", [*steps[rows], *steps[rows][::-1]], [*bounds[0], *bounds[1][::-1]], "c0")
        chart.draw("line", at, actual, "ink", "what happened")
        label = "forecast" + f", with its {coverage:.0%} interval" * bool(len(bounds))
        charts.append(chart.draw("line" if len(rows) > 1 else "points", steps[rows], predicted[rows], "c0", label))
    ahead = matrix[:, model.schema.features_of[history.name][AHEAD]].clip(max=steps - history.cutoff)
    errors = [np.abs(test.y - each) / test.scales for each in (predicted, repeated)]
    return [*charts, _error_by_step(ahead.astype(np.intp), errors, history.calendar.span())]


def _error_by_step(ahead: np.ndarray, errors: list[np.ndarray], step: str) -> Chart:
    width = -(-int(ahead.max()) // _MOST_POINTS) if ahead.max() > 2 * _MOST_POINTS else 1
    _, groups, counts = np.unique((ahead - 1) // width, return_inverse=True, return_counts=True)
    at, *means = (np.bincount(groups, values) / counts for values in (ahead, *errors))
    caption = "Each error is divided by its series' usual change, so small series count as much as large ones."
    x, y = Axis.over(f"steps of {step} ahead", at, whole=True), Axis.over("mean scaled error (MASE)", [0], *means)
    shape: Shape = "line" if len(at) > 1 else "points"
    chart = Chart("Error by step", x, y, caption)
    return chart.draw(shape, at, means[1], "c1", "naive").draw(shape, at, means[0], "c0", "model")
