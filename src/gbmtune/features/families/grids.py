"""Mean residuals by cell, such as by day and airport: detail that trees would need thousands of splits for."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.features import fill_grid_cells
from gbmtune.features.families.base import DerivedFeature, Learned
from gbmtune.features.pilot import TrainingRows
from gbmtune.features.target_means import TargetMeans

_MOST_VALUES = 10_000  # along a grid over one column
_MOST_SIDE = 400  # distinct values that a number keeps along one side of a grid over two
_LEAST_GAIN = 0.001  # the share of the squared residuals that a grid must explain


@dataclass(frozen=True)
class Grid(DerivedFeature):
    """A number for each cell of a grid over one or two columns; 0 for a cell that held no training row."""

    edges: list[Array]
    cells: Array  # sorted
    values: Array

    def __post_init__(self) -> None:
        if len(self.cells) != len(self.values):
            raise ValueError("a grid's values do not match its cells")

    @classmethod
    def learn(cls, rows: TrainingRows, count: int) -> list[Learned]:
        """A grid is kept if its cells' means explain some of what the pilot and the earlier grids leave."""
        if rows.loss.outputs > 1:
            return []
        data, residuals = rows.data, rows.residuals[0]
        means, unexplained = TargetMeans(data), residuals
        found: list[Learned] = []
        for grid in _promising_grids(rows)[: 3 * count]:
            edges = list(grid.values())
            cells, codes = np.unique(_cell_numbers(edges, [*map(data.column, grid)]), return_inverse=True)
            gain, rest = _explained_share(np.nan_to_num(means.held_out(codes, len(cells), unexplained)), unexplained)
            if gain > max(_LEAST_GAIN, 10 / len(data)) and len(found) < count:
                values = means.overall(codes, len(cells), residuals).astype(np.float32)
                held_out = np.nan_to_num(means.held_out(codes, len(cells), residuals))
                found.append(Learned(cls(tuple(grid), edges, cells, values), held_out))
                unexplained = rest
        return found

    @classmethod
    def pack(cls, features: Sequence[Self], places: list[list[int]]) -> tuple[Any, ...]:
        """The values of every cell, the empty ones too, grid after grid."""
        values = [np.zeros(math.prod(len(side) + 2 for side in grid.edges), np.float32) for grid in features]
        for grid, own in zip(features, values, strict=True):
            own[grid.cells] = grid.values
        firsts = np.cumsum([0, *map(len, values[:-1])])[:, None]
        return *_packed_sides([grid.edges for grid in features], places), firsts, np.concatenate(values)

    @staticmethod
    def fill(table: Array, out: Array, *packed: Any) -> None:
        sides, edges, firsts, values = packed
        fill_grid_cells(table, cells := np.zeros(out.shape, np.int64), sides, edges)
        out[:] = values.take(cells + firsts)

    def describe(self, names: list[str]) -> str:
        return f"the usual error by {' and '.join(names)}"


def _promising_grids(rows: TrainingRows) -> list[dict[int, Array]]:
    """Grids over the leading features, as each one's edges, with the most promising first."""
    data, schema = rows.data.take(rows.sample), rows.data.schema.features
    residuals = rows.residuals[0, rows.sample]
    leading = rows.leading[:10] + [index for index in rows.leading[10:] if schema[index].levels][:4]
    grids, sides = [], {}
    for index in leading:
        column, levels = data.column(index), schema[index].levels
        sides[index] = _edges(column, levels, _MOST_SIDE, math.isqrt(len(data)) // 2 + 2)
        if len(edges := _edges(column, levels, _MOST_VALUES, _MOST_VALUES)) > 16:
            grids.append({index: edges})
    for a, b in itertools.combinations(leading, 2):
        if len(sides[a]) * len(sides[b]) < 4 * len(data) and schema[a].column != schema[b].column:
            grids.append({a: sides[a], b: sides[b]})
    places = {index: _cell_numbers([edges], [data.column(index)]) for index, edges in sides.items()}

    def promise(grid: dict[int, Array]) -> float:
        """How well the other rows of its cell predict each row's residual."""
        a, b = min(grid), max(grid)
        cells = places[a] * (len(grid[b]) + 2) + places[b] if a != b else _cell_numbers([grid[a]], [data.column(a)])
        others = (np.bincount(cells, residuals)[cells] - residuals) / (np.bincount(cells)[cells] + 4)
        return _explained_share(others, residuals)[0]

    return sorted(grids, key=promise, reverse=True)


def _edges(column: Array, levels: int, most: int, parts: int) -> Array:
    """An edge after each level or distinct number, or at `parts` quantiles if there are over `most` numbers."""
    if levels:
        return np.arange(levels - 1) + 0.5
    values = np.sort(column[~np.isnan(column)]).astype(np.float64)
    distinct = np.unique(values)
    if len(distinct) > most:
        distinct = np.unique(values[np.linspace(0, len(values) - 1, parts).astype(np.intp)])
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(distinct[:-1] / 2 + distinct[1:] / 2)


def _cell_numbers(edges: Sequence[Array], columns: Sequence[Array]) -> Array:
    """Each row's cell in the grid that these edges draw over the columns. Missing values have cells of their own."""
    cells, places = np.zeros((1, len(columns[0])), np.int64), list(range(len(columns)))
    fill_grid_cells(np.array(columns, np.float64), cells, *_packed_sides([edges], [places]))
    return cells[0]


def _packed_sides(grids: Sequence[Sequence[Array]], places: list[list[int]]) -> tuple[Array, Array]:
    """The sides and the edges of these grids, as `fill_grid_cells` takes them."""
    sides, end = [], 0
    for number, grid in enumerate(grids):
        for edges, place in zip(grid, places[number], strict=True):
            sides.append((number, place, end, end := end + len(edges)))
    return np.array(sides, np.int64), np.concatenate([edges for grid in grids for edges in grid], dtype=np.float64)


def _explained_share(guess: Array, residuals: Array) -> tuple[float, Array]:
    """The share of the squared residuals that a multiple of `guess` removes, and what it leaves."""
    overlap = max(0.0, float(np.sum(guess * residuals)))
    factor = overlap / (float(np.sum(guess**2)) or 1)
    return factor * overlap / (float(np.sum(residuals**2)) or 1), residuals - factor * guess
