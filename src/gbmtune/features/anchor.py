"""What the trees' target is relative to: the user's offset, or a simple forecast from the row's series."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from gbmtune.arrays import Array, check_indexes, sample_rows
from gbmtune.data.dataset import Dataset
from gbmtune.data.schema import Schema
from gbmtune.data.series.lags import AHEAD, KNOWN, LAST, LEVEL, SCALE
from gbmtune.options import GBMOptions

_KNOTS = np.log([1, 4, 16, 64])  # steps ahead, between which a term's weight changes linearly
_MOST_ROWS, _REWEIGHTINGS = 100_000, 3
_RIDGE_ROWS, _SMOOTHING_ROWS = 40.0, 100.0  # pull the weights towards 0, and towards those of the next knot
_ZEROS_TOLERANCE = 20
_LEAST_MEAN = 0.05  # of the scale: under a log link, what stands in for a forecast of 0 or less
_FARTHEST = 8.0  # in scales; further still if a thousandth of the rows lie further


@dataclass(frozen=True)
class Anchor:
    """A row's centre is `level`, plus `scale` times a weighted sum of `terms`. All name features of the schema.

    The trees fit (target - centre) / scale or, under a log link, target / centre.
    """

    level: int
    scale: int | None = None
    ahead: int | None = None
    terms: tuple[int, ...] = ()  # a missing one takes the value of the first, or else 0
    weights: Array = field(default_factory=lambda: np.empty((0, len(_KNOTS))))  # [terms, knots]
    is_raw: bool = False  # `level` is a raw score already, such as the log of an exposure

    @classmethod
    def learn(cls, data: Dataset, options: GBMOptions) -> Anchor | None:
        schema = data.schema
        if schema.offset:
            return cls(schema.features_of[schema.offset.column][0], is_raw=schema.offset.is_raw)
        if schema.history is None or options.relative_to == "nothing":
            return None
        features, lags = schema.features_of[schema.history.name], schema.history.windows.lags
        anchor = cls(features[LEVEL], features[SCALE], features[AHEAD])
        if options.relative_to == "level":
            return anchor
        if options.relative_to in ("last", "season"):
            return cls.naive(schema, schema.history.windows.season if options.relative_to == "season" else 1)
        forecasts = [index for index, lag in zip(features, lags, strict=True) if lag.is_forecast]
        return replace(anchor, terms=tuple(forecasts))._fitted(data)

    @classmethod
    def naive(cls, schema: Schema, season: int) -> Anchor:
        """The centre is the value one such season back or, where that is missing, the last value."""
        assert schema.history is not None
        features = schema.features_of[schema.history.name]
        terms = features[LAST], features[LAST if season == 1 else schema.history.windows.last_season(season)]
        return cls(features[LEVEL], features[SCALE], features[AHEAD], terms, np.outer([0, 1], np.ones(len(_KNOTS))))

    @property
    def inputs(self) -> tuple[int, ...]:
        return (*(index for index in (self.level, self.scale, self.ahead) if index is not None), *self.terms)

    def relative(self, data: Dataset, options: GBMOptions) -> Dataset:
        """The rows with the target that the trees fit. A ratio weighs by its centre, as in the true likelihood."""
        if not options.has_log_link:
            y = (data.y - self._centre(data.column)) / self._scale(data.column)
            if self.scale is None:
                return replace(data, y=y)
            return replace(data, y=_limited(y, data), weights=_weights(data))
        mean = np.exp(self._log_centre(data.column))
        power = {"poisson": 1.0, "gamma": 2.0}.get(str(options.loss), options.tweedie_power)
        weights = _weights(data) if self.scale is not None else 1.0 if data.weights is None else data.weights
        return replace(data, y=data.y / mean, weights=weights * (mean / self._scale(data.column)) ** (2 - power))

    def raw(self, relative: Array, column: Callable[[int], Array], options: GBMOptions) -> Array:
        """Raw scores [outputs, rows], from those of the relative target."""
        if options.has_log_link:
            return self._log_centre(column) + relative
        return self._centre(column) + self._scale(column) * relative

    def _scale(self, column: Callable[[int], Array]) -> Array | float:
        return 1.0 if self.scale is None else column(self.scale)

    def _centre(self, column: Callable[[int], Array]) -> Array:
        if not self.terms:
            return column(self.level).astype(np.float64)
        assert self.ahead is not None
        logs, shift = np.log(column(self.ahead)), 0.0
        for values, weights in zip(self._term_values(column), self.weights, strict=True):
            shift = shift + values * np.interp(logs, _KNOTS, weights)  # no BLAS, whose sums depend on the batch
        return column(self.level) + self._scale(column) * shift

    def _log_centre(self, column: Callable[[int], Array]) -> Array:
        if self.is_raw:
            return self._centre(column)
        with np.errstate(divide="ignore"):  # no exposure, no count
            return np.log(
                np.maximum(self._centre(column), 0 if self.scale is None else _LEAST_MEAN * column(self.scale))
            )

    def _term_values(self, column: Callable[[int], Array]) -> list[Array]:
        first = np.nan_to_num(column(self.terms[0]))
        return [np.where(np.isnan(values), first, values) for values in map(column, self.terms)]

    def _fitted(self, data: Dataset) -> Anchor:
        """The weights by ridge regression, reweighted so that no outlier decides them."""
        assert self.ahead is not None
        share = min(1, _MOST_ROWS / len(data)) * len(data) / data.table_rows  # of a row that each of its samples holds
        data = data.take(np.sort(sample_rows(len(data), _MOST_ROWS)))
        terms, knots = np.array(self._term_values(data.column)), len(_KNOTS)
        hats = np.array([np.interp(np.log(data.column(self.ahead)), _KNOTS, unit) for unit in np.eye(knots)])
        y = (data.y - data.column(self.level)) / self._scale(data.column)
        # What is fitted is the departure from the terms' plain mean, which is a good forecast in itself.
        design, y = (terms[:, None] * hats).reshape(-1, len(y)), y - terms.mean(axis=0)
        steps = np.diff(np.eye(knots), axis=0)
        penalty = np.kron(np.eye(len(terms)), _RIDGE_ROWS / knots * np.eye(knots) + _SMOOTHING_ROWS * steps.T @ steps)
        given = _weights(data) / _weights(data).mean()
        leverage = np.abs(terms).max(axis=0)
        given = given * np.minimum(1, (np.quantile(leverage, 0.9) or 1) / np.maximum(leverage, 1e-300))
        residuals = y
        for _ in range(_REWEIGHTINGS):
            size = float(np.median(np.abs(residuals))) or float(np.abs(residuals).mean()) or 1.0
            usual = size * (1 + _ZEROS_TOLERANCE * float(np.mean(data.y == 0)))  # a rare sale is no outlier
            weighted = design * (given / np.maximum(1, np.abs(residuals) / usual))
            change = np.linalg.solve(weighted @ design.T + share * (1.5 * size) ** 2 * penalty, weighted @ y)
            residuals = y - change @ design
        # Rounding hides the last bits, in which BLAS differs by the number of its threads.
        return replace(self, weights=(change.reshape(-1, knots) + 1 / len(terms)).round(5))

    def to_dict(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], columns: int) -> Anchor:
        anchor = replace(cls(**stored), terms=tuple(stored["terms"]))
        check_indexes(anchor.inputs, columns)
        anchor._centre(lambda _: np.ones(1))  # a malformed anchor fails now, not in some later prediction
        return anchor


def hidden_features(schema: Schema, options: GBMOptions | None = None) -> frozenset[int]:
    """The schema's features that the trees do not see: false cycles, an offset, and families that are turned off."""
    hidden = schema.hidden.union(schema.features_of[schema.offset.column] if schema.offset else ())
    if history := schema.history:
        lags = zip(schema.features_of[history.name], history.windows.lags, strict=True)
        hidden |= {index for index, lag in lags if not getattr(options, lag.family, True)}
        if options is None or options.relative_to != "nothing":  # they would only mark the table's past surprises
            ages = {f"{column.name} ({part})" for column in schema.inputs for part in ("elapsed", "year")}
            hidden |= {index for index, feature in enumerate(schema.features) if feature.name in ages}
    return hidden


def _weights(data: Dataset) -> Array:
    """Errors are larger far ahead, and where a series has little past. Such rows must not decide every tree."""
    assert data.schema.history is not None
    features, window = data.schema.features_of[data.schema.history.name], data.schema.history.windows.scale
    weights = data.column(features[KNOWN]) / window / np.sqrt(data.column(features[AHEAD]))
    return weights if data.weights is None else weights * data.weights


def _limited(y: Array, data: Dataset) -> Array:
    """A series that has hardly moved has a tiny scale, and its first real move must not decide every tree."""
    history = data.schema.history
    assert history is not None
    known = data.column(data.schema.features_of[history.name][KNOWN])
    settled = y[known >= min(history.windows.level, known.max())]  # a scale from a few steps may be far too small
    farthest = max(_FARTHEST, float(np.quantile(np.abs(settled), 0.999, method="lower")))
    return y.clip(-farthest, farthest)
