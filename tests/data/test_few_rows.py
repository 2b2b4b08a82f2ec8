"""A few rows are encoded value by value, and must come out as they do in a batch."""

import warnings
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

from gbmtune.data.few_rows import encode_few_rows
from gbmtune.data.kinds.boolean import Boolean
from gbmtune.data.kinds.category import Category
from gbmtune.data.kinds.date import Date
from gbmtune.data.kinds.number import Number
from gbmtune.data.kinds.time import Time
from gbmtune.data.parse.calendar import PARTS, calendar_parts
from gbmtune.data.schema import Schema
from gbmtune.errors import InputError

AWARE = [
    datetime(2024, 3, 31, 1, 30, tzinfo=UTC),
    datetime(2023, 10, 29, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    pd.Timestamp("2024-12-31 23:59:59.5", tz="America/New_York"),
    "2024-03-05T09:30:00Z",
    "2024-03-05 23:30:00.25-05:30",
]
NAIVE = [date(2024, 2, 29), datetime(1931, 1, 1, 5, 7, 9, 11), pd.Timestamp("2024-03-05 10:11:12.1234567")]
NAIVE += ["2024-03-05", "1900-12-31T23:59:59"]
# Each column, the values that it takes one by one, and some that it leaves to the parsers.
CASES = [
    (Number("x"), [1.5, -0.0, np.inf, 7, True, np.float32(0.1), np.int8(3)], ["7", "NA", 2**60 + 1]),
    (Number("x", ranks=(2**60, 2**60 + 1)), [], [2**60 + 1, 3.0]),
    (Category("x", ("007", "1.5", "male")), ["male", " Male.", "new", "NA", 7, 7.0, np.str_("007")], [1.5, True]),
    (Boolean("x"), [True, np.False_, " Yes", "no", 1, 0.0], ["maybe", 2]),
    (Time("x"), [time(9, 31, 7, 5), "09:31", "23:59:59"], ["9:31 pm", "25:00", 9.5]),
    (Date("x", parts=PARTS), AWARE + NAIVE, ["2024-02-30", "5 March 2024", 45_000]),
    (Date("x", parts=PARTS, zone="Europe/Paris"), AWARE, [*NAIVE, datetime(2024, 3, 31, 2, 30)]),
]


@pytest.mark.parametrize(("column", "plain", "others"), CASES)
def test_a_value_is_encoded_as_in_a_batch(column, plain, others):
    schema = Schema((column, Number("y")))
    for at, value in enumerate([*others, *plain, None, np.nan, pd.NA, pd.NaT]):
        row = {"x": value, "y": 0.5}
        assert (encode_few_rows(schema.inputs, row) is None) == (at < len(others))
        frame = pd.DataFrame([row] * 30)
        with warnings.catch_warnings(action="ignore"):
            for rows in [[row] * 30, frame, pl.from_pandas(frame[:0] if value is pd.NA else frame)]:
                np.testing.assert_array_equal(schema.encode(rows[:1]), schema.encode(rows)[:1], repr(value))


def test_what_is_no_plain_row_is_read_or_refused_as_ever():
    schema = Schema((Number("x"), Category("Town", ("a", "b"))))
    assert schema.encode({"x": [1, 2], "Town": ["b", "a"]}).tolist() == [[1, 1], [2, 0]]
    assert schema.encode({"x": 1, "town": "b"}).tolist() == [[1, 1]]
    assert schema.encode(pd.DataFrame({"x": [1], "Town": ["b"]}).set_index("Town")).tolist() == [[1, 1]]
    with pytest.raises(InputError, match="no column 'x'"):
        schema.encode({"Town": "b"})
    with pytest.raises(InputError, match="both named"):
        schema.encode(pd.DataFrame([[1, 2, "b"]], columns=["x", "x", "Town"]))


def test_the_calendar_is_that_of_polars():
    moments = pl.datetime_range(date(1590, 1, 1), date(2410, 1, 1), timedelta(hours=23, minutes=7), eager=True)
    parts, dt = calendar_parts(moments.to_physical().to_numpy()), moments.dt
    expected = [dt.year(), dt.month(), dt.day(), dt.ordinal_day(), dt.weekday(), dt.hour() + dt.minute() / 60]
    for name, values in zip(PARTS, [dt.epoch("s") / 86_400, *expected, dt.minute()], strict=True):
        np.testing.assert_allclose(parts[name], values.to_numpy(), rtol=1e-14)
