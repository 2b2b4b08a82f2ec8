"""Where the table stands in a sheet of text cells: below titles and its header rows, above totals."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from gbmtune.data.limits import check_width
from gbmtune.data.names import count_found, listed, positional_names, unique_names
from gbmtune.data.parse.text import MISSING_NUMBER, MISSING_TEXT, tidy
from gbmtune.data.read_options import ReadState, how_to_set
from gbmtune.errors import InputError

HEAD_ROWS = 100  # the header is looked for among this many
_MOST_STACKED = 4

_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")
_CODE = re.compile(r"([^\W\d]{1,6})[ _]?\d{0,4}")  # X1, V12, col_3, Y
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totaal|totale|итого|合计|合計):?", re.IGNORECASE)


class Header(NamedTuple):
    names: list[str]
    rows: Sequence[Sequence[str]]  # all that stand above the data

    @property
    def end(self) -> int:
        return len(self.rows)


def find_header(head: Sequence[Sequence[str]], reading: ReadState, spanning: Collection[int] = ()) -> Header:
    """`head` is the first rows, and `spanning` says which of them have a cell that is merged across columns."""
    reading.untyped = True
    rows = [[tidy(cell) for cell in row] for row in head]
    filled = [position for position, row in enumerate(rows) if any(row)]
    if not filled:
        raise InputError("The file is empty.")
    check_width(max(map(len, rows)))
    given = reading.options.header_row
    if given == 0:
        return Header(positional_names(len(rows[filled[0]])), [])
    if given and given - 1 not in filled:
        raise InputError(f"The header is said to be in row {given}, but that row is empty or past the end.")
    at = given - 1 if given else _likeliest_header(rows, filled, spanning)
    names = rows[at]
    if not given and all(map(_NUMBER.fullmatch, names)) and names != [str(n) for n in range(len(names))]:
        raise InputError(
            f"Row {at + 1} holds numbers ({listed(names, 3)}) where the column names should be. "
            f"Say that there is no header, or that this is it, with {how_to_set('header_row', '0', str(at + 1))}."
        )
    names, end = _stacked_names(rows, at, spanning, upwards=not given)
    # The last row of names may be followed by one of units, or by the real names if it holds only codes.
    below = [position for position in filled if position >= end]
    data = [rows[each] for each in below[1:] if rows[each] not in rows[: below[0] + 1]]
    has_extra = len(data) > 1 and _words_over_numbers(rows[below[0]], data) >= 2
    extra, end = (rows[below[0]], below[0] + 1) if has_extra else ([], end)
    choices = [(names, end)]
    if not given:
        if _are_codes(names) and len(set(extra) - {""}) == len(names):
            choices.insert(0, (extra, end))
        # Any one row near the header is the header if it has more of the names that the caller will look for.
        near = [each for each in filled if at - 3 <= each <= max(end, at + 1) and len(rows[each]) == len(names)]
        for each in near:
            if each < end or not any(map(_NUMBER.fullmatch, rows[each])):
                own = [cell or name for cell, name in zip(rows[each], names, strict=True)]
                choices += [(own, max(end, each + 1))] if len(set(own)) == len(own) else []
    chosen, end = max(choices, key=lambda choice: count_found(reading.wanted, choice[0]))
    if extra and chosen is names:
        reading.notes.append(
            f"Row {below[0] + 1} was taken for units and skipped: {listed([c for c in extra if c], 3)}."
        )
    return Header(unique_names(chosen, reading.options), rows[:end])


def _stacked_names(rows: list[list[str]], at: int, spanning: Collection[int], upwards: bool) -> tuple[list[str], int]:
    """The names that row `at` makes with the rows around it, such as `Size` over `width`, and where those rows end."""

    def joined(top: int, end: int) -> list[str]:
        stack = rows[top:end]
        for depth in reversed(range(len(stack) - 1)):
            if top + depth not in spanning:  # saved as text, a merged cell leaves blanks to its right
                upper, lower = list(stack[depth]), stack[depth + 1]
                for place in range(1, len(upper)):
                    upper[place] = upper[place] or (upper[place - 1] if lower[place] and lower[place - 1] else "")
                stack[depth] = upper
        return [" ".join(dict.fromkeys(filter(None, cells))) for cells in zip(*stack, strict=True)]

    def distinct(top: int, end: int) -> int:
        return len(set(joined(top, end)) - {""})

    top, end = at, at + 1
    while end - top < _MOST_STACKED and end < len(rows) and len(rows[end]) == len(rows[at]):
        data = [row for row in rows[end:] if row not in rows[: end + 1]]
        # Below a merged cell even years may be names, if the row adds nothing to a column that is named already.
        is_heading = not any(map(_NUMBER.fullmatch, rows[end])) or any(
            lower in ("", upper) for upper, lower in zip(rows[end - 1], rows[end], strict=True) if upper
        )
        is_names = (end - 1 in spanning and is_heading) or _words_over_numbers(rows[end], data) >= 1
        if not is_names or distinct(top, end + 1) <= distinct(top, end):
            break
        end += 1
    while upwards and end - top < _MOST_STACKED and top and len(rows[top - 1]) == len(rows[at]):
        # A row above is needed if the names are incomplete without it. Otherwise it may be a title.
        is_needed = any(rows[top - 1][1:]) and distinct(top, end) < distinct(top - 1, end) == sum(
            map(bool, joined(top - 1, end))
        )
        if top - 1 not in spanning and not is_needed:
            break
        top -= 1
    return joined(top, end), end


def _are_codes(names: Sequence[str]) -> bool:
    codes = [_CODE.fullmatch(name) for name in names if name]
    stems = Counter(code[1] for code in codes if code and code[0] != code[1])
    return all(codes) and max(stems.values(), default=0) >= max(2, len(names) / 2)


def _likeliest_header(rows: Sequence[Sequence[str]], filled: list[int], spanning: Collection[int]) -> int:
    """The first of the fullest rows: titles, export details and group names fill fewer cells than the header."""
    lengths = Counter(len(rows[position]) for position in filled)
    width = max(lengths, key=lambda length: (lengths[length] * min(length, 2), length))

    def fullness(position: int) -> int:
        row = rows[position][:width]
        if position in spanning:
            return len(set(row) - {""})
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


def _words_over_numbers(row: Sequence[str], data: Sequence[Sequence[str]]) -> int:
    """How many words of a row stand above a column of numbers; 0 if the row holds a number itself."""
    if any(map(_NUMBER.fullmatch, row)):
        return 0
    over_numbers, only_signs = 0, not "".join(row).strip("-%$€£¥")
    for position, cell in enumerate(row):
        if cell and (only_signs or cell.lower().removeprefix("-") not in (*MISSING_NUMBER, "", "inf", "infinity")):
            cells = [other[position] for other in data if position < len(other) and other[position] not in MISSING_TEXT]
            over_numbers += bool(cells) and all(map(_NUMBER.fullmatch, cells))
    return over_numbers


def is_empty(rows: pl.DataFrame) -> pl.Series:
    """Which rows of text cells hold nothing."""
    empty = pl.repeat(True, rows.height, eager=True)
    for column in rows:
        if not empty.any():
            break
        empty &= (column.str.strip_chars() == "").fill_null(True)
    return empty


def data_rows(batches: Iterable[pl.DataFrame], header: Header, reading: ReadState) -> Iterator[pl.DataFrame]:
    """The batches, without the header where it comes again, and without totals or unused rows at the end."""
    last = None
    for batch in (_without_header(batch, header) for batch in batches):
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


def _without_header(batch: pl.DataFrame, header: Header) -> pl.DataFrame:
    """Files that were pasted together repeat their header, and the titles above it."""
    names = [row for row in header.rows if len(row) == batch.width > 1 and any(row)]
    if not names or all(map(_NUMBER.fullmatch, names[-1])):
        return batch
    words = {cell for row in names for cell in row}
    place = next(place for place, cell in enumerate(names[-1]) if cell)
    suspects = batch[:, place].str.strip_chars().is_in(list(words - {""})).arg_true()
    if suspects.is_empty() or len(suspects) > max(len(names), batch.height / 2):
        return batch
    repeats, most_title_cells = (
        [],
        max((n for row in header.rows if 2 * (n := sum(map(bool, row))) < batch.width), default=0),
    )
    for position, cells in zip(suspects, batch[suspects].fill_null("").iter_rows(), strict=True):
        row = list(map(tidy, cells))
        if row in names:
            repeats.append(position)
            for above in range(position - 1, max(position - header.end, -1), -1):  # this part's own titles
                if sum(map(bool, batch.row(above))) > most_title_cells:
                    break
                repeats.append(above)
        elif len(row) > 2 and sorted(row) == sorted(header.names):
            raise InputError(
                f"The header comes again in another order ({listed(row)}). Give every part the same order."
            )
    return (
        batch.filter(pl.repeat(True, batch.height, eager=True).scatter(sorted(set(repeats)), False))
        if repeats
        else batch
    )
