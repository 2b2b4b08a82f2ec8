"""Levels, as a code for each. The trees take the codes of ordered levels as a plain number."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.columns import Column, Detected, RawColumn, is_flat
from gbmtune.data.parse.coded import Coded, Values, uncoded
from gbmtune.data.parse.text import LevelCodes, as_coded, find_levels, missing_words
from gbmtune.data.read_options import ReadState

_LEAST_IDENTIFIERS = 20  # fewer rows may all differ by chance
_MOST_GRADES = 20  # an Enum has an order, but one with more levels than this is likelier a list of names


@dataclass(frozen=True)
class Category(Column):
    kind = "category"
    levels: tuple[str, ...] = ()  # the feature is a value's position among these
    ordered: bool = False

    def __post_init__(self) -> None:
        if len(set(self.levels)) != len(self.levels):
            raise ValueError(f"column {self.name!r} repeats a level, which its kind cannot")

    @classmethod
    def detect(cls, raw: RawColumn) -> Detected | None:
        if not is_flat(values := raw.values):
            return None
        if isinstance(values.dtype, pl.Enum) and len(values.dtype.categories) <= _MOST_GRADES and not raw.asked:
            return Detected(cls(values.name, ordered=True), as_coded(values))
        if 0 < len(raw.spellings) < len(values) / 2:
            return Detected(cls(values.name), Coded.from_text(values, raw.spellings))
        return Detected(cls(values.name), values if is_identifier(values) else as_coded(values))

    def parse(self, values: Values, reading: ReadState) -> Values:
        return values if isinstance(values, Coded) or is_flat(values) else super().parse(values, reading)

    def why_useless(self, parsed: Values) -> str:
        if is_identifier(parsed):
            return "unique to each row"
        missing = missing_words(spellings := as_coded(parsed).spellings)
        distinct = {"" if level in missing else level for level in map(str.strip, spellings)}
        return "empty" if distinct <= {""} else "constant" if len(distinct) == 1 else ""

    def fitted(self, parsed: Values) -> Self:
        coded = as_coded(parsed)  # an order covers the levels that are declared, whether or not a row has them
        return replace(self, levels=tuple(dict.fromkeys(coded.texts) if self.ordered else find_levels(coded.spellings)))

    def encode(self, parsed: Values) -> list[Array]:
        return [self._codes.of(parsed)]

    def encode_value(self, value: Any) -> Sequence[float] | None:
        if type(value) in (int, float) and abs(value) < 1e7 and value == int(value):  # any float type holds these
            value = str(int(value))
        return [self._codes.of_one(value)] if value is None or type(value) is str else None

    @property
    def unordered_levels(self) -> int:
        return 0 if self.ordered else len(self.levels)

    @cached_property
    def _codes(self) -> LevelCodes:
        return LevelCodes(self.levels)


def is_identifier(values: Values) -> bool:
    if isinstance(values, Coded) and len(values.texts) < 0.49 * len(values):
        return False
    values = uncoded(values)
    filled, head = values.count(), values.head(1000)
    if filled < max(_LEAST_IDENTIFIERS, len(values) / 2) or head.n_unique() < head.count() / 2:
        return False
    return values.drop_nulls().n_unique() >= 0.99 * filled
