"""A fitted set of trees, and its raw scores."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.binning import Edges
from gbmtune.engine.kernels.bins import fill_bins
from gbmtune.engine.kernels.layout import BINS, STEP, TILE, Replay, aligned, flatten, make_replay, whole_tiles
from gbmtune.engine.kernels.predict import count_covers, replay_forest
from gbmtune.engine.kernels.walk import FORK, WALKERS, link_splits, make_forks, walk_forest
from gbmtune.engine.threads import over_ranges
from gbmtune.options import MOST_LEAVES

_WALK_ROWS = 16  # up to here, walking each row down the trees beats replaying a tile
_CHUNK_WORK = 2**30  # rows x leaves that a thread takes in one call: about ten milliseconds


@dataclass(frozen=True)
class Forest:
    """Tree t is leaves[starts[t] : starts[t + 1]], and adds `step` times its values to output t % outputs."""

    edges: Edges
    leaves: Array  # LEAF
    starts: Array  # int64 [trees + 1]
    start: Array  # float64 [outputs]
    step: float

    @property
    def trees(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def most_leaves(self) -> int:
        return int(np.diff(self.starts).max())

    @property
    def split_features(self) -> Array:
        return np.delete(self.leaves["feature"], self.starts[:-1])

    def pruned(self) -> Forest:
        """Without the features and edges that no split uses. They are most of a model's size, and slow its binning."""
        leaves, kept = self.leaves.copy(), np.unique(self.split_features)
        leaves["feature"] = kept.searchsorted(leaves["feature"])
        places = leaves["feature"].astype(np.intp) * BINS + leaves["threshold"]
        used = np.zeros((len(kept) + 1, BINS), bool)  # by threshold, which is 1 + the index of its edge
        used.flat[places], used[:, 0] = True, False
        ranks, (features, thresholds) = used.cumsum(axis=1, dtype=np.uint8), used.nonzero()
        edges = np.full((len(kept), BINS), np.inf)
        edges[features, ranks[used] - 1] = self.edges.table[kept[features], thresholds - 1]
        leaves["threshold"] = ranks.take(places)
        return replace(self, edges=Edges.of(self.edges.sources[kept], edges), leaves=leaves)

    @cached_property
    def links(self) -> Array:
        links = np.zeros((len(self.leaves), 2), np.uint16)
        link_splits(self.leaves, self.starts, links)
        return links

    @cached_property
    def _forks(self) -> Array:
        forks = aligned((len(self.leaves),), FORK)
        make_forks(self.leaves, self.starts, self.links, forks)
        return forks

    def raw(self, matrix: Array, threads: int = 1) -> Array:
        """Raw scores [outputs, rows]. Trees are added in the same order for every row, whatever the batch."""
        rows, edges = len(matrix), self.edges
        if 0 < rows <= _WALK_ROWS:  # a walk needs no padding
            columns = np.empty((len(edges.sources) + 1, rows), np.uint8)
            fill_bins(*flatten(matrix), edges.sources, edges.table_for(matrix), columns, 0, rows)
        else:
            columns = edges.apply(matrix, threads)
        return self.to_raw(self.sums(columns, rows, threads))

    def to_raw(self, sums: Array) -> Array:
        return sums * self.step + self.start[:, None]

    def sums(self, columns: Array, rows: int, threads: int = 1) -> Array:
        """The summed leaf values [outputs, rows] of binned rows."""
        if rows <= _WALK_ROWS:
            sums = np.zeros((len(self.start), rows))
            walk_forest(self._forks, self.starts, columns, sums, np.empty((2, WALKERS), np.uint32))
            return sums
        sums = aligned((len(self.start), whole_tiles(rows)), np.float64)

        def add(start: int, stop: int) -> None:
            replay_forest(self.leaves, self.starts, columns, sums, self._replay(columns, self.starts), start, stop)

        self.over_rows(add, rows, threads)
        return sums[:, :rows]

    def recount(self, columns: Array, rows: int, threads: int) -> None:
        """Set each leaf's cover to the number of these binned rows that end in it."""

        def count(first: int, stop: int) -> None:
            starts = self.starts[first : stop + 1]
            count_covers(self.leaves, starts, columns, rows, self._replay(columns, starts))

        over_ranges(count, self.trees, 1 + 8 * _CHUNK_WORK // (rows * (len(self.leaves) // self.trees + 8)), threads)

    def _replay(self, columns: Array, starts: Array) -> Replay:
        return make_replay(self.most_leaves, len(columns), starts[-1] - starts[0] - len(starts))

    def over_rows(self, task: Callable[[int, int], object], rows: int, threads: int, passes: int = 1) -> None:
        """Divide the padded rows among threads, in chunks sized for a task that runs the forest `passes` times."""
        most = _CHUNK_WORK // (passes * (len(self.leaves) + 32 * self.trees))
        chunk = min(most, max(rows // (4 * threads), 2 * TILE))
        over_ranges(task, rows + -rows % STEP, whole_tiles(chunk + 1), threads)

    def gains(self, columns: int) -> Array:
        """For each column of the matrix, the squared-error gain of its splits, from the leaves' values and covers."""
        gains = np.zeros(columns)
        for start, stop in itertools.pairwise(self.starts):
            tree = self.leaves[start:stop]
            values, covers = tree["value"].tolist(), tree["cover"].tolist()
            for k in range(len(tree) - 1, 0, -1):  # join the leaves again, last split first
                parent = tree["parent"][k]
                share, gap = covers[k] / (covers[parent] + covers[k]), values[k] - values[parent]
                gains[self.edges.sources[tree["feature"][k]]] += covers[parent] * share * gap**2
                values[parent], covers[parent] = values[parent] + share * gap, covers[parent] + covers[k]
        return gains

    def check(self, columns: int) -> None:
        """Kernels check no bounds, so a forest from a file must pass this first. Raises ValueError."""
        sizes, sources, table = np.diff(self.starts), self.edges.sources, self.edges.table[:, :BINS]
        if self.starts[0] != 0 or self.starts[-1] != len(self.leaves) or np.any((sizes < 1) | (sizes > MOST_LEAVES)):
            raise ValueError("the trees' sizes do not add up")
        position = np.arange(len(self.leaves)) - np.repeat(self.starts[:-1], sizes)
        splits = self.leaves[position > 0]
        if np.any(splits["parent"] >= position[position > 0]) or np.any(splits["feature"] >= len(sources)):
            raise ValueError("a split refers to a leaf or a feature that does not exist")
        if self.trees % len(self.start) or not self.leaves["cover"].all():
            raise ValueError("the trees' shapes are impossible")
        if np.any(splits["missing_right"] > np.minimum(1, splits["threshold"])):
            raise ValueError("a split has no valid route for missing values")
        if np.any((sources < 0) | (sources >= columns)):
            raise ValueError("a feature refers to a column that does not exist")
        if not np.all(table[:, 1:] >= table[:, :-1]) or np.any(table[:, -2] < np.inf):
            raise ValueError("the bin edges are out of order")
        if not np.isfinite([self.leaves["value"].sum(), self.step, *self.start]).all():
            raise ValueError("a value is not a finite number")
