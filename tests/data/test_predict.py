"""From a saved table to a saved model to predictions, in Python and through the command."""

import io
import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import gbmtune
from gbmtune.cli.predict import predict
from gbmtune.data.io.formats import base
from gbmtune.data.io.write import write_batches
from gbmtune.errors import InputError

SIZE, PRICE = "size, [m²]", "цена"


def reloaded(table, target=PRICE):
    return gbmtune.Model.from_bytes(
        gbmtune.train(table, target, rounds=30, learning_rate=0.3, min_samples=1).to_bytes()
    )


@pytest.fixture(scope="module")
def rows():
    table = pl.DataFrame({"level": list("abc") * 40, SIZE: np.arange(120) % 10})
    effect = pl.col("level").replace_strict({"a": 5, "b": -5, "c": 0})
    return table.with_columns((effect + pl.col(SIZE) / 10).alias(PRICE))


@pytest.fixture(scope="module")
def model(rows):
    return reloaded(rows)


def run(model, path, *flags):
    model.save(path.with_name("model.gbm"))
    app = typer.Typer()
    app.command()(predict)
    flags = (path, "--model", path.with_name("model.gbm"), *flags)
    return CliRunner().invoke(app, [str(flag) for flag in flags], catch_exceptions=False).stdout


def test_one_row_in_any_form_predicts_as_in_a_batch(model, rows):
    row = rows[2]
    for form in (
        row,
        row.cast({"level": pl.Enum(["z", "c"])}),
        row.to_pandas().astype({"level": "category"}),
        row.cast(pl.String),
        json.loads(row.write_json()),
        row.row(0, named=True),
        row.select(reversed(row.columns)).with_columns(extra=1),
    ):
        assert model.predict(form).tolist() == [model.predict(rows)[2]]


def test_an_unseen_level_is_missing(model):
    unseen, missing, first = model.predict({"level": ["z", None, "a"], SIZE: [1, 1, 1]})
    assert unseen == missing != first


def test_an_absent_column_is_named(model, rows):
    with pytest.raises(InputError, match="no column 'level'"):
        model.predict(rows.drop("level"))


def test_nulls_in_columns_that_had_none(model):
    batch = pd.DataFrame({"level": [None, None], SIZE: pd.array([None, 3], "Int64")})
    assert np.isfinite(model.predict(batch)).all()
    assert model.predict(batch)[0] == model.predict({"level": "", SIZE: np.nan})[0]


def test_only_constant_columns_predict_the_mean(save):
    constant = reloaded({"a": [1] * 3, "b": ["x"] * 3, PRICE: [999.0, 1000, 1001]})
    assert_allclose(pl.read_csv(io.StringIO(run(constant, save("a,b\n1,x\n2,y\n"))))["prediction"], [1000] * 2, atol=1)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "tsv.zst", "parquet", "jsonl"])
def test_the_command_streams_every_row_in_order(model, rows, save, monkeypatch, suffix):
    monkeypatch.setattr(base, "BLOCK_BYTES", 256)
    table = rows.with_columns(id=pl.int_range(120).cast(pl.String).str.zfill(5))
    table = pl.concat([table, table.clear(1), table])  # a row with every value missing is still a row
    path = save(table.write_csv())
    output = path.with_name(f"out.{suffix}")
    run(model, path, "--keep", "id", "--output", output)
    written = gbmtune.read_table(output)
    assert written["id"].to_list() == table["id"].to_list()
    assert_array_equal(written["prediction"], model.predict(table))


def test_labels_come_back_as_written_with_named_probabilities(save):
    path = save("x,ok\n" + "1,TRUE\n2,FALSE\n" * 20)
    written = pl.read_csv(io.StringIO(run(reloaded(path, "ok"), path)), infer_schema=False)
    assert written.columns == ["prediction", "probability_FALSE", "probability_TRUE"]
    assert written["prediction"].to_list() == ["TRUE", "FALSE"] * 20


def test_what_is_written_is_no_formula(save):
    path = save("x,=id,prediction,y\n" + "1,@cmd,-5,=1+1\n2,-2+3,+7,b\n" * 20)
    lines = run(reloaded(path, "y"), path, "--keep", "=id,prediction").splitlines()
    assert lines[0] == "'=id,prediction,prediction_,probability_=1+1,probability_b"
    assert lines[1].startswith("'@cmd,-5,'=1+1,")
    assert lines[2].startswith("'-2+3,+7,b,")


