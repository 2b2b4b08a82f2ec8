"""Text values: the spellings of missing and of true, and which spellings are one level."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from functools import cached_property

import numpy as np
import polars as pl

from gbmtune.data.parse.coded import Coded, Values

# In a column of text only these exact spellings are missing: None, Nan, unknown and - may well be levels.
_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
MISSING_TEXT = frozenset(
    ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "NaT", "\\N", *_SPREADSHEET_ERRORS)
)
# Among numbers or dates more words can only mean missing, in any letter case.
MISSING_NUMBER = sorted(
    {word.lower() for word in MISSING_TEXT} | {"none", "nil", "missing", "n.a.", "(null)", "-", "--", "–", "—", "."}
)
_BOOLEAN_PAIRS = "true/false yes/no t/f y/n 1/0 1.0/0.0 on/off wahr/falsch ja/nein vrai/faux oui/non"
_BOOLEANS = {word: not side for pair in _BOOLEAN_PAIRS.split() for side, word in enumerate(pair.split("/"))}
_WRITTEN_BY_PROGRAMS = (("true", "false"), ("True", "False"), ("TRUE", "FALSE"))

_TYPOGRAPHY = str.maketrans("‘’“”–—−", "''\"\"---")
_NUMERAL = re.compile(r"[+-]?([0-9]{1,40}\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,2})?")
_MIDNIGHT = re.compile(r"[ t]00:00:00(\.0+)?$")
_AS_DIGIT = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_RARE_SPELLING = 0.25  # of the commonest spelling's rows; above that, letter case may carry meaning


def tidy(text: str) -> str:
    """Text without the differences that nobody can see."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def unreadable(text: pl.Series, values: pl.Series) -> pl.Series:
    """The cells of `text` that gave no value, although they do not say that it is missing."""
    if values.null_count() == text.null_count():
        return text.clear()
    failed = text.filter(values.is_null())
    spellings = failed.unique()
    if len(spellings) <= 20 and MISSING_TEXT.issuperset(filter(None, spellings.to_list())):
        return text.clear()
    failed, spellings = failed.drop_nulls(), spellings.drop_nulls()
    words = spellings.filter(~spellings.str.strip_chars().str.to_lowercase().is_in(MISSING_NUMBER))
    return failed if len(words) == len(spellings) else failed.filter(failed.is_in(words.implode()))


def as_text(values: pl.Series) -> pl.Series:
    """Any column as text, such that 7 and 7.0 read alike."""
    if values.dtype.is_float():
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0").replace("-0", "0")
    if isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone:
        values = values.dt.convert_time_zone("UTC")
    if values.dtype == pl.Duration:
        return as_text(values.dt.total_seconds(fractional=True))
    return values.cast(pl.String)


def as_coded(values: Values) -> Coded:
    """Any column as codes for its distinct texts."""
    if isinstance(values, Coded):
        return values
    return Coded.from_text(values if isinstance(values.dtype, pl.Enum) else as_text(values))


def missing_words(spellings: Iterable[str]) -> frozenset[str]:
    """The words for missing in this column. NA is a value among codes such as US and DE, or where gaps are empty."""
    if "NA" not in (words := set(map(str.strip, spellings))) or is_boolean(others := words - MISSING_TEXT):
        return MISSING_TEXT
    codes = [word for word in others if 2 <= len(word) <= 5 and word.isalpha() and word.isupper()]
    among_codes = len(codes) > len(others) / 2 and any(len(code) == 2 or code in ("EMEA", "APAC") for code in codes)
    return MISSING_TEXT - {"NA"} if among_codes or words & MISSING_TEXT == {"", "NA"} else MISSING_TEXT


def is_boolean(spellings: Collection[str]) -> bool:
    words = {spelling.strip().lower() for spelling in spellings if spelling.strip() not in MISSING_TEXT}
    letters = {word for word in words if len(word) == 1 and word.isalpha()}
    one_pair = letters <= {"t", "f"} or letters <= {"y", "n"}  # T, Y and N together are three levels
    return one_pair and {_BOOLEANS.get(word) for word in words} == {True, False}


