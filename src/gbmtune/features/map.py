"""The engine's features: the schema's numbers as they are, then numbers derived from them and from categories."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gbmtune.arrays import Array, check_indexes
from gbmtune.features.families import FAMILIES, DerivedFeature


@dataclass(frozen=True)
class FeatureMap:
    """From the matrix that a Schema encodes to the one that a Forest reads."""

    plain: tuple[int, ...]
    derived: tuple[DerivedFeature, ...]

    @property
    def inputs(self) -> list[tuple[int, ...]]:
        """For each of the engine's features, the schema's features that it is made from."""
        return [(index,) for index in self.plain] + [feature.inputs for feature in self.derived]

    def only(self, kept: Sequence[int]) -> FeatureMap:
        """The map to these of the engine's features, whose positions rise."""
        count = len(self.plain)
        plain = tuple(self.plain[at] for at in kept if at < count)
        return FeatureMap(plain, tuple(self.derived[at - count] for at in kept if at >= count))

    def apply(self, matrix: Array, derived: Sequence[Array | None] = ()) -> Array:
        """`derived` replaces the derived features' values: training rows get ones that do not know their own target."""
        if not self.derived and len(self.plain) == matrix.shape[1]:
            return matrix
        features = np.empty((len(self.plain) + len(self.derived), len(matrix)))
        for position, index in enumerate(self.plain):
            features[position] = matrix[:, index]
        for position, feature in enumerate(self.derived):
            if not derived or (values := derived[position]) is None:
                values = feature.compute(*(matrix[:, index] for index in feature.inputs))
            features[len(self.plain) + position] = values
        return features.T

    def to_dict(self) -> dict[str, Any]:
        return {"plain": self.plain, "derived": [feature.to_dict() for feature in self.derived]}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], columns: int) -> FeatureMap:
        check_indexes(stored["plain"], columns)
        return cls(tuple(stored["plain"]), tuple(feature_from_dict(item, columns) for item in stored["derived"]))


def feature_from_dict(stored: dict[str, Any], columns: int) -> DerivedFeature:
    feature = FAMILIES[stored.pop("kind")].from_dict(stored)
    check_indexes(feature.inputs, columns)
    feature.compute(*np.zeros((len(feature.inputs), 1)))  # a malformed feature fails now, not in some later prediction
    return feature
