"""Blending trials by their out-of-fold predictions: choosing the members, and measuring what one more would add."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset
from gbmtune.model.metrics import METRICS, Metric, Outcome
from gbmtune.model.model import Model

_VOTES = 12
_NEW_SHARE = 1 / 3  # of a trial that is tried in a blend
FEW_ROWS = 3500  # held-out rows, below which a search soon fits their noise
_NOISE = 0.8
_WORTH_A_MEMBER = 5e-4  # of the loss


@dataclass(frozen=True)
class Blender:
    """Scores blends on held-out rows. Trials are averaged as a Model averages its members."""

    model: Model  # any trial's: it knows the link
    held_out: Dataset
    metric: Metric

    @cached_property
    def _judge(self) -> Metric:
        if self.metric.thresholded:  # too coarse to choose weights by
            return METRICS[self.model.loss.metric]
        if self.metric.is_scorer:
            return self.metric.anchored(Outcome.ideal(self.held_out, self.model.scoring_loss))
        return self.metric

    @property
    def noise(self) -> float:
        """About the share of a loss by which two good blends differ by chance."""
        return _NOISE / len(self.held_out) ** 0.5

    def averaged(self, raw: Array) -> Array:
        """What is averaged, with a row for each of the held-out ones: probabilities, or else raw scores."""
        return self.model.link(raw) if self.model.target.labels else raw.T

    def loss(self, averaged: Array) -> float:
        model, rows, metric = self.model, self.held_out, self._judge
        predicted = averaged if model.target.labels else model.link(averaged.T)
        outcome = Outcome(rows.y, predicted, rows.weights, model.scoring_loss, model.target.positive, None, rows.scales)
        return metric.loss(metric.score(outcome))

    def gain(self, blend: Array, raw: Array) -> float:
        """The share of a blend's loss that goes when a trial joins it. Both are given as raw scores."""
        before = self.loss(mixed := self.averaged(blend))
        return (before - self.loss(mixed + _NEW_SHARE * (self.averaged(raw) - mixed))) / (abs(before) or 1)

    def choose(self, oofs: Mapping[int, Array], most: int) -> dict[int, float]:
        """Weights for at most `most` of these trials, heaviest first, by greedy ensemble selection."""
        averaged, rows = {number: self.averaged(raw) for number, raw in oofs.items()}, len(self.held_out)
        if rows < FEW_ROWS:
            # Free votes would fit the noise. Each trial gets one, and the largest blend that is not clearly worse wins.
            steps = self._vote(averaged, min(most, len(oofs)), lambda number, votes: number not in votes)
            least = min(loss for loss, _ in steps)
            votes = [votes for loss, votes in steps if loss <= least + abs(least) * self.noise][-1]
        else:
            steps = self._vote(averaged, _VOTES, lambda number, votes: number in votes or len(set(votes)) < most)
            _, votes = min(steps, key=lambda step: step[0] + abs(step[0]) * _WORTH_A_MEMBER * len(set(step[1])))
        return {number: count / len(votes) for number, count in Counter(votes).most_common()}

    def _vote(
        self, averaged: dict[int, Array], count: int, may_vote: Callable[[int, list[int]], bool]
    ) -> list[tuple[float, list[int]]]:
        """The loss and the votes after each vote, which goes to the trial that most improves the average."""
        summed, votes, steps = np.zeros(1), list[int](), []
        for size in range(1, count + 1):
            loss, number = min((self.loss((summed + averaged[n]) / size), n) for n in averaged if may_vote(n, votes))
            summed, votes = summed + averaged[number], [*votes, number]
            steps.append((loss, votes))
        return steps
