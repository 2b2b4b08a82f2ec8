"""The training rows as a feature family sees them, with small pilot models that say which columns matter."""

from dataclasses import dataclass

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset
from gbmtune.engine.binning import bin_data
from gbmtune.engine.boosting import Labels, fit_forest
from gbmtune.engine.forest import Forest
from gbmtune.engine.losses import Loss, loss_for
from gbmtune.features.target_means import winsorized
from gbmtune.options import GBMOptions

_PILOT = GBMOptions(tree_depth=16, max_leaves=16, learning_rate=0.25, min_samples=10, l2=1.0)


@dataclass(frozen=True)
class TrainingRows:
    data: Dataset
    matrix: Array  # [rows, features]: the numbers, and the categories' lookups
    sources: list[int]  # for each column of `matrix`, the schema's feature behind it
    monotone: frozenset[int]  # the schema's features that no derived one may use, so that their constraints hold
    threads: int = 1

    @property
    def loss(self) -> Loss:
        return loss_for(_PILOT, len(self.data.target.labels))

    @property
    def y(self) -> Array:
        return self.data.y if self.data.target.labels else winsorized(self.data.y)

    def pilot(self, rows: Array, matrix: Array, trees: int, **changes: float) -> Forest:
        """A quick fit to these rows, whose features `matrix` holds."""
        labels = Labels(self.y[rows], None if self.data.weights is None else self.data.weights[rows])
        options = _PILOT.updated({"rounds": max(3, trees // self.loss.outputs), **changes})
        binned = bin_data(matrix, None, self.threads)
        return fit_forest(binned, labels, None, self.loss, options, np.zeros(matrix.shape[1]), self.threads).forest

    def leading(self, pilot: Forest) -> list[int]:
        """The schema's features that a family may use, in order of their gain in a pilot fitted to `matrix`."""
        gains = np.bincount(self.sources, pilot.gains(len(self.sources)))
        return [index for index in np.argsort(-gains, kind="stable").tolist() if index not in self.monotone]
