"""Time zones. Daily and weekly patterns follow the local clock, so a column keeps the zone that it came in."""

import zoneinfo
from datetime import UTC, datetime, timedelta

import polars as pl

OFFSET = r"(?i):[0-9]{2}(?:\.[0-9]+)? *(?:[AP]M)? *(?:Z|UTC|GMT|(?:UTC|GMT)? *([+-])([0-9]{2}):?([0-9]{2})?)\s*$"
# Offsets from one season fit many zones. These are tried first, as they hold the most users.
_LIKELY = ["UTC", "America/New_York", "America/Chicago", "America/Los_Angeles", "America/Denver", "Europe/Paris"]
_LIKELY += ["Europe/London", "Asia/Kolkata", "Asia/Shanghai", "Asia/Tokyo", "Australia/Sydney", "America/Sao_Paulo"]


def in_zone(moments: pl.Series, zone: str | None) -> pl.Series:
    """Times in another zone are converted, and times without one are taken to be in this. No zone means UTC."""
    moments = moments.cast(pl.Datetime("us")) if moments.dtype == pl.Date else moments.dt.cast_time_unit("us")
    if zone_of(moments):
        moments = moments.dt.convert_time_zone(zone or "UTC")
        return moments if zone else moments.dt.replace_time_zone(None)
    if zone is None:
        return moments
    # When clocks change, an hour comes twice or is skipped.
    exact, hour_later = (
        each.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for each in (moments, moments + timedelta(hours=1))
    )
    return exact.fill_null(hour_later)


def zone_of(moments: pl.Series) -> str | None:
    return getattr(moments.dtype, "time_zone", None)


def zone_from_offsets(text: pl.Series, utc: pl.Series) -> str | None:
    """A zone that gives these times the offsets that they are written with: UTC if none does, None without offsets."""
    rows = (text.str.contains(OFFSET) & utc.dt.year().is_between(2, 9998)).arg_true()
    if rows.is_empty():
        return None
    rows = rows.gather_every(len(rows) // 500 + 1)
    written: list[tuple[datetime, timedelta]] = []
    for moment, groups in zip(utc[rows], text[rows].str.extract_groups(OFFSET), strict=True):
        sign, hours, minutes = groups.values()
        offset = timedelta(hours=int(hours or 0), minutes=int(minutes or 0))
        written.append((moment.replace(tzinfo=UTC), -offset if sign == "-" else offset))

    def fits(name: str) -> bool:
        zone = zoneinfo.ZoneInfo(name)
        return all(moment.astimezone(zone).utcoffset() == offset for moment, offset in written)

    if likely := next(filter(fits, _LIKELY), None):
        return likely
    return next(filter(fits, sorted(name for name in zoneinfo.available_timezones() if "/" in name)), "UTC")
