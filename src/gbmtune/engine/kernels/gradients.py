"""Each loss and its derivatives, on vectors of rows. "Gradient" always means the negative gradient."""

from typing import Any

import numpy as np

from gbmtune.engine.kernels.jit import inline, inner
from gbmtune.engine.kernels.layout import HUBER, QUANTILE, SOFTMAX, SQUARED, STEP, TWEEDIE, Rows
from gbmtune.engine.kernels.simd import absolute, convert, filled, load, store, total, where
from gbmtune.engine.kernels.vectormath import exp, log


@inline
def _pointwise_loss(kind: int, parameter: float, raw: Any, y: Any) -> tuple[Any, Any, Any]:
    """The loss (less any term in y alone), its gradient and its Hessian."""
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
    if kind == TWEEDIE:
        low, high = 1.0 - parameter, 2.0 - parameter
        observed = y if low == 0.0 else y * exp(raw * low)
        expected = one if high == 0.0 else exp(raw * high)
        loss = (raw if high == 0.0 else expected * (1.0 / high)) - (y * raw if low == 0.0 else observed * (1.0 / low))
        return loss, observed - expected, expected * high - observed * low
    # Logistic loss.
    wrong = where(y > 0.5, 0.0 - raw, raw)  # the logit of the wrong class
    tail = exp(0.0 - absolute(raw))
    p_max = 1.0 / (1.0 + tail)
    p_wrong = where(wrong > 0.0, p_max, tail * p_max)
    loss = where(wrong > 0.0, wrong, 0.0) + log(1.0 + tail)
    return loss, where(y > 0.5, p_wrong, 0.0 - p_wrong), tail * p_max * p_max


@inline
def _store_derivatives(rows: Rows, output: int, at: int, gradient: Any, hessian: Any) -> None:
    place = (output * rows.derivatives.shape[1] + at // STEP) * rows.derivatives.shape[2]
    store(rows.derivatives, place, convert(gradient, np.float32))
    store(rows.derivatives, place + STEP, convert(hessian, np.float32))


@inner
def loss_and_gradients(rows: Rows, kind: int, parameter: float, stripe: int, start: int, stop: int) -> None:
    """Add these rows' weighted loss to the stripe's total. For training rows, also store and sum the derivatives."""
    raw, derivatives = rows.raw, rows.derivatives
    outputs, stride = raw.shape
    _, steps, step_size = derivatives.shape
    zero = filled(load(raw, start, STEP), 0.0)
    losses = zero
    for at in range(start, stop, STEP):
        if at + STEP <= rows.size:
            y, weight = load(rows.y, at, STEP), load(rows.weights, at, STEP) if rows.weights.size else zero + 1.0
        else:
            y, weight = load(rows.tail, 0, STEP), load(rows.tail, STEP, STEP)
        if kind != SOFTMAX:
            y = y * rows.y_factor - rows.y_shift
            loss, gradient, hessian = _pointwise_loss(kind, parameter, load(raw, at, STEP), y)
            losses = losses + loss * weight
            if steps:
                _store_derivatives(rows, 0, at, gradient * weight, hessian * weight)
            continue
        highest, label_score, exp_sum = load(raw, at, STEP), zero, zero
        for k in range(outputs):
            score = load(raw, k * stride + at, STEP)
            highest, label_score = where(score > highest, score, highest), where(y == k, score, label_score)
        for k in range(outputs):
            term = exp(load(raw, k * stride + at, STEP) - highest)
            exp_sum = exp_sum + term
            if steps:
                store(derivatives, (k * steps + at // STEP) * step_size, convert(term, np.float32))
        losses = losses + (log(exp_sum) + highest - label_score) * weight
        # All classes step at once, and one of them is redundant; the factor keeps them from overshooting together.
        inverse, damped = 1.0 / exp_sum, weight * (outputs / (outputs - 1))
        for k in range(outputs if steps else 0):
            p = convert(load(derivatives, (k * steps + at // STEP) * step_size, STEP), np.float64) * inverse
            _store_derivatives(rows, k, at, (where(y == k, 1.0, zero) - p) * weight, p * (1.0 - p) * damped)
    rows.losses[stripe] += total(losses)

    for k in range(outputs if steps else 0):
        gradient_sum = hessian_sum = convert(zero, np.float32)
        for step in range(k * steps + start // STEP, k * steps + stop // STEP):
            gradient_sum = gradient_sum + absolute(load(derivatives, step * step_size, STEP))
            hessian_sum = hessian_sum + load(derivatives, step * step_size + STEP, STEP)
        rows.magnitudes[stripe, k, 0] += total(gradient_sum)
        rows.magnitudes[stripe, k, 1] += total(hessian_sum)
