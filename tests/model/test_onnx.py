"""An exported model in ONNX Runtime, against `predict`."""

import pickle
import subprocess
import sys
import warnings
from dataclasses import replace
from datetime import time
from pathlib import Path

import numpy as np
import onnx
import polars as pl
import pytest

import gbmtune
from gbmtune.data.inference import make_dataset
from gbmtune.data.roles import Roles
from gbmtune.data.schema import Offset
from gbmtune.features.families import FAMILIES, Grid
from gbmtune.features.fold import Fold
from gbmtune.model.onnx.features import _bits
from gbmtune.model.onnx.graph import OPSETS, Port, Tensor, make_graph
from gbmtune.model.training import fit

onnxruntime = pytest.importorskip("onnxruntime")  # it has no build for Python 3.15

FIXTURES = Path(__file__).parents[1] / "fixtures"
EVERY_FAMILY = {"pair_features": 30, "grid_features": 4, "cross_features": 8, "network_share": 0.7, "tree_depth": 5}
GRADES = pl.Enum(["low", "fair", "high"])
_ALONE = """
import importlib.util, pickle, sys, onnxruntime
assert not importlib.util.find_spec("gbmtune") and not importlib.util.find_spec("onnx")
jobs = pickle.load(sys.stdin.buffer)
pickle.dump([onnxruntime.InferenceSession(path).run(None, feed) for path, feed in jobs], sys.stdout.buffer)
"""


def mixed(rows, seed):
    """A column of every kind, each with missing values, and a number in the thousands that depends on them all."""
    random = np.random.default_rng(seed)
    a, b, count, town, shop = (
        *random.normal(size=(2, rows)),
        *random.integers([[-2], [0], [0]], [[4], [5], [40]], (3, rows)),
    )
    day, hour, is_open = random.integers(-400, 900, rows), random.integers(0, 24, rows), random.random(rows) < 0.5
    grade, moment = random.integers(0, 3, rows), random.integers(1.68e15, 1.72e15, rows)
    table = pl.DataFrame(
        {
            "a": a,
            "b": b * 1e9,
            "count": count,
            "town": np.array(["North", "south end", "Zürich", "7", "west"])[town],
            "shop": [f"s{each}" for each in shop],
            "grade": pl.Series(GRADES.categories[grade], dtype=GRADES),
            "open": is_open,
            "opens": [time(each, 20) for each in hour],
            "day": day.astype("datetime64[D]"),
            "at": pl.Series(moment).cast(pl.Datetime("us", "UTC")).dt.convert_time_zone("Australia/Adelaide"),
            "prediction": 2**60 + 4096 * (key := random.integers(0, 9, rows)),
        }
    )
    cells = np.random.default_rng(0).normal(size=(40, 6))
    y = a * b + a + cells[shop, 0] + 2 * cells[town, count] + grade + is_open + hour / 12 + (day % 7 < 2) + key / 4
    y += table["day"].dt.day().to_numpy() / 15 + table["at"].dt.hour().to_numpy() % 2
    gapped = pl.DataFrame([each.scatter(np.flatnonzero(random.random(rows) < 0.05), None) for each in table])
    return gapped, 3000 * (y - y.mean())


TABLE, Y = mixed(900, 0)
TARGETS = {"number": Y, "binary": np.where(Y > 2000, "high", "low"), "classes": np.digitize(Y, [-5000, 0, 5000]) * 10}