def is_true_false(spellings: Iterable[str]) -> bool:
    """Whether these are booleans as programs write them, and not words such as yes and no."""
    return {word.lower() for word in map(str.strip, spellings) if word not in MISSING_TEXT} == {"true", "false"}


def parse_boolean(word: str) -> bool | None:
    return _BOOLEANS.get(word.strip().lower())


def parse_booleans(text: pl.Series) -> pl.Series:
    # A one-hot table has hundreds of such columns, and two comparisons cost far less than finding their spellings.
    for true, false in _WRITTEN_BY_PROGRAMS if text.dtype == pl.String and len(text) else ():
        if text[0] in (true, false) and ((is_true := text == true) | (text == false)).all():
            return is_true
    coded = as_coded(text)
    booleans = pl.Series(text.name, [*map(parse_boolean, coded.texts), None], pl.Boolean)
    return booleans.gather(coded.codes)


def find_levels(spellings: Mapping[str, int]) -> list[str]:
    """The sorted levels. A rare respelling, such as `Male.` beside a common `male`, is no level."""
    missing, rows = missing_words(spellings), Counter[str]()
    for spelling, count in spellings.items():
        if (level := tidy(spelling)) not in missing:
            rows[level] += count
    if len(set(map(_level_key, rows))) == len(rows):
        return sorted(rows)
    alike: dict[str, list[str]] = {}
    for level in rows:
        alike.setdefault(_level_key(level), []).append(level)
    levels = []
    for key, group in alike.items():
        is_word = (key.upper() != key and len(key) > 2) or group[0].lower() in ("yes", "no", "true", "false")
        if len(group) > 1 and is_word:
            most = max(rows[level] for level in group)
            group = [level for level in group if rows[level] > _RARE_SPELLING * most]
        levels += group
    return sorted(levels)


class LevelCodes:
    """Turns values of any type into their positions among fixed levels; NaN if missing or unseen."""

    def __init__(self, levels: Collection[str]) -> None:
        self._exact = {level: float(code) for code, level in enumerate(levels)}

    def of(self, values: Values) -> np.ndarray:
        if not isinstance(values, Coded) and len(values) <= 1000:  # coding them would cost more than it saves
            texts = (values if isinstance(values.dtype, pl.Enum) else as_text(values)).to_list()
            code_of = {text: self.of_one(text) for text in set(texts)}
            return np.fromiter(map(code_of.__getitem__, texts), np.float64, len(texts))
        coded = as_coded(values)
        if len(coded) < len(coded.texts):
            return np.array([np.nan if code < 0 else self.of_one(coded.texts[code]) for code in coded.codes.tolist()])
        codes = np.array([*map(self._exact.get, coded.texts), np.nan], dtype=np.float64)
        for at in np.flatnonzero(np.isnan(codes[:-1])).tolist():
            if coded.texts[at] in coded.spellings:  # a pandas category may list texts that no row has
                codes[at] = self.of_one(coded.texts[at])
        return codes.take(coded.codes)

    def of_one(self, value: str | None) -> float:
        if value is None:
            return np.nan
        if value in self._exact or (value := tidy(value)) in self._exact:
            return self._exact[value]
        return np.nan if value in MISSING_TEXT else self._by_key.get(_level_key(value), np.nan)

    @cached_property
    def _by_key(self) -> dict[str, float]:
        keys = [_level_key(tidy(level)) for level in self._exact]
        counts = Counter(keys)  # a spelling that fits two levels is neither
        return {key: code for key, code in zip(keys, self._exact.values(), strict=True) if counts[key] == 1}


def _level_key(level: str) -> str:
    """Equal for two spellings of one level: retyped, or converted by a library to a number, boolean or date."""
    if not level.isascii():
        level = unicodedata.normalize("NFKC", level).translate(_TYPOGRAPHY)
    if level.isdigit() and level[0] != "0":
        return level
    key = (_MIDNIGHT.sub("", level.casefold()) if ":" in level else level.casefold()).removesuffix(".")
    if not key[:1].isalpha() and _NUMERAL.fullmatch(key):
        digits = f"{Decimal(key):f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return _AS_DIGIT.get(key, key)
