"""What would flatter a test score: copies of rows and row numbers. And false alarms of a leak."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from gbmtune.data.inference import make_dataset
from gbmtune.data.read_options import ReadOptions
from gbmtune.data.roles import Roles
from gbmtune.data.splits import holdout, make_folds
from gbmtune.data.study_table import load_study_table, load_test_table
from gbmtune.errors import InputError


def noise(rows, columns, levels=None, seed=0):
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, columns)) if levels is None else random.integers(levels, size=(rows, columns))
    return pl.DataFrame(values).with_columns(y=random.integers(2, size=rows))


def shuffled(*tables):
    return pl.concat(tables).sample(fraction=1, shuffle=True, seed=0)


COPIED = {
    "measurements": noise(300, 5),
    "one measurement": noise(300, 1),
    "flags": noise(300, 30, 2),
    "categories": noise(300, 8, 5).with_columns(pl.exclude("y").cast(pl.String) + "a"),
    "gaps": noise(300, 5).with_columns(column_0=pl.when(pl.col("column_0") > 0).then("column_0")),
    "a measured target": noise(300, 2, 3).with_columns(y=np.random.default_rng(1).normal(size=300)),
}


@pytest.mark.parametrize("name", COPIED)
def test_no_split_divides_copies(name):
    rows = shuffled(*[COPIED[name]] * 4)
    table = load_study_table(rows.with_row_index("id"), Roles("y"))
    assert "Copies of other rows: 900 of 1,200" in table.decisions[-1]
    assert not table.warnings
    data, roles = table.dataset, table.roles
    for train, valid in [holdout(data, roles, 0.2, 0), *make_folds(data, roles, 5, 0.2, 0)]:
        assert not set(rows[train].rows()) & set(rows[valid].rows())
        assert len(valid) == pytest.approx(240, abs=4)


def test_a_single_fit_keeps_copies_in_one_unit_too():
    rows = noise(300, 2).with_columns(shop=pl.format("shop {}", pl.int_range(300) % 100))
    assert make_dataset(shuffled(*[rows] * 4), Roles("y")).units().max() == 299


def test_an_oversampled_class_and_a_common_row_leave_the_folds_even():
    rows = noise(1000, 4).with_columns(y=pl.int_range(1000) < 50)
    zeros = rows.tail(400).with_columns(pl.exclude("y") * 0)
    table = load_study_table(shuffled(rows, *[rows.head(n) for n in range(10, 51, 10)], zeros), Roles("y"))
    assert "Copies of other rows: 150 of" in table.decisions[-1]
    for _, valid in make_folds(table.dataset, table.roles, 5, 0.2, 0):
        assert (len(valid), table.dataset.y[valid].sum()) == (310, 40)


@pytest.mark.parametrize("rows", [200, 1000, 5000])
@pytest.mark.parametrize("form", ["noisy", "exact", "one-hot", "claims", "one column"])
def test_few_distinct_rows_by_nature_are_no_copies(form, rows):
    table, first = noise(rows, 3, 4), pl.col("column_0")
    table = {
        "noisy": table,
        "exact": table.with_columns(y=first * 10 + pl.col("column_1") * 2.5 + pl.col("column_2") / 7),
        "one-hot": table.to_dummies(["column_0", "column_1", "column_2"]),
        "claims": table.with_columns(y=pl.col("y") * np.random.default_rng(1).exponential(size=rows)),
        "one column": noise(rows, 1, 30),
    }[form]
    assert load_study_table(table, Roles("y")).dataset.groups is None


def test_copies_of_training_rows_are_left_out_of_a_test_table():
    rows, new = noise(200, 3), noise(50, 3, seed=1)
    table = load_study_table(rows, Roles("y"))
    noted, test = load_test_table(table, pl.concat([rows.head(30), new]), ReadOptions())
    assert np.array_equal(test.matrix, new.drop("y").to_numpy())
    assert "30 of the 80 test rows" in noted.decisions[-1]
    with pytest.raises(InputError, match="Every test row is a copy"):
        load_test_table(table, rows, ReadOptions())
    coarse = load_study_table(noise(500, 2, 3), Roles("y"))
    assert len(load_test_table(coarse, noise(50, 2, 3, seed=1), ReadOptions())[1]) == 50


RANDOM = np.random.default_rng(0)
COUNT = np.arange(1, 401)


def inputs(name, values, **roles):
    rows = {name: values, "other": np.arange(len(values)) % 7, "y": np.arange(len(values)) < len(values) / 2}
    return [column.name for column in make_dataset(rows, Roles("y", **roles)).schema.inputs]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", COUNT[:30]),
        ("n", COUNT),
        ("Kunde", COUNT[::-1] + 5000.0),
        ("case", np.sort(RANDOM.choice(1000, 400, replace=False))),
        ("case", np.concatenate([COUNT, COUNT + 100_000])),
        ("case", RANDOM.permutation(COUNT)),
        ("CustomerID", RANDOM.choice(10**8, 400, replace=False)),
        ("invoice no.", COUNT * 10),
        ("#", [None, *COUNT.tolist()]),
        ("id", COUNT + 2**62),
    ],
)
def test_a_row_number_is_left_out_unless_it_is_asked_for(name, values):
    assert inputs(name, values) == ["other"]
    assert inputs(name, values, kinds={name: "number"}) == [name, "other"]
    if values[0] is not None:
        assert inputs(name, values, time=name) == [name, "other"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Jahr", np.arange(1900, 2024)),
        ("day", COUNT),
        ("area", np.sort(RANDOM.choice(20_000, 400, replace=False))),
        ("volume", np.sort(RANDOM.integers(500, size=400))),
        ("odometer", RANDOM.integers(1, 90, size=400).cumsum()),
        ("wavelength", COUNT * 5),
        ("logged", COUNT + 1_700_000_000),
        ("ratio", COUNT + 0.5),
        ("store_id", COUNT % 50),
        ("reynolds_number", RANDOM.choice(10**7, 400, replace=False)),
    ],
)
def test_a_measurement_is_no_row_number(name, values):
    assert inputs(name, values) == [name, "other"]


def test_a_count_that_is_the_only_input_stays():
    assert make_dataset({"n": COUNT, "y": COUNT**2}, Roles("y")).schema.inputs


@pytest.mark.parametrize("seed", range(10))
def test_one_huge_target_is_no_leak_and_hides_none(seed):
    y = np.random.default_rng(seed + 100).normal(size=300)
    y[seed] = 1e9
    rows = noise(300, 10, seed=seed).with_columns(y=y)
    assert not load_study_table(rows, Roles("y")).warnings
    (warning,) = load_study_table(rows.with_columns(leak=2 * y), Roles("y")).warnings
    assert "'leak'" in warning


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[1e308, -1e308, 0.5, np.inf] * 25, np.linspace(-1, 1, 100) * 1.7e308])
def test_the_largest_numbers_raise_no_warning(save, values):
    frame = pd.DataFrame({"id": values, "a": values, "y": np.random.default_rng(0).normal(size=100)})
    for source in (frame, save(frame.to_csv(index=False))):
        data = load_study_table(source, Roles("y")).dataset
        assert np.array_equal(data.schema.encode(source)[:, -1], values)
    array = frame[["a"]].to_numpy()
    assert make_dataset(array, Roles("y"), frame["y"]).schema.encode(array) is array
