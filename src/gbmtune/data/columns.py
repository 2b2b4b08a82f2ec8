"""What one column is: deciding its kind from training values, and reading later values as that kind."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import polars as pl

from gbmtune.data.names import UNNAMED, listed
from gbmtune.data.parse import dates, numbers
from gbmtune.data.parse.coded import Coded, Values, uncoded
from gbmtune.data.parse.text import (
    LevelCodes,
    as_coded,
    as_text,
    find_levels,
    is_boolean,
    missing_words,
    na_is_level,
    parse_booleans,
    unreadable,
)
from gbmtune.data.read_options import DateOrder, ReadState
from gbmtune.data.roles import Kind
from gbmtune.errors import InputError

_MOSTLY = 0.9  # the share of readable values that makes the rest stray words
_FEW = 12  # distinct values that are as well off as levels
_LEAST_IDENTIFIERS = 20  # fewer rows may all differ by chance
_MOST_RANKS = 4096


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    reason: str = ""  # why a column is ignored
    notation: numbers.Notation | None = None  # how the training file wrote its numbers
    date_order: DateOrder | None = None
    keep_na: bool = False  # NA is a level
    # The rest is learned from training rows, by `fitted`.
    levels: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()  # of a date
    ranks: tuple[int, ...] = ()  # integers that float64 would merge are encoded by their place among these

    def fitted(self, values: Values) -> "Column":
        """This column with what its encoding needs from the (parsed) training values."""
        if self.kind == "category":
            levels = find_levels(as_coded(values).spellings, missing_words(self.keep_na))
            return Column(self.name, self.kind, keep_na=self.keep_na, levels=tuple(levels))
        values = uncoded(values)
        if self.kind == "date":
            distinct = values.drop_nulls().unique()
            parts = [name for name, part in dates.PARTS.items() if name == "elapsed" or _varies(part(distinct))]
            return replace(self, parts=tuple(parts))
        if self.kind == "number" and values.dtype.is_integer() and numbers.is_huge(values):
            distinct = values.drop_nulls().unique().sort()
            return replace(self, ranks=tuple(distinct.gather_every(len(distinct) // _MOST_RANKS + 1)))
        return self

    def parse(self, values: pl.Series, reading: ReadState) -> pl.Series:
        """Values of any type as this kind. Each is read for itself, and parsing twice changes nothing."""
        dtype = values.dtype
        if self.kind in ("number", "time") and (dtype.is_float() or dtype.is_integer()):
            return values
        if self.kind == "category" and isinstance(dtype, pl.String | pl.Enum):
            return values
        if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
            raise InputError(f"Column {self.name!r} should hold a {self.kind} in each row, but holds {dtype}.")
        if self.kind == "category":
            return values
        if self.kind == "date" and dtype in (pl.Date, pl.Datetime):
            return dates.as_moments(values)
        if self.kind == "time" and dtype in (pl.Time, pl.Datetime):
            return dates.hours_of(values if dtype == pl.Time else values.dt.time())
        if self.kind in ("number", "boolean") and dtype == pl.Boolean:
            return values
        if dtype in (pl.Date, pl.Datetime, pl.Time) and values.count():
            raise InputError(f"Column {self.name!r} should hold a {self.kind} in each row, but holds {dtype}.")
        text = as_text(values)
        parsed = self._parse_text(text, reading)
        note_strays(unreadable(text, parsed), self.kind, reading)
        return parsed

    def _parse_text(self, text: pl.Series, reading: ReadState) -> pl.Series:
        if self.kind == "boolean":
            return parse_booleans(text)
        if self.kind == "time":
            return dates.parse_times(text)
        if self.kind == "date":
            moments, _ = dates.parse_dates(text, reading, self.date_order)
            if moments.null_count() > text.null_count():
                moments = moments.fill_null(dates.dates_from_numbers(text.cast(pl.Float64, strict=False)))
            return moments
        values, _ = numbers.parse_numbers(text, reading, self.notation, predicting=True)
        if self.ranks and values.dtype.is_float():  # one fraction in the batch must not round the other rows
            values = text.str.strip_chars().cast(pl.Int128, strict=False).fill_null(_whole(values))
        if len(unreadable(text, values)):
            values = values.fill_null(parse_booleans(text.set(values.is_not_null(), None)).cast(values.dtype))
        return values

    def encode(self, values: Values) -> list[np.ndarray]:
        """This column's features, from parsed values."""
        if self.kind == "category":
            return [self.codes.of(values)]
        values = uncoded(values)
        if self.kind == "date":
            return [dates.PARTS[part](values).to_numpy() for part in self.parts]
        if self.ranks:
            whole, ranks = _whole(values), pl.Series(self.ranks, dtype=pl.Int128)
            places = (ranks.search_sorted(whole, "left") + ranks.search_sorted(whole, "right")).to_numpy()
            return [np.where(whole.is_null().to_numpy(), np.nan, places)]
        direct = values.dtype.is_float() or (
            isinstance(values.dtype, pl.Int64 | pl.Boolean) and not values.null_count()
        )
        return [(values if direct else values.cast(pl.Float64)).to_numpy()]

    @cached_property
    def codes(self) -> LevelCodes:
        return LevelCodes(self.levels)


