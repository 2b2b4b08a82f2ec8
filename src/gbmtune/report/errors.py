"""Where the model is wrong, on rows that it was not trained on."""

from dataclasses import dataclass, field

import numpy as np

from gbmtune.arrays import sample_rows
from gbmtune.data.target import Target
from gbmtune.model.metrics import Outcome
from gbmtune.report.chart import Axis, Chart, Heat, class_name

_MOST_DOTS, _MOST_CLASSES, _MOST_MIXUPS, _BINS = 2000, 30, 5, 10
_NAMED_CURVES, _CURVE_POINTS, _CORNER = 3, 200, 0.05


@dataclass(frozen=True)
class ErrorAnalysis:
    charts: list[Chart]
    confusion: Heat | None = None
    mixups: list[tuple[str, str, int]] = field(default_factory=list)  # actual, predicted, rows


def analyse_errors(outcome: Outcome, target: Target) -> ErrorAnalysis:
    if not target.labels:
        return ErrorAnalysis(_regression_charts(outcome))
    names, classes = target.spellings, len(target.labels)
    pairs = outcome.y.astype(int) * classes + outcome.decisions
    counts = np.bincount(pairs, minlength=classes**2).reshape(classes, classes)
    totals = counts.sum(axis=1)
    shown = np.sort(np.argsort(-totals, kind="stable")[:_MOST_CLASSES])
    table, labels = counts[np.ix_(shown, shown)], [names[at] for at in shown]
    texts = [[str(count) if count or classes == 2 else "" for count in row] for row in table]
    # The root keeps a few mistakes visible beside a full diagonal.
    confusion = Heat(labels, labels, texts, np.sqrt(table / np.maximum(totals[shown, None], 1)))
    np.fill_diagonal(counts, 0)
    worst = zip(*np.divmod(np.argsort(-counts.ravel(), kind="stable")[:_MOST_MIXUPS], classes), strict=True)
    mixups = [(names[a], names[b], int(counts[a, b])) for a, b in worst if counts[a, b] and classes > 2]
    charts = [_roc(outcome, target), *_precision_and_recall(outcome, target), _calibration(outcome, target)]
    return ErrorAnalysis(charts, confusion, mixups)


def _regression_charts(outcome: Outcome) -> list[Chart]:
    dots = sample_rows(len(outcome.y), _MOST_DOTS)
    actual, predicted, errors = outcome.y[dots], outcome.predicted[dots], outcome.errors[dots]
    x, y = (Axis.over(title, actual, predicted) for title in ("predicted", "actual"))
    caption = f"{len(dots):,} of the rows are drawn. " if len(dots) < len(outcome.y) else ""
    against = Chart("Predicted against actual", x, y, f"{caption}A perfect model lies on the dashed line.")
    against.draw("dots", predicted, actual).draw("dashes", [x.low, x.high], [x.low, x.high], "ink")

    groups = _equal_groups(outcome.predicted)
    centres = [outcome.predicted[group].mean() for group in groups]
    means = [outcome.errors[group].mean() for group in groups]
    x, y = Axis.over("predicted", predicted, centres), Axis.over("actual − predicted", errors, means, [0])
    residuals = Chart("Residuals", x, y, "A mean away from zero shows where the model is biased.")
    residuals.draw("dots", predicted, errors).draw("dashes", [x.low, x.high], [0, 0], "ink")
    return [against, residuals.draw("line", centres, means, "c1", "mean")]


