"""What every column kind provides. The kinds themselves are in kinds/."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self

import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.names import listed
from gbmtune.data.parse.coded import Values, uncoded
from gbmtune.data.parse.text import as_text, unreadable
from gbmtune.data.read_options import ReadState
from gbmtune.data.roles import Kind
from gbmtune.errors import InputError

_MOSTLY = 0.9  # the share of readable values that makes the rest stray words
_FEW = 12  # so few distinct values can just as well be levels


class Detected(NamedTuple):
    column: Column
    parsed: Values
    strays: pl.Series = pl.Series(dtype=pl.String)  # the cells that could not be parsed


@dataclass
class RawColumn:
    """A training column of unknown kind, with what several kinds need to know about it."""

    values: pl.Series
    reading: ReadState
    asked: Kind | None = None  # by the user

    @cached_property
    def first_numbers(self) -> list[float]:
        """The plain numbers among the first twenty cells."""
        head = self.values.head(20)
        head = head.cast(pl.Float64, strict=False) if head.dtype == pl.String else head
        return [v for v in head.to_list() if v is not None and v == v] if head.dtype.is_numeric() else []

    @cached_property
    def spellings(self) -> pl.Series:
        """The distinct texts. Empty for a column that starts with plain numbers, which is quicker to parse whole."""
        is_text = self.values.dtype == pl.String and len(self.first_numbers) <= 10
        return self.values.unique().drop_nulls() if is_text else pl.Series(dtype=pl.String)

    @cached_property
    def with_digits(self) -> pl.Series:
        return self.spellings.filter(self.spellings.str.contains(r"\d")) if len(self.spellings) else self.spellings

    def looks_like(self, pattern: str) -> bool:
        return len(self.with_digits) > 0 and self.with_digits.str.contains(pattern).sum() > len(self.with_digits) / 2

    def if_mostly(self, column: Column, parsed: pl.Series) -> Detected | None:
        """`column`, if it parsed enough of the text for the rest to be stray words."""
        strays, enough = unreadable(self.values, parsed), parsed.count() > 0
        if enough and len(strays) and not self.asked:
            share = parsed.count() / (parsed.count() + len(strays))
            if parsed.drop_nulls().n_unique() <= _FEW:  # 1, 2, 3 and 4+ are levels; one slip does not make them so
                enough = share >= 0.99 or (len(strays) == 1 and share >= _MOSTLY)
            else:
                enough = share >= _MOSTLY or strays.n_unique() <= _FEW
        return Detected(column, parsed, strays) if enough else None


@dataclass(frozen=True)
class Column:
    """A subclass is a kind, and an instance is one column. A model file stores the fields."""

    kind: ClassVar[Kind | Literal["sparse"]]
    name: str
    # Any column can be asked for these. The kinds that have them say what they mean.
    reason: str = field(default="", init=False)
    levels: tuple[str, ...] = field(default=(), init=False)
    ranks: tuple[int, ...] = field(default=(), init=False)

    @classmethod
    def detect(cls, raw: RawColumn) -> Detected | None:
        """The column and its parsed values, if they look like this kind."""
        raise NotImplementedError

    def parse(self, values: Values, reading: ReadState) -> Values:
        """Values of any type as this kind. No value depends on another, and parsing twice changes nothing."""
        values = uncoded(values)
        if (parsed := self.parse_typed(values)) is not None:
            return parsed
        if not is_flat(values) or (values.dtype in (pl.Date, pl.Datetime, pl.Time) and values.count()):
            raise InputError(f"Column {self.name!r} should hold a {self.kind} in each row, but holds {values.dtype}.")
        parsed = self.parse_text(text := as_text(values), reading)
        self.note_strays(unreadable(text, parsed), reading)
        return parsed

    def parse_typed(self, values: pl.Series) -> pl.Series | None:
        """The parsed values, if their type needs no detour through text."""
        return None

    def parse_text(self, text: pl.Series, reading: ReadState) -> pl.Series:
        return text

    def why_useless(self, parsed: Values) -> str:
        """Why no model could learn from these training values, or nothing."""
        if varies(values := uncoded(parsed)):
            return ""
        values = values.fill_nan(None) if values.dtype.is_float() else values
        return "empty" if not values.count() else "" if values.has_nulls() else "constant"

    def fitted(self, parsed: Values) -> Self:
        """This column with what `encode` needs to learn from the training values."""
        return self

    def encode(self, parsed: Values) -> list[Array]:
        """The values of each of `feature_names`; NaN is missing."""
        values = uncoded(parsed)
        direct = values.dtype.is_float() or (isinstance(values.dtype, pl.Int64 | pl.Boolean) and not values.has_nulls())
        return [(values if direct else values.cast(pl.Float64)).to_numpy()]

    def encode_value(self, value: Any) -> Sequence[float] | None:
        """What `parse` and `encode` would make of one plain Python value, or None to leave it to them."""
        return None

    @property
    def feature_names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def unordered_levels(self) -> int:
        """How many codes the feature has, if their order means nothing. For a number, 0."""
        return 0

    def levels_of(self, feature: int) -> int:
        """The same for each of several features."""
        return self.unordered_levels

    @property
    def plain_dtypes(self) -> str:
        """The kinds of numpy dtype whose values are their own encoding."""
        return ""

    def note_strays(self, strays: pl.Series, reading: ReadState) -> None:
        if len(strays):
            reading.with_strays.add(self.name)
            reading.notes.append(
                f"Column {strays.name!r} holds {self.kind}s; {len(strays):,} of its values cannot be read as one and "
                f"count as missing: {listed(strays.unique(maintain_order=True).to_list(), 3)}."
            )


def is_flat(values: pl.Series) -> bool:
    return not (values.dtype.is_nested() or isinstance(values.dtype, pl.Object | pl.Binary))


def varies(values: pl.Series) -> bool:
    low, high = values.min(), values.max()
    return low != high and low == low  # the minimum is NaN only where every value is
