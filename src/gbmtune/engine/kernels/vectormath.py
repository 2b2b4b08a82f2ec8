"""exp, log and conversions for vectors of float64. numba's own are scalar, and AVX2 converts no 64-bit integers."""

import math
from typing import Any

import numpy as np

from gbmtune.engine.kernels.jit import inline
from gbmtune.engine.kernels.simd import polynomial, reinterpret, where

# In floats this large the last bit is worth 1, so the low bits of (x + _SHIFT) are x, rounded to an integer.
_SHIFT = 1.5 * 2.0**52
_SHIFT_BITS = int(np.float64(_SHIFT).view(np.int64))
_LN2 = math.log(2)
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ONE_BITS = int(np.float64(1).view(np.int64))
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(10, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(15, 0, -2))


@inline
def round_to_integer(x: Any) -> Any:
    """The nearest int64, for |x| < 2**51."""
    return reinterpret(x + _SHIFT, np.int64) - _SHIFT_BITS


@inline
def to_float(integers: Any) -> Any:
    """The float64 of an int64 whose size is below 2**51."""
    return reinterpret(integers + _SHIFT_BITS, np.float64) - _SHIFT


@inline
def exp(x: Any) -> Any:
    """e**x to 12 digits. x is held within 80 of zero, so that results fit a float32 gradient."""
    x = where(x > -80.0, x, -80.0)
    x = where(x > 80.0, 80.0, x)
    shifted = x * (1 / _LN2) + _SHIFT
    fraction = polynomial(x - (shifted - _SHIFT) * _LN2, _EXP_SERIES)
    return reinterpret(reinterpret(fraction, np.int64) + (reinterpret(shifted, np.int64) << 52), np.float64)


@inline
def log(x: Any) -> Any:
    """The natural logarithm of a positive, normal number, to 12 digits."""
    bits = reinterpret(x, np.int64)
    exponent = ((bits + (_ONE_BITS - _SQRT_HALF_BITS)) >> 52) - 1023
    fraction = reinterpret(bits - (exponent << 52), np.float64)  # between sqrt(1/2) and sqrt(2)
    ratio = (fraction - 1.0) / (fraction + 1.0)
    return to_float(exponent) * _LN2 + ratio * polynomial(ratio * ratio, _ATANH_SERIES)
