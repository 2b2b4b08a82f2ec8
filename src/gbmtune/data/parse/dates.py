"""Dates and times of day in their usual spellings."""

import polars as pl

from gbmtune.data.parse.zones import in_zone
from gbmtune.data.read_options import DateOrder, ReadState, how_to_set
from gbmtune.errors import InputError

_MOMENT = pl.Datetime("us")  # in UTC, where the source gave a zone
HOUR = 3_600_000_000  # in microseconds

_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_MONTH_NUMBERS = {f"-{month}-": f"-{number}-" for number, month in enumerate(_MONTHS, 1)}
_MONTH_NUMBERS |= {f"-Q{quarter}-": f"-{3 * quarter - 2}-" for quarter in range(1, 5)}
_MONTH = rf"({'|'.join(_MONTHS)})(?:UARY|RUARY|CH|IL|E|Y|UST|T|TEMBER|OBER|EMBER)?\.?"
_DAY, _YEAR, _END = r"([0-9]{1,2})(?:ST|ND|RD|TH|\.)?", r"([0-9]{4}|[0-9]{2})", r"(?:,? +|T|$)"
_CENTURY_YEAR = "((?:1[6-9]|2[01])[0-9]{2})"
_QUARTER, _QUARTER_FIRST = rf"^{_CENTURY_YEAR}[ /-]?Q([1-4])$", rf"^Q([1-4])[ /-]?{_CENTURY_YEAR}$"
_WEEK = rf"^{_CENTURY_YEAR}[ -]?W([0-9]{{1,2}})(?:-?([1-7]))?$"
_YEAR_MONTH, _MONTH_YEAR = rf"^{_CENTURY_YEAR}(?:/|[ -]?M)([0-9]{{1,2}})$", rf"^([0-9]{{1,2}})[/-]{_CENTURY_YEAR}$"
DATE_LIKE = rf"(?i)^\s*[0-9]{{1,4}}[-/.年] ?[0-9]{{1,2}}[-/.月]|^\s*[0-9]{{4}}-[0-9]{{2}}\s*$|{_MONTH}[ ,/-]*[0-9]"
DATE_LIKE += "|" + "|".join([_QUARTER, _QUARTER_FIRST, _WEEK, _YEAR_MONTH, _MONTH_YEAR, rf"^[0-9]{{4}} {_MONTH}$"])
# A spreadsheet gives a time of day on its day zero.
TIME_LIKE = r"(?i)^\s*(?:1899-12-3[01] )?([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?\s*([AP]M)?\s*$"

# Each rewrites one way to spell a date as year-month-day and a space.
_REWRITES = [
    (r"^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*\.?,? +", ""),
    (rf"^([0-9]{{4}})[-/.年]([0-9]{{1,2}})[-/.月]([0-9]{{1,2}})日?{_END}", "${1}-${2}-${3} "),
    (r"^([0-9]{4})-([0-9]{2})$", "${1}-${2}-1 "),
    (rf"^{_DAY}[ /-]*{_MONTH}[ ,/-]*{_YEAR}{_END}", "${3}-${2}-${1} "),
    (rf"^{_MONTH}[ /-]+{_DAY}[ ,/-]+{_YEAR}{_END}", "${3}-${1}-${2} "),
    # A month, a quarter or a range of days counts as its first day.
    (rf"^{_MONTH}[ -]([0-9]{{4}})$", "${2}-${1}-1 "),
    (rf"^([0-9]{{4}}) {_MONTH}$", "${1}-${2}-1 "),
    (_YEAR_MONTH, "${1}-${2}-1 "),
    (_MONTH_YEAR, "${2}-${1}-1 "),
    (_QUARTER, "${1}-Q${2}-1 "),
    (_QUARTER_FIRST, "${2}-Q${1}-1 "),
    (r"^([0-9]{4}-[0-9]{2}-[0-9]{2})/[0-9]{4}-[0-9]{2}-[0-9]{2}$", "${1} "),
]
_YEAR_LAST = rf"^(?:([0-9]{{1,2}})[-/]([0-9]{{1,2}})[-/]{_YEAR}|([0-9]{{1,2}})\. ?([0-9]{{1,2}})\. ?([0-9]{{4}})"
_YEAR_LAST += rf"|([0-9]{{2}})\.([0-9]{{2}})\.([0-9]{{2}})){_END}"  # 1.2.10 is a version, not a date
_FIRST, _SECOND, _THIRD = ("".join(f"${{{group + form}}}" for form in (0, 3, 6)) for group in (1, 2, 3))
_ORDERS: dict[DateOrder, str] = {
    "dmy": f"{_THIRD}-{_SECOND}-{_FIRST} ",
    "mdy": f"{_THIRD}-{_FIRST}-{_SECOND} ",
    "ymd": f"{_FIRST}-{_SECOND}-{_THIRD} ",
}
_CLOCKS = [clock + zone for zone in ("", "%#z") for clock in (" %H:%M:%S%.f", " %H:%M", " %I:%M:%S%.f%p", " %I:%M%p")]
# Dates as counts: the least and the most that are believed, the count on 1 January 1970, and the seconds in a step.
_COUNTS = ((10_000, 80_000, 25_569, 86_400), (3e8, 4e9, 0, 1), (3e11, 4e12, 0, 1e-3))
_ISO = ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f"]


