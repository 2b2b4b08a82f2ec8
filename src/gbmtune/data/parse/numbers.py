"""Numbers written as text: decimal commas, thousands separators, currency and percent signs.

Most values can be read in only one way. 1,234 and 1.234 cannot: the option, the table's other values or the
training file settles them, and otherwise they are refused.
"""

import re
from typing import Any, Literal

import numpy as np
import polars as pl

from gbmtune.data.parse.text import unreadable
from gbmtune.data.read_options import ReadState, how_to_set
from gbmtune.errors import InputError

EXACT_FLOATS = 2**53  # float64 holds every integer up to here

Notation = Literal["1,234.5", "1234,5", "1.234,5"]
# The decimal mark that a training file's notation implies for a value with one doubtful point or comma.
_IMPLIED: dict[str, dict[str, str | None]] = {
    "1,234.5": {".": ".", ",": "."},
    "1234,5": {".": None, ",": ","},
    "1.234,5": {".": ",", ",": ","},
}
# Without any other sign the point is the decimal mark, except in files whose separator hints at decimal commas.
_IN_DOUBT = {";": ".,", "\t": ",", "|": ","}

_CURRENCY = r"(?:US|R|A|C)?\p{Sc}|USD|EUR|GBP|CHF"
_NUMBER_LIKE = rf"^[\s(+\-−]*(?:{_CURRENCY})?[\s+\-−]*[.,]?\d[\d\s.,'’]*(?:[eE][+-]?\d+)?\s*(?:{_CURRENCY}|%)?[)\-\s]*$"
_PADDED = r"^\s*0[0-9]+\s*$"
_FRACTION = re.compile(r"[0-9][.,][0-9]")
_DOUBTFUL = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}(?:%)?$"
_FORMS = {
    mark: rf"^[+-]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{2,3}})*[{group} '][0-9]{{3}})"
    rf"(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?%?$"
    for mark, group in (".,", ",.")
}


def parse_numbers(
    text: pl.Series, reading: ReadState, trained: Notation | None = None, predicting: bool = False
) -> tuple[pl.Series, Notation | None]:
    """The values (integers where all are whole, null where there is no number) and the notation that they use."""
    notation: Notation | None = "1,234.5" if reading.options.decimal == "." else None
    if "." not in "".join(_first_cells(text)):  # plain integers are common, and quicker
        values = text.cast(pl.Int64, strict=False)
        if values.count() and unreadable(text, values).is_empty():
            return values, notation
    values = text.cast(pl.Float64, strict=False)
    rest = text.filter(values.is_null()).drop_nulls().unique() if values.null_count() > text.null_count() else None
    plain = rest is None or not has_numbers(rest)
    if not plain or (values.count() and not _points_are_decimal(reading, trained)):
        spellings = text.drop_nulls().unique(maintain_order=True)
        rewritten, notation = _rewrite(spellings, reading, trained, predicting)
        text = text.replace_strict(spellings, rewritten, default=None, return_dtype=pl.String)
        values = text.cast(pl.Float64, strict=False)
    return _as_integers_if_whole(values, text), notation


def _first_cells(text: pl.Series) -> list[str]:
    return [cell for cell in text.head(20).to_list() if cell]


def has_numbers(text: pl.Series) -> bool:
    return not text.is_empty() and bool(text.str.normalize("NFKC").str.contains(_NUMBER_LIKE).any())


def _as_integers_if_whole(values: pl.Series, text: pl.Series) -> pl.Series:
    floats = values.to_numpy()  # null is NaN here
    if np.count_nonzero(np.isnan(floats)) > values.null_count():
        values = values.fill_nan(None)
    if not values.count() or (floats > np.floor(floats)).any():
        return values
    if not is_huge(values):
        return values.cast(pl.Int64)
    for dtype in (pl.Int64, pl.Int128):
        if (whole := text.cast(dtype, strict=False)).null_count() == values.null_count():
            return whole
    return values


def is_huge(values: pl.Series) -> bool:
    ends: list[Any] = [values.min() or 0, values.max() or 0]
    return max(map(abs, ends)) >= EXACT_FLOATS


def is_code(text: pl.Series) -> bool:
    """Whether leading zeros make these digits codes, and are not a slip in one cell."""
    first = _first_cells(text)
    if any(_FRACTION.search(cell) for cell in first):
        return False
    spaced = any(cell.startswith(" ") for cell in first)
    zeros = text.filter((text.str.strip_chars_start() if spaced else text).str.starts_with("0"))
    if zeros.is_empty() or not zeros.unique().str.contains(_PADDED).any():
        return False
    padded = text.filter(text.str.contains(_PADDED))
    if text.str.contains(_FRACTION.pattern).any():
        return False
    digits = text.str.extract(r"^\s*([0-9]+)\s*$").drop_nulls().str.len_bytes()
    return len(padded) > 0.02 * len(digits) or digits.min() == padded.str.strip_chars().str.len_bytes().max()


