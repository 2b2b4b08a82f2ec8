"""Random choices. Each is a hash of the seed and of its place in the fit, so no thread's timing can change it."""

from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.jit import inline, inner, kernel
from gbmtune.engine.kernels.simd import absolute, convert, lane_numbers, reinterpret, where

NEVER = 2**31 - 1  # as the fewest rows left of a split, it rules a feature out


@inline
def mix(key: int, step: int) -> int:
    """A new 63-bit key from a key and a counter (the SplitMix64 generator)."""
    x = np.uint64(key) + np.uint64(step + 1) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((x ^ (x >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@inline
def random_below(limit: int, key: int, step: int) -> int:
    """A random integer from 0 to limit - 1, for a limit below 2**32."""
    return ((mix(key, step) >> 32) * limit) >> 31


@kernel
def draw_rows(drawn: Array, start: int, stop: int, size: int, row_sample: float, seed: int, round_: int) -> None:
    """Mark one stripe's part of this round's sample. All stripes together hold exactly `row_sample` of the rows."""
    key = mix(seed, round_)
    wanted, offset = max(1, int(row_sample * size + 1e-6)), random_below(size, key, -1)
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
    # Independent draws give about the right number. Adding or dropping random rows makes it exact, without bias.
    excess, step = np.int64(count) - quota, 0
    mark = excess < 0
    while excess != 0:
        row = random_below(len(marks), key, step)
        excess += np.int64(mark) - np.int64(marks[row])
        marks[row] = mark
        step += 1


@inline
def thin(gradients: Any, threshold: float, key: int) -> tuple[Any, Any]:
    """Keep each row with probability p = min(1, |gradient| / threshold). Returns the kept rows, and 1 / p."""
    # Steps of the golden ratio from a random start: each lane is uniform, and together they leave no large gap.
    spread = (lane_numbers(reinterpret(gradients, np.uint32)) * 0x9E3779B1 + key) >> 8
    size = absolute(gradients)
    kept = size > (convert(spread, np.float32) + 1.0) * (threshold / 2**24)
    return kept, where(kept & (size < threshold), threshold / size, 1.0)


@inner
def draw_features(min_left: Array, features: int, wanted: int, min_samples: int, spare: int, key: int) -> None:
    """Draw `wanted` features: min_left is min_samples + a random 0 to `spare` for them, NEVER for the rest."""
    for feature in range(features):
        chosen = random_below(features - feature, key, feature) < wanted
        wanted -= chosen
        min_left[feature] = min_samples + random_below(spare + 1, key, features + feature) if chosen else NEVER
