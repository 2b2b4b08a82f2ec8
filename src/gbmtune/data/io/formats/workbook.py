"""A worksheet as text cells, to be read by the same rules as the CSV file that it could be saved as."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import product
from typing import Any

import polars as pl

from gbmtune.data.io.formats.base import TableFile
from gbmtune.data.io.header import HEAD_ROWS, Header, data_rows, find_header
from gbmtune.data.limits import check_memory
from gbmtune.data.names import count_found, listed
from gbmtune.data.read_options import ReadState
from gbmtune.errors import InputError

_CELL_BYTES = 100  # in the library's grid, in Python's lists and in the frame


def read(file: TableFile, reading: ReadState) -> Iterator[pl.DataFrame]:
    import python_calamine as calamine

    content, asked = file.content(), reading.options.sheet
    _check_size(content)
    try:
        book = calamine.load_workbook(io.BytesIO(content))
        if asked is not None and asked not in book.sheet_names:
            raise InputError(f"The workbook has no sheet {asked!r}. Its sheets are {listed(book.sheet_names, 12)}.")
        visible = [s.name for s in book.sheets_metadata if s.visible == calamine.SheetVisibleEnum.Visible]
        merged = b"mimetype" not in content[:100]  # calamine cannot read those of an OpenDocument file
        names = [asked] if asked else visible or book.sheet_names
        sheets = [book.get_sheet_by_name(name, load_merged_cells=merged) for name in names]
        sheet = _choose([sheet for sheet in sheets if sheet.width > 1 and sheet.height > 1] or sheets[:1], reading)
        rows, header = _cells(sheet, reading)
    except calamine.CalamineError as error:
        raise InputError(f"Cannot read the file as a workbook: {str(error).splitlines()[0]}.") from None
    columns = zip(header.names, *rows[header.end :], strict=True)
    table = pl.DataFrame([pl.Series(name, [cell or None for cell in cells], pl.String) for name, *cells in columns])
    return data_rows([table], header, reading)


def _check_size(content: bytes) -> None:
    """The library holds every cell up to the last one used, so one stray cell far away would take gigabytes."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_memory(2 * sum(member.file_size for member in archive.filelist), "The workbook")
        for name in archive.namelist():
            with archive.open(name) as member:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"', member.read(2000))
            if corner:
                width = sum((letter - ord("@")) * 26**place for place, letter in enumerate(corner[1][::-1]))
                cell = (corner[1] + corner[2]).decode()
                check_memory(_CELL_BYTES * width * int(corner[2]), f"A sheet that reaches to cell {cell}")


def _choose(sheets: list[Any], reading: ReadState) -> Any:
    """The first of the sheets that have the most of the wanted columns."""

    def found(sheet: Any) -> int:
        try:
            return count_found(
                reading.wanted, _cells(sheet, ReadState(reading.options, reading.wanted), HEAD_ROWS)[1].names
            )
        except InputError:
            return -1

    counts = [found(sheet) for sheet in sheets] if len(sheets) > 1 else [0]
    chosen, *others = (sheet for sheet, count in zip(sheets, counts, strict=True) if count == max(counts))
    if others:
        reading.notes.append(
            f"Read sheet {chosen.name!r}, not {listed([s.name for s in others])}; --sheet picks another."
        )
    return chosen


def _cells(sheet: Any, reading: ReadState, most_rows: int | None = None) -> tuple[list[list[str]], Header]:
    """The rows from the top of the sheet, where a merged cell's value is in all the cells that it covers."""
    first = sheet.start[1] if sheet.start else 0
    rows = [list(map(_as_text, row[first:])) for row in sheet.to_python(skip_empty_area=False, nrows=most_rows)]
    is_used = [any(column) for column in zip(*rows, strict=True)]  # an empty column is merged only for looks
    spanning = set()  # the rows with a cell that is merged across columns
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if top >= len(rows) or not 0 <= (left := left - first) < len(rows[top]):
            continue
        covered = [place for place in range(left, min(right - first + 1, len(is_used))) if is_used[place]]
        if len(covered) > 1:
            if not left and not any(rows[top][1:]):  # a title or a remark
                continue
            spanning.add(top)
        for row, place in product(rows[top : bottom + 1], covered):
            row[place] = rows[top][left]
    return rows, find_header(rows[: HEAD_ROWS + (reading.options.header_row or 0)], reading, spanning)


def _as_text(cell: Any) -> str:
    if type(cell) is float:
        return repr(cell).removesuffix(".0")
    if type(cell) is timedelta:
        minutes, seconds = divmod(round(abs(cell.total_seconds()), 3), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60:.0f}h {minutes % 60:02.0f}m {seconds:g}s"
    return str(cell).lower() if type(cell) is bool else str(cell)