def _points_are_decimal(reading: ReadState, trained: Notation | None) -> bool:
    if reading.options.decimal:
        return reading.options.decimal == "."
    marks = _table_marks(reading)
    return "," not in marks and trained in (None, "1,234.5") and bool(marks or _default_mark(".", reading, trained))


def _rewrite(
    spellings: pl.Series, reading: ReadState, trained: Notation | None, predicting: bool
) -> tuple[pl.Series, Notation | None]:
    """Each spelling as a program would write it."""
    if len(signs := spellings.str.extract(f"({_CURRENCY})").drop_nulls().unique().sort()) > 1:
        reading.notes.append(f"Column {spellings.name!r} mixes the currencies {', '.join(signs)}; none is converted.")
    bare = _undecorated(spellings)
    doubtful = bare.str.contains(_DOUBTFUL)
    proven = _proven_marks(bare) or _table_marks(reading)
    comma = bare.str.contains(_FORMS[","]) & ~bare.str.contains(_FORMS["."])
    for sign in ".,":
        these = doubtful & bare.str.contains(sign, literal=True)
        if these.any() and _decimal_mark(spellings.filter(these), sign, proven, reading, trained, predicting) == ",":
            comma |= these
    point = ~comma & bare.str.contains(_FORMS["."])
    as_comma = bare.str.replace_all(r"[. ']", "").str.replace(",", ".", literal=True)
    rewritten = as_comma.zip_with(comma, bare.str.replace_all(r"[, ']", "").zip_with(point, bare))

    notation: Notation | None = None
    if (comma & bare.str.contains(".", literal=True)).any():
        notation = "1.234,5"
    elif comma.any() or reading.options.decimal == ",":
        notation = "1234,5"
    elif (point & bare.str.contains(",", literal=True)).any() or reading.options.decimal == ".":
        notation = "1,234.5"
    return rewritten.str.replace("%$", "e-2"), notation


def _decimal_mark(
    doubtful: pl.Series, sign: str, proven: set[str], reading: ReadState, trained: Notation | None, predicting: bool
) -> str:
    """The decimal mark of values such as 1,234."""
    if reading.options.decimal:
        return reading.options.decimal
    default = _default_mark(sign, reading, trained)
    if len(proven) == 1:
        (mark,) = proven
        # A row's prediction must not depend on other rows: where they contradict the default, that is an error.
        if not predicting or default in (None, mark):
            return mark
    elif default and (not proven or default == sign):
        return default
    raise InputError(
        f"Column {doubtful.name!r} holds {doubtful[0]!r}, where {sign!r} may mark decimals or thousands. "
        f"Name the decimal mark with {how_to_set('decimal', '.', ',')}."
    )


def _default_mark(sign: str, reading: ReadState, trained: Notation | None) -> str | None:
    """The decimal mark of a doubtful value when no other value proves one."""
    if trained:
        return _IMPLIED[trained][sign]
    return None if sign in _IN_DOUBT.get(reading.separator or "", "") else "."


def _undecorated(text: pl.Series) -> pl.Series:
    text = text.str.normalize("NFKC").str.replace_all(_CURRENCY, "").str.strip_chars()
    text = text.str.replace_many(["−", "’", " %", "- "], ["-", "'", "%", "-"])
    return text.str.replace(r"^\(\s*([^-]*?)\s*\)$|^([^-]+)-$", "-${1}${2}")  # an accountant's minus


def _proven_marks(bare: pl.Series) -> set[str]:
    point, comma = (bare.str.contains(_FORMS[mark]) & bare.str.contains("[0-9]") for mark in ".,")
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def _table_marks(reading: ReadState) -> set[str]:
    """The decimal marks that some value in the table proves."""
    if reading.decimal_marks is None:
        marks: set[str] = set()
        for sample in reading.text_samples("[.,]"):
            if "." in marks and unreadable(sample, sample.cast(pl.Float64, strict=False)).is_empty():
                continue  # plain numbers can prove nothing else
            marked = sample.filter(sample.str.contains("[.,]"))
            if len(marked) and marked.str.contains(_NUMBER_LIKE).all():
                marks |= _proven_marks(_undecorated(marked))
        reading.decimal_marks = marks
    return reading.decimal_marks
