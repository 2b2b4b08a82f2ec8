"""What every feature family provides."""

import hashlib
import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

from gbmtune.arrays import Array
from gbmtune.features.pilot import TrainingRows


class Learned(NamedTuple):
    feature: "DerivedFeature"
    values: Array | None = None  # for the training rows, where `compute` would tell each row its own target


@dataclass(frozen=True)
class DerivedFeature(ABC):
    """A subclass is a family, and an instance is one of its features. A model file stores the fields."""

    inputs: tuple[int, ...]  # the schema's features that this one is computed from
    is_cheap: ClassVar[bool] = False  # computing it again is as quick as keeping its values

    @classmethod
    @abstractmethod
    def learn(cls, rows: TrainingRows, count: int) -> list[Learned]:
        """At most `count` features that promise to help on these rows."""

    @abstractmethod
    def compute(self, *columns: Array) -> Array:
        """The feature of new rows, from the values of `inputs`. No row's value may depend on another row."""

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
