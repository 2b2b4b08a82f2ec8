"""The parts of the calendar, by plain arithmetic, which serves one integer, an array and an ONNX tensor alike."""

from typing import Any

from gbmtune.data.parse.dates import HOUR

DAY = 24 * HOUR
PARTS = ("elapsed", "year", "month", "day", "day of year", "weekday", "hour", "minute")
_DAYS_BEFORE_1970 = 719_468  # since 1 March of the year 0
_DAYS_IN_400_YEARS, _DAYS_IN_4_YEARS, _DAYS_IN_5_MONTHS = 146_097, 1461, 153


def calendar_parts(moment: Any) -> dict[str, Any]:
    """Each of PARTS, from whole microseconds since 1970. `elapsed` is in days, and Monday is weekday 1."""
    days, clock = _divide(moment, DAY)
    # Years are counted from March here, so that a leap day comes last and the months' lengths repeat after five.
    centuries, quarter_days = _divide((days + _DAYS_BEFORE_1970) * 4 + 3, _DAYS_IN_400_YEARS)
    years, quarter_days = _divide(quarter_days // 4 * 4 + 3, _DAYS_IN_4_YEARS)
    months, fifth_days = _divide(quarter_days // 4 * 5 + 2, _DAYS_IN_5_MONTHS)
    is_next_year = months // 10
    year = centuries * 100 + years + is_next_year
    new_year = (year - 1970) * 365 + (year - 1969) // 4 - (year - 1901) // 100 + (year - 1601) // 400
    return {
        "elapsed": moment * (1 / DAY),  # stored thresholds were learned from this product, not from the quotient
        "year": year,
        "month": months + 3 - is_next_year * 12,
        "day": fifth_days // 5 + 1,
        "day of year": days - new_year + 1,
        "weekday": _divide(days + 3, 7)[1] + 1,
        "hour": clock * (1 / HOUR),
        "minute": _divide(clock // (HOUR // 60), 60)[1],
    }


def _divide(number: Any, by: int) -> tuple[Any, Any]:
    """As `divmod`, which numpy does not vectorise."""
    quotient = number // by
    return quotient, number - quotient * by
