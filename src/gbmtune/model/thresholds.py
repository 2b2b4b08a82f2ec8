"""Choosing the probability above which the positive one of two classes is predicted."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gbmtune.arrays import Array
from gbmtune.config.threshold import Threshold
from gbmtune.model.metrics import Metric, Outcome

_SCORER_CUTS = 16  # a scorer is slow, so it sees this many cuts, and then as many around the best of those


class _Cuts(NamedTuple):
    """Every threshold that gives different labels, falling, with the weight of the true and false positives."""

    at: Array
    hits: Array
    alarms: Array

    @classmethod
    def of(cls, outcome: Outcome) -> _Cuts:
        chances, hits, alarms = outcome.rankings[0]
        return cls((np.append(1.0, chances) + np.append(chances, 0.0)) / 2, np.append(0, hits), np.append(0, alarms))

    def best(self, scores: Array, usual: float = 0.5) -> float:
        tied = self.at[scores == np.nanmax(scores)]
        return float(tied[np.abs(tied - usual).argmin()])


def best_threshold(outcome: Outcome, metric: Metric) -> float | None:
    """The threshold with the best score, if the metric depends on one."""
    if not metric.thresholded or outcome.predicted.shape[1] != 2:
        return None
    cuts = _Cuts.of(outcome)
    _, hits, alarms = cuts
    if not (hits[-1] and alarms[-1]):
        return 0.5
    if metric.is_scorer:
        return 0.5 if _is_one_sided(outcome, metric) else cuts.best(_scorer_scores(outcome, metric, cuts))
    return cuts.best(hits - alarms if metric.name == "accuracy" else hits / (hits + alarms + hits[-1]))


def required_threshold(outcome: Outcome, wanted: Threshold) -> float:
    """The threshold that meets the requirement on these rows. If no precision suffices, that with the highest."""
    if wanted.probability is not None:
        return wanted.probability
    cuts = _Cuts.of(outcome)
    _, hits, alarms = cuts
    if wanted.false_positive and wanted.false_negative:
        savings = wanted.false_negative * hits - wanted.false_positive * alarms
        return cuts.best(savings, wanted.false_positive / (wanted.false_positive + wanted.false_negative))
    precision = hits / np.maximum(hits + alarms, 1e-300)
    if wanted.recall:
        return cuts.best(np.where(hits >= wanted.recall * hits[-1], precision, -1))
    is_enough = precision >= min(wanted.precision or 0, precision.max())
    return cuts.best(np.where(is_enough & (hits == hits[is_enough].max()), precision, -1))


def precision_and_recall(outcome: Outcome) -> tuple[float, float]:
    is_said, is_actual = outcome.decisions == outcome.positive, outcome.y == outcome.positive
    right = outcome.mean(is_said & is_actual)
    return (right / outcome.mean(is_said), right / outcome.mean(is_actual)) if right else (0.0, 0.0)


def _is_one_sided(outcome: Outcome, metric: Metric) -> bool:
    """Whether the scorer ignores one kind of error, as precision and recall do. An extreme threshold would game it."""
    y, sure = outcome.y.astype(np.intp), np.eye(2)
    scores = []
    for label in (0, 1):
        wrong_once = y.copy()
        wrong_once[np.argmax(y != label)] = label
        scores.append(metric.score(replace(outcome, predicted=sure[wrong_once], threshold=None)))
    return max(scores) >= metric.score(replace(outcome, predicted=sure[y], threshold=None))


def _scorer_scores(outcome: Outcome, metric: Metric, cuts: _Cuts) -> Array:
    """The scores of some of the cuts, and NaN for the others. The first ones are spread evenly over both classes."""
    scores, progress = np.full(len(cuts.at), np.nan), cuts.hits / cuts.hits[-1] + cuts.alarms / cuts.alarms[-1]
    centre, reach = 1.0, 1.0
    for _ in range(2):
        places = progress.searchsorted(np.linspace(centre - reach, centre + reach, _SCORER_CUTS))
        for place in np.unique(places.clip(1, len(scores) - 1)):
            scores[place] = metric.score(replace(outcome, threshold=float(cuts.at[place])))
        centre, reach = progress[np.nanargmax(scores)], 2 * reach / _SCORER_CUTS
    return scores
