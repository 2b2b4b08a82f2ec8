"""What a column is taken for, and that a row is encoded alike however it arrives."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from gbmtune import read_table
from gbmtune.data.inference import make_dataset
from gbmtune.data.read_options import DataWarning
from gbmtune.data.roles import Roles
from gbmtune.data.schema import Schema
from gbmtune.data.study_table import load_study_table
from gbmtune.data.target import Target
from gbmtune.errors import InputError
from gbmtune.model.file import pack, unpack


def learn(values, **roles):
    dataset = make_dataset({"x": values, "y": np.arange(len(values)) + 0.5}, Roles("y", **roles))
    return Schema.from_dict(unpack(pack(dataset.schema.to_dict())))


def encode(schema, values):
    return schema.encode({"x": values})[:, 0]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["00501", "10001", "00501"], "category"),
        ([f"{n:05}" for n in range(50)], "ignore"),
        ([f"name {n}" for n in range(50)], "ignore"),
        (["a", "b", "c"], "category"),
        ([7, 7, 7], "ignore"),
        ([7, None, 7], "number"),
        ([None, None, None], "ignore"),
        (["1", "2", "3", "4+"] * 20, "category"),
        (["Yes", "no", "Y"], "boolean"),
        (["T", "Y", "N"], "category"),
        (["08:30", "1:05 PM", "23:59:59"], "time"),
        (pl.Series([[1], [2], [3]]), "ignore"),
        (pd.Categorical([3, 1, 2]), "category"),
        (pd.to_timedelta([1, 2, 3], unit="h"), "number"),
        ([Decimal("1.5"), Decimal("2.5"), None], "number"),
    ],
)
def test_kinds(values, kind):
    assert learn(values).columns[0].kind == kind


def test_stray_words_are_named_and_never_make_a_category():
    with pytest.warns(DataWarning, match="2 of its values.*'oops'"):
        schema = learn([*map(str, range(500)), "oops", "<5"])
    with pytest.warns(DataWarning, match="'what'"):
        assert_array_equal(encode(schema, ["3", "what", "NA", " 4.5"]), [3, np.nan, np.nan, 4.5])


@pytest.mark.parametrize(
    ("trained", "roles", "arrivals"),
    [
        (
            ["00501", "10001", "00007"],
            {},
            [["00501"], [501], [501.0], ["501"], pd.Categorical([501]), pl.Series([501])],
        ),
        ([5, 10, 0], {"kinds": {"x": "category"}}, [["5"], [5.0], [" 5.0"], np.float32([5]), pd.array([5], "Int64")]),
        ([0.0, 1.0, 2.0], {"kinds": {"x": "category"}}, [[-0.0], [0], ["0"]]),
        (["yes", "no", "no"], {}, [[True], [1], [1.0], ["TRUE"], ["y"], pd.array([True], "boolean")]),
        (["true", "false", "maybe"], {}, [[True], ["True"]]),
        ([1, 0, 0], {}, [[True], ["true"], ["1.0"], pd.Categorical([1]), pl.Series(["1"], dtype=pl.Categorical)]),
        (["Café", "b", "c"], {}, [["Cafe\u0301 "], ["CAFÉ"], pd.Categorical(["Café"], ["z", "Café"])]),
        (["c", "a", "b"], {}, [pl.Series(["c"], dtype=pl.Enum(["c", "z"])), pl.Series(["c"], dtype=pl.Categorical)]),
        (
            [date(2024, 3, 4), date(2023, 1, 1), date(2022, 5, 20)],
            {},
            [["2024-03-04"], ["4 Mar 2024"], [datetime(2024, 3, 4)], np.array(["2024-03-04"], "M8[D]"), [45355]],
        ),
        (
            ["2024-03-04T15:00:00Z", "2023-01-01T01:10:00Z", "2022-05-20T00:00:00Z"],
            {},
            [
                [datetime(2024, 3, 4, 15, tzinfo=UTC)],
                pl.Series([datetime(2024, 3, 4, 10, tzinfo=ZoneInfo("America/New_York"))]),
                pd.Series(pd.to_datetime(["2024-03-04 16:00"]).tz_localize("Europe/Berlin")),
                ["2024-03-04 15:00"],
            ],
        ),
        (["13:30", "08:00", "09:15"], {}, [["1:30 pm"], [time(13, 30)], pl.Series([time(13, 30)])]),
    ],
)
@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_a_value_encodes_alike_whatever_carries_it(trained, roles, arrivals):
    schema = learn(trained, **roles)
    expected = schema.encode({"x": trained})[:1]
    assert not np.isnan(expected).any()
    for values in arrivals:
        assert_array_equal(schema.encode({"x": values}), expected, err_msg=repr(values))
        if not isinstance(values, pl.Series):
            assert_array_equal(schema.encode(pd.DataFrame({"x": values})), expected, err_msg=repr(values))


@pytest.mark.parametrize("trained", [[1, 2, 3], list("abc"), [True, False, True], ["2024-01-01", "2024-02-03"] * 2])
@pytest.mark.parametrize("nulls", [[None], [np.nan], [""], pd.array([None], "string"), pd.Categorical([None])])
def test_a_batch_of_nulls_or_of_no_rows(trained, nulls):
    schema = learn(trained)
    assert np.isnan(schema.encode({"x": nulls})).all()
    assert schema.encode({"x": nulls[:0]}).shape == (0, len(schema.features))


def test_namibia_and_none_are_levels():
    schema = learn(["NA", "US", "DE", "FR", "None", None])
    assert_array_equal(encode(schema, ["NA", "None", None, "ZA"]), [2, 3, np.nan, np.nan])


def test_a_rare_respelling_is_the_same_level():
    assert learn(["male"] * 9 + ["Male.", "a", "A"]).columns[0].levels == ("A", "a", "male")


@pytest.mark.parametrize("carry", [list, np.array, lambda values: [str(value) for value in values]])
def test_huge_integers_stay_apart_and_in_order(carry):
    values = [-(2**63), 0, 1, 2**62, 2**62 + 1, 2**63 - 1]
    schema = learn(carry(values))
    assert (np.diff(encode(schema, carry(values))) > 0).all()
    assert encode(schema, [2**62 + 1, 0.5])[0] == encode(schema, values)[4]


def test_date_parts():
    schema = learn(["2024-03-04 06:30", "2024-12-25 18:30", "2024-01-01 00:30"])
    parts = dict(zip(schema.columns[0].parts, schema.encode({"x": ["2024-03-04 06:00"]})[0], strict=True))
    assert parts == {"elapsed": 19786.25, "month": 3, "day": 4, "day of year": 64, "weekday": 1, "hour": 6}


def test_the_training_notation_rules_and_other_rows_can_only_refuse():
    dates = learn(["01/31/2024", "02/03/2024", "03/04/2024"])
    assert_array_equal(dates.encode({"x": ["03/04/2024"]}), dates.encode({"x": ["2024-03-04"]}))
    with pytest.raises(InputError, match="--date-order"):
        dates.encode({"x": ["03/04/2024", "31/01/2024"]})
    numbers = learn(["1.234,5", "7,5", "8"])
    assert encode(numbers, ["1.250"]) == encode(numbers, ["1.250", "3,5"])[0] == 1250
    with pytest.raises(InputError, match="--decimal"):
        encode(numbers, ["1.250", "3.5"])


def test_pandas_names_and_index():
    frame = pd.DataFrame({0: [1.0, 2, 3], 1: list("aba"), "y": [1.5, 2, 3]})
    dataset = make_dataset(frame, Roles("y"))
    for rows in (frame[[1, 0]], frame.set_index(1), pl.DataFrame({"1": list("aba"), "0": [1, 2, 3]})):
        assert_array_equal(dataset.schema.encode(rows), dataset.matrix)


def test_a_float_array_is_not_copied():
    array = np.ones((5, 3), np.float32)
    dataset = make_dataset(array, Roles("y"), y=np.arange(5))
    assert dataset.matrix is array
    assert dataset.schema.encode(array) is array
    with pytest.raises(InputError, match="2 columns"):
        dataset.schema.encode(array[:, :2])


def test_a_file_its_table_and_its_pandas_frame_encode_alike(save):
    path = save("zip,n,ok,day,y\n00501,1,TRUE,2024-01-31,1\n10001,NA,FALSE,2024-02-01,2\n,about 3,,,3\n")
    schema = make_dataset(path, Roles("y", kinds={"n": "category"})).schema
    for table in (read_table(path), pd.read_csv(path)):
        assert_array_equal(schema.encode(table), schema.encode(path))


@pytest.mark.parametrize(
    ("cells", "labels", "positive"),
    [
        (["yes", "no", "no"], ("no", "yes"), 1),
        (["FALSE", "TRUE", "TRUE"], (False, True), 0),
        (["0.0", "-0.0", "1.0"], (0, 1), 1),
        (["01", "02", "10"], ("01", "02", "10"), None),
        (["None", "mild", "severe"], ("None", "mild", "severe"), None),
        (["1", "2", "3"], (), None),
    ],
)
def test_targets(save, cells, labels, positive):
    study = load_study_table(
        save("x,y\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate([*cells, ""]))), Roles("y")
    )
    target = study.dataset.target
    assert (target.labels, target.positive) == (labels, positive)
    assert Target.from_dict(json.loads(json.dumps(target.to_dict()))) == target
    assert study.warnings == ("Dropped 1 of 4 rows for having no target.",)


@pytest.mark.parametrize(
    ("columns", "roles", "message"),
    [
        ({}, {"drop": ("xx",)}, "no column 'xx'.*Did you mean 'x'"),
        ({"y": ["a", "a", "a"]}, {}, "one class"),
        ({"y": [1, 2, np.inf]}, {}, "infinite in row 3"),
        ({"y": ["a", "b", "c"]}, {"task": "regression"}, "Regression needs numbers"),
        ({"y": ["a", "b", "a"]}, {"positive": "c"}, "classes are 'a', 'b'"),
        ({"w": [1, -1, 1]}, {"weight": "w"}, "not negative"),
        ({"x": ["a", "b", "c"]}, {"kinds": {"x": "number"}}, "is to be a number"),
        ({"x": range(1001), "y": range(1001)}, {"task": "classification"}, "1,000 classes"),
    ],
)
@pytest.mark.filterwarnings("ignore::gbmtune.data.read_options.DataWarning")
def test_bad_input(columns, roles, message):
    with pytest.raises(InputError, match=message):
        make_dataset({"x": [1, 2, 3], "y": [1, 2, 3]} | columns, Roles("y", **roles))


@pytest.mark.parametrize("column", [{"kind": "date"}, {"kind": "category", "levels": ["a", "a"]}, {"kind": "other"}])
def test_a_damaged_schema_is_refused(column):
    with pytest.raises(ValueError, match="kind"):
        Schema.from_dict({"columns": [{"name": "x", **column}]})


@pytest.mark.parametrize("classes", [False, True])
def test_a_leak_is_named(classes):
    useful, noise = np.random.default_rng(0).normal(size=(2, 500))
    y = useful + noise
    table = {"useful": useful, "leak": 3 * y, "many": (np.arange(500) // 2).astype(str), "y": y > 0 if classes else y}
    (warning,) = load_study_table(table, Roles("y", kinds={"many": "category"})).warnings
    assert "'leak' alone predicts" in warning


def test_the_fingerprint_follows_the_values_and_not_their_form(save):
    def fingerprint(source):
        return load_study_table(source, Roles("y")).fingerprint

    frame = pd.DataFrame({"x": [1.5, 2, None], "c": ["a", None, "b"], "y": [1, 2, 3]})
    assert fingerprint(frame) == fingerprint(save("x;c;y\n1,5; a;1\n2;NULL;2\nNA;b;3\n"))
    assert fingerprint(frame) != fingerprint(frame.assign(c=["b", None, "a"]))
