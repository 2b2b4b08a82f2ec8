"""Output: joining its columns, and writing batches of rows to a file or to standard output."""

import os
import re
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl

from gbmtune.data.names import unused_name
from gbmtune.errors import InputError
from gbmtune.formatting import printable

_UNWRITTEN = (".xlsx", ".xls", ".json", ".arrow", ".feather", ".zip", ".db", ".sqlite", ".gbm")
_COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")
_TEXT = (pl.String, pl.Categorical, pl.Enum)
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_HARMLESS = r"^\s*[+-]?[0-9.,]*([eE][+-]?[0-9]+)?$"


def hstack_unique(left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
    """The columns of both. Where two share a name, the left one keeps it and the right one gains an underscore."""
    taken, added = set(left.columns), []
    for values in right:
        added.append(values.alias(unused_name(values.name, taken)))
        taken.add(added[-1].name)
    return left.hstack(added) if left.width else pl.DataFrame(added)


def write_batches(batches: Iterable[pl.DataFrame], path: Path | None) -> None:
    """The suffix picks the format. If anything fails, a file already at `path` is left as it was."""
    from xopen import xopen

    name = path.name.lower() if path else ""
    compression = Path(name).suffix if name.endswith(_COMPRESSIONS) else ""
    suffix = Path(name.removesuffix(compression)).suffix
    if suffix in _UNWRITTEN:
        raise InputError(f"Cannot write {suffix} files. Name a .csv, .tsv, .parquet or .jsonl file.")
    try:
        with replacing(path) if path else nullcontext(sys.stdout.buffer) as file:
            with xopen(file, "wb", threads=0, format=compression[1:]) if compression else nullcontext(file) as stream:
                _write(map(_escaped, batches) if file.isatty() else iter(batches), suffix, stream)
            file.flush()
    except BrokenPipeError:  # as under `| head`: the reader has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (OSError, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"Cannot write {repr(str(path)) if path else 'the output'}: {cause}.") from None


def _write(batches: Iterator[pl.DataFrame], suffix: str, stream: Any) -> None:
    if suffix == ".parquet":
        import pyarrow.parquet

        first = next(batches).to_arrow()
        with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
            for table in chain([first], (batch.to_arrow() for batch in batches)):
                try:
                    writer.write_table(table.cast(first.schema))
                except ValueError, NotImplementedError:
                    raise InputError("A kept column changes its type, which Parquet cannot hold. Write CSV.") from None
        return
    for number, batch in enumerate(batches):
        if suffix in (".jsonl", ".ndjson"):
            text = batch.write_ndjson()
        else:
            text = _inert_table(batch).write_csv(include_header=not number, separator="\t" if suffix == ".tsv" else ",")
        stream.write(text.encode())


def _escaped(table: pl.DataFrame) -> pl.DataFrame:
    """With control characters spelled out, since a terminal would obey them."""
    columns = [
        pl.Series([cell and printable(cell) for cell in c], dtype=pl.String) if c.dtype in _TEXT else c for c in table
    ]
    return pl.DataFrame([column.alias(printable(name)) for name, column in zip(table.columns, columns, strict=True)])


def _inert_table(table: pl.DataFrame) -> pl.DataFrame:
    names = _inert(pl.Series(table.columns, dtype=pl.String))
    columns = [_inert(c.cast(pl.String)) if c.dtype in _TEXT else c for c in table]
    return pl.DataFrame([column.alias(name) for name, column in zip(names, columns, strict=True)])


def _inert(text: pl.Series) -> pl.Series:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    risky = (text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS)).fill_null(False)
    return ("'" + text).zip_with(risky, text) if risky.any() else text


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole."""
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced by a file
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    with suppress(OSError), path.with_name(re.sub("-(wal|shm|journal)$", "", path.name)).open("rb") as existing:
        if existing.read(15) == b"SQLite format 3":
            raise InputError(f"{path.name!r} belongs to a database, which would be lost. Name another file.")
    unfinished = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with unfinished.open("wb") as file:
            if path.exists():
                unfinished.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
