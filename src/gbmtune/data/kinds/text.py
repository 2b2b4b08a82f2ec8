"""Free text, and phrases such as job titles, which are a category as well."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from gbmtune.arrays import Array, sample_rows
from gbmtune.data.columns import Detected, RawColumn, is_flat
from gbmtune.data.kinds.category import is_identifier
from gbmtune.data.kinds.scored import Scored
from gbmtune.data.limits import check_memory
from gbmtune.data.parse.coded import Values, uncoded
from gbmtune.data.parse.text import MISSING_TEXT, as_text
from gbmtune.data.parse.words import UNSPACED, split_words, text_terms
from gbmtune.data.read_options import ReadState
from gbmtune.data.terms import Terms
from gbmtune.options import MOST_TEXT_TERMS

_MOST_LEVELS = 50  # with no more values, a category says all that their words could
_FEWEST_TEXTS, _MOSTLY_ONCE = 10, 0.7  # fewer values than that will do if this share of them come only once
_LONGEST_PHRASE, _STOCK_ROWS = 40, 5
_SAMPLE = 1000
# A word stands alone and has no digit, as the pieces of a code or an e-mail address do not.
_PLAIN_WORD = rf"{UNSPACED}{{2}}|(?:^|[\s,;|])\p{{P}}*[\p{{L}}\p{{M}}'’-]{{2,}}\b"
_REPEATED_WORDS, _UNIQUE_WORDS = 1.6, 2.5  # the least in the average text; two that never come again are a name
_SHARED_WORDS = 0.1  # the least share of the words that several of the texts have
_REPEATING = 0.25  # the share of rows whose text comes again, from which it is a category too
_BYTES_A_CHARACTER = 20  # while the terms are counted


@dataclass(frozen=True)
class Text(Scored):
    kind = "text"
    bags = ("word", "character")
    telling_terms = MOST_TEXT_TERMS
    phrases: tuple[str, ...] = ()  # the levels, if it is a category too: the whole texts that several rows have

    @classmethod
    def detect(cls, raw: RawColumn) -> Detected | None:
        texts = raw.spellings
        if len(texts) < 2 or not (raw.asked == cls.kind or _is_prose(raw.values, texts)):
            return None
        return Detected(column := cls(raw.values.name), column.parse(raw.values, raw.reading))

    def parse(self, values: Values, reading: ReadState) -> Values:
        if not is_flat(values := uncoded(values)):
            return super().parse(values, reading)
        # Files differ in how they store accents and end lines, and spreadsheets trim cells.
        cells = pl.first().str.normalize("NFC").str.replace_all("\r\n", "\n", literal=True).str.strip_chars()
        return as_text(values).to_frame().select(pl.when(~cells.is_in(list(MISSING_TEXT))).then(cells)).to_series()

    def fitted(self, parsed: Values) -> Self:
        levels = _as_levels(text := uncoded(parsed).drop_nulls())
        distinct, rows = levels.alias("level").value_counts()
        # A long text in a few rows is one person's, copied.
        repeats = (rows > 1) & ((distinct.str.len_chars() <= _LONGEST_PHRASE) | (rows >= _STOCK_ROWS))
        is_category = rows.filter(repeats).sum() > _REPEATING * len(text)
        return replace(self, phrases=tuple(distinct.filter(repeats).sort()) if is_category else ())

    def encode(self, parsed: Values) -> list[Array]:
        text = uncoded(parsed)
        features = [text.str.len_chars().to_numpy()]
        if self.phrases:
            features.append(_as_levels(text).cast(self._levels, strict=False).to_physical().to_numpy())
        return features

    def terms(self, parsed: Values) -> tuple[Terms, ...]:
        text = uncoded(parsed)
        check_memory(_BYTES_A_CHARACTER * int(text.estimated_size()), f"The text of column {self.name!r}")
        return text_terms(text)

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        own = ("length", "level") if self.phrases else ("length",)
        return (*(f"{self.name} ({part})" for part in own), *self.slot_names)

    def levels_of(self, feature: int) -> int:
        return len(self.phrases) if feature == 1 else 0

    @cached_property
    def _levels(self) -> pl.Enum:
        return pl.Enum(list(dict.fromkeys(self.phrases)))


def _as_levels(text: pl.Series) -> pl.Series:
    return text.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s{2,}|[^\S ]", " ")


def _is_prose(values: pl.Series, texts: pl.Series) -> bool:
    """Whether the distinct values, `texts`, are many or mostly come once, are made of words, and share some."""
    if len(texts) < _FEWEST_TEXTS or not texts.str.contains(_PLAIN_WORD).any():
        return False
    is_unique = values.is_unique().sum() > _MOSTLY_ONCE * len(texts)
    if len(texts) <= _MOST_LEVELS and not is_unique:
        return False
    sample = texts.sort().gather(sample_rows(len(texts), _SAMPLE)).str.head(500)
    if np.mean(sample.str.count_matches(_PLAIN_WORD).to_numpy()) < (_UNIQUE_WORDS if is_unique else _REPEATED_WORDS):
        return False
    words = split_words(sample).list.unique().explode()
    # Sentences with nothing in common teach nothing, but as a category's levels they would be stored.
    return words.is_duplicated().sum() >= _SHARED_WORDS * len(words) or (is_unique and not is_identifier(values))
