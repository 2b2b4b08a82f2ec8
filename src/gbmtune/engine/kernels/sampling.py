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
def uniform(like: Any, key: int) -> Any:
    """A float32 between 0 and 1 for each lane of `like`, from the key's low 32 bits."""
    # Steps of the golden ratio from a random start: each lane is uniform, and together they leave no large gap.
    spread = (lane_numbers(reinterpret(like, np.uint32)) * 0x9E3779B1 + key) >> 9
    return (convert(spread, np.float32) + 0.5) * 2.0**-23


@inline
def thin(gradients: Any, threshold: float, key: int) -> tuple[Any, Any]:
    """Keep each row with probability p = min(1, |gradient| / threshold). Returns the kept rows, and 1 / p."""
    size = absolute(gradients)
    kept = size > uniform(gradients, key) * threshold
    return kept, where(kept & (size < threshold), threshold / size, 1.0)


@inner
def draw_features(min_left: Array, wanted: int, min_samples: int, spare: int, key: int) -> None:
    """Draw `wanted` features: min_left is min_samples + a random 0 to `spare` for them, NEVER for the rest."""
    min_left[:] = NEVER
    for last in range(len(min_left) - wanted, len(min_left)):  # Floyd's algorithm
        bits = mix(key, last)
        feature = np.uint64((bits >> 32) * (last + 1) >> 31)
        feature = feature if min_left[feature] == NEVER else np.uint64(last)
        min_left[feature] = min_samples + ((bits & 2**31 - 1) * (spare + 1) >> 31)
