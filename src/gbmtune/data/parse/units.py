"""Numbers with a unit, such as 12.5 kg, and durations, such as 1h 05m."""

import polars as pl

SECONDS = "s"

# Units that convert into each other, with the size of each. Any other unit is read only where the column has no second.
_TIMES = {"ms": 1e-3} | {
    word: size
    for words, size in (
        ("s sec second", 1),
        ("m min minute", 60),
        ("h hr hour", 3600),
        ("d day", 86400),
        ("week", 604800),
    )
    for word in words.split()
}
_DIMENSIONS: list[dict[str, float]] = [
    {"mg": 1e-3, "g": 1, "kg": 1e3, "t": 1e6, "oz": 28.349523125, "lb": 453.59237},
    {"mm": 1e-3, "cm": 0.01, "m": 1, "km": 1e3, "in": 0.0254, "ft": 0.3048, "mi": 1609.344, "mile": 1609.344},
    {"ml": 1e-3, "cl": 0.01, "dl": 0.1, "l": 1},
    {"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12},
    {"month": 1, "year": 12, "yr": 12},
    {"k": 1e3, "m": 1e6, "bn": 1e9},
    _TIMES,
]
_LETTER_UNITS = "gtmlshdwv°"
_MULTIPLES = "1"  # the unit of a column of 500, 12K and 1.5M
_LIKELY = r"(?i)^(?:\P{L}*|\s*-?PT?)[0-9]\s?[\p{L}°:]"  # a quick first look
_WITH_UNIT = r"^(?<number>[^\p{L}]*[0-9])\s?(?<unit>(?:°\s?)?\p{L}[\p{L}/.]{0,11}[23]?(?: ft)?|°)$"
_AMOUNT = r"([0-9]+(?:\.[0-9]+)?)\s*"
_DURATION = (  # 2 days 03:00:00, 26:30, 1h 05m, 1 hour, 5 minutes, and ISO 8601's PT1H5M
    rf"^(-)?p?(?:{_AMOUNT}d(?:ays?)?[\s,]*)?t?(?:([0-9]+):([0-5][0-9])(?::{_AMOUNT})?|"
    rf"(?:{_AMOUNT}h(?:ours?|rs?)?[\s,]*)?(?:{_AMOUNT}m(?:inutes?|ins?)?[\s,]*)?(?:{_AMOUNT}s(?:econds?|ecs?)?)?)$"
)
_DURATION_SIZES = (86400, 3600, 60, 1, 3600, 60, 1)  # of the pattern's groups after the sign


def find_unit(spellings: pl.Series) -> str | None:
    """The unit in which to give a column with these distinct values, if most of them have one."""
    if spellings.str.contains(_LIKELY).sum() < min(20, len(spellings) / 2):
        return None
    sample = spellings.sort().gather_every(len(spellings) // 1000 + 1)
    numbers, units = _split(sample)
    if units.has_nulls() and parse_durations(sample).count() > max(units.count(), len(sample) / 2):  # as in 1h 05m
        return SECONDS
    if numbers.filter(units.is_not_null()).str.contains(r"^0[0-9]|[0-9][-/:]").any():  # 007A, 10-20 kg
        return None
    units = units.drop_nulls()
    if units.is_empty() or (len(units) <= len(sample) / 2 and len(units) < 20):
        return None
    commonest = units.mode().sort()[0]
    if units.is_in(["k", "m", "bn"]).all() and sample.str.contains(r"[0-9]\s?(?:[kKM]|bn)\s*$").sum() == len(units):
        return _MULTIPLES
    for sizes in _DIMENSIONS:
        if commonest in sizes and units.n_unique() > 1 and units.is_in(list(sizes)).all():
            return SECONDS if sizes is _TIMES else commonest
    is_unit = len(commonest) > 1 or commonest in _LETTER_UNITS  # 3a is a class or a seat
    return commonest if is_unit and (units == commonest).sum() >= 0.95 * len(units) else None


def split_unit(text: pl.Series, unit: str) -> tuple[pl.Series, pl.Series]:
    """Each cell's number as text, and the factor that brings it to `unit`: null if its own unit does not convert."""
    numbers, units = _split(text)
    if unit == _MULTIPLES:
        factors = _DIMENSIONS[-2]
    else:
        sizes = next((sizes for sizes in _DIMENSIONS if unit in sizes), {unit: 1.0})
        factors = {other: size / sizes[unit] for other, size in sizes.items()}
    return numbers, units.fill_null(unit).replace_strict(factors | {unit: 1.0}, default=None, return_dtype=pl.Float64)


def parse_durations(text: pl.Series, unit: str = SECONDS) -> pl.Series:
    """Null where a cell is no duration, and everywhere if `unit` is not one of time."""
    sign, *parts = text.str.strip_chars().str.to_lowercase().str.extract_groups(_DURATION).struct.unnest()
    seconds = pl.DataFrame([part.cast(pl.Float64) * size for part, size in zip(parts, _DURATION_SIZES, strict=True)])
    total = seconds.sum_horizontal() * (1 - 2 * sign.is_not_null().cast(pl.Int8)) / _TIMES.get(unit, 1)
    return total.set(seconds.max_horizontal().is_null() | (unit not in _TIMES or unit == "m"), None).alias(text.name)


def _split(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The number, or the whole cell if it has no unit, and the unit in lower case and the singular."""
    numbers, units = text.str.normalize("NFKC").str.strip_chars().str.extract_groups(_WITH_UNIT).struct.unnest()
    units = units.str.to_lowercase().str.replace_all(r"[ .]", "").str.replace(r"(\p{L}{2})s$", "${1}")
    return numbers.fill_null(text).alias(text.name), units
