"""From a path to batches of raw rows: through compression, archives and folders to the reader of the format."""

import csv
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from compression.zstd import ZstdError
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from gbmtune.data.io.formats import reader_for
from gbmtune.data.io.formats.base import TableFile
from gbmtune.data.limits import check_memory
from gbmtune.data.names import listed
from gbmtune.data.read_options import ReadState
from gbmtune.errors import InputError

_CELL_BYTES = 40  # beside a cell's text: 16 to hold it, and then its typed value and its features
_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".pq", ".arrow", ".feather", ".jsonl", ".ndjson", ".xlsx", ".xls"}
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_DAMAGE = (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, csv.Error)


def read_whole(path: Path, reading: ReadState) -> pl.DataFrame:
    return pl.concat(list(read_batches(path, reading, whole=True)), how="diagonal_relaxed", rechunk=False)


def read_batches(path: Path, reading: ReadState, whole: bool = False) -> Iterator[pl.DataFrame]:
    """At least one batch. Text formats give text cells, so that nothing is inferred from a batch."""
    import xopen

    path = path.expanduser()
    # Which libraries xopen decompresses with depends on the platform. A zip's password gives a RuntimeError.
    own = [getattr(xopen, name, None) for name in ("isal_zlib", "zlib_ng")]
    damage = (
        *_DAMAGE,
        *(each.error for each in own if each),
        ZstdError,
        pl.exceptions.PolarsError,
        RuntimeError,
    )
    try:
        held = 0
        for batch, share in _read_path(path, reading, whole):
            if whole:  # a compressed file does not tell its size, so that is judged by the share read so far
                held += _CELL_BYTES * batch.height * batch.width + int(batch.estimated_size())
                check_memory(held / share - held / 2, f"Reading {path.name}")
            yield batch
    except FileNotFoundError:
        raise InputError(f"There is no file {str(path)!r}.") from None
    except damage as error:
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0][:200]
        raise InputError(f"Cannot read {str(path)!r} as a table: {cause}.") from None


def _read_path(path: Path, reading: ReadState, whole: bool) -> Iterator[tuple[pl.DataFrame, float]]:
    """Each batch, with the share of the file that has been read, or 1 if that is not known."""
    if path.is_dir():
        files = {file.relative_to(path): partial(file.open, "rb") for file in path.rglob("*") if file.is_file()}
        yield from ((batch, 1.0) for batch in _read_parts(path, files, reading, whole))
        return
    # By its descriptor, since xopen would trust a name, and browsers unpack table.csv.gz without renaming it.
    with path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as file:
        size = path.stat().st_size if path.is_file() else 0
        for batch in _read_file(path, file, reading, whole, on_disk=size > 0):
            yield batch, (size and file.tell() / size) or 1.0


def _read_file(path: Path, file: Any, reading: ReadState, whole: bool, on_disk: bool = False) -> Iterator[pl.DataFrame]:
    from xopen import xopen

    stream: Any = xopen(file, "rb", threads=0)
    table = TableFile(path, file if stream is file else io.BufferedReader(stream), on_disk and stream is file, whole)
    start = table.stream.peek(262)
    if start[257:263] in (b"ustar ", b"ustar\0"):
        with tarfile.open(fileobj=table.stream, mode="r:") as tar:
            yield from _read_parts(
                path, {Path(m.name): partial(tar.extractfile, m) for m in tar if m.isfile()}, reading, whole
            )
        return
    if start.startswith(b"PK\x03\x04"):
        content = io.BytesIO(table.content())
        if zipfile.is_zipfile(content) and {"[Content_Types].xml", "mimetype"}.isdisjoint(
            (archive := zipfile.ZipFile(content)).namelist()
        ):
            files = {Path(m.filename): partial(archive.open, m) for m in archive.filelist if not m.is_dir()}
            yield from _read_parts(path, files, reading, whole)
            return
        table = table._replace(stream=io.BufferedReader(io.BytesIO(content.getvalue())))  # a workbook is a zip too
    yield from reader_for(table)(table, reading)


def _read_parts(
    folder: Path, files: Mapping[Path, Callable[[], Any]], reading: ReadState, whole: bool
) -> Iterator[pl.DataFrame]:
    """The one table in a folder or an archive. It may come in parts, as Spark, Dask and pyarrow write them."""
    names = [name for name in files if not any(part.startswith((".", "_")) for part in name.parts)]
    names = [name for name in names if _TABLE_SUFFIXES.intersection(s.lower() for s in name.suffixes)] or names
    # Parts differ only in a number or a UUID. Parquet files may have any names, but test rows must not be mixed in.
    patterns = {re.sub(r"[0-9a-f]{8}[0-9a-f-]{24,}|[0-9]+", "#", name.name) for name in names}
    is_parquet = {name.suffix for name in names} == {".parquet"} and not any("test" in name.name for name in names)
    if len(patterns) != 1 and not is_parquet:
        held = f"several files ({listed(sorted(map(str, names)))}). Name the one" if names else "no file. Name one"
        raise InputError(f"{folder.name!r} holds {held} that has the table.")
    columns = None
    for name in sorted(names, key=lambda name: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), str(name))):
        # A folder named year=2024 holds the value of a column that its files lack.
        keys = [map(unquote, part.split("=", 1)) for part in name.parts[:-1] if "=" in part]
        values = {key: pl.lit(None if value == _NO_VALUE else value, pl.String) for key, value in keys}
        with files[name]() as file:
            for batch in _read_file(folder / name, file, reading, whole):
                batch = batch.with_columns(**{key: value for key, value in values.items() if key not in batch.columns})
                if differing := set(columns := columns or batch.columns) ^ set(batch.columns):
                    raise InputError(f"The parts of {folder.name!r} differ in the columns {listed(sorted(differing))}.")
                yield batch.select(batch[name] for name in columns)
