"""The charts of a search and of its trials. Each is logged as a file, and shown in the report."""

from collections.abc import Mapping, Sequence

import numpy as np

from gbmtune.engine.boosting import FitHistory
from gbmtune.formatting import number
from gbmtune.model.importance import Importance
from gbmtune.model.metrics import Metric
from gbmtune.report.chart import Axis, Bars, Chart
from gbmtune.tuning.records import Trial


def importance_bars(importance: Importance, trial: int) -> Bars:
    caption = f"How much worse the validation {importance.metric} gets when a column is shuffled, ± one deviation."
    title = f"Permutation importance, trial {trial}"
    return Bars.largest(title, caption, importance.columns, importance.mean, importance.std)


def option_bars(shares: Mapping[str, float]) -> Bars:
    caption = "Each option's share of what sets the best trials apart from the rest."
    return Bars.largest("Which options mattered", caption, list(shares), list(shares.values()))


def curve_chart(history: FitHistory, trial: int) -> Chart:
    rounds, best = np.arange(1, len(history.train) + 1), history.valid[history.best_round - 1]
    x, y = Axis.over("round", rounds, whole=True), Axis.over(history.metric, history.train, history.valid)
    caption = (
        "A fold is one split into training and validation rows; a trial's score is the mean over its folds. Each round "
        "adds a tree, and those past the best round are dropped. A widening gap means learning rows by heart."
    )
    chart = Chart(f"The learning curve of trial {trial}, on the first fold", x, y, caption)
    chart.draw("line", rounds, history.train, "c0", "train").draw("line", rounds, history.valid, "c1", "validation")
    label = f"best round {history.best_round}: {number(best)} on this fold"
    return chart.draw("points", [history.best_round], [best], "ink", label)


def search_chart(trials: Sequence[Trial], metric: Metric) -> Chart:
    """Each trial's score and the best so far. `trials` are in order."""
    scored = [trial for trial in trials if trial.score is not None]
    numbers, losses = np.array([t.number for t in scored]), metric.loss(np.array([t.score for t in scored], float))
    # A few very poor trials would squash the rest into a line, so they are drawn at the edge.
    quartile = np.quantile(losses, 0.75)
    edge = quartile + (3 * (quartile - losses.min()) or np.inf)
    scores, best = (metric.loss(np.minimum(each, edge)) for each in (losses, np.minimum.accumulate(losses)))
    beyond, pruned = losses > edge, np.array([trial.state == "pruned" for trial in scored])
    x, y = Axis.over("trial", numbers, whole=True), Axis.over(f"validation {metric.name}", scores)
    chart = Chart(
        "Each trial's score", x, y, "Unpromising trials are stopped early, or pruned, before their last fold."
    )
    for chosen, colour, label in [
        (pruned & ~beyond, "faint", "stopped early (estimate)"),
        (beyond, "grey", "off the scale"),
        (~pruned & ~beyond, "c0", "complete"),
    ]:
        chart.draw("points", numbers[chosen], scores[chosen], colour, label)
    label = f"best so far: {number(float(best[-1]))}"
    return chart.draw("line", np.repeat(numbers, 2)[1:], np.repeat(best, 2)[:-1], "c1", label)