def hard_rows(model):
    """Training rows and new ones, odd values, and rows on each threshold of a number and just beside it."""
    new = mixed(300, 1)[0]
    odd = [np.inf, -np.inf, 0.0, -0.0, 1e-320, 1.7e308, 2.0**24 + 0.5, np.nan]
    spellings = ["unseen", "", " North", "south   end ", "NORTH", "7.0", "NA", "west."]
    parts = [TABLE, new, new[:8].with_columns(town=pl.Series(spellings)), TABLE.clear(1)]
    parts += [new[:8].with_columns(pl.Series(name, odd)) for name in ("a", "b", "count")]
    cuts = {at: [] for at in range(3)}  # a, b and count
    for member in model.members:
        for source, edges in zip(member.forest.edges.sources, member.forest.edges.table, strict=True):
            if source < len(member.features.plain):
                cuts.get(member.features.plain[source], []).extend(edges[edges < np.inf])
        for grid in (each for each in member.features.derived if isinstance(each, Grid)):
            for at, edges in zip(grid.inputs, grid.edges, strict=True):
                cuts.get(at, []).extend(edges)
    for at, edges in cuts.items():
        values = np.unique([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
        parts.append(new[np.arange(len(values)) % len(new)].with_columns(pl.Series(TABLE.columns[at], values)))
    return pl.concat(parts, how="vertical_relaxed")


def feed(model, rows):
    """The inputs as the docs define them."""
    return {column.name: as_input(column.kind, rows[column.name]).to_numpy() for column in model.schema.inputs}


def as_input(kind, values):
    if kind == "category":
        return values.cast(pl.String).fill_null("")
    if kind == "date":
        return values.dt.epoch("us") / 1e6
    return values.to_physical() // 1000 / 3.6e9 if kind == "time" else values.cast(pl.Float64)


def assert_same(model, rows, outputs):
    with warnings.catch_warnings(action="ignore"):
        if model.classes is None:
            np.testing.assert_allclose(*outputs, model.predict(rows), rtol=0, atol=1e-5)
        else:
            np.testing.assert_allclose(outputs[1], model.predict_proba(rows), rtol=0, atol=1e-5)
            assert outputs[0].tolist() == model.predict(rows).tolist()


def assert_exports(model, rows, folder):
    model.save(path := folder / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    for part in (rows, rows[:1], rows[:0]):
        assert_same(model, part, session.run(None, feed(model, part)))


def test_default_studies_run_where_there_is_no_gbmtune(store, tmp_path):
    models = [
        gbmtune.tune(
            TABLE.with_columns(y=y), "y", study=name, trials=6, folds=1, rounds=30, quiet=True, task=task
        ).model
        for (name, y), task in zip(TARGETS.items(), ["regression", None, "classification"], strict=True)
    ]
    assert any(len(model.members) > 1 for model in models)
    jobs = [(str(tmp_path / f"{at}.onnx"), feed(model, hard_rows(model))) for at, model in enumerate(models)]
    for model, (path, _) in zip(models, jobs, strict=True):
        model.save(path)
    (libraries := tmp_path / "libraries").mkdir()
    for module in (np, onnxruntime):
        for path in Path(module.__file__).parents[1].glob(f"{module.__name__}*"):
            (libraries / path.name).symlink_to(path)
    printed = subprocess.check_output(
        [sys.executable, "-S", "-E", "-c", _ALONE], input=pickle.dumps(jobs), cwd=libraries
    )
    for model, outputs in zip(models, pickle.loads(printed), strict=True):
        assert_same(model, hard_rows(model), outputs)


def test_every_family_of_features(tmp_path):
    model = gbmtune.train(TABLE, Y, rounds=150, random_thresholds=True, **EVERY_FAMILY)
    (member,) = model.members
    assert {type(each) for each in [*member.features.derived, member.network]} == set(FAMILIES.values())
    assert {each.operation for each in member.features.derived if hasattr(each, "factor")} == {
        "add",
        "multiply",
        "divide",
    }
    assert {column.kind for column in model.schema.inputs} == {"number", "category", "boolean", "time", "date"}
    assert_exports(model, hard_rows(model), tmp_path)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (np.exp(Y / 5000), {"loss": "gamma"}),
        (np.maximum(Y, 0), {"learning_rate": 1}),  # would go below 0
        (Y, {"min_samples": 1000}),  # no tree has a split
        (Y > -3000, {"metric": "f1"}),
        (Y > 3000, {"metric": "accuracy"}),
        (TARGETS["classes"] / 4, {"task": "classification"}),
    ],
)
def test_links_thresholds_and_labels(y, options, tmp_path):
    model = gbmtune.train(TABLE[:600], y[:600], valid=(TABLE[600:], y[600:]), rounds=20, **options)
    assert_exports(model, TABLE, tmp_path)


@pytest.mark.parametrize("target", ["binary", "classes"])
def test_averaged_probabilities(target, tmp_path):
    first, second = (gbmtune.train(TABLE, TARGETS[target], task="classification", rounds=n) for n in (3, 30))
    members = replace(first.members[0], weight=0.25), replace(second.members[0], weight=0.75)
    assert_exports(replace(first, members=members, smoothing=0.01), TABLE, tmp_path)


@pytest.mark.parametrize("loss", ["poisson", "squared"])
def test_an_offset(loss, tmp_path):
    table = TABLE.with_columns(years=0.1 + np.arange(len(Y)) % 7)
    data = make_dataset(table, Roles("y"), np.exp(Y / 9000) * table["years"].to_numpy())
    data = replace(data, schema=replace(data.schema, offset=Offset("years", is_raw=False)))
    model = fit(Fold(data), gbmtune.GBMOptions(loss=loss, rounds=20)).model
    assert model.members[0].anchor
    assert_exports(model, table.with_columns(years=pl.col("years") - 0.1), tmp_path)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_models_of_earlier_formats(release, tmp_path):
    model = gbmtune.load_model(FIXTURES / release / "model.gbm")
    assert_exports(model, gbmtune.read_table(FIXTURES / release / "rows.csv"), tmp_path)


def test_the_hashed_bits_of_any_double():
    powers = 2.0 ** np.arange(-160, 1024)
    values = np.concatenate([powers, np.nextafter(powers, 0), -np.nextafter(powers, np.inf), 1.41421357 * powers])
    given = Tensor(np.dtype(float))
    graph = make_graph([Port("x", given, ["n"])], [Port("bits", _bits(given), ["n"])], "_")
    content = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", OPSETS[""])])
    (bits,) = onnxruntime.InferenceSession(content.SerializeToString()).run(None, {"x": values})
    small = np.abs(values) < 2**24
    values[small] = values[small].astype(np.float32) + 0.0
    np.testing.assert_array_equal(bits, values.view(np.uint64))


def test_what_onnx_cannot_express_is_refused_by_name(tmp_path):
    model, path = gbmtune.train(TABLE.select("a", key=2**60 + pl.col("count")), Y, rounds=2), tmp_path / "model.onnx"
    path.write_text("kept")
    with pytest.raises(gbmtune.GbmtuneError, match="cannot express the column 'key'"):
        model.save(path)
    with pytest.raises(gbmtune.GbmtuneError, match="cannot express the forecast of 'target'"):
        replace(model, schema=replace(model.schema, history=object())).save(path)
    reviews = [
        f"the {town} shop was open at {shop} o'clock, number {at}"
        for at, (town, shop) in enumerate(TABLE[:, 3:5].rows())
    ]
    with pytest.raises(gbmtune.GbmtuneError, match="cannot express the text column 'review'"):
        gbmtune.train({"review": reviews}, Y, kinds={"review": "text"}, rounds=2).save(path)
    assert path.read_text() == "kept"
    with pytest.raises(gbmtune.GbmtuneError, match="is for ONNX Runtime"):
        gbmtune.load_model(path)
