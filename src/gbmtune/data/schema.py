"""The schema that a model stores: what each input column is, and how rows become a matrix of features."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from gbmtune.data.columns import Column
from gbmtune.data.drift import LEAST_ROWS, DriftCheck, Usual
from gbmtune.data.few_rows import encode_few_rows
from gbmtune.data.forked import fork_safe
from gbmtune.data.io.sources import as_array, as_floats, is_pandas_frame, raw_table
from gbmtune.data.io.values import is_pandas_category, pandas_category
from gbmtune.data.kinds import KINDS
from gbmtune.data.limits import check_memory
from gbmtune.data.names import find_columns, listed
from gbmtune.data.parse.coded import Values
from gbmtune.data.read_options import ReadState
from gbmtune.errors import InputError

# Converts a dataclass to and from plain JSON values, and checks the types of its fields.
validator: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class Feature(NamedTuple):
    name: str
    column: str
    levels: int  # 0 for a numeric feature; otherwise its values are the codes 0 .. levels - 1


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]  # every candidate input, the ignored ones included
    positional: bool = False  # learned from an array, so the names are ours and not the user's
    usual: tuple[Usual, ...] = ()  # for each input

    @cached_property
    def inputs(self) -> tuple[Column, ...]:
        """The columns that a prediction needs."""
        return tuple(column for column in self.columns if column.feature_names)

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        return tuple(Feature(name, c.name, c.unordered_levels) for c in self.inputs for name in c.feature_names)

    @cached_property
    def features_of(self) -> dict[str, list[int]]:
        """The positions of each input column's features."""
        found: dict[str, list[int]] = {}
        for index, feature in enumerate(self.features):
            found.setdefault(feature.column, []).append(index)
        return found

    @cached_property
    def _plain_width(self) -> int:
        """The width of an array of numbers that is its own encoding, or -1."""
        return len(self.inputs) if all("f" in column.plain_dtypes for column in self.inputs) else -1

    @cached_property
    def drift(self) -> DriftCheck:
        return DriftCheck(self.inputs, self.usual)

    def encode(self, source: Any) -> np.ndarray:
        """Raw rows as a float matrix [rows, features], where NaN is missing. It may be the caller's own array.

        Warns of values that cannot be read, and of columns that are unlike those of the training rows.
        """
        if type(source) is np.ndarray and source.shape[1:] == (self._plain_width,):
            matrix = as_floats(source)
        elif (matrix := encode_few_rows(self.inputs, source)) is None and is_pandas_frame(source):
            matrix = self._encode_typed_pandas(source)
        if matrix is None:
            return self._parse_and_encode(source)
        if len(matrix) >= LEAST_ROWS and (changes := self.drift.check(matrix)):
            ReadState(notes=list(changes.values())).warn()
        return matrix

    @fork_safe
    def _parse_and_encode(self, source: Any) -> np.ndarray:
        reading = ReadState()
        matrix = self.encode_table(self.raw(source, reading), reading)
        if len(matrix) >= LEAST_ROWS:
            reading.note_changes(self.drift.check(matrix))
        reading.warn()
        return matrix

    def encode_table(self, table: pl.DataFrame, reading: ReadState) -> np.ndarray:
        return self.matrix(self.parse(table, reading), table.height)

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
        table = raw_table(source if array is None else array, reading, self.names.union(also) if also else self.names)
        nameless = self.positional or reading.options.header_row == 0
        if array is None and not (nameless and self.names.isdisjoint(table.columns)):
            return table
        for columns in (self.inputs, self.columns):
            if table.width == len(columns):
                return pl.DataFrame([values.alias(c.name) for values, c in zip(table, columns, strict=True)])
        names = [column.name for column in self.columns]
        raise InputError(f"The rows have {table.width} columns, but the model takes {len(names)}: {listed(names)}.")

    def parse(self, table: pl.DataFrame | dict[str, Values], reading: ReadState) -> list[Values]:
        """The values of each input column, read as its kind."""
        given = table.to_dict() if isinstance(table, pl.DataFrame) else table
        names = find_columns([c.name for c in self.inputs], list(given), "the model needs it", self.names)
        return [column.parse(given[name], reading) for column, name in zip(self.inputs, names, strict=True)]

    def matrix(self, parsed: Iterable[Values], height: int) -> np.ndarray:
        check_memory(8 * height * len(self.features), f"A table of {height:,} rows and {len(self.features):,} features")
        matrix = np.empty((len(self.features), height))
        features = (f for column, values in zip(self.inputs, parsed, strict=True) for f in column.encode(values))
        for position, feature in enumerate(features):
            matrix[position] = feature
        return matrix.T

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
        columns = [
            {"kind": column.kind} | validator(type(column)).dump_python(column, mode="json", exclude_defaults=True)
            for column in self.columns
        ]
        return {"columns": columns, "positional": self.positional, "usual": [list(each) for each in self.usual]}

    @staticmethod
    def from_dict(stored: Any) -> "Schema":
        """The inverse of to_dict; raises ValueError for anything that to_dict cannot have written."""
        if unknown := {column["kind"] for column in stored["columns"]} - KINDS.keys():
            raise ValueError(f"a column has the unknown kind {unknown.pop()!r}")
        columns = tuple(validator(KINDS[column["kind"]]).validate_python(column) for column in stored["columns"])
        usual = tuple(Usual(*map(float, each)) for each in stored.get("usual", ()))
        schema = Schema(columns, bool(stored.get("positional")), usual)
        if len(usual) not in (0, len(schema.inputs)) or not all(0 <= each.known <= 1 for each in usual):
            raise ValueError("the usual values do not fit the columns")
        if len(schema.names) != len(columns) or any(bool(c.reason) == bool(c.feature_names) for c in columns):
            raise ValueError("two columns have one name, or one lacks the features of its kind")
        return schema