def infer_column(values: Values, reading: ReadState, kind: Kind | None = None) -> tuple[Column, Values]:
    """What a training column is, unless `kind` says so, and its values parsed as that."""
    name = values.name
    if kind == "ignore":
        return Column(name, kind, "as asked"), values
    column, parsed, strays = recognise(values, reading, kind)
    if kind and column.kind != kind:
        column, values = Column(name, kind), uncoded(values)
        parsed = column.parse(values, reading)
        if values.count() and not parsed.count():
            raise InputError(
                f"Column {name!r} is to be a {kind}, but holds {listed(values.drop_nulls()[:3].to_list())}."
            )
    else:
        note_strays(strays, column.kind, reading)
    if column.kind == "category":
        if not kind and _is_identifier(parsed):
            return Column(name, "ignore", "unique to each row"), parsed
        parsed = as_coded(parsed)
        if na_is_level(parsed.spellings):
            column = replace(column, keep_na=True)
        missing = missing_words(column.keep_na)
        distinct = {"" if level in missing else level for level in map(str.strip, parsed.spellings)}
        reason = "empty" if distinct <= {""} else "constant" if len(distinct) == 1 else ""
    else:
        reason = column.reason or _why_useless(uncoded(parsed))
    return (Column(name, "ignore", reason) if reason and not kind else column), parsed


def recognise(values: Values, reading: ReadState, kind: Kind | None = None) -> tuple[Column, Values, pl.Series]:
    """The kind that the values have the look of, the values parsed as that, and the stray words among them."""
    name = values.name
    if isinstance(values, Coded) or isinstance(dtype := values.dtype, pl.Enum):
        return Column(name, "category"), values, _NO_STRAYS
    if kind != "category" and (dtype.is_float() or dtype.is_integer()):
        return Column(name, "number"), values, _NO_STRAYS
    if kind != "category" and dtype == pl.String:
        return _recognise_text(values, reading, kind)
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
        return Column(name, "ignore", "not one plain value a row"), values, _NO_STRAYS
    if kind == "category" or dtype == pl.Categorical:
        return Column(name, "category"), values, _NO_STRAYS
    column = Column(name, _KINDS.get(dtype.base_type(), "number"))
    return column, column.parse(values, reading), _NO_STRAYS


_NO_STRAYS = pl.Series(dtype=pl.String)
_KINDS: dict[object, Kind] = {pl.Boolean: "boolean", pl.Date: "date", pl.Datetime: "date", pl.Time: "time"}


