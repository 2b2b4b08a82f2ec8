"""Random choices. Each is a hash of the seed and of its place in the fit, so no thread's timing can change it."""

from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.jit import inline, inner, kernel
from gbmtune.engine.kernels.simd import absolute, convert, lane_numbers, reinterpret, where

NEVER = 2**31 - 1


@inline
def mix(key: int, step: int) -> int:
    """A new 63-bit key from a key and a counter (the SplitMix64 generator)."""
    x = np.uint64(key) + np.uint64(step + 1) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((x ^ (x >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@inline
def below(limit: int, key: int, step: int) -> int:
    """A random integer from 0 to limit - 1, for a limit below 2**32."""
    return ((mix(key, step) >> 32) * limit) >> 31


@kernel
def draw_rows(drawn: Array, start: int, stop: int, size: int, row_sample: float, seed: int, round_: int) -> None:
    """Mark one stripe's part of this round's sample. Over all stripes it is exactly the share asked for."""
    key = mix(seed, round_)
    wanted, offset = max(1, int(row_sample * size + 1e-6)), below(size, key, -1)
    quota = (wanted * stop + offset) // size - (wanted * start + offset) // size
    marks = drawn[start:stop]
    key = mix(key, start)
    salt, cut = np.uint32(key), np.uint32(row_sample * 0xFFFFFFFF)
    count = np.uint32(0)
    for row in range(len(marks)):  # 32-bit arithmetic throughout, so that it vectorises
        x = np.uint32(np.uint32(np.uint32(row) * np.uint32(0x9E3779B1)) + salt)
        x = np.uint32(np.uint32(x ^ (x >> np.uint32(16))) * np.uint32(0x85EBCA6B))
        x = np.uint32(np.uint32(x ^ (x >> np.uint32(13))) * np.uint32(0xC2B2AE35))
        marks[row] = x <= cut
        count = np.uint32(count + np.uint32(x <= cut))
    # Chance gives about the right number. Adding or dropping random rows makes it exact, and favours no subset.
    excess, step = np.int64(count) - quota, 0
    mark = excess < 0
    while excess != 0:
        row = below(len(marks), key, step)
        excess += np.int64(mark) - np.int64(marks[row])
        marks[row] = mark
        step += 1


@inline
def thin(gradients: Any, least: float, key: int) -> tuple[Any, Any]:
    """Keep a row whose gradient is below `least` by that share of a chance. Gives those kept, and the weights that
    leave every sum's expectation as it was."""
    # Steps of the golden ratio from a random start: each lane is uniform, and together they leave no large gap.
    spread = (lane_numbers(reinterpret(gradients, np.uint32)) * 0x9E3779B1 + key) >> 8
    size = absolute(gradients)
    kept = size > (convert(spread, np.float32) + 1.0) * (least / 2**24)
    return kept, where(kept & (size < least), least / size, 1.0)


@inner
def draw_features(least_rows: Array, features: int, wanted: int, min_samples: int, spare: int, key: int) -> None:
    """Set each feature's fewest rows left of a split: NEVER if it is not drawn, or up to `spare` more than usual."""
    for feature in range(features):
        chosen = below(features - feature, key, feature) < wanted
        wanted -= chosen
        least_rows[feature] = min_samples + below(spare + 1, key, features + feature) if chosen else NEVER
