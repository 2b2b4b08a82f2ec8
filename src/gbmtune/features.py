"""The engine's features: the schema's numbers as they are, then numbers derived from them and from categories."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gbmtune.engine.kernels.layout import Array


@dataclass(frozen=True)
class Lookup:
    """A number for each level of a category. A missing or unknown level stays missing."""

    inputs: tuple[int, ...]
    values: Array  # float64 [levels]

    def compute(self, codes: Array) -> Array:
        return np.append(self.values, np.nan)[np.fmin(codes, len(self.values)).astype(np.intp)]  # fmin replaces NaN


@dataclass(frozen=True)
class Pair:
    """a + factor * b, a * b or a / b. It lets one split cut across two columns at a slant."""

    inputs: tuple[int, ...]
    operation: Literal["add", "multiply", "divide"]
    factor: float = 1.0

    def compute(self, a: Array, b: Array) -> Array:
        operation = {"add": np.add, "multiply": np.multiply, "divide": np.divide}[self.operation]
        with np.errstate(all="ignore"):  # infinities and NaN are legal values
            b = b.astype(np.float64, copy=False) * self.factor
            b += 0.0  # -0.0 is the same value as 0, so a ratio must not differ in sign
            return operation(a.astype(np.float64, copy=False), b)


def cell_numbers(edges: Sequence[Array], columns: Sequence[Array]) -> Array:
    """Each row's cell in the grid that these edges draw over the columns. Missing values have cells of their own."""
    cells = np.zeros(len(columns[0]), np.int64)
    for own, column in zip(edges, columns, strict=True):
        cells = cells * (len(own) + 2) + np.searchsorted(own, column) + np.isnan(column)
    return cells


@dataclass(frozen=True)
class Grid:
    """A number for each cell of a grid over one or two columns; 0 for a cell that held no training row."""

    inputs: tuple[int, ...]
    edges: list[Array]
    cells: Array  # sorted
    values: Array

    def compute(self, *columns: Array) -> Array:
        cells = cell_numbers(self.edges, columns)
        at = np.searchsorted(self.cells[:-1], cells)
        return np.where(self.cells[at] == cells, self.values[at], 0)


Derived = Lookup | Pair | Grid
_KINDS: dict[str, type[Derived]] = {"Lookup": Lookup, "Pair": Pair, "Grid": Grid}


@dataclass(frozen=True)
class FeatureMap:
    """From the matrix that a Schema encodes to the one that a Forest reads."""

    plain: tuple[int, ...]
    derived: tuple[Derived, ...]

    @property
    def inputs(self) -> list[tuple[int, ...]]:
        """For each of the engine's features, the schema's features that it is made from."""
        return [(index,) for index in self.plain] + [feature.inputs for feature in self.derived]

    def only(self, kept: Sequence[int]) -> "FeatureMap":
        """The map to these of the engine's features, whose positions rise."""
        count = len(self.plain)
        plain = tuple(self.plain[at] for at in kept if at < count)
        return FeatureMap(plain, tuple(self.derived[at - count] for at in kept if at >= count))

    def apply(self, matrix: Array, derived: Sequence[Array] = ()) -> Array:
        """`derived` replaces the derived features' values: training rows get ones that do not know their own target."""
        if not self.derived and len(self.plain) == matrix.shape[1]:
            return matrix
        features = np.empty((len(self.plain) + len(self.derived), len(matrix)))
        for position, index in enumerate(self.plain):
            features[position] = matrix[:, index]
        for position, feature in enumerate(self.derived):
            values = derived[position] if derived else feature.compute(*(matrix[:, index] for index in feature.inputs))
            features[len(self.plain) + position] = values
        return features.T

    def to_dict(self) -> dict[str, Any]:
        return {"plain": self.plain, "derived": [{"kind": type(item).__name__, **vars(item)} for item in self.derived]}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], columns: int) -> "FeatureMap":
        derived = [_KINDS[item.pop("kind")](**item | {"inputs": tuple(item["inputs"])}) for item in stored["derived"]]
        features = cls(tuple(stored["plain"]), tuple(derived))
        if not all(index in range(columns) for inputs in features.inputs for index in inputs):
            raise ValueError("a feature refers to a column that does not exist")
        if any(isinstance(item, Grid) and len(item.cells) != len(item.values) for item in derived):
            raise ValueError("a grid's values do not match its cells")
        features.apply(np.zeros((1, columns)))  # a malformed feature fails now, not in some later prediction
        return features
