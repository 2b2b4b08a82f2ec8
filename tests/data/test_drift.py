"""Prediction notices changed data, and is quiet about ordinary rows."""

import warnings
from datetime import date

import numpy as np
import polars as pl
import pytest

from gbmtune.data.inference import make_dataset
from gbmtune.data.io.formats import base
from gbmtune.data.read_options import ReadState
from gbmtune.data.roles import Roles
from gbmtune.data.schema import Schema
from gbmtune.data.table import encoded_batches


def table(rows, seed, year=2020):
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "rate": random.uniform(0, 100, rows),
            "income": random.lognormal(10, 1.5, rows),
            "change": random.normal(size=rows),
            "rare": (random.random(rows) < 0.005).astype(int),
            "patchy": np.where(random.random(rows) < 0.6, np.nan, random.random(rows)),
            "year": year + random.integers(2, size=rows),
            "town": random.choice(["Ayr", "Bath", "Cork"], rows),
            "customer": [f"c{n}" for n in random.integers(3000, size=rows)],
            "day": [date(year, 1 + n % 12, 1 + n % 28) for n in range(rows)],
            "y": random.normal(size=rows),
        }
    )


@pytest.fixture(scope="module")
def schema():
    return Schema.from_dict(make_dataset(table(1000, 0), Roles("y")).schema.to_dict())


def warned(schema, rows):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        schema.encode(rows)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("rows", [1, 10, 15, 40, 3000])
def test_new_and_later_rows_are_ordinary(schema, rows):
    assert not [warning for seed in range(1, 11) for warning in warned(schema, table(rows, seed, year=2030))]


@pytest.mark.parametrize(
    ("name", "change", "found"),
    [
        ("rate", pl.col("rate") / 100, "far from its training values in 100%"),
        ("rate", pl.col("rate") + 500, "far from its training values in 100%"),
        ("income", pl.col("income") * 1000, "far from its training values in 9"),
        ("year", pl.lit(0), "far from its training values in 100%"),
        ("town", pl.col("town") + " (UK)", "unseen in training in 100%"),
        ("change", pl.when(pl.int_range(200) < 40).then("change"), "is missing in 80%"),
        ("patchy", pl.lit(None), "is missing in 100%"),
        ("day", pl.lit(None), "is missing in 100%"),
        ("rate", pl.lit("high"), "200 of its values cannot be read"),
    ],
)
def test_a_changed_column_gets_one_warning(schema, name, change, found):
    rows = table(200, 1).with_columns(change.alias(name))
    (warning,) = warned(schema, rows)
    assert repr(name) in warning
    assert found in warning
    assert found.endswith("read") or not warned(schema, rows.head(1))


def test_arrays_and_pandas_frames_are_checked_and_not_changed():
    rows = table(5000, 0).select("rate", "change", "y").to_pandas()
    frame = rows.drop(columns="y").assign(rate=rows["rate"] / 100)
    assert "'rate'" in warned(make_dataset(rows, Roles("y")).schema, frame)[0]
    schema, array = make_dataset(rows.to_numpy()[:, :2], Roles("y"), rows["y"]).schema, frame.to_numpy(np.float32)
    with pytest.warns(UserWarning, match="'x0' is far"):
        assert schema.encode(array) is array
    assert np.array_equal(array, frame.to_numpy(np.float32))


@pytest.mark.parametrize(("changed", "notes"), [(100, []), (300, ["in 75% of the rows"])])
def test_a_file_is_judged_over_all_its_batches(schema, save, monkeypatch, changed, notes):
    monkeypatch.setattr(base, "BLOCK_BYTES", 4096)
    rows = table(400, 1).with_columns(town=pl.when(pl.int_range(400) < changed).then(pl.lit("Oslo")).otherwise("town"))
    reading = ReadState()
    assert len(list(encoded_batches(save(rows.write_csv()), schema, [], reading))) > 3
    assert all(part in note for part, note in zip(notes, reading.notes, strict=True))


def test_an_older_schema_opens_and_never_warns(schema):
    older = Schema.from_dict({"columns": schema.to_dict()["columns"]})
    assert not warned(older, table(100, 1).with_columns(rate=None))
