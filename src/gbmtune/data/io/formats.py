"""The file formats. A new one is a function that gives batches of raw rows, and a branch in `_read_by_format`."""

import bz2
import csv
import gzip
import io
import lzma
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from gbmtune.data.io.delimited import read_delimited, text_blocks
from gbmtune.data.io.header import HEAD_ROWS, find_header, without_footer
from gbmtune.data.limits import check_memory, check_width
from gbmtune.data.names import listed
from gbmtune.data.read_options import ReadState
from gbmtune.errors import InputError

_BATCH_CELLS = 4_000_000
_GROWTH = 4  # bytes of memory for a byte of text, once it is cells and then typed values
_COMPRESSED = {b"\x1f\x8b": gzip, b"BZh9": bz2, b"\xfd7zXZ": lzma}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, csv.Error, pl.exceptions.PolarsError)


def read_whole(path: Path, reading: ReadState) -> pl.DataFrame:
    batches = []
    for batch in read_batches(path, reading, whole=True):
        batches.append(batch)
        # A compressed file does not tell its size. Typing the rows takes as much again as holding them.
        check_memory(sum(held.estimated_size() for held in batches), f"Reading {path.name}")
    return pl.concat(batches, how="diagonal_relaxed", rechunk=False)


def read_batches(path: Path, reading: ReadState, whole: bool = False) -> Iterator[pl.DataFrame]:
    """At least one batch. Text formats give text cells, so that nothing is inferred from a batch."""
    path = path.expanduser()
    try:
        with path.open("rb") as file:
            yield from _read_by_format(path, file, reading, whole)
    except FileNotFoundError:
        raise InputError(f"There is no file {str(path)!r}.") from None
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot read {str(path)!r} as a table: {cause}.") from None


def _read_by_format(path: Path, file: io.BufferedReader, reading: ReadState, whole: bool) -> Iterable[pl.DataFrame]:
    start = file.peek(8)
    if start.startswith((b"PAR1", b"ARROW1")):
        return _columnar((pl.scan_parquet if start.startswith(b"PAR1") else pl.scan_ipc)(path, glob=False), path, whole)
    if start.startswith(b"\xff\xff\xff\xff"):
        return [pl.read_ipc_stream(file.read())]
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return without_footer([_sheet(file.read(), reading)], reading)
    check_memory(whole * _GROWTH * path.stat().st_size, f"Reading {path.name}")
    stream = next((module.open(file) for magic, module in _COMPRESSED.items() if start.startswith(magic)), file)
    if {".json", ".jsonl", ".ndjson"}.intersection(suffix.lower() for suffix in path.suffixes[-2:]):
        return _json(text_blocks(stream, reading))
    return without_footer(read_delimited(stream, reading), reading)


def _columnar(rows: pl.LazyFrame, path: Path, whole: bool) -> Iterator[pl.DataFrame]:
    width, height = len(rows.collect_schema()), rows.select(pl.len()).collect().item()
    check_width(width)
    if whole:
        check_memory(8 * width * height, f"Reading {path.name}")
    step = max(height if whole else _BATCH_CELLS // max(width, 1), 1)
    for start in range(0, max(height, 1), step):
        yield rows.slice(start, step).collect()


def _json(blocks: Iterator[bytes]) -> Iterator[pl.DataFrame]:
    known = None
    for block in blocks:
        if known is None and block.lstrip().startswith(b"["):
            yield pl.read_json(block + b"".join(blocks), infer_schema_length=None)
            return
        if block.strip():
            batch = pl.read_ndjson(block, infer_schema_length=None)
            # Writers leave out keys whose value is null, so a batch may lack a column that earlier ones had.
            batch = batch if known is None else pl.concat([known, batch], how="diagonal_relaxed")
            known = pl.DataFrame(schema=dict.fromkeys(batch.columns, pl.Null))
            yield batch
    if known is None:
        raise InputError("The file is empty.")


def _sheet(content: bytes, reading: ReadState) -> pl.DataFrame:
    """A worksheet as text cells, to be read by the same rules as the CSV file that it could be saved as."""
    import fastexcel

    try:
        book = fastexcel.read_excel(content)
        name = reading.options.sheet
        if name is None:
            sheets = [book.load_sheet(name, header_row=None, n_rows=0) for name in book.sheet_names]
            tables = [s.name for s in sheets if s.visible == "visible" and s.width > 1 and s.total_height > 1]
            name = (tables or book.sheet_names)[0]
            if len(tables) > 1:
                reading.notes.append(f"Read sheet {name!r}, not {listed(tables[1:])}; --sheet picks another.")
        elif name not in book.sheet_names:
            raise InputError(f"The workbook has no sheet {name!r}. Its sheets are {listed(book.sheet_names, 12)}.")
        text, numbers = (
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
            for dtype in ("string", "float")
        )
    except fastexcel.FastExcelError as error:
        raise InputError(f"Cannot read the file as a workbook: {str(error).splitlines()[0]}.") from None
    cells = pl.DataFrame([_unrounded(shown, exact) for shown, exact in zip(text, numbers, strict=True)])
    head = cells.head(HEAD_ROWS + (reading.options.header_row or 0)).fill_null("").rows()
    names, above = find_header(head, reading)
    cells.columns = names
    return cells.slice(above)


def _unrounded(shown: pl.Series, exact: pl.Series) -> pl.Series:
    """fastexcel rounds numbers when it gives them as text."""
    rounded = (shown.cast(pl.Float64, strict=False) != exact).fill_null(False)
    return exact.cast(pl.String).zip_with(rounded, shown)
