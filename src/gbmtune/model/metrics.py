"""Scores of predictions, and the direction in which each is better. A new metric is an entry in METRICS."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset
from gbmtune.engine.losses import Huber, LogLoss, Loss, Quantile, Tweedie
from gbmtune.errors import InputError, did_you_mean


@dataclass(frozen=True)
class Outcome:
    """Predictions beside the targets. For classes, `y` holds their indices and `predicted` is [rows, classes]."""

    y: Array
    predicted: Array
    weights: Array | None
    loss: Any  # the Loss whose quantile, delta or power the metrics use
    positive: int | None = None
    threshold: float | None = None
    scales: Array | None = None  # in a forecast, the usual change of each row's series

    @classmethod
    def ideal(cls, data: Dataset, loss: Any) -> Outcome:
        """Predictions without any error."""
        predicted = np.eye(len(data.target.labels))[data.y.astype(np.intp)] if data.target.labels else data.y
        return cls(data.y, predicted, data.weights, loss, data.target.positive)

    def take(self, rows: Array) -> Outcome:
        weights, scales = (None if each is None else each[rows] for each in (self.weights, self.scales))
        return replace(self, y=self.y[rows], predicted=self.predicted[rows], weights=weights, scales=scales)

    def mean(self, values: Array) -> float:
        return float(values.mean() if self.weights is None else np.average(values, weights=self.weights))

    @cached_property
    def errors(self) -> Array:
        return self.y - self.predicted

    @cached_property
    def decisions(self) -> Array:
        return predicted_classes(self.predicted, self.positive, self.threshold)

    @cached_property
    def scored_classes(self) -> list[int]:
        """The positive class of two; otherwise all that occur, for a plain average."""
        return [self.positive or 0] if self.predicted.shape[1] == 2 else np.unique(self.y).astype(int).tolist()

    @cached_property
    def rankings(self) -> list[tuple[Array, Array, Array]]:
        """For each scored class: its distinct probabilities, falling, and the hits and false alarms down to each."""
        rankings = []
        for index in self.scored_classes:
            order = np.argsort(-self.predicted[:, index])
            chances, is_hit = self.predicted[order, index], self.y[order] == index
            weights = 1.0 if self.weights is None else self.weights[order]
            ends = np.append(chances[1:] != chances[:-1], True)
            rankings.append((chances[ends], np.cumsum(is_hit * weights)[ends], np.cumsum(~is_hit * weights)[ends]))
        return rankings


def predicted_classes(chances: Array, positive: int | None, threshold: float | None) -> Array:
    """The index of each row's predicted class."""
    if threshold is None or positive is None:
        return chances.argmax(axis=1)
    return np.where(chances[:, positive] > threshold, positive, 1 - positive)


def _root_mean_square(outcome: Outcome, values: Array) -> float:
    peak = float(np.abs(values).max()) or 1.0  # squares of the values themselves might overflow
    return peak * outcome.mean(np.square(values / peak)) ** 0.5


def _r2(outcome: Outcome) -> float:
    y = outcome.y - outcome.y[0]  # a constant target then has no spread at all, not one of rounding errors
    error, spread = (_root_mean_square(outcome, values) for values in (outcome.errors, y - outcome.mean(y)))
    return 1 - (error / spread) ** 2 if spread else float(error == 0)


def _pinball(outcome: Outcome) -> float:
    quantile = outcome.loss.parameter if isinstance(outcome.loss, Quantile) else 0.5
    return outcome.mean(outcome.errors * (quantile - (outcome.errors < 0)))


def _huber(outcome: Outcome) -> float:
    sizes = np.abs(outcome.errors)
    capped = np.minimum(sizes, outcome.loss.parameter)
    with np.errstate(over="ignore"):  # beyond 1e154 the loss itself is too large for a float
        return outcome.mean(capped * (sizes - capped / 2))


def _log_loss(outcome: Outcome) -> float:
    chances = outcome.predicted.T.take(outcome.y.astype(np.intp) * len(outcome.y) + np.arange(len(outcome.y)))
    return outcome.mean(-np.log(np.maximum(chances, 1e-300)))


def _auc(outcome: Outcome) -> float:
    areas = [
        np.trapezoid(np.append(0, hits), np.append(0, alarms)) / (hits[-1] * alarms[-1])
        if hits[-1] and alarms[-1]
        else 0.5
        for _, hits, alarms in outcome.rankings
    ]
    return float(np.mean(areas))


def _average_precision(outcome: Outcome) -> float:
    areas = [
        np.sum(np.diff(hits, prepend=0) * hits / np.maximum(hits + alarms, 1e-300)) / (hits[-1] or 1)
        for _, hits, alarms in outcome.rankings
    ]
    return float(np.mean(areas))