def test_a_failure_leaves_input_and_earlier_output_alone(model, rows, save, monkeypatch):
    monkeypatch.setattr(base, "BLOCK_BYTES", 256)
    text = rows.write_csv() + "a,1,2\n" * 200 + "a,1\n"
    path, output = save(text), save("earlier", "out.csv")
    with pytest.raises(InputError, match="Line 322"):
        run(model, path, "--output", output)
    with pytest.raises(InputError, match="also an input"):
        run(model, path, "--output", path)
    assert (path.read_text("utf-8"), output.read_text()) == (text, "earlier")
    assert sorted(file.name for file in path.parent.iterdir()) == ["model.gbm", "out.csv", "table.csv"]


VALUES = [
    st.floats(allow_nan=False),
    st.integers(-(2**63), 2**63 - 1),
    st.booleans(),
    st.dates(pd.Timestamp("1900-01-01").date(), pd.Timestamp("2100-01-01").date()),
    st.sampled_from(["00501", "00007", "10001"]),
    st.text('ab ,;"\n=$é東', max_size=4).map(lambda text: f"w{text}w"),
]


@st.composite
def tables(draw):
    height = draw(st.integers(5, 25))
    names = draw(st.lists(st.text('xz,;"$[é', min_size=1, max_size=4), min_size=1, max_size=4, unique=True))
    cells = {name: st.none() | draw(st.sampled_from(VALUES)) for name in names}
    columns = {name: draw(st.lists(cell, min_size=height, max_size=height)) for name, cell in cells.items()}
    return pl.DataFrame(columns | {"y": np.arange(height) % 5 + 0.5})


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(tables(), st.sampled_from([",", ";", "\t", "parquet", "ndjson"]), st.randoms(use_true_random=False))
def test_write_read_train_save_load_predict(tmp_path_factory, table, form, random):
    path = tmp_path_factory.mktemp("table") / f"table.{form if len(form) > 1 else 'csv'}"
    if len(form) > 1:
        getattr(table, f"write_{form}")(path)
    else:
        table.write_csv(path, separator=form, decimal_comma=form == ";", line_terminator="\r\n")
    expected = gbmtune.train(table, "y", rounds=30, learning_rate=0.3, min_samples=1).predict(table)
    model = reloaded(path, "y")
    for source in (table, path, gbmtune.read_table(path)):
        assert_array_equal(model.predict(source), expected)
    some = random.sample(range(len(table)), 2)
    assert_array_equal(model.predict(table[some].to_dicts()), expected[some])


@pytest.mark.parametrize("name", ["*", "^a.*$", "", "$x$ [b]"])
def test_names_that_look_like_patterns(name):
    table = pl.DataFrame({"x": ["1,5", "NA"] * 10, PRICE: [1.0, 2, 1, 3] * 5})
    renamed = table.rename({"x": name})
    assert_array_equal(reloaded(renamed).predict(renamed), reloaded(table).predict(table))


@pytest.mark.parametrize("name", ["mlflow.db", "store", "store-wal", "link.csv"])
def test_a_database_is_never_overwritten(model, rows, save, tmp_path, name):
    for store in ("mlflow.db", "store"):
        with closing(sqlite3.connect(tmp_path / store)) as database:
            database.execute("create table runs (id)")
    (tmp_path / "link.csv").symlink_to("store")
    before = (tmp_path / "store").read_bytes()
    with pytest.raises(InputError):
        run(model, save(rows.write_csv()), "--output", tmp_path / name)
    assert (tmp_path / "store").read_bytes() == (tmp_path / "mlflow.db").read_bytes() == before


@pytest.mark.parametrize("terminal", [False, True])
def test_control_characters_are_escaped_on_a_terminal_only(monkeypatch, terminal):
    screen = type("Screen", (io.BytesIO,), {"isatty": lambda _: terminal})()
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(screen))
    write_batches([pl.DataFrame({"a\x1b[2J": ["b\x07", None]})], None)
    assert screen.getvalue() == (rb"a\x1b[2J" + b"\nb\\x07\n\n" if terminal else b"a\x1b[2J\nb\x07\n\n")
