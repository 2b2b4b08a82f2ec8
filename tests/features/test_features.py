"""The feature families."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import gbmtune
from experiments.benchmark.large import mixed_table
from gbmtune import Model
from gbmtune.arrays import hash_rows
from gbmtune.data.inference import make_dataset
from gbmtune.data.roles import Roles
from gbmtune.features.families import Cross, Grid, Lookup, Network, Pair
from gbmtune.features.fold import Fold
from gbmtune.features.pilot import TrainingRows
from gbmtune.features.table import FeatureTable
from gbmtune.features.target_means import TargetMeans
from gbmtune.model.training import fit
from tests.helpers import make_datasets

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*predictions may be poor")
ALL = {
    "pair_features": 6,
    "grid_features": 4,
    "cross_features": 4,
    "network_share": 0.3,
    "rounds": 120,
    "learning_rate": 0.15,
}


def deliveries(rows=6000, seed=0, pairs=1.0, grids=1.0):
    """The target holds a difference of two columns, and an effect of each day at each depot."""
    random = np.random.default_rng(seed)
    start, load, noise = random.normal(size=(3, rows))
    end, day, depot = start + 0.1 * random.normal(size=rows), *random.integers(0, 20, (2, rows))
    effects = np.random.default_rng(99).normal(size=(20, 20))
    y = pairs * 10 * (end - start) + grids * effects[day, depot] + load + 0.3 * noise
    end[random.random(rows) < 0.02] = np.nan
    columns = {"start": start, "end": end, "load": load, "day": day, "depot": [f"depot {k}" for k in depot]}
    return pl.DataFrame(columns | {"y": y})


def derived(model, kind):
    names = [feature.column for feature in model.schema.features]
    features = model.members[0].features.derived
    return [{names[index] for index in feature.inputs} for feature in features if isinstance(feature, kind)]


@pytest.fixture(scope="module")
def model():
    model = gbmtune.train(deliveries(), "y", **ALL)
    assert {"start", "end"} in derived(model, Pair)
    assert {"day", "depot"} in derived(model, Grid)
    return model


@pytest.mark.parametrize(
    ("option", "without"), [("pair_features", "grids"), ("grid_features", "pairs"), ("cross_features", "pairs")]
)
def test_they_help_on_a_table_made_for_them(option, without):
    rows, valid = (deliveries(seed=seed, **{without: 0}) for seed in (0, 1))
    plain, helped = (gbmtune.train(rows, "y", valid=valid, **{option: count}).scores["rmse"] for count in (0, 6))
    assert helped < 0.65 * plain


def test_a_long_table_gets_the_pair_whose_columns_say_nothing_alone():
    model = gbmtune.train(mixed_table(200_000, 3), "y", pair_features=20, rounds=3)
    assert {"x0", "x1"} in derived(model, Pair)


@pytest.mark.parametrize("apart", ["rows", "groups", "order"])
def test_a_mean_never_uses_the_rows_own_target_or_group_or_future(apart):
    data = make_dataset(deliveries(600), Roles("y"))
    number, codes = np.arange(600), np.arange(600) % 7
    data = replace(data, **{"rows": {}, "groups": {"groups": number // 10}, "order": {"order": number}}[apart])
    means = TargetMeans(data)
    before = means.held_out(codes, 7, data.y)
    for row in (100, 333, 599):
        unknown = {"rows": number == row, "groups": number // 10 == row // 10, "order": number >= row}[apart]
        after = means.held_out(codes, 7, data.y + 100 * unknown)
        assert after[row] == pytest.approx(before[row], abs=1e-9)
    assert np.nanmax(means.held_out(codes, 7, data.y + 100 * (number == 0)) - before) > 0.5


def test_a_grid_tells_training_rows_no_more_than_new_ones():
    """Cells of about three rows: a mean that held the row's own target would follow it far more closely."""
    random = np.random.default_rng(0)
    X = random.integers(0, 45, (12_000, 2)).astype(float)
    y = random.normal(size=(45, 45))[tuple(X.astype(int).T)] + random.normal(size=12_000)
    train, new = make_datasets(X[:6000], X[6000:], Roles("y"), y=y[:6000], valid_y=y[6000:])
    [(grid, values)] = Grid.learn(TrainingRows.of(train, train.matrix, [0, 1], frozenset(), False, 1), 1)
    on_new = np.corrcoef(grid.compute(*new.matrix[:, grid.inputs].T), new.y)[0, 1]
    assert 0.3 < np.corrcoef(values, train.y)[0, 1] < on_new + 0.02
    assert np.corrcoef(grid.compute(*train.matrix[:, grid.inputs].T), train.y)[0, 1] > on_new + 0.2


