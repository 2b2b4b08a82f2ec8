"""Levels without an order, as a code for each."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from gbmtune.arrays import Array
from gbmtune.data.columns import Column, Detected, RawColumn, is_flat
from gbmtune.data.parse.coded import Coded, Values, uncoded
from gbmtune.data.parse.text import LevelCodes, as_coded, find_levels, missing_words
from gbmtune.data.read_options import ReadState

_LEAST_IDENTIFIERS = 20  # fewer rows may all differ by chance


@dataclass(frozen=True)
class Category(Column):
    kind = "category"
    levels: tuple[str, ...] = ()  # the feature is a value's position among these

    def __post_init__(self) -> None:
        if len(set(self.levels)) != len(self.levels):
            raise ValueError(f"column {self.name!r} repeats a level, which its kind cannot")

    @classmethod
    def detect(cls, raw: RawColumn) -> Detected | None:
        if not is_flat(values := raw.values):
            return None
        if 0 < len(raw.spellings) < len(values) / 2:
            return Detected(cls(values.name), Coded.from_text(values, raw.spellings))
        return Detected(cls(values.name), values if _is_identifier(values) else as_coded(values))

    def parse(self, values: Values, reading: ReadState) -> Values:
        return values if isinstance(values, Coded) or is_flat(values) else super().parse(values, reading)

    def why_useless(self, parsed: Values) -> str:
        if _is_identifier(parsed):
            return "unique to each row"
        missing = missing_words(spellings := as_coded(parsed).spellings)
        distinct = {"" if level in missing else level for level in map(str.strip, spellings)}
        return "empty" if distinct <= {""} else "constant" if len(distinct) == 1 else ""

    def fitted(self, parsed: Values) -> Self:
        return replace(self, levels=tuple(find_levels(as_coded(parsed).spellings)))

    def encode(self, parsed: Values) -> list[Array]:
        return [self._codes.of(parsed)]

    @cached_property
    def _codes(self) -> LevelCodes:
        return LevelCodes(self.levels)


def _is_identifier(values: Values) -> bool:
    if isinstance(values, Coded) and len(values.texts) < 0.49 * len(values):
        return False
    values = uncoded(values)
    filled, head = values.count(), values.head(1000)
    if filled < max(_LEAST_IDENTIFIERS, len(values) / 2) or head.n_unique() < head.count() / 2:
        return False
    return values.drop_nulls().n_unique() >= 0.99 * filled