def _roc(outcome: Outcome, target: Target) -> Chart:
    curves = []
    for index, (_, hits, alarms) in zip(outcome.scored_classes, outcome.rankings, strict=True):
        if hits[-1] and alarms[-1]:
            x, y = np.append(0, alarms / alarms[-1]), np.append(0, hits / hits[-1])
            curves.append((float(np.trapezoid(y, x)), class_name(target, index), x, y))
    curves = sorted(curves, key=lambda curve: curve[0])[:_MOST_CLASSES]
    # Curves that all hug the corner would show nothing at full scale.
    reach = _CORNER if curves and all(np.interp(_CORNER, x, y) > 0.9 for _, _, x, y in curves) else 1.0
    rates = reach * np.linspace(0, 1, _CURVE_POINTS) ** 2
    heights = [np.interp(rates, x, y) for _, _, x, y in curves]

    caption = "The nearer the top left corner, the better; AUC is the area under the curve. "
    caption += "The dashed line is guessing." if reach == 1 else "Only that corner is drawn."
    if len(curves) > 1:
        caption += " Each class is set against the rest, and the hardest are named."
    up = Axis.over("share of true cases found", [0, 1] if reach == 1 else [0.9, 1], *heights, percent=True)
    chart = Chart("ROC", Axis.over("share of other rows falsely flagged", rates, percent=True), up, caption)
    if reach == 1:
        chart.draw("dashes", [0, 1], [0, 1], "ink")
    for height in heights[_NAMED_CURVES:]:
        chart.draw("line", rates, height, "faint")
    for at, (area, name, _, _) in enumerate(curves[:_NAMED_CURVES]):
        chart.draw("line", rates, heights[at], f"c{at}", f"{name}: AUC {area:.3f}")
    return chart


def _precision_and_recall(outcome: Outcome, target: Target) -> list[Chart]:
    """For two classes. Where one is rare, this shows the false alarms that ROC hides."""
    if target.positive is None or not outcome.rankings[0][1][-1]:
        return []
    (_, hits, alarms), name = outcome.rankings[0], class_name(target, target.positive)
    steps = np.unique(hits.searchsorted(np.linspace(0, 1, _CURVE_POINTS)[1:] * hits[-1]).clip(max=len(hits) - 1))
    x, y = (
        Axis.over(title, [0, 1], percent=True)
        for title in ("recall: share of true cases found", "precision: share of alarms that are true")
    )
    is_actual, is_said = outcome.y == target.positive, outcome.decisions == target.positive
    base, right = outcome.mean(is_actual), outcome.mean(is_actual & is_said)
    caption = f"Lowering the threshold finds more of the rows with {name}, but more false alarms too."
    chart = Chart("Precision and recall", x, y, f"{caption} The dashed line is guessing.")
    chart.draw("dashes", [0, 1], [base, base], "ink").draw(
        "line", hits[steps] / hits[-1], (hits / (hits + alarms))[steps]
    )
    if right:
        recall, precision = right / base, right / outcome.mean(is_said)
        chart.draw(
            "points", [recall], [precision], "c1", f"the model's labels: precision {precision:.0%}, recall {recall:.0%}"
        )
    return [chart]


def _calibration(outcome: Outcome, target: Target) -> Chart:
    if target.positive is None:
        said, titles = outcome.predicted.max(axis=1), ("probability of the predicted class", "share that is right")
        happened = outcome.y == outcome.decisions
    else:
        name = class_name(target, target.positive)
        said, titles = (
            outcome.predicted[:, target.positive],
            (f"predicted probability of {name}", f"actual share with {name}"),
        )
        happened = outcome.y == target.positive
    weights = np.ones(len(said)) if outcome.weights is None else outcome.weights
    groups = [group for group in _equal_groups(said) if weights[group].any()]
    x, y = ([np.average(values[group], weights=weights[group]) for group in groups] for values in (said, happened))
    across, up = (Axis.over(title, x, y, percent=True) for title in titles)
    caption = (
        "Each point is a group of rows with like probabilities. On the dashed line, probabilities mean what they say."
    )
    chart = Chart("Calibration", across, up, caption)
    chart.draw("dashes", [across.low, across.high], [across.low, across.high], "ink")
    return chart.draw("line", x, y).draw("points", x, y)


def _equal_groups(values: np.ndarray) -> list[np.ndarray]:
    """Row indices by quantile of these values. Equal values stay together."""
    bins = np.quantile(values, np.linspace(0, 1, _BINS + 1)[1:-1]).searchsorted(values)
    return [np.flatnonzero(bins == each) for each in np.unique(bins)]
