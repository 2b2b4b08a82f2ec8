"""SciPy's sparse matrices and pandas' sparse columns, as a table that is about as small as they are.

The fullest columns become ordinary ones. One further column holds every stored value, as a list in each row.
"""

import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.terms import KEYS, association, sparse_rows
from gbmtune.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

ENTRIES = pl.List(pl.Struct({"key": pl.Int32, "value": pl.Float32}))
FRAME_NAME = "sparse columns"
_MOST_NARROW, _NARROW_CELLS = 1000, 2**24
_FEWEST_NAMED, _MOST_NAMED = 16, 256
_LARGEST = 1e15  # its square is still a float32


def is_sparse_matrix(source: Any) -> bool:
    return hasattr(type(source), "tocsr")


def is_sparse_column(dtype: Any) -> bool:
    return type(dtype).__name__ == "SparseDtype" and dtype.subtype.kind in "biuf"


def is_mostly_nothing(dtype: Any) -> bool:
    """Whether a pandas column is sparse, and what it does not store is 0 or missing."""
    return is_sparse_column(dtype) and not np.nan_to_num(float(dtype.fill_value))


def as_csr(source: Any) -> csr_array:
    from scipy.sparse import csr_array

    if np.ndim(source) != 2 or source.dtype.kind not in "biuf" or source.shape[1] >= KEYS:
        raise InputError(f"Sparse rows must be a matrix of real numbers, not {source.dtype} of shape {source.shape}.")
    if not (matrix := csr_array(source)).has_canonical_format:
        (matrix := matrix.copy()).sum_duplicates()  # the caller's own matrix is left as it was
    return matrix


def is_narrow(rows: int, width: int, stored: int) -> bool:
    """Whether all the columns can be ordinary ones: they are few, and that takes little more memory."""
    return width <= named_count(rows, stored) or (
        width <= _MOST_NARROW and rows * width <= max(_NARROW_CELLS, 10 * stored)
    )


def named_count(rows: int, stored: int) -> int:
    return int(np.clip(max(_NARROW_CELLS // 2, 4 * stored) // max(rows, 1), _FEWEST_NAMED, _MOST_NAMED))


def key_of(name: str) -> int:
    """A matrix's column `x12` has the key 12, and a frame's column the hash of its name."""
    return int(name[1:]) if re.fullmatch(r"x(0|[1-9][0-9]{0,8})", name) else zlib.crc32(name.encode()) % KEYS


def matrix_table(source: Any, wanted: Collection[str]) -> pl.DataFrame:
    """The columns `x0`, `x1`, ... that are the fullest or are wanted, and the entries of all."""
    matrix = as_csr(source)
    (rows, width), name = matrix.shape, f"{matrix.shape[1]:,} {FRAME_NAME}"
    if name not in wanted and is_narrow(rows, width, matrix.nnz):
        return pl.DataFrame({f"x{at}": values for at, values in enumerate(_dense(matrix, np.arange(width)))})
    named = {key for each in wanted if each == f"x{(key := key_of(each))}" and key < width}
    if name not in wanted:
        used, counts = np.unique_counts(matrix.indices)
        named.update(used[np.argsort(-counts, kind="stable")[: named_count(rows, matrix.nnz)]].tolist())
    places = np.array(sorted(named), np.int64)
    columns = [pl.Series(f"x{at}", values) for at, values in zip(places, _dense(matrix, places), strict=True)]
    return pl.DataFrame([*columns, _entries(name, matrix.data, matrix.indices, matrix.indptr)])


def telling_columns(matrix: csr_array, y: Array, classes: int) -> tuple[str, ...]:
    """The names of the columns that say most about these targets."""
    y = y[known := np.flatnonzero(~np.isnan(y))]
    signals = y[:, None] == np.arange(min(classes, 20)) if classes else np.sort(y).searchsorted(y)[:, None]
    used, columns = np.unique((rows := matrix[known]).indices, return_inverse=True)
    compact = sparse_rows(_finite(rows.data), columns, rows.indptr, len(used))
    strengths = association(compact, (signals - signals.mean(axis=0)).astype(np.float32))
    return tuple(f"x{at}" for at in used[np.argsort(-strengths, kind="stable")[: named_count(len(y), matrix.nnz) // 2]])


def frame_entries(columns: Mapping[str, Any], wanted: Collection[str]) -> tuple[set[str], list[pl.Series]]:
    """Of a frame's sparse arrays: the names of those that need no ordinary column, and the entries of all, if any."""
    arrays, names = list(columns.values()), list(columns)
    counts = np.array([array.npoints for array in arrays])
    if not arrays or (FRAME_NAME not in wanted and is_narrow(len(arrays[0]), len(arrays), counts.sum())):
        return set(), []
    fullest = np.argsort(-counts, kind="stable")[
        : 0 if FRAME_NAME in wanted else named_count(len(arrays[0]), counts.sum())
    ]
    rows = np.concatenate([array.sp_index.indices for array in arrays])
    keys, values = np.repeat([*map(key_of, names)], counts), np.concatenate([array.sp_values for array in arrays])
    order = np.lexsort((keys, rows))
    entries = _entries(FRAME_NAME, values[order], keys[order], rows[order].searchsorted(np.arange(len(arrays[0]) + 1)))
    return set(names).difference(wanted, (names[at] for at in fullest)), [entries]


def entries_matrix(entries: pl.Series, left_out: Sequence[int], only: Sequence[int] = ()) -> csr_array:
    """Rows by keys: without those that are left out and, if any are given, with only those."""
    lists = entries.rechunk().to_arrow()
    keys, values = (part.to_numpy() for part in lists.flatten().flatten())
    starts = np.append(0, entries.list.len().fill_null(0).to_numpy().cumsum(dtype=np.int64))
    kept = np.flatnonzero((values != 0) & (np.isin(keys, only) if only else ~np.isin(keys, left_out)))
    return sparse_rows(values[kept], keys[kept], kept.searchsorted(starts))


def _dense(matrix: csr_array, places: Array) -> Array:
    """[columns, rows]. Unlike SciPy's indexing, this takes no memory for each column of the matrix."""
    dense = np.zeros((len(places), matrix.shape[0]), matrix.dtype if matrix.dtype == np.float32 else np.float64)
    found = np.flatnonzero(np.isin(matrix.indices, places))
    rows = matrix.indptr.searchsorted(found, "right") - 1
    dense[places.searchsorted(matrix.indices[found]), rows] = matrix.data[found]
    return dense


def _entries(name: str, values: Array, keys: Array, starts: Array) -> pl.Series:
    import pyarrow as pa

    pairs = pa.StructArray.from_arrays([keys.astype(np.int32, copy=False), _finite(values)], ["key", "value"])
    return pl.Series(name, pa.LargeListArray.from_arrays(starts.astype(np.int64), pairs))


def _finite(values: Array) -> Array:
    """As linear models read them: a missing value is 0, and none is infinite."""
    return np.nan_to_num(values.astype(np.float64).clip(-_LARGEST, _LARGEST), copy=False).astype(np.float32)