def parse_dates(
    text: pl.Series, reading: ReadState, trained: DateOrder | None = None
) -> tuple[pl.Series, DateOrder | None]:
    """The moments (null where there is no date), and the order of day and month if the text has one."""
    spellings = text.drop_nulls().unique(maintain_order=True)
    moments, order = _try_formats(spellings, _ISO), None
    if moments.has_nulls():
        others, order = _parse_other_spellings(spellings.filter(moments.is_null()), reading, trained)
        moments = moments.scatter(moments.is_null().arg_true(), others)
    return text.replace_strict(spellings, moments, default=None, return_dtype=_MOMENT), order


def may_be_date(number: float) -> bool:
    return any(low <= number <= high for low, high, *_ in (*_COUNTS, (18_000_101, 22_000_101)))


def dates_from_numbers(values: pl.Series) -> pl.Series:
    """20240131, a spreadsheet's count of days, or Unix time, in a column that is known to hold dates."""
    numbers = (values.str.strip_chars() if values.dtype == pl.String else values).cast(pl.Float64, strict=False)
    digits = numbers.cast(pl.Int64, strict=False).cast(pl.String).str.extract(r"^([12][0-9]{7})$")
    moments = digits.str.to_datetime("%Y%m%d", time_unit="us", strict=False)
    for low, high, epoch, seconds in _COUNTS:
        counts = numbers.set(~numbers.is_between(low, high).fill_null(False), None)
        millis = ((counts - epoch) * seconds).round(0 if seconds > 1 else 3) * 1000
        moments = moments.fill_null((millis.round().cast(pl.Int64) * 1000).cast(_MOMENT))
    return moments


def parse_times(text: pl.Series) -> pl.Series:
    """Hours since midnight."""
    hour, minute, second, half = text.str.extract_groups(TIME_LIKE).struct.unnest()
    hours = hour.cast(pl.Int64)
    hours = (hours % 12 + 12 * (half.str.to_uppercase() == "PM").cast(pl.Int64)).fill_null(hours)
    micros = (second.cast(pl.Float64).fill_null(0) * 1e6).round().cast(pl.Int64)
    return ((hours * 60 + minute.cast(pl.Int64)) * 60_000_000 + micros).alias(text.name) / HOUR


