"""Target means and counts over the exact values of two or three columns together, as CatBoost has for categories."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gbmtune.arrays import Array, hash_rows
from gbmtune.engine.kernels.features import RUN, fill_crosses, hash_values
from gbmtune.features.families.base import DerivedFeature, Learned
from gbmtune.features.pilot import TrainingRows
from gbmtune.features.target_means import relative_weights

_CANDIDATES = 8  # for each feature that is asked for
_PRIOR_ROWS = 3.0
_MOST_CELLS, _MOST_CELLS_PER_ROW = 50_000, 0.75  # finer cells would be a list of the training rows


@dataclass(frozen=True)
class Cross(DerivedFeature):
    """A number for each combination of values, which is known only by a hash; 0 for a new combination."""

    cells: Array  # uint32, sorted
    values: Array  # float16
    counts_rows: bool

    def __post_init__(self) -> None:
        if self.cells.dtype != np.uint32 or not self.cells.shape == self.values.shape == (len(self.cells),):
            raise ValueError("a cross's values do not match its cells")

    @classmethod
    def learn(cls, rows: TrainingRows, count: int) -> list[Learned]:
        """Sets of columns are drawn by importance, and those whose cells best predict a pilot's residuals are kept."""
        data, random, found = rows.data, np.random.default_rng(0), []
        weights = relative_weights(data)
        for inputs, output in _promising_sets(rows, _CANDIDATES * count, random):
            cells, codes = np.unique(_cells_of([*map(data.column, inputs)]), return_inverse=True)
            if len(cells) > min(_MOST_CELLS, _MOST_CELLS_PER_ROW * len(data)):
                continue
            signal = rows.signals[output] - np.average(rows.signals[output], weights=weights)
            # A row's mean comes from the rows before it, in time or in a random order. Means from all other parts of
            # the table would let trees work out the row's part, and from that its target.
            turns = random.permutation(len(data))[data.units()] if data.order is None else data.order
            sums, sizes, same_turn = _earlier_sums(codes, turns, signal * weights, weights)
            means = np.bincount(codes, signal * weights) / (np.bincount(codes, weights) + _PRIOR_ROWS)
            found.append(Learned(cls(inputs, cells, means.astype(np.float16), False), sums / (sizes + _PRIOR_ROWS)))
            if len(found) % 3 == 1 and data.order is None:  # a count only grows with time
                totals = np.bincount(codes)  # of rows: a sum of the others' weights would give away the row's own
                others = np.log1p(totals[codes] - same_turn).astype(np.float16)
                found.append(Learned(cls(inputs, cells, np.log1p(totals).astype(np.float16), True), others))
            if len(found) >= count:
                break
        return found[:count]

    @classmethod
    def pack(cls, features: Sequence[Self], places: list[list[int]]) -> tuple[Any, ...]:
        spans, firsts, cells, values = [], list[Array](), list[Array](), []
        for cross in features:
            bits = max(1, len(cross.cells).bit_length() - 1)  # one or two cells share each run of leading bits
            sizes = np.bincount(cross.cells >> (32 - bits), minlength=2**bits)
            spans.append((sum(map(len, firsts)), bits))
            firsts.append(sum(map(len, cells)) + sizes.cumsum() - sizes)
            cells.append(np.append(cross.cells, np.full(RUN, 2**32 - 1)))
            values.append(np.append(cross.values, np.zeros(RUN)))
        padded = np.array([own + [-1] * (max(map(len, places)) - len(own)) for own in places], np.int64)
        firsts_and_cells = (np.concatenate(each).astype(np.uint32) for each in (firsts, cells))
        return padded, np.array(spans, np.int64), *firsts_and_cells, np.concatenate(values).astype(np.float32)

    @staticmethod
    def fill(table: Array, out: Array, *packed: Any) -> None:
        fill_crosses(table, out, np.empty(table.shape[1], np.uint64), *packed)

    def describe(self, names: list[str]) -> str:
        return f"the {'number of rows' if self.counts_rows else 'mean target'} with the same {' and '.join(names)}"


def _cells_of(columns: Sequence[Array]) -> Array:
    hash_values(np.array(columns, np.float64), np.arange(len(columns)), hashes := np.empty(len(columns[0]), np.uint64))
    return (hashes >> 32).astype(np.uint32)


def _promising_sets(rows: TrainingRows, tries: int, random: np.random.Generator) -> list[tuple[tuple[int, ...], int]]:
    """Sets of features, each with the output that it was tried on, the most promising first."""
    useful = [index for index in rows.leading if rows.gains[index] > 0][:32]
    if len(useful) < 2:
        return []
    chances, columns = rows.gains[useful] ** 0.3, {index: rows.data.column(index)[rows.sample] for index in useful}
    promise = {}
    for attempt in range(tries):
        drawn = random.choice(useful, min(len(useful), int(random.integers(2, 4))), False, chances / chances.sum())
        inputs, output = tuple(sorted(drawn.tolist())), attempt % len(rows.signals)
        hashes = hash_rows((columns[index] for index in inputs), len(rows.sample))
        cells = (hashes >> 32).astype(np.intp) % (8 * len(rows.sample) + 1)
        residuals = rows.residuals[output][rows.sample]
        others = (np.bincount(cells, residuals)[cells] - residuals) / (np.bincount(cells)[cells] + 2)
        promise[inputs, output] = np.sum(others * residuals) / np.sqrt(np.sum(others**2) + 1e-12)
    return sorted(promise, key=promise.__getitem__, reverse=True)


def _earlier_sums(codes: Array, turns: Array, values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """For each row, the sums of values and of weights over its cell's earlier turns, and the rows in its own turn."""
    steps, step_of = np.unique(codes * (turns.max() + 1) + turns, return_inverse=True)
    first_of_cell = np.searchsorted(steps, steps - steps % (turns.max() + 1))
    by_step = np.array([np.bincount(step_of, values), np.bincount(step_of, weights)])
    before = by_step.cumsum(axis=1) - by_step
    sums, sizes = (before - before[:, first_of_cell])[:, step_of]
    return sums, sizes, np.bincount(step_of)[step_of]
