"""Arithmetic on two numbers, which lets one split cut across both at a slant."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.features import ADD, DIVIDE, MULTIPLY, fill_pairs
from gbmtune.features.families.base import DerivedFeature, Learned
from gbmtune.features.pilot import TrainingRows


@dataclass(frozen=True)
class Pair(DerivedFeature):
    """a + factor * b, a * b or a / b."""

    operation: Literal["add", "multiply", "divide"]
    factor: float = 1.0
    is_cheap = True

    @classmethod
    def learn(cls, rows: TrainingRows, count: int) -> list[Learned]:
        """A pilot model is offered every pair of the leading numbers, and the pairs that it uses most are kept."""
        data, spreads = rows.data, {}
        for index in rows.leading:
            values = data.column(index)[rows.sample].astype(np.float64)
            values = values[np.abs(values) < 1e100]
            if not data.schema.features[index].levels and len(np.unique(values)) > 4 and values.std() > 1e-100:
                spreads[index] = float(values.std())
            if len(spreads) >= 2 + math.sqrt(2 * count):
                break
        pairs = []
        for inputs in itertools.combinations(spreads, 2):
            ratio = spreads[inputs[0]] / spreads[inputs[1]]
            factors = (ratio, -ratio, -1.0) if 1 / 3 < ratio < 3 else (ratio, -ratio)  # like sizes hint at one unit
            pairs += [*(cls(inputs, "add", f) for f in factors), cls(inputs, "multiply"), cls(inputs, "divide")]
        return [Learned(pair) for pair in rows.most_used(pairs, count)]

    @classmethod
    def pack(cls, features: Sequence[Self], places: list[list[int]]) -> tuple[Any, ...]:
        operations = [{"add": ADD, "multiply": MULTIPLY, "divide": DIVIDE}[pair.operation] for pair in features]
        factors = np.array([pair.factor for pair in features], np.float64)
        return np.array([(a, b) for a, b in places], np.int64), np.array(operations, np.int64), factors

    @staticmethod
    def fill(table: Array, out: Array, *packed: Any) -> None:
        fill_pairs(table, out, *packed)

    def describe(self, names: list[str]) -> str:
        if self.operation != "add":
            return f" {'×' if self.operation == 'multiply' else '/'} ".join(names)
        factor = "" if abs(self.factor) == 1 else f"{abs(self.factor):.3g} × "
        return f"{names[0]} {'+' if self.factor > 0 else '−'} {factor}{names[1]}"
