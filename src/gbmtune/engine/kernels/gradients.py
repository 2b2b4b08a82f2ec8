"""Each loss and its derivatives, on vectors of rows. "Gradient" always means the negative gradient."""

from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.jit import inline, inner
from gbmtune.engine.kernels.layout import BLOCK, HUBER, LOGISTIC, QUANTILE, SOFTMAX, SQUARED, STEP, Rows
from gbmtune.engine.kernels.simd import absolute, convert, filled, load, prefetch, store, total, where
from gbmtune.engine.kernels.vectormath import exp, log


@inline
def _pointwise_loss(kind: int, parameter: float, raw: Any, y: Any) -> tuple[Any, Any, Any]:
    """A number's loss (less any term in y alone), its gradient and its Hessian."""
    error, one = y - raw, filled(raw, 1.0)
    if kind == SQUARED:
        return error * error * 0.5, error, one
    if kind == QUANTILE:
        slope = where(error > 0.0, parameter, where(error == 0.0, 0.0, one * (parameter - 1.0)))
        return slope * error, slope, one
    if kind == HUBER:
        # The true Hessian is 0 in the tails, where Newton's step would be infinite. The IRLS weight replaces it.
        size = absolute(error)
        capped = where(size > parameter, parameter, size)
        hessian = where(size > parameter, parameter / size, 1.0)
        return capped * (size - capped * 0.5), error * hessian, hessian
    low, high = 1.0 - parameter, 2.0 - parameter  # Tweedie's deviance
    observed = y if low == 0.0 else y * exp(raw * low)
    expected = one if high == 0.0 else exp(raw * high)
    loss = (raw if high == 0.0 else expected * (1.0 / high)) - (y * raw if low == 0.0 else observed * (1.0 / low))
    return loss, observed - expected, expected * high - observed * low


@inline
def _place(derivatives: Array, output: int, at: int) -> int:
    return (output * derivatives.shape[1] + at // STEP) * derivatives.shape[2]


@inline
def _store_derivatives(derivatives: Array, place: int, gradient: Any, hessian: Any, weight: Any) -> None:
    store(derivatives, place, convert(gradient * weight, np.float32))
    store(derivatives, place + STEP, convert(hessian * weight, np.float32))


@inline
def _logistic(raw: Any, y: Any, weight: Any, derivatives: Array, at: int) -> tuple[Any, Any]:
    """Store any derivatives. The loss is the first result plus the log of the second."""
    sign = where(y > 0.5, 1.0, filled(y, -1.0))
    right = raw * sign  # the logit of the right class
    tail = exp(0.0 - absolute(raw))
    if derivatives.size:
        odds = convert(tail, np.float32)
        p_max = 1.0 / (1.0 + odds)
        p_wrong = where(convert(right, np.float32) < 0.0, p_max, odds * p_max)
        gradient, hessian = p_wrong * convert(sign, np.float32), odds * p_max * p_max
        _store_derivatives(derivatives, _place(derivatives, 0, at), gradient, hessian, convert(weight, np.float32))
    return where(right < 0.0, 0.0 - right, 0.0), 1.0 + tail


@inline
def _softmax(raw: Array, y: Any, weight: Any, derivatives: Array, at: int) -> tuple[Any, Any]:
    """As `_logistic`, for more classes."""
    (outputs, stride), highest = raw.shape, load(raw, at, STEP)
    label_score = exp_sum = filled(highest, 0.0)
    for k in range(outputs):
        score = load(raw, k * stride + at, STEP)
        highest, label_score = where(score > highest, score, highest), where(y == k, score, label_score)
    for k in range(outputs):
        term = exp(load(raw, k * stride + at, STEP) - highest)
        exp_sum = exp_sum + term
        if derivatives.size:
            store(derivatives, _place(derivatives, k, at), convert(term, np.float32))
    inverse, label, share = convert(1.0 / exp_sum, np.float32), convert(y, np.float32), convert(weight, np.float32)
    # All classes step at once, and one of them is redundant; the factor keeps them from overshooting together.
    damping = outputs / (outputs - 1)
    for k in range(outputs if derivatives.size else 0):
        place = _place(derivatives, k, at)
        p = load(derivatives, place, STEP) * inverse
        _store_derivatives(derivatives, place, where(label == k, 1.0 - p, 0.0 - p), p * (1.0 - p) * damping, share)
    return highest - label_score, exp_sum


@inner
def loss_and_gradients(rows: Rows, kind: int, parameter: float, stripe: int, start: int, stop: int) -> None:
    """Add a block's weighted loss to the stripe's total. For training rows, also store and sum the derivatives."""
    raw, derivatives = rows.raw, rows.derivatives
    outputs, (_, steps, step_size) = len(raw), derivatives.shape
    zero = filled(load(raw, start, STEP), 0.0)
    losses, product = zero, zero + 1.0
    for at in range(start, stop, STEP):
        for ahead in range(at + BLOCK, at + BLOCK + STEP, 8):
            prefetch(rows.y, ahead)
            prefetch(raw, ahead)
        if at + STEP <= rows.size:
            y, weight = load(rows.y, at, STEP), load(rows.weights, at, STEP) if rows.weights.size else zero + 1.0
        else:
            y, weight = load(rows.tail, 0, STEP), load(rows.tail, STEP, STEP)
        if kind in (SOFTMAX, LOGISTIC):
            if kind == SOFTMAX:
                loss, factor = _softmax(raw, y, weight, derivatives, at)
            else:
                loss, factor = _logistic(load(raw, at, STEP), y, weight, derivatives, at)
            if rows.weights.size or at + STEP > rows.size:
                loss = loss + log(factor)
            else:
                product = product * factor  # one log then serves the whole block
        else:
            y = y * rows.y_factor - rows.y_shift
            loss, gradient, hessian = _pointwise_loss(kind, parameter, load(raw, at, STEP), y)
            if steps:
                _store_derivatives(derivatives, _place(derivatives, 0, at), gradient, hessian, weight)
        losses = losses + loss * weight
    losses = losses + log(product)
    rows.losses[stripe] += total(losses)

    for k in range(outputs if steps else 0):
        gradient_sum = hessian_sum = convert(zero, np.float32)
        for step in range(k * steps + start // STEP, k * steps + stop // STEP):
            gradient_sum = gradient_sum + absolute(load(derivatives, step * step_size, STEP))
            hessian_sum = hessian_sum + load(derivatives, step * step_size + STEP, STEP)
        rows.magnitudes[stripe, k, 0] += total(gradient_sum)
        rows.magnitudes[stripe, k, 1] += total(hessian_sum)
