"""What each loss means outside the compiled loop: its valid targets, its start value, its units and its link.

The loop sees targets of about unit size, so that float32 gradients serve a target of any magnitude.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels import layout
from gbmtune.errors import InputError
from gbmtune.options import GBMOptions

_MOST_THINNING = 50  # more would save no time, and cost the Hessians' sums their last bits


@dataclass(frozen=True)
class Units:
    """A target y is (y - shift) / scale in the loop, where raw scores begin at `first_raw` plus any offset.

    Outside it, a raw score is start + step * (the sum of the leaves' values).
    """

    start: Array  # [outputs]
    step: float = 1.0
    shift: float = 0.0
    scale: float = 1.0
    first_raw: Array | float = 0.0


class Loss:
    """Squared error, and the base of the other losses."""

    kind, metric, parameter, outputs = layout.SQUARED, "rmse", 0.0, 1
    unit_hessian = True  # every row's Hessian is 1
    identity_link = True  # the loss depends on y - raw alone
    min_hessian, max_value = 0.0, math.inf
    least_target = -math.inf

    def check(self, y: Array, training: bool) -> None:
        """Refuse targets that this loss has no meaning for."""

    def units(self, y: Array, weights: Array | None, offset: Array | None = None) -> Units:
        """With an identity link there is no `offset`: the caller has subtracted it from `y`."""
        peak = _power_of_two(max(y.max(), -y.min()))  # sums of the targets themselves might overflow
        scaled = y / peak
        centre = self._centre(scaled, weights)
        scaled -= centre
        scale = max(2.0**-1020, peak * min(1.0, _power_of_two(np.abs(scaled, out=scaled).mean())))
        return Units(np.array([centre * peak]), scale, centre * peak, scale)

    def _centre(self, y: Array, weights: Array | None) -> float:
        return float(np.average(y, weights=weights))

    def loop_parameter(self, units: Units) -> float:
        return self.parameter

    def thinning_unit(self, y: Array) -> Array:
        """For each output, the thinning threshold at `thinning` = 1, as a multiple of the mean absolute gradient."""
        return np.zeros(self.outputs)

    def hessian_unit(self, units: Units) -> float:
        """The true Hessian of a row whose Hessian is 1 in the loop."""
        return 1.0

    def curve(self, mean_loss: Array, y: Array, weights: Array | None, units: Units) -> Array:
        """The metric, from the loop's mean loss on targets `y`."""
        return np.sqrt(2 * mean_loss) * units.scale

    def link(self, raw: Array) -> Array:
        """Raw scores [outputs, rows] as predictions [rows], or as probabilities [rows, classes]."""
        return raw[0]


class Quantile(Loss):
    kind, metric = layout.QUANTILE, "pinball"

    def __init__(self, quantile: float) -> None:
        self.parameter = quantile

    def _centre(self, y: Array, weights: Array | None) -> float:
        return float(np.quantile(y, self.parameter, weights=weights, method="inverted_cdf"))

    def curve(self, mean_loss: Array, y: Array, weights: Array | None, units: Units) -> Array:
        return mean_loss * units.scale


class Absolute(Quantile):
    metric = "mae"

    def curve(self, mean_loss: Array, y: Array, weights: Array | None, units: Units) -> Array:
        return 2 * mean_loss * units.scale


class Huber(Loss):
    kind, metric, unit_hessian = layout.HUBER, "huber", False

    def __init__(self, delta: float) -> None:
        self.parameter = delta

    def _centre(self, y: Array, weights: Array | None) -> float:
        return Quantile(0.5)._centre(y, weights)

    def best_constant(self, y: Array, weights: Array | None) -> float:
        weights = None if weights is None else weights / weights.max()  # their own sum might overflow
        centre = self._centre(y, weights)
        for _ in range(50):  # each reweighted mean lowers the loss
            irls = self.parameter / np.maximum(np.abs(y - centre), self.parameter)
            centre += float(np.average(y - centre, weights=irls if weights is None else irls * weights))
        return centre

    def loop_parameter(self, units: Units) -> float:
        return self.parameter / units.scale

    def curve(self, mean_loss: Array, y: Array, weights: Array | None, units: Units) -> Array:
        return mean_loss * units.scale * units.scale


class Tweedie(Loss):
    """Deviance with a log link. Power 1 is Poisson's, and power 2 is gamma's."""

    kind, metric, unit_hessian, identity_link = layout.TWEEDIE, "deviance", False, False
    min_hessian, max_value = 1e-3, 2.0
    least_target = 0.0

    def __init__(self, power: float) -> None:
        self.parameter = power

    def check(self, y: Array, training: bool) -> None:
        if self.parameter == 2 and y.min() <= 0:
            raise InputError(f"The gamma loss needs targets above 0, but one is {y.min():g}. Try the tweedie loss.")
        if y.min() < 0:
            raise InputError(f"The poisson and tweedie losses need targets of 0 or more, but one is {y.min():g}.")
        if training and y.max() == 0:
            raise InputError("The poisson and tweedie losses need a target above 0, but all are 0.")

    def units(self, y: Array, weights: Array | None, offset: Array | None = None) -> Units:
        mean = self._centre(y / y.max(), weights) * y.max()
        if offset is None:
            return Units(np.log([mean]), scale=mean)
        # The gradients sum to 0 where exp(start) = sum(y * exp((1 - power) * offset)) / sum(exp((2 - power) * offset)).
        middle = np.median(offset)
        centred = np.clip(offset[0] - middle, -80, 80)  # as the loop's exp does
        observed = self._centre(y / mean * np.exp((1 - self.parameter) * centred), weights)
        first_raw = np.log(observed / self._centre(np.exp((2 - self.parameter) * centred), weights)) - middle
        return Units(np.log([mean]) + first_raw, scale=mean, first_raw=first_raw)

    def hessian_unit(self, units: Units) -> float:
        return float(units.scale ** (2 - self.parameter))

    def curve(self, mean_loss: Array, y: Array, weights: Array | None, units: Units) -> Array:
        # The loop leaves out the terms in y alone. Comparing both forms at a prediction of 1 recovers them.
        y, low, high = y / units.scale, 1 - self.parameter, 2 - self.parameter
        in_loop = (1 / high if high else 0) - (y / low if low else 0)
        rest = np.average(self.deviance(y, np.ones(1)) / 2 - in_loop, weights=weights)
        return 2 * (mean_loss + rest) * self.hessian_unit(units)

    def deviance(self, y: Array, mean: Array) -> Array:
        low, high = 1 - self.parameter, 2 - self.parameter
        if low == 0:
            return 2 * (y * np.log(np.where(y > 0, y / mean, 1)) - y + mean)
        if high == 0:
            return 2 * (np.log(mean / y) + y / mean - 1)
        return 2 * (y**high / (low * high) - y * mean**low / low + mean**high / high)

    def link(self, raw: Array) -> Array:
        return np.exp(raw[0])


class LogLoss(Loss):
    """One logit for two classes, and one raw score a class for more."""

    metric, unit_hessian, identity_link = "log_loss", False, False
    min_hessian, max_value = 1e-3, 4.0

    def __init__(self, classes: int) -> None:
        self.kind, self.outputs = (layout.LOGISTIC, 1) if classes == 2 else (layout.SOFTMAX, classes)

    def units(self, y: Array, weights: Array | None, offset: Array | None = None) -> Units:
        if offset is not None:  # the best constant beside it has no closed form
            return Units(np.zeros(self.outputs))
        totals = np.bincount(y.astype(np.intp), weights, minlength=max(2, self.outputs))
        logs = np.log(np.maximum(totals / totals.sum(), 1e-12))
        start = logs[1:] - logs[0] if self.outputs == 1 else logs
        return Units(start, first_raw=start[:, None])

    def thinning_unit(self, y: Array) -> Array:
        # A class's rows hold half of its summed absolute gradient, and all other rows the other half.
        counts = np.bincount(y.astype(np.intp), minlength=self.outputs)[: self.outputs]
        return np.minimum(len(y) / 2 / np.maximum(1, np.minimum(counts, len(y) - counts)), _MOST_THINNING)

    def curve(self, mean_loss: Array, y: Array, weights: Array | None, units: Units) -> Array:
        return mean_loss

    def link(self, raw: Array) -> Array:
        if self.outputs == 1:
            odds = np.exp(np.minimum(raw[0], 700))
            probabilities = np.array([1 / (1 + odds), odds])
            probabilities[1] *= probabilities[0]
            return probabilities.T
        odds = np.exp(raw - raw.max(axis=0))
        odds /= sum(odds)  # numpy's own sum would add in another order for a single row
        return odds.T


def _power_of_two(size: Any) -> float:
    """The largest power of two that is not above `size`. Dividing by it is exact."""
    return math.ldexp(0.5, math.frexp(size)[1])


def default_huber_delta(y: Array) -> float:
    """Huber's usual 1.345 deviations, with the deviation measured so that outliers do not inflate it."""
    quarters = y / 4  # so that no difference or midpoint overflows
    distances = np.abs(quarters - np.median(quarters))
    return 4 * 1.345 * 1.4826 * float(np.median(distances[distances > 0])) if distances.any() else 1.0


def loss_for(options: GBMOptions, classes: int) -> Loss:
    """The loss that these options name. `classes` is 0 for regression."""
    if classes:
        return LogLoss(classes)
    match options.loss:
        case "absolute":
            return Absolute(0.5)
        case "quantile":
            return Quantile(options.quantile)
        case "huber":
            return Huber(options.huber_delta or 1.0)
        case "poisson" | "tweedie" | "gamma":
            return Tweedie({"poisson": 1.0, "tweedie": options.tweedie_power, "gamma": 2.0}[options.loss])
    return Loss()