def _recognise_text(text: pl.Series, reading: ReadState, kind: Kind | None) -> tuple[Column, Values, pl.Series]:
    name = text.name
    # Listing the distinct values of a long column of numbers would cost more than parsing it.
    if text.head(20).cast(pl.Float64, strict=False).count() <= 10:
        spellings = text.unique()
        spellings = spellings.drop_nulls() if spellings.has_nulls() else spellings
        if len(spellings) <= 100 and is_boolean(spellings.to_list()) and spellings.str.contains("[f-yF-Y]").any():
            return Column(name, "boolean"), parse_booleans(text), _NO_STRAYS
        with_digits = spellings.filter(spellings.str.contains(r"\d"))
        if _most_match(with_digits, dates.TIME_LIKE):
            parsed = dates.parse_times(text)
            if _mostly(parsed, strays := unreadable(text, parsed), kind):
                return Column(name, "time"), parsed, strays
        if _most_match(with_digits, dates.DATE_LIKE):
            parsed, order = dates.parse_dates(text, reading)
            if _mostly(parsed, strays := unreadable(text, parsed), kind):
                return Column(name, "date", date_order=order), parsed, strays
        if not numbers.has_numbers(with_digits):
            repeats = len(spellings) < len(text) / 2  # identifiers are not worth coding
            return Column(name, "category"), Coded.from_text(text, spellings) if repeats else text, _NO_STRAYS
    if kind or not numbers.is_code(text):
        parsed, notation = numbers.parse_numbers(text, reading)
        if _mostly(parsed, strays := unreadable(text, parsed), kind):
            return Column(name, "number", notation=notation), parsed, strays
    return Column(name, "category"), text, _NO_STRAYS


def _most_match(text: pl.Series, pattern: str) -> bool:
    return not text.is_empty() and text.str.contains(pattern).sum() > len(text) / 2


def _mostly(parsed: pl.Series, strays: pl.Series, kind: Kind | None) -> bool:
    """Whether the values that could be parsed, and not the stray words, say what the column is."""
    if strays.is_empty() or kind or not parsed.count():
        return parsed.count() > 0
    share = parsed.count() / (parsed.count() + len(strays))
    if parsed.drop_nulls().n_unique() <= _FEW:  # 1, 2, 3 and 4+ are levels; a lone slip is not
        return share >= 0.99 or (len(strays) == 1 and share >= _MOSTLY)
    return share >= _MOSTLY or strays.n_unique() <= _FEW


def note_strays(strays: pl.Series, kind: Kind, reading: ReadState) -> None:
    if len(strays):
        reading.notes.append(
            f"Column {strays.name!r} holds {kind}s; {len(strays):,} of its values cannot be read as one and count as "
            f"missing: {listed(strays.unique(maintain_order=True).to_list(), 3)}."
        )


def _is_identifier(values: Values) -> bool:
    if isinstance(values, Coded) and len(values.texts) < 0.49 * len(values):
        return False
    values = uncoded(values)
    filled = values.count()
    if filled < max(_LEAST_IDENTIFIERS, len(values) / 2):
        return False
    if isinstance(values.dtype, pl.Enum) and len(values.dtype.categories) < filled / 2:
        return False
    if (head := values.head(1000)).n_unique() < head.count() / 2:
        return False
    return values.drop_nulls().n_unique() >= 0.99 * filled


def _why_useless(values: pl.Series) -> str:
    if not _varies(values):
        if values.dtype.is_float():
            values = values.fill_nan(None)
        return "empty" if not values.count() else "" if values.has_nulls() else "constant"
    if values.name == f"{UNNAMED}0" and values.dtype.is_integer() and values.n_unique() == len(values):
        return "a saved row index"
    return ""


def _varies(values: pl.Series) -> bool:
    low, high = values.min(), values.max()
    return low != high and low == low  # the minimum is NaN only where every value is


def _whole(values: pl.Series) -> pl.Series:
    if values.dtype.is_float():
        values = cast(pl.Series, values.cast(pl.Float64).fill_nan(None).clip(-1.7e38, 1.7e38))
    return values.cast(pl.Int128)
