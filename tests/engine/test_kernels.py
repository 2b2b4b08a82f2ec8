"""Bins, replay, vector maths and the compile cache, each against a scalar twin."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from numba import njit

import gbmtune
from gbmtune.engine.binning import Edges, bin_data, join_bins, learn_edges
from gbmtune.engine.explain import shapley_values
from gbmtune.engine.kernels import layout, simd, vectormath
from tests import oracles


def bins_of(matrix):
    edges, _ = learn_edges(matrix)
    return edges.apply(matrix)[np.argsort(edges.sources), : len(matrix)]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(arrays(np.float64, (40, 2)))
def test_few_distinct_values_each_get_their_own_bin(matrix):
    for column, bins in zip(matrix.T, bins_of(matrix), strict=True):
        ranks = np.unique(column, return_inverse=True)[1]
        np.testing.assert_array_equal(bins, np.where(np.isnan(column), 0, ranks + 1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_many_values_fill_the_bins_in_order(dtype, order):
    random = np.random.default_rng(0)
    mostly_zero = np.where(random.random(9000) < 0.9, 0, random.normal(size=9000))
    columns = [random.normal(size=9000), random.lognormal(0, 3, 9000), mostly_zero, random.integers(0, 300, 9000)]
    matrix = np.array(np.transpose(columns), dtype, order=order)
    bins = bins_of(matrix)
    for column, own in zip(matrix.T, bins, strict=True):
        assert (np.diff(own[np.argsort(column)].astype(int)) >= 0).all()
        assert len(set(own)) > 235
    assert np.count_nonzero(bins[1] == bins[1].max()) < 5  # the long tail is not lumped together
    assert not set(bins[2][mostly_zero == 0]) & set(bins[2][mostly_zero != 0])


def test_a_value_and_its_float32_copy_share_a_bin():
    edges, between = learn_edges(np.arange(1, 200, 2)[:, None] / 10)[0], np.arange(0, 200)[:, None] / 10
    np.testing.assert_array_equal(edges.apply(between), edges.apply(between.astype(np.float32)))


def test_bins_made_in_pieces_equal_those_of_the_whole_matrix():
    random = np.random.default_rng(0)
    X = random.integers(0, random.integers(2, 400, 60), (40_000, 60)) * (random.random((40_000, 60)) < 0.1) / 2
    X[:, ::9] = random.normal(size=(len(X), 7))
    whole = bin_data(X, X[:50])
    joined = join_bins([bin_data(part, part[:50]) for part in np.split(X, [0, 1, 25], axis=1)])
    np.testing.assert_array_equal(joined.edges.sources, whole.edges.sources)
    for name in ("probes", "train", "valid"):
        np.testing.assert_array_equal(getattr(joined, name), getattr(whole, name))
    np.testing.assert_array_equal(whole.edges.apply_to_blocks(lambda a, b: X[a:b], len(X), 2), whole.train)


def noisy_model(rows=300, columns=4, **options):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns))
    y = X[:, 0] * X[:, 1] + np.abs(X[:, 2]) + random.normal(size=rows)
    X[random.random(X.shape) < 0.15] = np.nan
    return X, gbmtune.train(X, y, **options).members[0].forest


@pytest.mark.parametrize("depth", [1, 3, 5, 8, 14])
@pytest.mark.parametrize("splits_per_table", [0, 10**6])
def test_replay_and_walk_agree_with_a_plain_walk(depth, splits_per_table, monkeypatch):
    monkeypatch.setattr(layout, "_SPLITS_PER_TABLE", splits_per_table)
    X, forest = noisy_model(3000, rounds=3, tree_depth=depth, min_samples=1)
    trees, replayed = oracles.trees_of(forest), forest.raw(X)[0]
    for at, row in list(enumerate(X))[::-97]:
        total = sum(float(tree["value"][oracles.leaf_of(tree, oracles.bins_of(forest, row))]) for tree in trees)
        assert total * forest.step + forest.start[0] == replayed[at] == forest.raw(row[None])[0, 0]


def test_a_walk_gives_each_of_many_trees_to_its_own_class():
    X = np.random.default_rng(0).normal(size=(60, 3))
    model = gbmtune.train(X, np.arange(60) % 7, task="classification", rounds=160, min_samples=8, thinning=1)
    forest = model.members[0].forest
    assert np.diff(forest.starts).min() == 1 < forest.most_leaves  # some trees have no split
    np.testing.assert_array_equal(forest.raw(X[:9]), forest.raw(X)[:, :9])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_bins_count_the_edges_below_a_value(dtype, order):
    counts, random = np.array([0, 1, 15, 16, 47, 63, 64, 65, 200, 254]), np.random.default_rng(0)
    edges = np.where(np.arange(256) < counts[:, None], np.arange(256.0), np.inf)
    matrix = np.array(
        random.choice([np.nan, np.inf, -np.inf, *np.arange(-1, 256, 0.5)], (2003, 10)), dtype, order=order
    )
    expected = [np.where(np.isnan(x), 0, 1 + own.searchsorted(x)) for x, own in zip(matrix.T, edges, strict=True)]
    np.testing.assert_array_equal(Edges.of(np.arange(10), edges).apply(matrix)[:, :2003], expected)


@pytest.mark.parametrize("depth", [1, 3, 7])
def test_shapley_values_equal_brute_force(depth):
    X, forest = noisy_model(rounds=3, tree_depth=depth, min_samples=5)
    values, base = shapley_values(forest, X)
    for at in (0, 1, 2, 3, 4, 299):
        np.testing.assert_allclose(values[0, :, at], oracles.shapley_values(forest, X[at]), atol=1e-12)
    np.testing.assert_allclose(values.sum(axis=1) + base, forest.raw(X), atol=1e-12)


def test_vector_maths():
    @njit
    def run(x, out):
        for at in range(0, len(x), 8):
            vector = simd.load(x, at, 8)
            simd.store(out[0], at, vectormath.exp(vector))
            simd.store(out[1], at, vectormath.log(simd.absolute(vector)))
            simd.store(out[2], at, vectormath.to_float(vectormath.round_to_integer(vector * 1e12)))

    x, out = np.random.default_rng(0).uniform(-79, 79, 4000), np.empty((3, 4000))
    run(x, out)
    np.testing.assert_allclose(out[:2], [np.exp(x), np.log(np.abs(x))], rtol=1e-12)
    np.testing.assert_array_equal(out[2], np.rint(x * 1e12))


def test_lane_moves():
    @njit
    def run(x, out):
        vector = simd.load(x, 0, 16)
        even, odd = simd.unzip(vector)
        simd.store(out[0], 0, simd.interleave(odd, even))
        simd.store(out[1], 0, simd.convert(simd.convert(vector, np.uint8), out))
        simd.store(out[2], 0, simd.where(vector >= 3, simd.lane_numbers(vector), -1))
        return simd.total(vector), simd.count_true(vector > 0), simd.bits_of(vector > 0), simd.lane(vector, 5)

    x, out = np.random.default_rng(0).integers(-9, 9, 16), np.empty((3, 16), np.int64)
    assert run(x, out) == (x.sum(), (x > 0).sum(), (2 ** np.flatnonzero(x > 0)).sum(), x[5])
    assert out[0].tolist() == x.reshape(8, 2)[:, ::-1].ravel().tolist()
    assert out[1].tolist() == (x % 256).tolist()
    assert out[2].tolist() == np.where(x >= 3, np.arange(16), -1).tolist()


def test_scattered_loads_and_lane_counts():
    @njit
    def run(x, places, out):
        vector = simd.load(x, 0, 8)
        low, high = simd.halves(vector)
        simd.store(out[0], 0, simd.gather(x, places, 3, 8))
        simd.store(out[1], 0, simd.load_strided(x, 2, 5, 8))
        simd.store(out[2], 0, simd.join(high, low))
        simd.store(out[3], 0, simd.pick(vector, simd.load(places, 0, 8) & 7))
        simd.store(out[4], 0, simd.count_bits(vector) + simd.integer_zeros(simd.convert(vector, np.float32)))
        simd.store(out[5], 0, simd.convert(simd.convert(vector, np.float32) * -0.25, out))

    random, out = np.random.default_rng(0), np.empty((6, 8), np.int32)
    run(x := random.integers(0, 999, 256, np.int32), places := random.integers(0, 256, 11, np.uint8), out)
    expected = [x[places[3:]], x[2:42:5], np.roll(x[:8], 4), x[places[:8] & 7], np.bitwise_count(x[:8]), -(x[:8] // 4)]
    np.testing.assert_array_equal(out, expected)


def python(code, **environment):
    run = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout


def test_editing_a_callee_in_another_file_clears_the_cache(tmp_path):
    kernels = tmp_path / "gbmtune" / "engine" / "kernels"
    shutil.copytree(Path(gbmtune.__file__).parent, tmp_path / "gbmtune", ignore=shutil.ignore_patterns("__pycache__"))
    (kernels / "caller.py").write_text("from .jit import kernel\nfrom .callee import f\n@kernel\ndef g(): return f()")
    code = "from gbmtune.engine.kernels.caller import g; print(g(), len(g.stats.cache_hits))"
    answers = []
    for value in (1, 1, 22):
        (kernels / "callee.py").write_text(f"from .jit import inner\n@inner\ndef f(): return {value}")
        answers.append(python(code, PYTHONPATH=str(tmp_path)).split())
    assert answers == [["1", "0"], ["1", "1"], ["22", "0"]]


def test_a_model_predicts_where_no_cache_folder_can_be_made(tmp_path):
    shutil.copytree(Path(gbmtune.__file__).parent, tmp_path / "gbmtune", ignore=shutil.ignore_patterns("__pycache__"))
    blocked = tmp_path / "gbmtune" / "engine" / "kernels" / "__pycache__"
    blocked.touch()  # a file in a folder's place stops root too
    model = gbmtune.train(np.arange(40.0)[:, None], np.arange(40.0), rounds=3)
    model.save(tmp_path / "model.gbm")
    code = (
        "import gbmtune, numpy as np; from gbmtune.model.training import engine_is_cached\n"
        f"print(gbmtune.load_model({str(tmp_path / 'model.gbm')!r}).predict(np.ones((1, 1)))[0], engine_is_cached())"
    )
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert python(code, PYTHONPATH=str(tmp_path), **nowhere) == f"{model.predict(np.ones((1, 1)))[0]} False\n"
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_second_process_compiles_nothing():
    use = (
        "import gbmtune, numpy as np; X = np.random.default_rng(0).random((99, 3))\n"
        "m = gbmtune.train(X, X[:, 0], valid=(X, X[:, 0])); m.predict(X); m.predict(X[:1])\n"
    )
    exec(use)
    record = "from numba.core import event\nwith event.install_recorder('numba:compile') as seen"
    assert python(f"{record}: exec({use!r})\nprint(len(seen.buffer))") == "0\n"