def test_a_level_that_only_held_out_rows_have_changes_no_fit():
    """The folds share a schema that lists it. With the new levels, `depot` would pass for a category of many."""
    rows = deliveries(1000)
    others = deliveries(100, seed=1).with_columns(depot=pl.format("new {}", pl.int_range(100) % 30))
    data = make_dataset(pl.concat([rows, others]), Roles("y"))
    shared = fit(Fold(data.take(np.arange(1000))), gbmtune.GBMOptions(pair_features=4)).model
    np.testing.assert_array_equal(shared.predict(others), gbmtune.train(rows, "y", pair_features=4).predict(others))


def test_a_network_helps_where_the_target_is_smooth():
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 6))
    y = np.sin(X.sum(axis=1)) + 0.1 * random.normal(size=2000)
    valid = {"valid": (X[1000:], y[1000:]), "tree_depth": 5}
    plain, helped = (gbmtune.train(X[:1000], y[:1000], **valid, network_share=share) for share in (0, 1))
    assert helped.scores["rmse"] < 0.6 * plain.scores["rmse"]
    assert helped.scores["rmse"] == pytest.approx(np.sqrt(np.mean((helped.predict(X[1000:]) - y[1000:]) ** 2)))


@pytest.mark.parametrize("loss", ["absolute", "huber", "poisson", "gamma"])
def test_a_network_serves_every_loss_and_scale(loss):
    X = np.random.default_rng(0).normal(size=(400, 2))
    y = np.exp(X.sum(axis=1) / 2)
    small, huge = (gbmtune.train(X, y * unit, loss=loss, network_share=1, rounds=5) for unit in (1, 2.0**300))
    assert np.abs(small.predict(X) / y - 1).mean() < 0.15  # five rounds alone would be far off
    np.testing.assert_allclose(huge.predict(X), small.predict(X) * 2.0**300, rtol=1e-3)


