"""Many features at once, as the members of a blend need them: each is computed once, and each family in one call."""

from collections.abc import Iterable

import numpy as np

from gbmtune.arrays import Array
from gbmtune.features.families import DerivedFeature


class FeatureTable:
    """The layout of a table [features, rows]: the schema's features that are read, and then the derived ones."""

    def __init__(self, plain: Iterable[int], derived: Iterable[DerivedFeature]) -> None:
        families: dict[type[DerivedFeature], list[DerivedFeature]] = {}
        for feature in {feature.identity: feature for feature in derived}.values():
            families.setdefault(type(feature), []).append(feature)
        read = sorted({*plain, *(at for features in families.values() for each in features for at in each.inputs)})
        self._read, self._size, self._steps = np.array(read, np.intp), len(read), []
        self.places: dict[int | bytes, int] = {index: place for place, index in enumerate(read)}  # or by identity
        for family, features in families.items():
            first = self._size
            for feature in features:
                self.places[feature.identity] = self._size
                self._size += feature.outputs
            packed = family.pack(features, [[self.places[at] for at in feature.inputs] for feature in features])
            self._steps.append((family, slice(first, self._size), packed))

    def of(self, matrix: Array) -> Array:
        """The table of these encoded rows."""
        table = np.empty((self._size, len(matrix)))
        table[: len(self._read)] = matrix.T[self._read]
        for family, part, packed in self._steps:
            family.fill(table, table[part], *packed)
        return table
