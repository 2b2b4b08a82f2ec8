"""The schema that a model stores: what each input column is, and how rows become a matrix of features."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from gbmtune.arrays import Array
from gbmtune.data.columns import Column
from gbmtune.data.drift import LEAST_ROWS, DriftCheck, Usual
from gbmtune.data.few_rows import encode_few_rows
from gbmtune.data.forked import fork_safe
from gbmtune.data.io.sources import as_array, as_floats, is_pandas_frame, raw_table
from gbmtune.data.io.sparse import as_csr, is_sparse_matrix
from gbmtune.data.io.values import is_pandas_category, pandas_category
from gbmtune.data.kinds import KINDS
from gbmtune.data.kinds.number import Number
from gbmtune.data.kinds.scored import Scored, Slots
from gbmtune.data.kinds.sparse import Sparse
from gbmtune.data.limits import check_memory
from gbmtune.data.names import find_columns, listed
from gbmtune.data.parse.coded import Values
from gbmtune.data.read_options import ReadState
from gbmtune.data.series.history import History
from gbmtune.data.terms import Scorer, Terms
from gbmtune.errors import InputError

_BLOCK_VALUES = 2**22  # of sparse rows, made dense at once

# Converts a dataclass to and from plain JSON values, and checks the types of its fields.
validator: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class Feature(NamedTuple):
    name: str
    column: str
    levels: int  # 0 for a numeric feature; otherwise its values are the codes 0 .. levels - 1


class Offset(NamedTuple):
    column: str
    is_raw: bool  # it is added to the raw score as it is; otherwise its log is, as for an exposure


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]  # every candidate input, the ignored ones included
    positional: bool = False  # learned from an array, so the names are ours and not the user's
    usual: Array | None = field(default=None, compare=False)  # [inputs, the fields of Usual]
    scorers: tuple[Scorer, ...] = ()  # for each of `slots`. A fold learns them, so a table's own schema has none.
    history: History | None = None  # of a forecast's series; its features follow those of the inputs
    offset: Offset | None = None
    hidden: frozenset[int] = frozenset()  # features that no tree may read; only a fit needs it, so it is not stored

    @cached_property
    def inputs(self) -> tuple[Column, ...]:
        """The columns that a prediction needs."""
        return tuple(column for column in self.columns if not column.reason)

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        features = [Feature(n, c.name, c.levels_of(at)) for c in self.inputs for at, n in enumerate(c.feature_names)]
        if self.history:
            features += [Feature(lag.name, self.history.name, 0) for lag in self.history.windows.lags]
        return tuple(features)

    @cached_property
    def width(self) -> int:
        """The number of features, without making them."""
        own = sum(1 if type(column) is Number else len(column.feature_names) for column in self.inputs)
        return own + (len(self.history.windows.lags) if self.history else 0)

    @cached_property
    def credited(self) -> list[str]:
        """The names among which a prediction is shared out: every column, and then any history."""
        return [each.name for each in (*self.columns, self.history) if each]

    @cached_property
    def features_of(self) -> dict[str, list[int]]:
        """The positions of each input column's features."""
        found: dict[str, list[int]] = {}
        for index, feature in enumerate(self.features):
            found.setdefault(feature.column, []).append(index)
        return found

    @cached_property
    def scored(self) -> tuple[Scored, ...]:
        """The inputs that are bags of terms."""
        return tuple(column for column in self.inputs if isinstance(column, Scored))

    @cached_property
    def slots(self) -> tuple[Slots, ...]:
        """The features that scorers fill."""
        slots, bags = [], 0
        for column in self.scored:
            slots += column.slots(bags, self.features_of[column.name][-1] + 1)
            bags += len(column.bags)
        return tuple(slots)

    @cached_property
    def _plain_width(self) -> int:
        """The width of an array of numbers that is its own encoding, or -1."""
        return len(self.inputs) if not self.history and all("f" in c.plain_dtypes for c in self.inputs) else -1

    @cached_property
    def drift(self) -> DriftCheck:
        return DriftCheck(self.inputs, self.usual)

    def encode(self, source: Any) -> np.ndarray:
        """Raw rows as a float matrix [rows, features], where NaN is missing. It may be the caller's own array.

        Warns of values that cannot be read, and of columns that are unlike those of the training rows.
        """
        if type(source) is np.ndarray and source.shape[1:] == (self._plain_width,):
            matrix = as_floats(source)
        elif self.history:
            matrix = None
        elif (matrix := encode_few_rows(self.inputs, source)) is None and is_pandas_frame(source):
            matrix = self._encode_typed_pandas(source)
        if matrix is None:
            return self._parse_and_encode(source)
        if len(matrix) >= LEAST_ROWS and (changes := self.drift.check(matrix)):
            ReadState(notes=list(changes.values())).warn()
        return matrix

    def check_offset(self, values: np.ndarray) -> None:
        """Unlike a missing input, a missing offset leaves nothing to predict from."""
        assert self.offset is not None
        if wrong := np.count_nonzero(~np.isfinite(values) | (values < (-np.inf if self.offset.is_raw else 0))):
            what = "missing or infinite" if self.offset.is_raw else "missing, infinite or below 0"
            raise InputError(f"The offset {self.offset.column!r} is {what} in {wrong:,} rows.")

    def encode_blocks(self, source: Any) -> Iterator[np.ndarray]:
        """What `encode` gives, in blocks of rows. Only a sparse matrix comes in several, to be never dense at once."""
        if not is_sparse_matrix(source):
            yield self.encode(source)
            return
        rows, step = as_csr(source), _BLOCK_VALUES // max(len(self.features), len(self.columns)) + 1
        yield from (self.encode(rows[start : start + step]) for start in range(0, rows.shape[0] or 1, step))

    @fork_safe
    def _parse_and_encode(self, source: Any) -> np.ndarray:
        reading = ReadState()
        matrix = self.encode_table(self.raw(source, reading), reading)
        if len(matrix) >= LEAST_ROWS:
            reading.note_changes(self.drift.check(matrix))
        reading.warn()
        return matrix

    def encode_table(self, table: pl.DataFrame, reading: ReadState) -> np.ndarray:
        return self.encode_with_terms(table, reading)[0]

    def encode_with_terms(self, table: pl.DataFrame, reading: ReadState) -> tuple[np.ndarray, tuple[Terms, ...]]:
        matrix, terms = self.matrix_and_terms(self.parse(table, reading), table.height)
        if self.history:
            reading.doubtful_rows.update(self.history.fill(matrix))
        return matrix, terms

    def _encode_typed_pandas(self, frame: Any) -> np.ndarray | None:
        """Skip polars where every input is already numbers, booleans or a category: it costs time for each column."""
        places = dict(zip(frame.columns.tolist(), enumerate(frame.dtypes.tolist()), strict=True))
        numbers, categories = {}, {}  # by feature: its place in the frame, or its column
        for feature, column in enumerate(self.inputs):
            place, dtype = places.get(column.name, (None, None))
            if isinstance(dtype, np.dtype) and dtype.kind in column.plain_dtypes:
                numbers[feature] = place
            elif column.levels and is_pandas_category(dtype):
                categories[feature] = column
            else:
                return None
        if len(places) < frame.shape[1]:  # two columns share a name
            return None
        matrix = np.empty((len(self.inputs), len(frame)))
        matrix[list(numbers)] = frame.take(list(numbers.values()), axis=1).to_numpy(np.float64).T
        for feature, column in categories.items():
            (matrix[feature],) = column.encode(pandas_category(column.name, frame[column.name].values))
        return matrix.T

    def raw(self, source: Any, reading: ReadState, also: tuple[str, ...] = ()) -> pl.DataFrame:
        """The source as a frame; columns without names get the schema's, by position."""
        array = as_array(source)
        if sparse := next((column for column in self.scored if isinstance(column, Sparse)), None):
            sparse.check(source := source if array is None else as_csr(array))
            return raw_table(source, reading, self.names.union(also))
        if is_sparse_matrix(source):
            self._check_width((rows := as_csr(source)).shape[-1])
            check_memory(16 * rows.shape[0] * rows.shape[1], f"A table of {rows.shape[0]:,} rows")
            array = rows.toarray()  # the model was trained on as many dense columns
        table = raw_table(source if array is None else array, reading, self.names.union(also) if also else self.names)
        nameless = self.positional or reading.options.header_row == 0
        if array is None and not (nameless and self.names.isdisjoint(table.columns)):
            return table
        self._check_width(table.width)
        columns = self.inputs if table.width == len(self.inputs) else self.columns
        return pl.DataFrame([values.alias(c.name) for values, c in zip(table, columns, strict=True)])

    def _check_width(self, width: int) -> None:
        if width not in (len(self.inputs), len(self.columns)):
            names = [column.name for column in self.columns]
            raise InputError(f"The rows have {width} columns, but the model takes {len(names)}: {listed(names)}.")

    def parse(self, table: pl.DataFrame | dict[str, Values], reading: ReadState) -> list[Values]:
        """The values of each input column, read as its kind."""
        given = table.to_dict() if isinstance(table, pl.DataFrame) else table
        names = find_columns([c.name for c in self.inputs], list(given), "the model needs it", self.names)
        return [column.parse(given[name], reading) for column, name in zip(self.inputs, names, strict=True)]

    def matrix_and_terms(
        self, parsed: Iterable[Values], height: int, compact: bool = False
    ) -> tuple[np.ndarray, tuple[Terms, ...]]:
        """`compact` gives float32, unless that would merge values that bins can tell apart."""
        size = 4 if compact and not self.slots else 8
        check_memory(
            size * height * len(self.features), f"A table of {height:,} rows and {len(self.features):,} features"
        )
        matrix = np.zeros((len(self.features), height), f"f{size}")
        terms: list[Terms] = []
        for column, values in zip(self.inputs, parsed, strict=True):
            for position, feature in zip(self.features_of[column.name], column.encode(values), strict=False):
                if matrix.itemsize == 4 and not _survives_float32(feature):
                    matrix = matrix.astype(np.float64)
                matrix[position] = feature
            terms += column.terms(values) if isinstance(column, Scored) else ()
        self.fill_slots(matrix.T, terms)
        return matrix.T, tuple(terms)

    def fill_slots(self, matrix: np.ndarray, terms: Sequence[Terms]) -> None:
        """Write the scores of these rows' terms.

        Without scorers, a column's first slot gets a checksum, so that rows are equal only if their terms are.
        """
        for at, (bag, features, is_linear) in enumerate(self.slots):
            slots = matrix[:, features.start : features.stop]
            slots[:] = 0
            if self.scorers:
                scores = self.scorers[at].score(terms[bag])
                slots[:, : scores.shape[1]] = scores
            elif is_linear and terms[bag].parts is None:
                slots[:, 0] = terms[bag].checksums()

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(column.name for column in self.columns)

    def describe(self) -> list[str]:
        """One line for each kind of column."""
        groups: dict[str, list[str]] = {}
        for column in sorted(self.columns, key=lambda column: bool(column.reason)):
            heading = f"Left out ({column.reason})" if column.reason else f"{column.kind.title()} columns"
            groups.setdefault(heading, []).append(column.name)
        return [f"{heading}: {listed(names, 12)}" for heading, names in groups.items()]

    def to_dict(self) -> dict[str, Any]:
        columns: list[dict[str, Any]] = []
        for is_plain, run in groupby(self.columns, lambda column: isinstance(column, Number) and column.is_plain):
            if is_plain:  # a table may have thousands, which load far faster as one list
                columns.append({"kind": Number.kind, "names": [column.name for column in run]})
            else:
                columns += (
                    {"kind": c.kind} | validator(type(c)).dump_python(c, mode="json", exclude_defaults=True)
                    for c in run
                )
        scorers = [vars(each) for each in self.scorers]
        stored = {"columns": columns, "positional": self.positional, "usual": self.usual, "scorers": scorers}
        return stored | {"history": self.history and self.history.to_dict(), "offset": self.offset}

    @staticmethod
    def from_dict(stored: Any) -> Schema:
        """The inverse of to_dict; raises ValueError for anything that to_dict cannot have written."""
        if unknown := {column["kind"] for column in stored["columns"]} - KINDS.keys():
            raise ValueError(f"a column has the unknown kind {unknown.pop()!r}")
        columns = tuple(column for each in stored["columns"] for column in _stored_columns(each))
        usual = None if stored.get("usual") is None else np.asarray(stored["usual"], np.float64)
        schema = Schema(columns, bool(stored.get("positional")), usual)
        if stored.get("history"):
            schema = replace(schema, history=History.from_dict(stored["history"], schema.width))
        if stored.get("offset"):
            schema = replace(schema, offset=Offset(*stored["offset"]))
            if stored["offset"][0] not in schema.features_of:
                raise ValueError("the offset is not one of the inputs")
        shape = len(schema.inputs), len(Usual._fields)
        if usual is not None and (usual.shape != shape or not (abs(usual[:, 0] - 0.5) <= 0.5).all()):
            raise ValueError("the usual values do not fit the columns")
        if len(schema.names) != len(columns):
            raise ValueError("two columns have one name")
        if not stored.get("scorers"):
            return schema
        scorers = zip(stored["scorers"], schema.slots, strict=True)
        return replace(schema, scorers=tuple(Scorer.from_dict(each, len(slots.features)) for each, slots in scorers))


def _stored_columns(stored: dict[str, Any]) -> Iterable[Column]:
    if "names" in stored:
        return map(Number.plain, validator(list[str]).validate_python(stored["names"]))
    column = validator(KINDS[stored["kind"]]).validate_python(stored)
    if bool(column.reason) == bool(column.feature_names):
        raise ValueError(f"column {column.name!r} lacks the features of its kind")
    return [column]


def _survives_float32(values: np.ndarray) -> bool:
    """Whether all are in its range, and a sample keeps its distinct values, or far more than there are bins."""
    sample = np.unique(values[:: len(values) // 20_000 + 1])
    peak = max(abs(float(extreme.reduce(values))) for extreme in (np.fmin, np.fmax))
    return not peak > 1e38 and len(np.unique(sample.astype(np.float32))) >= min(len(sample), 4096)
