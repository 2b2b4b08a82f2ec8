"""Blending trials by their out-of-fold predictions: choosing the members, and measuring what one more would add."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset
from gbmtune.model.metrics import METRICS, Outcome
from gbmtune.model.model import Model

_VOTES = 12
_NEW_SHARE = 1 / 3  # of a trial that is tried in a blend
FEW_ROWS = 3500  # held-out rows, below which a search soon fits their noise
_NOISE = 0.8  # over the root of the rows: about the share of a loss by which two blends of a few rows differ by chance
_WORTH_A_MEMBER = 5e-4  # of the loss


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
        """Weights for at most `most` of these trials, heaviest first, by greedy ensemble selection.

        Each vote goes to the trial that most improves the average. With few rows, that soon fits their noise, so a
        trial gets one vote at most, and the largest blend that is not clearly worse than the best one wins.
        """
        averaged, rows = {number: self.averaged(raw) for number, raw in oofs.items()}, len(self.held_out)
        summed, votes, losses = np.zeros(1), list[int](), []
        for size in range(1, min(most, len(oofs)) + 1 if rows < FEW_ROWS else _VOTES + 1):
            allowed = [n for n in oofs if (n not in votes if rows < FEW_ROWS else n in votes or len(set(votes)) < most)]
            loss, number = min((self.loss((summed + averaged[number]) / size), number) for number in allowed)
            summed, votes = summed + averaged[number], [*votes, number]
            losses.append(loss if rows < FEW_ROWS else loss * (1 + _WORTH_A_MEMBER * len(set(votes))))
        is_good = np.array(losses) <= min(losses) + abs(min(losses)) * _NOISE / rows**0.5
        votes = votes[: 1 + int(np.flatnonzero(is_good)[-1] if rows < FEW_ROWS else np.argmin(losses))]
        return {number: count / len(votes) for number, count in Counter(votes).most_common()}