def _f1(outcome: Outcome) -> float:
    held_out, decided, classes = outcome.y.astype(np.intp), outcome.decisions, outcome.predicted.shape[1]
    weights = np.ones(len(held_out)) if outcome.weights is None else outcome.weights
    hits = np.bincount(held_out, weights * (held_out == decided), classes)
    claims = np.bincount(held_out, weights, classes) + np.bincount(decided, weights, classes)
    scores = 2 * hits / np.maximum(claims, 1e-300)
    return float(scores[outcome.positive or 0] if classes == 2 else scores[claims > 0].mean())


@dataclass(frozen=True)
class Metric:
    name: str
    maximize: bool
    score: Callable[[Outcome], float]
    needs: type[Loss] = Loss  # the family of losses whose predictions it can score
    thresholded: bool = False  # it scores predicted classes, not probabilities
    perfect: float = 1.0  # the best possible score, if it is maximised
    digest: str = ""  # of how a scorer scores, to tell it from another of its name

    @property
    def is_scorer(self) -> bool:
        """Whether it is a scikit-learn scorer, of which we know nothing but that higher is better."""
        return self.name not in METRICS

    def loss(self, score: Any) -> Any:
        """The distance from a perfect score, so that lower is better."""
        return self.perfect - score if self.maximize else score

    def anchored(self, ideal: Outcome) -> Metric:
        """A scorer with its perfect score on these rows. That of a sum, such as a profit, depends on them."""
        with suppress(ArithmeticError, ValueError), np.errstate(all="ignore"):
            if math.isfinite(perfect := self.score(ideal)):
                return replace(self, perfect=perfect)
        return replace(self, perfect=0.0)

    def __reduce__(self) -> tuple[Any, ...]:
        return (Metric, tuple(vars(self).values())) if self.is_scorer else (_named, (self.name,))


METRICS = {
    metric.name: metric
    for metric in (
        Metric("rmse", False, lambda outcome: _root_mean_square(outcome, outcome.errors)),
        Metric("mae", False, lambda outcome: outcome.mean(np.abs(outcome.errors))),
        Metric("mase", False, lambda outcome: outcome.mean(np.abs(outcome.errors) / outcome.scales)),
        Metric("r2", True, _r2),
        Metric("pinball", False, _pinball),
        Metric("huber", False, _huber, Huber),
        Metric(
            "deviance",
            False,
            lambda outcome: outcome.mean(outcome.loss.deviance(outcome.y, outcome.predicted)),
            Tweedie,
        ),
        Metric("log_loss", False, _log_loss, LogLoss),
        Metric("auc", True, _auc, LogLoss),
        Metric("average_precision", True, _average_precision, LogLoss),
        Metric(
            "accuracy", True, lambda outcome: outcome.mean(outcome.decisions == outcome.y), LogLoss, thresholded=True
        ),
        Metric("f1", True, _f1, LogLoss, thresholded=True),
    )
}


def _named(name: str) -> Metric:
    return METRICS[name]


def spelled(name: str) -> str:
    return name.lower().replace("-", "_").replace(" ", "_").replace("²", "2")


def metric_for(name: str | None, loss: Loss, is_forecast: bool = False) -> Metric:
    """The named metric, or else the loss's own."""
    for_classes = isinstance(loss, LogLoss)
    usable = [m.name for m in METRICS.values() if isinstance(loss, m.needs) and (m.needs is LogLoss) == for_classes]
    usable = [each for each in usable if each != "mase" or is_forecast]
    if (key := spelled(name or loss.metric)) not in METRICS:
        hint = did_you_mean(key, usable) or f" Choose from {', '.join(usable)}, or give a scikit-learn scorer."
        raise InputError(f"Unknown metric {name!r}.{hint}")
    if key not in usable:
        hint = " The deviance goes with the poisson, tweedie and gamma losses." if key == "deviance" else ""
        hint += " MASE is for forecasts, with --time." * (key == "mase")
        task = "classification" if for_classes else "regression"
        raise InputError(f"The metric {name!r} does not suit this {task}; choose from {', '.join(usable)}.{hint}")
    return METRICS[key]


def usual_scores(outcome: Outcome, metric: Metric) -> dict[str, float]:
    """The chosen metric, then the loss's own and the task's usual ones."""
    usual = ["auc", "average_precision", "accuracy", "f1"] if outcome.predicted.ndim == 2 else ["rmse", "mae", "r2"]
    usual += ["mase"] * (outcome.scales is not None)
    metrics = {metric.name: metric} | {name: METRICS[name] for name in (outcome.loss.metric, *usual)}
    return {name: each.score(outcome) for name, each in metrics.items()}