def _parse_other_spellings(
    spellings: pl.Series, reading: ReadState, trained: DateOrder | None
) -> tuple[pl.Series, DateOrder | None]:
    given = reading.options.date_order
    by_order = _by_order(spellings, given)
    earliest, latest = (pl.DataFrame(by_order).min_horizontal(), pl.DataFrame(by_order).max_horizontal())
    fitting = _fitting_orders(by_order)
    doubtful = spellings.filter(earliest != latest)
    if doubtful.is_empty():
        shows_order = len(fitting) == 1 and spellings.str.to_uppercase().str.contains(_YEAR_LAST).any()
        return earliest, fitting[0] if shows_order else None
    if trained:  # a row's prediction must not depend on other rows, so they can only cause an error
        fitting = [order for order in fitting if order == trained]
    elif len(fitting) > 1:
        fitting = [order for order in fitting if order in _table_orders(reading)]
    if len(fitting) != 1:
        clash = f", and others do not fit the training file's order ({trained})" if trained else ""
        raise InputError(
            f"Column {spellings.name!r} holds {doubtful[0]!r}, which can be more than one date{clash}. "
            f"Give the order of day, month and year with {how_to_set('date_order', *by_order)}."
        )
    if reading.date_orders is not None:
        reading.date_orders.add(fitting[0])
    return by_order[fitting[0]], fitting[0]


def _by_order(spellings: pl.Series, given: DateOrder | None) -> dict[DateOrder, pl.Series]:
    """The moments under each order that the spellings may be in."""
    text = spellings.str.normalize("NFKC").str.strip_chars().str.to_uppercase()
    year_last = text.filter(text.str.contains(_YEAR_LAST))
    orders: list[DateOrder] = ["dmy", "mdy"]
    if given:
        orders = [given]
    elif year_last.str.contains(r"^[0-9]+\.").all():  # nobody writes the month first with dots
        orders = ["dmy"]
    elif year_last.str.contains(r"^[0-9]{2}-[0-9]{2}-[0-9]{2}\b").all():
        orders.append("ymd")
    return {order: _read_in_order(text, order) for order in orders}


def _read_in_order(text: pl.Series, order: DateOrder) -> pl.Series:
    for pattern, replacement in [_REWRITES[0], (_YEAR_LAST, _ORDERS[order]), *_REWRITES[1:]]:
        text = text.str.replace(pattern, replacement)
    text = (
        text.str.replace_many(_MONTH_NUMBERS).str.replace(_WEEK, "${1}-W${2}-${3}").str.replace(r"(W[0-9]+-)$", "${1}1")
    )
    text = text.str.replace(r"^([7-9][0-9]-[0-9]+-[0-9]+ )", "19${1}").str.replace(
        r"^([0-9]{2}-[0-9]+-[0-9]+ )", "20${1}"
    )
    text = text.str.replace(r"(?:UTC|GMT)$", "Z").str.replace(
        r"([0-9]) *(?:UTC|GMT)? *([AP]M|Z|[+-][0-9:]{2,5})$", "${1}${2}"
    )
    return _try_formats(text.str.strip_chars(), [*("%Y-%m-%d" + clock for clock in ["", *_CLOCKS]), "%G-W%V-%u"])


def _try_formats(text: pl.Series, formats: list[str]) -> pl.Series:
    moments = pl.Series(text.name, dtype=_MOMENT).extend_constant(None, len(text))
    unread = text.str.contains(r"^[0-9]{4}-").arg_true()  # %Y alone would take 24 for the year 24
    for pattern in formats:
        if unread.is_empty():
            break
        found = text.gather(unread).str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
        moments = moments.scatter(unread, in_zone(found, None))
        unread = unread.filter(found.is_null())
    return moments


def _fitting_orders(by_order: dict[DateOrder, pl.Series]) -> list[DateOrder]:
    """The orders that read every value that any order reads."""
    readable = pl.DataFrame(by_order).min_horizontal().count()
    return [order for order, moments in by_order.items() if moments.count() == readable]


def _table_orders(reading: ReadState) -> set[str]:
    if reading.date_orders is None:
        reading.date_orders = set()
        for sample in reading.text_samples(_YEAR_LAST):
            dates = sample.filter(sample.str.contains(_YEAR_LAST))
            if len(dates) > sample.count() / 2 and len(fitting := _fitting_orders(_by_order(dates, None))) == 1:
                reading.date_orders.add(fitting[0])
    return reading.date_orders
