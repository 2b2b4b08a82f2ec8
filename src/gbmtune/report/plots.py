"""The study's line plots: values in, a Figure out. Without pyplot, so that any thread may draw."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gbmtune.engine.boosting import FitHistory
from gbmtune.formatting import number
from gbmtune.model.metrics import Metric
from gbmtune.tuning.records import Trial

_BLUE, _ORANGE, _GREY = "#2b77b8", "#e07b1a", "#a0a0a0"


def png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
    return buffer.getvalue()


def curve_figure(history: FitHistory, title: str) -> Figure:
    figure, axes = _canvas(title, "round", history.metric)
    rounds = np.arange(1, len(history.train) + 1)
    best = history.valid[history.best_round - 1]
    axes.plot(rounds, history.train, color=_BLUE, label="train")
    axes.plot(rounds, history.valid, color=_ORANGE, label="validation")
    axes.axvline(history.best_round, color=_GREY, linestyle="--", linewidth=1)
    axes.plot(history.best_round, best, "o", color="black", label=f"best round {history.best_round}: {number(best)}")
    axes.legend(loc="upper center")
    return figure


def progress_figure(trials: Sequence[Trial], metric: Metric) -> Figure:
    """Each trial's score and the best so far. `trials` are in order."""
    figure, axes = _canvas("The search", "trial", f"validation {metric.name}")
    scored = [trial for trial in trials if trial.score is not None]
    numbers, scores = np.array([t.number for t in scored]), np.array([t.score for t in scored], dtype=float)
    sign = -1 if metric.maximize else 1
    best = sign * np.minimum.accumulate(sign * scores)
    # A few very poor trials would squash the rest into a line, so they are drawn at the edge.
    quartile = np.quantile(sign * scores, 0.75)
    edge = quartile + 3 * (quartile - sign * best[-1]) or np.inf
    beyond = (sign * scores > edge) & (quartile > sign * best[-1])
    pruned = np.array([trial.state == "pruned" for trial in scored])
    for chosen, marker, colour, label in [
        (pruned & ~beyond, ".", _GREY, "pruned (estimated)"),
        (~pruned & ~beyond, "o", _BLUE, "complete"),
        (beyond, "v" if metric.maximize else "^", _GREY, "off the scale"),
    ]:
        if chosen.any():
            shown = np.where(beyond, sign * edge, scores)[chosen]
            axes.plot(numbers[chosen], shown, marker, color=colour, markersize=5, label=label)
    line = sign * np.minimum(sign * best, edge) if beyond.any() else best
    axes.step(numbers, line, where="post", color=_ORANGE, label=f"best so far: {number(float(best[-1]))}")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.13), ncols=4, frameon=False)
    figure.subplots_adjust(bottom=0.19)
    return figure


def _canvas(title: str, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(8, 4.5))
    figure.subplots_adjust(left=0.12, right=0.97, top=0.91, bottom=0.12)
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.set_title(title, loc="left", parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes
