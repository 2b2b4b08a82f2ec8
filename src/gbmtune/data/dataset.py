"""Labelled rows as the arrays that the engine trains on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.forked import fork_safe
from gbmtune.data.io.sources import check_length
from gbmtune.data.io.values import as_series
from gbmtune.data.kinds.number import Number
from gbmtune.data.names import find_columns
from gbmtune.data.parse.coded import uncoded
from gbmtune.data.parse.text import as_text, missing_words
from gbmtune.data.read_options import ReadOptions, ReadState
from gbmtune.data.schema import Schema
from gbmtune.data.series.lags import SCALE
from gbmtune.data.target import Target
from gbmtune.data.terms import Terms
from gbmtune.errors import InputError


@dataclass(frozen=True)
class Dataset:
    """A subset shares the encoded table with the whole, and holds only the indexes of its rows."""

    schema: Schema
    target: Target
    encoded: Array  # [the table's rows, features], as from Schema.encode
    y: Array  # float64; the class index for classes
    weights: Array | None = None
    groups: Array | None = None  # a code for each row's group: the user's or, without one, the row's copies
    order: Array | None = None  # the rank of each row's time; equal times have equal ranks
    rows: Array | None = None  # indexes into `encoded`; None for all of it
    terms: tuple[Terms, ...] = ()  # of the schema's scored columns, for the rows of `encoded`
    sources: Array | None = None  # for each row of `encoded`, the table's row, where a forecast samples one many times

    def __len__(self) -> int:
        return len(self.y)

    def take(self, indexes: Array) -> Dataset:
        optional = (None if part is None else part[indexes] for part in (self.weights, self.groups, self.order))
        weights, groups, order = optional
        rows = indexes if self.rows is None else self.rows[indexes]
        return replace(self, y=self.y[indexes], weights=weights, groups=groups, order=order, rows=rows)

    def scored_by(self, schema: Schema) -> Dataset:
        """These rows as a model with this schema reads them: with its scores of their text, if they have any."""
        if not schema.slots or schema.scorers is self.schema.scorers:
            return self
        encoded = np.array(self.encoded, order="F")
        matrix = encoded if self.rows is None else self.matrix
        schema.fill_slots(matrix, [each.take(self.rows) for each in self.terms])
        if self.rows is not None:
            encoded[self.rows] = matrix
        return replace(self, schema=schema, encoded=encoded)

    def take_parts(self, parts: Sequence[Dataset]) -> Dataset:
        """The rows of these subsets, one after another. Each keeps the scores of text that its own fold gave it."""
        rows: list[Any] = [part.rows for part in parts]
        joined = self.take(np.concatenate(rows))
        if self.schema.slots:
            joined = replace(joined, encoded=np.array(self.encoded, order="F"))
            for part in parts:
                joined.encoded[part.rows] = part.matrix
        return joined

    @property
    def table_rows(self) -> int:
        """How many rows of the table these are."""
        if self.sources is None:
            return len(self)
        return int(np.count_nonzero(np.bincount(self.sources if self.rows is None else self.sources[self.rows])))

    @property
    def scales(self) -> Array | None:
        """In a forecast, the usual change of each row's series."""
        history = self.schema.history
        return self.column(self.schema.features_of[history.name][SCALE]) if history else None

    @property
    def matrix(self) -> Array:
        """These rows' features. A subset copies them on each call."""
        if self.rows is None:
            return self.encoded
        return self.encoded.T.take(self.rows, axis=1).T if self.encoded.flags.f_contiguous else self.encoded[self.rows]

    def column(self, feature: int) -> Array:
        values = self.encoded[:, feature]
        return values if self.rows is None else values[self.rows]

    def units(self) -> Array:
        """A code from 0 for what a split must not divide: each group or, without groups, each row."""
        return np.arange(len(self)) if self.groups is None else np.unique(self.groups, return_inverse=True)[1]


@fork_safe
def dataset_for(
    schema: Schema,
    target: Target,
    rows: Any,
    weight: str | None = None,
    y: Any = None,
    weights: Any = None,
    read_options: ReadOptions | None = None,
    group: str | None = None,
) -> Dataset:
    """New labelled rows under a stored schema. They need not have the `group` column."""
    reading, groups = ReadState(read_options or ReadOptions()), None
    terms: tuple[Terms, ...] = ()
    if y is not None and (weight is None or weights is not None) and isinstance(rows, np.ndarray) and not schema.slots:
        matrix = schema.encode(rows)
    else:
        table = schema.raw(rows, reading, (target.name, weight or target.name, group or target.name))
        if group in table.columns:
            groups = group_codes(table[group])
        matrix, terms = schema.encode_with_terms(table, reading)
        if y is None:
            y = table[find_columns([target.name], table.columns, "the target", schema.names)[0]]
        if weights is None and weight is not None:
            weights = table[find_columns([weight], table.columns, "the weight", schema.names)[0]]
    labels = as_series(target.name, y)
    check_length(labels, len(matrix), "target")
    weights = parse_weights(weights, len(matrix), reading)
    dataset = Dataset(schema, target, matrix, target.encode(labels, reading), weights, groups, terms=terms)
    dataset = without_unusable_rows(dataset)
    reading.warn()
    return dataset


def group_codes(groups: pl.Series) -> Array:
    """A code from 0 for each row's group. A row without a group forms a group by itself."""
    text = as_text(groups).str.strip_chars()
    text = text.replace(list(missing_words(text.drop_nulls().unique())), None)
    codes = text.rank("dense").fill_null(0).to_numpy().astype(np.int64) - 1
    alone = codes < 0
    codes[alone] = codes.max(initial=-1) + 1 + np.arange(alone.sum())
    return codes


def parse_weights(source: Any, rows: int, reading: ReadState) -> Array | None:
    if source is None:
        return None
    values = source if isinstance(source, pl.Series) else as_series("weight", source)
    check_length(values, rows, "weight")
    weights = uncoded(Number(values.name).parse(values, reading)).cast(pl.Float64).to_numpy()
    # Sums and squares of extreme weights would overflow or vanish. Dividing by a power of two loses no digit.
    exponent = int(np.frexp(np.abs(weights).max(initial=0, where=np.isfinite(weights)))[1])
    return np.ldexp(weights, -exponent) if abs(exponent) > 50 else weights


def usable_rows(target: Target, y: Array, weights: Array | None) -> Array:
    """A mask of the rows with a target and a weight above 0. No other row may shape a bin, a score or an interval."""
    usable = ~np.isnan(y)
    if not usable.any():
        raise InputError(f"No row has a value for the target {target.name!r}.")
    if weights is None:
        return usable
    if (bad := usable & (~np.isfinite(weights) | (weights < 0))).any():
        found = "missing" if np.isnan(value := weights[bad.argmax()]) else value
        raise InputError(f"Weights must be finite and not negative, but {bad.sum():,} are not: the first is {found}.")
    if not (usable := usable & (weights > 0)).any():
        raise InputError("Every weight is zero, so there is nothing to learn from.")
    return usable


def without_unusable_rows(dataset: Dataset) -> Dataset:
    usable = usable_rows(dataset.target, dataset.y, dataset.weights)
    return dataset if usable.all() else dataset.take(np.flatnonzero(usable))
