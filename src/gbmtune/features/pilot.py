"""The training rows as a feature family sees them, with a small pilot model that says which columns matter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gbmtune.arrays import Array, sample_rows
from gbmtune.data.dataset import Dataset
from gbmtune.engine.binning import bin_data
from gbmtune.engine.boosting import Labels, fit_forest
from gbmtune.engine.forest import Forest
from gbmtune.engine.losses import Loss, loss_for
from gbmtune.features.target_means import winsorized
from gbmtune.options import GBMOptions

_PILOT = GBMOptions(tree_depth=16, max_leaves=24, learning_rate=0.25, min_samples=10, l2=1.0, column_sample=0.7)
_MOST_ROWS = 300_000  # that the pilot is fitted to, and that families choose their features on
_GROWS_FROM = 25_000  # rows, beyond which its trees get more leaves
_MOST_CONTEST_ROWS, _MOST_RIVALS = 20_000, 128  # where candidates compete with the plain features


@dataclass(frozen=True)
class TrainingRows:
    data: Dataset
    sources: list[int]  # for each plain number and each category's lookup, the schema's feature behind it
    loss: Loss  # squared error or log loss, whatever the trees will fit
    signals: Array  # [outputs, rows]: the winsorized target, or whether a row is of each class
    residuals: Array  # those less the pilot's predictions
    sample: Array  # the indexes of the rows that the pilot saw
    gains: Array  # of each of the schema's features, in the pilot
    leading: list[int]  # the schema's features by their gain, less those that no derived feature may use
    rivals: Array  # [contest rows, features]: the pilot's most used inputs
    has_log_link: bool
    threads: int

    @classmethod
    def of(
        cls, data: Dataset, matrix: Array, sources: list[int], monotone: frozenset[int], log_link: bool, threads: int
    ) -> TrainingRows:
        """`matrix` holds the plain features. Nothing is derived from `monotone` ones, so their constraints hold."""
        loss, sample = loss_for(_PILOT, len(data.target.labels)), np.sort(sample_rows(len(data), _MOST_ROWS))
        pilot = _fit_pilot(data, sample, matrix[sample], threads)
        predicted = np.atleast_2d(loss.link(pilot.raw(matrix, threads)).T)[-loss.outputs :]
        signals = data.y == np.arange(loss.outputs)[:, None] if loss.outputs > 1 else _targets(data)[None]
        by_input = pilot.gains(len(sources))
        gains = np.bincount(sources, by_input, len(data.schema.features))
        leading = [index for index in np.argsort(-gains, kind="stable").tolist() if index not in monotone]
        strongest = np.sort(np.argsort(-by_input, kind="stable")[:_MOST_RIVALS])
        rivals = matrix[_contest_rows(data)[:, None], strongest]
        return cls(data, sources, loss, signals, signals - predicted, sample, gains, leading, rivals, log_link, threads)

    def most_used[Candidate: Any](self, candidates: Sequence[Candidate], count: int) -> list[Candidate]:
        """The derived features that another pilot gains most from, when it is offered them beside the plain ones."""
        if len(candidates) <= count:
            return list(candidates)
        contest = self.data.take(rows := _contest_rows(self.data))
        matrix = np.array([*self.rivals.T, *(each.compute(*map(contest.column, each.inputs)) for each in candidates)]).T
        pilot = _fit_pilot(self.data, rows, matrix, self.threads, column_sample=0.5, max_leaves=16)
        gains = pilot.gains(matrix.shape[1])[self.rivals.shape[1] :]
        return [candidates[at] for at in np.argsort(-gains, kind="stable")[:count]]


def _contest_rows(data: Dataset) -> Array:
    return np.sort(sample_rows(len(data), _MOST_CONTEST_ROWS))


def _targets(data: Dataset) -> Array:
    return data.y if data.target.labels else winsorized(data.y)


def _fit_pilot(data: Dataset, rows: Array, matrix: Array, threads: int, **changes: float) -> Forest:
    """A quick fit to these rows, whose features `matrix` holds."""
    loss = loss_for(_PILOT, len(data.target.labels))
    labels = Labels(_targets(data)[rows], None if data.weights is None else data.weights[rows])
    # With many rows, small trees never run out of single columns' effects, so they overlook columns that act together.
    leaves = int(_PILOT.max_leaves * max(1, len(rows) / _GROWS_FROM) ** 0.5)
    options = _PILOT.updated({"rounds": max(3, 60 // loss.outputs), "max_leaves": leaves, **changes})
    binned = bin_data(matrix, None, threads)
    return fit_forest(binned, labels, None, loss, options, np.zeros(matrix.shape[1]), threads).forest