@pytest.mark.parametrize("family", [Cross, Network])
@pytest.mark.parametrize("apart", ["rows", "groups", "order"])
def test_a_training_row_is_never_told_its_own_target_or_group_or_future(family, apart):
    """Noise that a row shares with its group, or with later rows of its cell, is all that there is to find."""
    random, number = np.random.default_rng(0), np.arange(1200)
    cell = {"rows": random.integers(0, 700, 1200), "groups": number // 10, "order": number // 10}[apart]
    y = random.normal(size=1200)[number if apart == "rows" else cell]
    data = make_dataset(np.column_stack([cell % 25, cell // 25]), Roles("y"), y)
    data = replace(data, **({} if apart == "rows" else {apart: cell}))
    feature, values = family.learn(TrainingRows.of(data, data.matrix, [0, 1], frozenset(), False, 1), 5)[0]
    assert np.mean(np.ravel(values) * y) <= 0.2 * np.std(values) * np.std(y) + 1e-9
    assert family is Network or np.corrcoef(feature.compute(*data.matrix.T), y)[0, 1] > 0.5


def test_the_model_does_not_grow_with_a_table_of_unique_rows():
    X = np.random.default_rng(0).normal(size=(12_000, 4))
    few, many = (gbmtune.train(X[:rows], X[:rows].prod(axis=1), **ALL | {"rounds": 5}) for rows in (3000, 12_000))
    assert not derived(many, Cross)
    assert len(many.to_bytes()) < 1.5 * len(few.to_bytes())


@pytest.mark.parametrize(
    "damage", [{"weights": np.zeros((5, 64), np.float16)}, {"weights": np.empty(0)}, {"knots": [np.arange(99.0)] * 5}]
)
def test_a_damaged_network_is_refused_before_a_kernel_reads_it(model, damage):
    with pytest.raises(ValueError):
        replace(model.members[0].network, **damage)


def test_a_cross_finds_its_cells_in_either_precision():
    random = np.random.default_rng(0)
    cells = random.integers(0, 20, (3000, 2))
    X, y = cells * 0.11, random.normal(size=(20, 20))[tuple(cells.T)]
    model = gbmtune.train(X, y, cross_features=2, rounds=20)
    assert derived(model, Cross)
    np.testing.assert_array_equal(model.predict(X.astype(np.float32)), model.predict(X))


def test_a_count_tells_no_row_its_own_weight():
    random = np.random.default_rng(0)
    X, y = random.integers(0, 8, (1000, 2)), random.random(1000) < 0.3
    data = make_dataset(X, Roles("y"), y, 1.0 + 3 * y)
    learned = Cross.learn(TrainingRows.of(data, data.matrix, [0, 1], frozenset(), False, 1), 2)
    [counts] = [values for feature, values in learned if feature.counts_rows]
    assert len(set(zip(map(tuple, X), counts, strict=True))) == 64


def test_a_network_follows_the_class_weights_and_takes_the_tiniest_values():
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 2))
    y = X[:, 0] + random.normal(size=500) > 2
    assert gbmtune.train(X, y, class_weight="balanced", network_share=1, rounds=1).predict(X).mean() > 2 * y.mean()
    assert np.isfinite(gbmtune.train(X * 1e-310, y, network_share=1, rounds=1).predict_raw(X * 1e-310)).all()


def test_noise_gets_no_grid():
    rows = deliveries().with_columns(y=np.random.default_rng(5).normal(size=6000))
    assert derived(gbmtune.train(rows, "y", grid_features=8, rounds=1), Grid) == []


@pytest.mark.parametrize(("column", "direction"), [("end", 1), ("start", 1), ("day", -1)])
def test_monotone_constraints_hold(column, direction):
    rows = deliveries()
    model = gbmtune.train(rows, "y", monotone={column: direction}, **ALL)
    assert derived(model, Pair)
    steps = np.linspace(rows[column].min(), rows[column].max(), 25)
    curves = np.array([model.predict(rows[:200].with_columns(pl.lit(step).alias(column))) for step in steps])
    assert (direction * np.diff(curves, axis=0)).min() >= 0


def test_they_survive_saving_and_do_not_depend_on_the_batch(model):
    rows = deliveries(40, seed=2).with_columns(day=pl.Series([None, 99, *range(38)]))
    copy = Model.from_bytes(model.to_bytes())
    np.testing.assert_array_equal(np.concatenate([copy.predict(rows[at]) for at in range(40)]), model.predict(rows))


def test_explanations_add_up_and_go_to_the_source_columns(model):
    rows = deliveries(200, seed=2)
    values = model.explain(rows)
    np.testing.assert_allclose(values.sum_horizontal(), model.predict(rows), atol=1e-9)
    assert min(values[name].abs().mean() for name in ("start", "end", "day", "depot")) > 0.2


def test_importance_equals_the_naive_computation(model):
    rows, random = deliveries(300, seed=2), np.random.default_rng(5)
    orders = [random.permutation(300) for _ in range(2)]

    def loss(table):
        return np.sqrt(np.mean((model.predict(table) - table["y"].to_numpy()) ** 2))

    for name, mean, deviation in gbmtune.permutation_importance(model, rows, repeats=2, seed=5).iter_rows():
        naive = [loss(rows.with_columns(rows[name].gather(order))) - loss(rows) for order in orders]
        assert (mean, deviation) == pytest.approx((np.mean(naive), np.std(naive)), abs=1e-12)


def test_threads_change_nothing():
    assert len({gbmtune.train(deliveries(), "y", threads=threads, **ALL).to_bytes() for threads in (1, 2)}) == 1


def test_float32_is_as_float64_with_infinities_and_huge_values():
    rows = deliveries(1000)
    X, y = rows["start", "end", "load", "day"].to_numpy().astype(np.float32), rows["y"].to_numpy()
    X[:4, 0] = np.inf, -np.inf, 3e38, -3e38
    narrow, wide = (gbmtune.train(each, y, **ALL).predict(each) for each in (X, X.astype(np.float64)))
    assert np.isfinite(narrow).all()
    np.testing.assert_array_equal(narrow, wide)


def test_a_ratio_takes_minus_zero_for_zero():
    assert Pair((0, 1), "divide").compute(np.ones(2), np.array([0.0, -0.0])).tolist() == [np.inf, np.inf]


def test_a_table_of_many_features_holds_what_the_plain_formulas_give():
    random, odd = np.random.default_rng(0), [np.nan, np.inf, -np.inf, -0.0, 0.0, 0.11, 2.0**24 + 1]
    matrix = random.choice([*odd, *range(40)], (3000, 4))
    matrix[:, 3] = random.choice([np.nan, 0, 1, 2], 3000)
    a, b, c, code = matrix.T
    rounded = np.where(np.abs(matrix) < 2**24, matrix.astype(np.float32), matrix).T
    with np.errstate(all="ignore"):
        cases = [(Pair((2, 0), "add", -0.5), c - a / 2), (Pair((0, 1), "multiply"), a * b)]
    cases.append((Lookup((3,), np.array([5.0, np.nan, 7])), np.select([code == 0, code == 2], [5, 7], np.nan)))
    for inputs, known in (([0, 1], 1000), ([0, 1, 2], 2000), ([1, 2], 1)):
        cells = (hash_rows(rounded[inputs], 3000) >> 32).astype(np.uint32)
        kept = np.unique(cells[:known])
        cross = Cross(tuple(inputs), kept, (kept % 1000).astype(np.float16), False)
        cases.append((cross, np.isin(cells, kept) * (cells % 1000)))
    for size in (0, 1, 6, 37):
        edges = [np.arange(size) * 1.0, np.array([0.0, 20.5])]
        cells = (edges[0].searchsorted(b) + np.isnan(b)) * 4 + edges[1].searchsorted(c) + np.isnan(c)
        kept = np.unique(cells)[::2]
        cases.append((Grid((1, 2), edges, kept, kept + np.float32(1)), np.isin(cells, kept) * (cells + 1)))
    table = FeatureTable([], [feature for feature, _ in cases + cases])
    values = table.of(matrix)
    assert len(values) == 4 + len(cases)
    for feature, expected in cases:
        np.testing.assert_array_equal(values[table.places[feature.identity]], expected)
        np.testing.assert_array_equal(feature.compute(*matrix.T[list(feature.inputs)]), expected)
