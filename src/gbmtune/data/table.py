"""Whole tables: typed for the user to look at, or raw for training."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gbmtune.data.io.files import read_batches
from gbmtune.data.io.header import is_empty
from gbmtune.data.io.sources import check_length, is_pandas_frame, pandas_columns, raw_table
from gbmtune.data.io.values import as_series
from gbmtune.data.kinds import detect_kind
from gbmtune.data.names import UNNAMED, find_columns, safe_name, unused_name
from gbmtune.data.parse.coded import Coded, Values
from gbmtune.data.parse.text import as_coded, as_text, is_true_false, missing_words, tidy
from gbmtune.data.read_options import ReadOptions, ReadState
from gbmtune.data.schema import Schema
from gbmtune.errors import InputError, unknown_option


def read_table(path: str | os.PathLike[str], **read_options: Any) -> pl.DataFrame:
    """Read a CSV, TSV, Parquet, Arrow, Excel or JSON Lines file. The options are the fields of ReadOptions."""
    known = [field.name for field in fields(ReadOptions)]
    for name in read_options:
        if name not in known:
            raise InputError(unknown_option(name, known))
    return as_table(path, ReadOptions(**read_options))


def as_table(source: Any, read_options: ReadOptions | None = None, wanted: tuple[str, ...] = ()) -> pl.DataFrame:
    """Type a path, frame, array or records. No value is lost: a column with stray words stays text."""
    reading = ReadState(read_options or ReadOptions())
    table = filled_table(source, reading, wanted)
    table = pl.DataFrame([_typed(c, reading) if c.dtype == pl.String and c.count() else c for c in table])
    reading.warn()
    return table


def filled_table(source: Any, reading: ReadState, wanted: tuple[str, ...] = ()) -> pl.DataFrame:
    """The raw table, without the empty rows and unnamed empty columns that spreadsheets leave."""
    table = raw_table(source, reading, wanted)
    if not reading.untyped:
        return table
    if (empty := is_empty(table)).any():
        table = table.filter(~empty)
    return pl.DataFrame([c for c in table if not (c.name.startswith(UNNAMED) and is_empty(c.to_frame()).all())])


def filled_columns(source: Any, reading: ReadState, wanted: tuple[str, ...] = ()) -> dict[str, Values]:
    """The columns of `filled_table`, except that pandas categories stay coded."""
    if not is_pandas_frame(source):
        return {values.name: values for values in filled_table(source, reading, wanted)}
    columns = pandas_columns(source, reading, wanted)
    reading.table = pl.DataFrame(
        [c for c in columns.values() if not isinstance(c, Coded) and c.dtype == pl.String] or None
    )
    return columns


def with_target(
    rows: Any, y: Any, options: ReadOptions, wanted: tuple[str, ...], name: str | None = None
) -> tuple[pl.DataFrame, str]:
    """The rows with these targets as a column, and its name: `name`, or one that takes the place of no input."""
    is_file = isinstance(rows, str | os.PathLike)
    table = as_table(rows, options, wanted) if is_file else raw_table(rows, ReadState(options), wanted)
    if is_pandas_frame(rows):  # an Enum has an order, which these categories lack
        unordered = [at for at, dtype in enumerate(rows.dtypes) if getattr(dtype, "ordered", None) is False]
        table = table.with_columns(table[:, at].cast(pl.String).cast(pl.Categorical) for at in unordered)
    targets = as_series(name or safe_name(str(getattr(y, "name", None) or "target")), y)
    check_length(targets, table.height, "target")
    # A Series that is still in its frame is the target there too. One made from a column only has that column's name.
    if name is None and targets.name in table.columns and not targets.equals(table[targets.name]):
        targets = targets.alias(unused_name(targets.name, table.columns))
    return table.with_columns(targets), targets.name


def _typed(text: pl.Series, reading: ReadState) -> pl.Series:
    column, detected, strays = detect_kind(text, reading)
    parsed = text if isinstance(detected, Coded) else detected
    if len(strays):
        return as_text(parsed).fill_null(text.set(~text.is_in(strays.implode()).fill_null(False), None))
    if column.kind == "number":
        return parsed
    if column.kind == "date":
        return parsed.cast(pl.Date) if (parsed == parsed.dt.truncate("1d")).all() else parsed
    if column.kind == "text":
        return parsed
    spellings = as_coded(detected if column.kind == "category" else text).spellings
    if column.kind == "boolean" and is_true_false(spellings):
        return parsed  # yes and no stay words: they may be labels, which must come back as written
    tidied = {spelling: tidy(spelling) for spelling in spellings if spelling}
    missing = set() if set(tidied.values()) == {"NA"} else missing_words(spellings)
    changes = {old: None if new in missing else new for old, new in tidied.items() if new != old or new in missing}
    return text.replace({"": None} | changes)


def encoded_batches(
    path: Path, schema: Schema, keep: Sequence[str], reading: ReadState
) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
    """For each batch: the columns to keep, untouched, and the model's inputs, read under the file's options."""
    counts, reading.wanted = [], schema.names
    for batch in read_batches(path, reading):
        kept = pl.DataFrame([batch[name] for name in find_columns([*dict.fromkeys(keep)], batch.columns, "to keep")])
        matrix = schema.encode_table(schema.raw(batch, reading), reading)
        counts.append(schema.drift.count(matrix))
        yield kept, matrix
    reading.note_changes(schema.drift.warnings(np.sum(counts, axis=0)))
