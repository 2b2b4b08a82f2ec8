"""Where the table stands in a sheet of text cells: below titles and a row of units, above totals."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from gbmtune.data.names import listed, positional_names, unique_names
from gbmtune.data.parse.text import MISSING_NUMBER, MISSING_TEXT, tidy
from gbmtune.data.read_options import ReadState, how_to_set
from gbmtune.errors import InputError

HEAD_ROWS = 100  # the header is looked for among this many

_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totaal|totale|итого|合计|合計):?", re.IGNORECASE)


def find_header(head: Sequence[Sequence[str]], reading: ReadState) -> tuple[list[str], int]:
    """The column names, and how many of the first rows stand above the data."""
    reading.untyped = True
    rows = [[tidy(cell) for cell in row] for row in head]
    filled = [position for position, row in enumerate(rows) if any(row)]
    if not filled:
        raise InputError("The file is empty.")
    given = reading.options.header_row
    if given == 0:
        return unique_names(positional_names(len(rows[filled[0]])), reading.options), 0
    if given and given - 1 not in filled:
        raise InputError(f"The header is said to be in row {given}, but that row is empty or past the end.")
    at = given - 1 if given else _likeliest_header(rows, filled)
    names = rows[at]
    if not given and all(map(_NUMBER.fullmatch, names)) and names != [str(n) for n in range(len(names))]:
        raise InputError(
            f"Row {at + 1} holds numbers ({listed(names, 3)}) where the column names should be. "
            f"Say that there is no header, or that this is it, with {how_to_set('header_row', '0', str(at + 1))}."
        )
    below = [position for position in filled if position > at]
    if len(below) > 2 and _is_units(rows[below[0]], [rows[position] for position in below[1:]]):
        at = below[0]
        reading.notes.append(f"Row {at + 1} was taken for units and skipped: {listed([c for c in rows[at] if c], 3)}.")
    return unique_names(names, reading.options), at + 1


def _likeliest_header(rows: Sequence[Sequence[str]], filled: list[int]) -> int:
    """The first of the fullest rows: titles, export details and group names fill fewer cells than the header."""
    lengths = Counter(len(rows[position]) for position in filled)
    width = max(lengths, key=lambda length: (lengths[length] * min(length, 2), length))

    def fullness(position: int) -> int:
        row = rows[position][:width]
        return sum(map(bool, row)) + (not row[0] and all(row[1:]))  # an index column has no name

    at = max(filled, key=fullness)
    # A header may leave a few columns unnamed. Then the fullest row is data, and the header is above it.
    while above := [position for position in filled if position < at]:
        best = max(above, key=fullness)
        has_numbers = any(map(_NUMBER.fullmatch, rows[at]))
        if fullness(best) <= (0.5 if has_numbers else 0.7) * fullness(at):
            break
        at = best
    if width == 2:  # "Made by, Bob" is as full as the header here, and only the gap below it tells them apart
        for position in filled[1:10]:
            row, following = rows[position], rows[position + 1] if position + 1 < len(rows) else []
            is_names = len(row) == 2 and not any(cell in MISSING_TEXT or cell[0].isdigit() for cell in row)
            if is_names and position > at and position - 1 not in filled and any(map(_NUMBER.fullmatch, following)):
                return at if any(map(_NUMBER.fullmatch, row)) else position
    return at


def _is_units(row: Sequence[str], data: Sequence[Sequence[str]]) -> bool:
    """Whether a row holds no number, and has words above at least two columns of numbers."""
    if any(map(_NUMBER.fullmatch, row)):
        return False
    over_numbers, only_signs = 0, not "".join(row).strip("-%$€£¥")
    for position, cell in enumerate(row):
        if cell and (only_signs or cell.lower().removeprefix("-") not in (*MISSING_NUMBER, "", "inf", "infinity")):
            cells = [other[position] for other in data if position < len(other) and other[position] not in MISSING_TEXT]
            over_numbers += bool(cells) and all(map(_NUMBER.fullmatch, cells))
    return over_numbers >= 2


def is_empty(rows: pl.DataFrame) -> pl.Series:
    """Which rows of text cells hold nothing."""
    empty = pl.repeat(True, rows.height, eager=True)
    for column in rows:
        if not empty.any():
            break
        empty &= (column.str.strip_chars() == "").fill_null(True)
    return empty


def without_footer(batches: Iterable[pl.DataFrame], reading: ReadState) -> Iterator[pl.DataFrame]:
    """The batches, without a row of totals or a spreadsheet's unused rows at the end of the last."""
    last = None
    for batch in batches:
        if last is not None and batch.is_empty():
            continue
        if last is not None:
            yield last
        last = batch
    if last is None:
        return
    used = (~is_empty(last)).arg_true()
    end = used[-1] + 1 if len(used) else 0
    if end > 1 and last.width > 1:
        column, label = next(
            (name, cell) for name, cell in last.row(end - 1, named=True).items() if cell and cell.strip()
        )
        if _TOTAL.fullmatch(label.strip()) and (last[column] == label).sum() == 1:
            reading.notes.append(f"The last row was taken for totals and skipped: it starts with {label!r}.")
            yield last.head(used[-2] + 1 if len(used) > 1 else 0)
            return
    # One empty row at the end may be a row whose values are all missing.
    yield last.head(end) if last.height - end > 1 and end else last
