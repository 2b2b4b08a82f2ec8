"""A file to predict, one batch at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from gbmtune.data.files import read_batches
from gbmtune.data.names import find_columns
from gbmtune.data.reading import Reading
from gbmtune.data.schema import Schema


def encoded_batches(
    path: Path, schema: Schema, keep: Sequence[str], reading: Reading
) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
    """For each batch: the columns to keep, untouched, and the model's inputs, read under the file's options."""
    for batch in read_batches(path, reading):
        kept = pl.DataFrame([batch[name] for name in find_columns([*dict.fromkeys(keep)], batch.columns, "to keep")])
        yield kept, schema.encode_table(schema.raw(batch, reading), reading)
