"""How each input was distributed in training, and how far new rows have moved from that."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset

_FEWEST_ROWS, _MOST_ROWS, _VALUES = 250, 1000, 50_000  # of the training rows' sample, which every fit waits for
_NEW_ROWS = 20_000
_DECILES = np.arange(1, 10) / 10
_COMMON_SHARE, _COMMON_ROWS = 0.02, 10
_LEAST_SHARE = 0.002  # added to every bin, so that an empty one does not decide the index
_LEAST_PSI = 0.1  # below it, a shift is commonly taken to be negligible
_FALSE_ALARMS = 0.01  # the chance that some column of an unchanged table is called drifted


@dataclass(frozen=True)
class Distributions:
    """A histogram for each input, cut at its deciles. A common value has a bin to itself, as missing values do."""

    edges: Array  # [inputs, 18]
    counts: Array  # [inputs, 20]

    @classmethod
    def of(cls, data: Dataset) -> Distributions:
        schema = data.schema
        sample = _sample(data, int(np.clip(_VALUES // max(1, len(schema.inputs)), _FEWEST_ROWS, _MOST_ROWS)))
        values, is_time = _inputs(sample), np.array([column.kind == "date" for column in schema.inputs], bool)
        if sample.order is not None:  # a number that tells the time, as a week's does
            is_time |= (np.sign(np.diff(values)) == np.sign(np.diff(sample.order.astype(np.int64)))).all(axis=1)
        for codes, column in zip(values, schema.inputs, strict=True):
            if 100 * (levels := column.unordered_levels) > len(data):
                # Even if nothing changes, new rows have unseen levels as often as these have a level to themselves.
                sizes = np.bincount(np.fmin(data.column(schema.features_of[column.name][0]), levels).astype(np.intp))
                codes[sizes[np.fmin(codes, levels).astype(np.intp)] == 1] = np.nan
        values.sort()
        places = (np.count_nonzero(~np.isnan(values), axis=1)[:, None] * _DECILES).astype(np.intp)
        # A decile is a common value if it recurs so many places away. An edge just below it then closes its bin.
        reach = max(_COMMON_ROWS, int(_COMMON_SHARE * values.shape[1]))
        deciles, lower, higher = (
            np.take_along_axis(values, (places + step) % values.shape[1], axis=1) for step in (0, -reach, reach)
        )
        below = np.where((deciles == lower) | (deciles == higher), np.nextafter(deciles, -np.inf), deciles)
        edges = np.sort(np.hstack([below, deciles]))
        edges[is_time] = np.inf  # new rows are bound to be later
        return cls(edges, _histograms(values, edges).astype(np.uint16))

    def shifts(self, data: Dataset) -> pl.DataFrame:
        """For each input, its population stability index. It has `drifted` if that is large, and passes a G-test."""
        from scipy.special import chdtrc, xlogy  # predicting does not need SciPy

        counts = np.array([self.counts, _histograms(_inputs(_sample(data, _NEW_ROWS)), self.edges)])
        rows = counts.sum(axis=2, keepdims=True)
        pooled = np.maximum(counts.sum(axis=0) / rows.sum(axis=0), 1e-30)
        old, new = counts / rows + _LEAST_SHARE
        psi = ((new - old) * np.log(new / old)).sum(axis=1)
        statistic = 2 * xlogy(counts, counts / (rows * pooled)).sum(axis=(0, 2))
        chance = chdtrc(np.count_nonzero(counts.sum(axis=0), axis=1) - 1, statistic)
        drifted = (psi > _LEAST_PSI) & (chance * len(psi) < _FALSE_ALARMS)
        before, missing = (counts / rows)[:, :, -1]
        return pl.DataFrame({"psi": psi, "missing": missing, "missing_before": before, "drifted": drifted})

    @classmethod
    def from_dict(cls, stored: dict[str, Any], inputs: int) -> Distributions:
        if stored["edges"].shape[0] != inputs or stored["counts"].shape != (inputs, stored["edges"].shape[1] + 2):
            raise ValueError("the distributions do not match the columns")
        return cls(**stored)


def _sample(data: Dataset, most: int) -> Dataset:
    if len(data) <= most:
        return data
    return data.take(np.sort(np.random.default_rng(0).choice(len(data), most, replace=False)))


def _inputs(data: Dataset) -> Array:
    """[inputs, rows]: the first feature of each."""
    firsts = [data.schema.features_of[column.name][0] for column in data.schema.inputs]
    return np.array(data.matrix.T[firsts], np.float64, order="C", copy=None)


def _histograms(values: Array, edges: Array) -> Array:
    def count(mask: Array) -> Array:
        return np.bitwise_count(np.packbits(mask, axis=1)).sum(axis=1, dtype=np.int64)  # quicker than count_nonzero

    known = count(values == values)
    above = np.array([known, *(count(values > edge) for edge in edges.T[:, :, None]), 0 * known])
    return np.vstack([above[:-1] - above[1:], values.shape[1] - known]).T
