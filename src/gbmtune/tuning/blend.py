"""Blending trials by their out-of-fold predictions: choosing the members, and measuring what one more would add."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset
from gbmtune.model.metrics import METRICS, Outcome
from gbmtune.model.model import Model

_VOTES = 12
_NEW_SHARE = 1 / 3  # of a trial that is tried in a blend
_FIRST_VOTES = 4  # go to the best trials, so that a blend cannot be fitted to the validation rows' noise alone


@dataclass(frozen=True)
class Blender:
    """Scores blends on held-out rows. Trials are averaged as a Model averages its members."""

    model: Model  # any trial's: it knows the metric and the link
    held_out: Dataset

    def averaged(self, raw: Array) -> Array:
        """What is averaged, with a row for each of the held-out ones: probabilities, or else raw scores."""
        return self.model.link(raw) if self.model.target.labels else raw.T

    def loss(self, averaged: Array) -> float:
        model, rows, metric = self.model, self.held_out, METRICS[self.model.metric]
        if metric.thresholded:  # too coarse to choose weights by
            metric = METRICS[model.loss.metric]
        predicted = averaged if model.target.labels else model.link(averaged.T)
        return metric.loss(
            metric.score(Outcome(rows.y, predicted, rows.weights, model.scoring_loss, model.target.positive))
        )

    def gain(self, blend: Array, raw: Array) -> float:
        """The share of a blend's loss that goes when a trial joins it. Both are given as raw scores."""
        before = self.loss(mixed := self.averaged(blend))
        return (before - self.loss(mixed + _NEW_SHARE * (self.averaged(raw) - mixed))) / (before or 1)

    def choose(self, oofs: Mapping[int, Array], most: int) -> dict[int, float]:
        """Weights for at most `most` of these trials, heaviest first, by Caruana's greedy ensemble selection.

        Each vote goes to the trial that most improves the average. Whole votes fit noise far less than free weights.
        """
        averaged = {number: self.averaged(raw) for number, raw in oofs.items()}
        ranked = sorted(averaged, key=lambda number: self.loss(averaged[number]))
        votes = ranked[: max(1, min(_FIRST_VOTES, most // 2, len(ranked) // 2))]
        summed = np.sum([averaged[number] for number in votes], axis=0)
        for size in range(len(votes) + 1, _VOTES + 1):
            allowed = ranked if len(set(votes)) < most else dict.fromkeys(votes)
            votes.append(min(allowed, key=lambda number: self.loss((summed + averaged[number]) / size)))
            summed = summed + averaged[votes[-1]]
        return {
            number: votes.count(number) / _VOTES
            for number in sorted(dict.fromkeys(votes), key=votes.count, reverse=True)
        }
