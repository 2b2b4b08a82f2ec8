"""What every feature family provides."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.threads import over_ranges
from gbmtune.features.pilot import TrainingRows

BLOCK_ROWS = 8192  # whose inputs are copied side by side at once


class Learned(NamedTuple):
    feature: DerivedFeature
    values: Array | None = None  # for the training rows, where `compute` would tell each row its own target


@dataclass(frozen=True)
class DerivedFeature(ABC):
    """A subclass is a family, and an instance is one of its features. A model file stores the fields."""

    inputs: tuple[int, ...]  # the schema's features that this one is computed from
    is_cheap: ClassVar[bool] = False  # computing it again is as quick as keeping its values
    is_score: ClassVar[bool] = False  # its values are [outputs, rows], as raw scores are, and not [rows]

    @classmethod
    @abstractmethod
    def learn(cls, rows: TrainingRows, count: int) -> list[Learned]:
        """At most `count` features that promise to help on these rows."""

    @classmethod
    @abstractmethod
    def pack(cls, features: Sequence[Self], places: list[list[int]]) -> tuple[Any, ...]:
        """What `fill` needs to compute all these features, whose inputs lie at those places of a table."""

    @staticmethod
    @abstractmethod
    def fill(table: Array, out: Array, *packed: Any) -> None:
        """Write the features' values into `out`. Both are float64 [features, rows]. No row may depend on another."""

    @property
    def outputs(self) -> int:
        """How many values the feature has for a row."""
        return 1

    def compute(self, *columns: Array, threads: int = 1) -> Array:
        """The feature of new rows, from the values of `inputs`."""
        values = np.empty((self.outputs, len(columns[0])))

        def fill(start: int, stop: int) -> None:
            table = np.array([column[start:stop] for column in columns], np.float64)
            self.fill(table, out := np.empty((self.outputs, stop - start)), *self._packed_alone)
            values[:, start:stop] = out

        over_ranges(fill, values.shape[1], BLOCK_ROWS, threads)
        return values if self.is_score else values[0]

    @cached_property
    def _packed_alone(self) -> tuple[Any, ...]:
        return self.pack([self], [list(range(len(self.inputs)))])

    @abstractmethod
    def describe(self, names: list[str]) -> str:
        """The feature in words, given the name of each of `inputs`."""

    @cached_property
    def identity(self) -> bytes:
        """Equal for equal features, such as those that the members of a blend have in common."""
        content = json.dumps(self.to_dict(), default=lambda array: hashlib.sha256(array.tobytes()).hexdigest())
        return hashlib.sha256(content.encode()).digest()

    def to_dict(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, **{field.name: getattr(self, field.name) for field in fields(self)}}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(**stored | {"inputs": tuple(stored["inputs"])})
