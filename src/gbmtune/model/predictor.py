"""The raw scores of a blend's members, for one row or for millions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.forest import Forest
from gbmtune.engine.threads import over_ranges
from gbmtune.features.table import FeatureTable
from gbmtune.model.member import Member

_BLOCK_ROWS = 4096  # derived features are computed for so many rows at a time, which stay in the cache

Average = Callable[[Iterable[Array], Iterable[float]], Array]


class Predictor:
    """All forests read one table of features or, if nothing is derived, the encoded rows themselves."""

    def __init__(self, members: Sequence[Member]) -> None:
        self._members, self._weights = members, [member.weight for member in members]
        derived = [each for member in members for each in (*member.features.derived, member.network) if each]
        plain = (index for member in members for index in member.features.plain)
        self._table = FeatureTable(plain, derived) if derived else None
        self._forests = [self._moved(member) for member in members]

    def _moved(self, member: Member) -> Forest:
        """The member's forest, with its features where they now lie."""
        places, edges = list(member.features.plain), member.forest.edges
        if self._table:
            places = [self._table.places[index] for index in places]
            places += [self._table.places[feature.identity] for feature in member.features.derived]
        return replace(member.forest, edges=replace(edges, sources=np.array(places, np.int64)[edges.sources]))

    def raw(self, matrix: Array, average: Average, threads: int) -> Array:
        """The averaged raw scores [outputs, rows] of encoded rows."""
        if len(matrix) <= _BLOCK_ROWS or self._table is None:
            return average(self._scores(matrix, threads), self._weights)
        raw = np.empty((len(self._forests[0].start), len(matrix)))

        def fill(start: int, stop: int) -> None:
            raw[:, start:stop] = average(self._scores(matrix[start:stop], 1), self._weights)

        over_ranges(fill, len(matrix), _BLOCK_ROWS, threads)
        return raw

    def _scores(self, matrix: Array, threads: int) -> Iterator[Array]:
        features = self._table.of(matrix).T if self._table else matrix
        for member, forest in zip(self._members, self._forests, strict=True):
            raw = forest.raw(features, threads)
            if self._table and (network := member.network):
                first = self._table.places[network.identity]
                raw += network.offset(features.T[first : first + len(raw)], member.options.network_share)
            yield member.anchor.raw(raw, matrix.T.__getitem__, member.options) if member.anchor else raw
