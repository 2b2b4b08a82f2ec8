"""A file to predict, one batch at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from gbmtune.data.coded import uncoded
from gbmtune.data.files import read_batches
from gbmtune.data.names import find_columns
from gbmtune.data.reading import Reading
from gbmtune.data.schema import Schema


def parsed_batches(
    path: Path, schema: Schema, keep: Sequence[str], reading: Reading
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """For each batch: the columns to keep, untouched, and the model's inputs, read under the file's options."""
    for batch in read_batches(path, reading):
        kept = pl.DataFrame([batch[name] for name in find_columns([*dict.fromkeys(keep)], batch.columns, "to keep")])
        parsed = schema.parse(schema.raw(batch, reading), reading)
        inputs = {column.name: uncoded(values) for column, values in zip(schema.inputs, parsed, strict=True)}
        yield kept, pl.DataFrame(inputs) if inputs else batch


def beside(left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
    """The columns of both. Where two share a name, the left one keeps it and the right one gains an underscore."""
    columns = left.to_dict()
    for values in right:
        name = values.name
        while name in columns:
            name += "_"
        columns[name] = values
    return pl.DataFrame(columns)
