"""True and false, as 1 and 0."""

import math
from collections.abc import Sequence
from typing import Any

import polars as pl

from gbmtune.data.columns import Column, Detected, RawColumn
from gbmtune.data.parse.text import is_boolean, parse_boolean, parse_booleans
from gbmtune.data.read_options import ReadState


class Boolean(Column):
    kind = "boolean"
    plain_dtypes = "b"

    @classmethod
    def detect(cls, raw: RawColumn) -> Detected | None:
        words = raw.spellings  # 0 and 1 alone are numbers, so some spelling must have a letter
        if 0 < len(words) <= 100 and is_boolean(words.to_list()) and words.str.contains("[f-yF-Y]").any():
            return Detected(cls(raw.values.name), parse_booleans(raw.values))
        return Detected(cls(raw.values.name), raw.values) if raw.values.dtype == pl.Boolean else None

    def parse_typed(self, values: pl.Series) -> pl.Series | None:
        return values if values.dtype == pl.Boolean else None

    def parse_text(self, text: pl.Series, reading: ReadState) -> pl.Series:
        return parse_booleans(text)

    def encode_value(self, value: Any) -> Sequence[float] | None:
        if value is None:
            return [math.nan]
        value = parse_boolean(str(value)) if type(value) in (str, int, float) else value
        return [value] if type(value) is bool else None
