"""Columns that are too wide for the matrix of features, such as a text's words, and the scorers that summarise them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gbmtune.arrays import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

KEYS = 2**31 - 1  # a term's key is below this
_BUCKETS = 2**20


def sparse_rows(values: Array, columns: Array, starts: Array, width: int = KEYS) -> csr_array:
    from scipy.sparse import csr_array  # a model without such columns never imports it

    index = np.int32 if len(values) < KEYS else np.int64
    arrays = values.astype(np.float32, copy=False), columns.astype(index, copy=False), starts.astype(index, copy=False)
    return csr_array(arrays, shape=(len(starts) - 1, width))


@dataclass(frozen=True, eq=False)
class Terms:
    """A sparse matrix of rows by terms. Its columns are the terms' keys, which mean the same in every table.

    With `parts`, the matrix is the product of `counts`, rows by words, and `parts`, words by terms. The runs of
    characters in a word are then stored and scored once, however many rows have the word.
    """

    counts: csr_array
    parts: csr_array | None = None

    def take(self, rows: Array | None) -> Terms:
        return self if rows is None else Terms(self.counts[rows], self.parts)

    def factors(self, keys: Array) -> list[csr_array]:
        """Matrices whose product has a column for each of these rising keys."""
        keyed = self.counts if self.parts is None else self.parts
        places = _places(keys, keyed.indices)
        known = np.flatnonzero(np.append(keys, np.int32(-1)).take(places) == keyed.indices)
        chosen = sparse_rows(keyed.data[known], places[known], known.searchsorted(keyed.indptr), len(keys))
        return [chosen] if self.parts is None else [self.counts, chosen]

    def checksums(self) -> Array:
        """A number for each row, which is equal for equal rows."""
        rows = np.repeat(np.arange(self.counts.shape[0]), np.diff(self.counts.indptr))
        mixed = self.counts.indices.astype(np.uint32) * np.uint32(0x9E3779B1) / 2**32 + 1
        return np.bincount(rows, mixed * self.counts.data, self.counts.shape[0])


@dataclass(frozen=True, eq=False)
class Scorer:
    """A linear model of terms or, without weights, a choice of terms whose values are features as they are."""

    keys: Array  # int32, rising
    weights: Array | None  # float32 [keys, outputs]
    order: Array | None = None  # without weights: the keys' positions, the most telling first

    def score(self, terms: Terms) -> Array:
        """[rows, outputs]. A row's sum runs in an order that no other row affects."""
        *firsts, last = terms.factors(self.keys)
        if self.weights is None:
            return last.toarray()[:, self.order]
        return firsts[0] @ (last @ self.weights) if firsts else last @ self.weights

    @classmethod
    def from_dict(cls, stored: dict[str, Any], outputs: int) -> Scorer:
        scorer = cls(**stored)
        keys, weights, order = scorer.keys, scorer.weights, scorer.order
        if weights is None:
            fits = order is not None and order.dtype.kind == "i" and np.array_equal(np.sort(order), range(len(keys)))
            fits = fits and len(keys) <= outputs
        else:
            fits = weights.dtype == np.float32 and weights.shape == (len(keys), outputs)
        if not (fits and keys.dtype == np.int32 and keys.ndim == 1 and (keys[1:] > keys[:-1]).all()):
            raise ValueError("the weights of a column's terms do not fit it")
        return scorer


def _places(keys: Array, wanted: Array) -> Array:
    """The position of each wanted key among the rising keys, or any position if it is not among them."""
    if len(wanted) < _BUCKETS // 16:
        return keys.searchsorted(wanted)
    # A table by the keys' last bits is several times as fast, and leaves only the keys that share a bucket to search.
    table, buckets = np.zeros(_BUCKETS, np.int32), keys & (_BUCKETS - 1)
    table[buckets] = (positions := np.arange(len(keys)))
    table[buckets[table[buckets] != positions]] = -1
    shared = np.flatnonzero((places := table.take(wanted & (_BUCKETS - 1))) < 0)
    places[shared] = keys.searchsorted(wanted[shared])
    return places


def association(matrix: csr_array, signals: Array) -> Array:
    """For each column, how much of these centred signals [rows, outputs] a line in it explains."""
    sums, squares = (np.bincount(matrix.indices, matrix.data.astype(float) ** p, matrix.shape[1]) for p in (1, 2))
    spreads = squares - sums**2 / matrix.shape[0]
    return np.square(matrix.T @ signals, dtype=float).sum(axis=1) / np.where(spreads > 1e-6 * squares, spreads, np.inf)
