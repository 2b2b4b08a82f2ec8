"""CSV and its relatives, as batches of text cells."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
import polars as pl

from gbmtune.data.io.formats import base
from gbmtune.data.io.header import HEAD_ROWS, data_rows, find_header
from gbmtune.data.read_options import ReadState, how_to_set
from gbmtune.errors import InputError

# Every column of a batch costs time whatever its length, so a wide file's batch has a block for each so many columns.
_BLOCK_COLUMNS, _MOST_BLOCKS = 200, 16

_LONGEST_ROW = 32 << 20
_SEPARATORS = [",", ";", "\t", "|"]
_END = "\0"  # a line that no block holds: if it lands inside a cell, a quote was left open


def read(file: base.TableFile, reading: ReadState) -> Iterator[pl.DataFrame]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_ROW))
    blocks = base.text_blocks(file.stream, reading)
    first = b""
    for block in blocks:
        first += block
        if len(list(islice(io.BytesIO(first), HEAD_ROWS))) == HEAD_ROWS:
            break
    lines = [line.decode() for line in islice(io.BytesIO(first), HEAD_ROWS + (reading.options.header_row or 0))]
    reading.separator = reading.options.separator or _separator_of(lines)
    records = _records(lines, reading)
    head, ends = [], [0]
    for record in records:
        head.append(record)
        ends.append(records.line_num)
    header = find_header(head, reading)
    body = first[len("".join(lines[: ends[header.end]]).encode()) :]
    return data_rows(_batches(chain([body], blocks), header.names, ends[header.end], reading), header, reading)


def _batches(blocks: Iterator[bytes], names: list[str], line: int, reading: ReadState) -> Iterator[pl.DataFrame]:
    rest = b""
    for block in _joined(blocks, base.BLOCK_BYTES * min(len(names) // _BLOCK_COLUMNS, _MOST_BLOCKS)):
        block = rest + block
        batch, rest = _split_regular(block, names, reading.separator or ","), b""
        if batch is None:
            batch, rest = _split_any(block, names, line, reading)
        line += int(np.count_nonzero(np.frombuffer(block, np.uint8, len(block) - len(rest)) == ord("\n")))
        yield batch
    if rest:
        raise InputError(f"Line {line + 1:,} opens a quote that is never closed.")


def _joined(blocks: Iterator[bytes], least_bytes: int) -> Iterator[bytes]:
    for block in blocks:
        parts = [block]
        while sum(map(len, parts)) < least_bytes and (following := next(blocks, None)) is not None:
            parts.append(following)
        yield b"".join(parts)


def _separator_of(lines: list[str]) -> str:
    import clevercsv

    # The detector's time grows with the square of a line's length, so it sees only the first cells of a long line.
    starts = (line if len(line) < 1000 else _first_cells(line) for line in lines[:40])
    dialect = clevercsv.Detector().detect("".join(starts)[:20_000], delimiters=_SEPARATORS)
    return (dialect and dialect.delimiter) or ","


def _first_cells(line: str) -> str:
    cells = re.findall(r'("[^"]*"|[^,;\t|"\n]*)([,;\t|]?)', line[:1_000_000])[:30]
    return "".join((cell if len(cell) < 30 else "long") + separator for cell, separator in cells) + "end\n"


def _records(lines: list[str], reading: ReadState) -> csv.Reader:  # type: ignore[name-defined]
    return csv.reader(lines, delimiter=reading.separator or ",", skipinitialspace=True)


def _split_regular(block: bytes, names: list[str], separator: str) -> pl.DataFrame | None:
    """Split a block at polars' speed, unless it has rows that polars would refuse, pad or misquote."""
    mark, quoted = separator.encode(), b'"' in block
    if quoted and (block.count(b'"') % 2 or mark + b' "' in block):
        return None
    if len(names) > 1 and block.endswith(b"\n\n"):
        block = block.rstrip(b"\n")
    if io.BytesIO(block).readline().count(mark) < len(names) - 1:
        return None
    try:
        # After a blank line, since polars takes bytes that start with x^ for compressed.
        batch = pl.read_csv(b"\n" + block, skip_lines=1, has_header=False, separator=separator, infer_schema=False)
    except pl.exceptions.PolarsError:
        return None
    if batch.width != len(names):
        return None
    if batch[:, -1].has_nulls():  # only then may a row have been short
        in_cells = sum(column.str.count_matches(separator, literal=True).sum() for column in batch) if quoted else 0
        if block.count(mark) - in_cells != batch.height * (len(names) - 1):
            return None
    batch.columns = names
    return batch


def _split_any(block: bytes, names: list[str], lines_before: int, reading: ReadState) -> tuple[pl.DataFrame, bytes]:
    """Split a block row by row. Also returns the lines of a last row whose quote is still open."""
    lines = [line.decode() for line in io.BytesIO(block)]
    records = _records([*lines, _END], reading)
    rows: list[list[str]] = []
    ragged: list[tuple[int, list[str]]] = []
    width, done, last_regular = len(names), 0, -1
    try:
        for record in records:
            if record and record[-1].endswith(_END):
                break
            if (
                len(record) == width
                or (width == 1 and not record)
                or (len(record) > width and not "".join(record[width:]).strip())
            ):
                rows.append(record[:width] or [""])
                last_regular = done
            elif "".join(record).strip():
                ragged.append((done, record))
                if reading.options.ragged == "pad" and len(record) < width:
                    rows.append(record + [""] * (width - len(record)))
            done = records.line_num
    except csv.Error:
        raise InputError(f"Line {lines_before + done + 1:,} opens a quote that is never closed.") from None
    for line, record in ragged:
        _check_ragged(record, width, lines_before + line + 1, line > last_regular, reading)
    if ragged and reading.options.ragged == "skip":
        reading.notes.append(
            f"Skipped {len(ragged):,} rows of another length, from line {lines_before + ragged[0][0] + 1:,} on."
        )
    cells = [[cell or None for cell in row] for row in rows]
    batch = pl.DataFrame(cells, schema=dict.fromkeys(names, pl.String), orient="row")
    return batch, "".join(lines[done:]).encode()


def _check_ragged(record: list[str], width: int, line: int, at_end: bool, reading: ReadState) -> None:
    if reading.options.ragged == "skip" or (reading.options.ragged == "pad" and len(record) < width):
        return
    if len(record) == 1 and (record[0].startswith(("#", "```")) or (at_end and " " in record[0].strip())):
        reading.notes.append(f"Line {line:,} was taken for a remark and skipped: {record[0][:60]!r}.")
        return
    remedies = ("pad", "skip") if len(record) < width else ("skip",)
    raise InputError(
        f"Line {line:,} has {len(record)} fields, but the header has {width} (split at {reading.separator!r}). "
        f"Mend the line, or pass {how_to_set('ragged', *remedies)}."
    )
