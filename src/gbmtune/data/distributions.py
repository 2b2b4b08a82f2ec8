"""How each input was distributed in training, and how far new rows have moved from that."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset

_TRAINING_ROWS, _NEW_ROWS = 1000, 20_000  # larger tables are sampled
_DECILES = np.arange(1, 10) / 10
_BINS = 2 * len(_DECILES) + 2
_LEAST_PSI = 0.1  # below it, a shift is commonly taken to be negligible
_FALSE_ALARMS = 0.01  # the chance that some column of an unchanged table is called drifted


@dataclass(frozen=True)
class Distributions:
    """A histogram for each input. Its bins lie between the deciles and on them, and the last is for missing values."""

    deciles: Array  # [inputs, 9]
    counts: Array  # [inputs, _BINS]

    @classmethod
    def of(cls, data: Dataset) -> "Distributions":
        schema, values = data.schema, _sampled_inputs(data, _TRAINING_ROWS)
        places = np.count_nonzero(~np.isnan(values), axis=1)[:, None] * _DECILES
        deciles = np.take_along_axis(np.sort(values), places.astype(np.intp), axis=1)
        deciles[[column.kind == "date" for column in schema.inputs]] = np.inf  # new rows are bound to be later
        counts = _histograms(values, deciles).astype(np.float32)
        for count, column, usual in zip(counts, schema.inputs, schema.usual, strict=False):
            if column.unordered_levels and (known := count[:-1].sum()) > usual.known * values.shape[1]:
                # Where there are many levels, new rows have some unseen ones even if nothing has changed.
                count[:-1] *= usual.known * values.shape[1] / known
                count[-1] = (1 - usual.known) * values.shape[1]
        return cls(deciles, counts)

    def shifts(self, data: Dataset) -> pl.DataFrame:
        """For each input, its population stability index. It has `drifted` if that is large, and passes a G-test."""
        from scipy.special import chdtrc, xlogy  # predicting does not need SciPy

        counts = np.array([self.counts, _histograms(_sampled_inputs(data, _NEW_ROWS), self.deciles)])
        rows = counts.sum(axis=2, keepdims=True)
        pooled = np.maximum(counts.sum(axis=0) / rows.sum(axis=0), 1e-30)
        old, new = (counts + pooled) / (rows + 1)  # one more row keeps an empty bin's logarithm finite
        psi = ((new - old) * np.log(new / old)).sum(axis=1)
        statistic = 2 * xlogy(counts, counts / (rows * pooled)).sum(axis=(0, 2))
        chance = chdtrc(np.count_nonzero(counts.sum(axis=0), axis=1) - 1, statistic)
        drifted = (psi > _LEAST_PSI) & (chance * len(psi) < _FALSE_ALARMS)
        before, missing = (counts / rows)[:, :, -1]
        return pl.DataFrame({"psi": psi, "missing": missing, "missing_before": before, "drifted": drifted})

    @classmethod
    def from_dict(cls, stored: dict[str, Any], inputs: int) -> "Distributions":
        if (stored["deciles"].shape, stored["counts"].shape) != ((inputs, len(_DECILES)), (inputs, _BINS)):
            raise ValueError("the distributions do not match the columns")
        return cls(**stored)


def _sampled_inputs(data: Dataset, most: int) -> Array:
    """[inputs, rows]: the first feature of each."""
    if len(data) > most:
        data = data.take(np.sort(np.random.default_rng(0).choice(len(data), most, replace=False)))
    firsts = [data.schema.features_of[column.name][0] for column in data.schema.inputs]
    return np.ascontiguousarray(data.matrix[:, firsts].T, np.float64)


def _histograms(values: Array, deciles: Array) -> Array:
    bins = np.isnan(values) * np.uint8(_BINS - 1)
    for decile in deciles.T[:, :, None]:
        bins += values >= decile
        bins += values > decile
    places = bins + _BINS * np.arange(len(bins))[:, None]
    return np.bincount(places.ravel(), minlength=_BINS * len(bins)).reshape(-1, _BINS)
