"""Training, explaining, saving and loading through the public interface."""

import io
import json
import pickle
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score

import gbmtune
from gbmtune import Config, GBMOptions, GbmtuneError, Model
from gbmtune.data.inference import make_dataset
from gbmtune.data.roles import Roles
from gbmtune.features.fold import Fold
from gbmtune.model import file
from gbmtune.model.training import fit
from gbmtune.tuning.final_model import calibrated
from gbmtune.tuning.problem import load_problem
from gbmtune.tuning.verdict import compare, constant_model
from tests.helpers import make_datasets


def shop(rows=1500, seed=0, classes=()):
    random = np.random.default_rng(seed)
    size, town, age = random.uniform(0, 3, rows), random.integers(0, 60, rows), random.normal(size=rows)
    colour = random.choice(["red", "green", "blue"], rows)
    y = 2 * size + np.sin(town) + (colour == "red") * age + random.normal(size=rows) * (0.2 + size / 2)
    labels = np.array(classes)[np.searchsorted([5, 3][: len(classes) - 1][::-1], y)] if classes else y
    columns = {"size": size, "town": [f"town {k}" for k in town], "colour": colour, "same": 1, "y": labels}
    return pl.DataFrame(
        columns | {"age": np.where(random.random(rows) < 0.1, np.nan, age), "noise": random.random(rows)}
    )


def blend(rows, held_out):
    train, valid = make_datasets(rows, held_out, Roles("y"))
    recipe = [(GBMOptions(rounds=60), 0.75), (GBMOptions(rounds=30, tree_depth=5), 0.25)]
    models = [(fit(Fold(train), options).model, weight) for options, weight in recipe]
    model = replace(models[0][0], members=tuple(replace(each.members[0], weight=weight) for each, weight in models))
    if model.classes is not None:
        members = tuple(replace(each, background=Fold(train).background[:, each.inputs]) for each in model.members)
        model = replace(model, members=members, smoothing=0.001)
    return calibrated(model, model.raw_scores(valid.matrix), valid)


@pytest.fixture(scope="module", params=[(), ("no", "yes"), ("mid", "low", "high")], ids=["number", "two", "three"])
def classes(request):
    return request.param


@pytest.fixture(scope="module")
def model(classes):
    return blend(shop(classes=classes), shop(seed=1, classes=classes))


def test_a_saved_model_is_the_same_model(model, tmp_path):
    rows = shop(seed=2)
    model.save(tmp_path / "model.gbm")
    for copy in (gbmtune.load_model(tmp_path / "model.gbm"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_raw(rows), model.predict_raw(rows))
        assert (copy.history, copy.options, copy.scores) == (model.history, model.options, model.scores)
        assert copy.to_bytes() == model.to_bytes()
    assert [path.name for path in tmp_path.iterdir()] == ["model.gbm"]


def test_a_row_alone_is_predicted_as_in_a_batch(model):
    rows, predict = shop(40, seed=2), model.predict if model.classes is None else model.predict_proba
    np.testing.assert_array_equal(np.concatenate([predict(rows[at]) for at in range(40)]), predict(rows))
    assert len(predict(rows[:0])) == 0


def test_explanations_add_up_to_the_raw_prediction(model):
    rows = shop(50, seed=2)
    values = model.explain(rows)
    names = ["size", "town", "colour", "same", "age", "noise", "base_value"]
    assert values.columns[:7] == names
    np.testing.assert_allclose(values[names].sum_horizontal(), model.predict_raw(rows).ravel(), atol=1e-9)
    assert values["size"].abs().mean() > 5 * values["noise"].abs().mean() > values["same"].abs().max() == 0
    if "class" in values:
        assert values["class"].to_list() == model.classes.tolist() * 50


def test_importance_equals_the_naive_computation(model, classes):
    rows = shop(300, seed=2, classes=classes)
    before = rows.clone()

    def loss(table):
        if not classes:
            return np.sqrt(np.mean((model.predict(table) - table["y"].to_numpy()) ** 2))
        return -np.log(model.predict_proba(table)[model.classes == table["y"].to_numpy()[:, None]]).mean()

    random = np.random.default_rng(5)
    orders = [random.permutation(300) for _ in range(3)]
    found = gbmtune.permutation_importance(model, rows, repeats=3, seed=5)
    assert found["column"][0] == "size"
    for name, mean, deviation in found.iter_rows():
        naive = [loss(rows.with_columns(rows[name].gather(order))) - loss(rows) for order in orders]
        assert (mean, deviation) == pytest.approx((np.mean(naive), np.std(naive)), abs=1e-12)
    assert rows.equals(before)


def test_intervals_cover_and_widen_with_the_errors():
    model, rows = Model.from_bytes(blend(shop(), shop(3000, seed=1)).to_bytes()), shop(5000, seed=2)
    bounds = model.predict_interval(rows, 0.9)
    inside, width = rows["y"].is_between(bounds["lower"], bounds["upper"]), bounds["upper"] - bounds["lower"]
    assert 0.88 < inside.mean() < 0.93
    assert width.filter(rows["size"] > 2.5).mean() > 1.5 * width.filter(rows["size"] < 0.5).mean()
    with pytest.raises(GbmtuneError, match="held-out rows"):
        model.predict_interval(rows, 0.99999)


def test_any_validated_model_has_intervals():
    rows = shop(3000, seed=2)
    bounds = gbmtune.train(shop(), "y", valid=shop(seed=1)).predict_interval(rows, 0.8)
    assert 0.77 < rows["y"].is_between(bounds["lower"], bounds["upper"]).mean() < 0.83


def test_labels_come_back_as_written_and_the_threshold_is_stored():
    rows, valid = (shop(seed=seed, classes=("usual", "Rare")) for seed in (0, 1))
    model = Model.from_bytes(gbmtune.train(rows, "y", valid=valid, metric="f1").to_bytes())
    assert model.classes.tolist() == ["Rare", "usual"]
    np.testing.assert_array_equal(model.predict(valid) == "Rare", model.predict_proba(valid)[:, 0] > model.threshold)
    assert model.scores["f1"] == pytest.approx(f1_score(valid["y"], model.predict(valid), pos_label="Rare"))


def test_class_weights_are_row_weights():
    rows = shop(classes=(False, True))
    by_class = gbmtune.train(rows, "y", drop="town", rounds=20, class_weight={True: 5})
    by_row = gbmtune.train(rows.with_columns(w=1 + 4 * pl.col("y")), "y", drop="town", rounds=20, weight="w")
    np.testing.assert_allclose(
        Model.from_bytes(by_class.to_bytes()).predict_proba(rows), by_row.predict_proba(rows), atol=0.02
    )
    balanced = gbmtune.train(rows["same", "y"], "y", class_weight="balanced", row_sample=1)
    np.testing.assert_allclose(balanced.predict_proba(rows), 0.5, atol=1e-6)


def test_a_constraint_on_two_classes_is_about_the_positive_one():
    rows = shop(classes=("usual", "Rare"))
    grid = rows[[0] * 30].with_columns(size=np.linspace(0, 3, 30))
    chances = gbmtune.train(rows, "y", monotone={"size": 1}).predict_proba(grid)[:, 0]
    assert np.diff(chances).min() >= 0
    assert chances[-1] > chances[0] + 0.1


def test_rows_of_no_weight_change_nothing():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(400, 2)), random.normal(size=400)
    weighted = gbmtune.train(X, y, weight=np.arange(400) < 300)
    np.testing.assert_array_equal(weighted.predict(X), gbmtune.train(X[:300], y[:300]).predict(X))


def test_held_out_rows_of_no_weight_spoil_no_score_or_interval():
    valid = shop(seed=1).with_columns(w=pl.int_range(1500) % 2)
    junk = valid.with_columns(y=pl.when(pl.col("w") == 0).then(1e200).otherwise("y"))
    rows = shop().with_columns(w=1)
    a, b = (gbmtune.train(rows, "y", weight="w", valid=each, rounds=9) for each in (junk, valid.filter(w=1)))
    assert a.to_bytes() == b.to_bytes()


def test_a_study_leaves_out_rows_of_no_weight():
    rows = shop(300).with_columns(w=(pl.int_range(300) < 12).cast(int))
    rows = rows.with_columns(y=pl.when(pl.col("w") == 0).then(-1).otherwise(pl.col("y").exp()))
    problem = load_problem(Config.load(target="y", weight="w", loss="gamma", test_fraction=0), rows)
    assert len(problem.held_out.y) == 12
    assert "Dropped 288 of 300 rows for having a weight of 0." in problem.table.warnings


@pytest.mark.parametrize(
    ("labels", "key"), [((False, True), True), ((0, 1), np.int64(1)), ((0.0, 1.0), 1), (("no", "yes"), True)]
)
def test_options_mean_the_same_after_json_or_yaml(labels, key):
    """`refit` reads them from JSON, where every key is text; YAML reads `yes` as True."""
    rows = shop(200, classes=labels)
    config = Config.load(class_weight={key: 3}, monotone={0: 1}, rounds=5)
    stored = Config.model_validate(json.loads(json.dumps(config.plain())))
    wanted = gbmtune.train(rows, "y", class_weight={labels[1]: 3}, monotone={"size": 1}, rounds=5)
    for each in (config, stored):
        model = gbmtune.train(rows, "y", options=each.extreme_options()[0])
        np.testing.assert_array_equal(model.predict_raw(rows), wanted.predict_raw(rows))


def test_a_category_of_noise_with_many_levels_shows_no_skill():
    random = np.random.default_rng(0)
    rows = pl.DataFrame({"code": [f"c{k}" for k in random.integers(0, 800, 4000)], "y": random.normal(size=4000)})
    history = gbmtune.train(rows[:3000], "y", valid=rows[3000:], rounds=50, early_stopping_rounds=None).history
    assert history.train[-1] > 0.97 * history.train[0]
    assert history.valid[-1] < 1.02 * history.valid[0]


def test_held_out_rows_shape_no_bin_or_encoding():
    other = shop(seed=1).with_columns(pl.col("size", "y") * 50, town=pl.lit("elsewhere"))
    a, b = (gbmtune.train(shop(), "y", valid=valid, rounds=1).members[0] for valid in (shop(seed=1), other))
    assert file.pack(a.to_dict()) == file.pack(b.to_dict())


def test_a_fold_serves_many_fits_as_fresh_ones():
    fold = Fold(*make_datasets(shop(), shop(seed=1), Roles("y")))
    for min_samples in (100, 1):
        fresh = gbmtune.train(shop(), "y", valid=shop(seed=1), min_samples=min_samples)
        reused = fit(pickle.loads(pickle.dumps(fold)), GBMOptions(min_samples=min_samples))
        assert reused.model.to_bytes() == replace(fresh, distributions=None).to_bytes()
        np.testing.assert_array_equal(reused.valid_raw[0], fresh.predict(shop(seed=1)))


def test_a_fit_can_be_limited_or_abandoned():
    fold = Fold(make_dataset(shop(20_000), Roles("y")))
    endless = GBMOptions(rounds=10**6)
    assert len({fit(fold, endless, work_limit=1e7, threads=n).model.history.best_round for n in (1, 2)}) == 1

    def interrupt(rounds):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(fold, endless, threads=2, callback=interrupt)


def test_the_verdict_has_honest_intervals():
    train, test = make_datasets(shop(), shop(seed=1), Roles("y"))
    model, constant = fit(Fold(train, None), GBMOptions()).model, constant_model(train, GBMOptions(), "mae")
    assert constant.predict(shop(3)) == pytest.approx(np.median(train.y), abs=0.01)
    verdict = compare(model, {"constant": constant, "itself": model}, test, seed=0)
    squares = (model.predict(shop(seed=1)) - test.y) ** 2
    assert verdict.high - verdict.score == pytest.approx(
        1.96 * squares.std() / 1500**0.5 / (2 * verdict.score), rel=0.15
    )
    assert verdict.baselines["constant"].gain_low > 0 == verdict.baselines["itself"].gain_high


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"row_sample": 1.5}, "row_sample is 1.5"),
        ({"depht": 3}, "depht"),
        ({"quantile": 0.9}, "set the loss to quantile"),
        ({"threads": 0}, "threads"),
        ({"monotone": {"colour": 1}}, "colour"),
        ({"monotone": {"absent": 1}}, "absent"),
        ({"class_weight": "balanced"}, "class_weight"),
        ({"loss": "log_loss", "task": "regression"}, "log_loss"),
    ],
)
def test_bad_options_name_their_cause(changes, cause):
    with pytest.raises(GbmtuneError, match=cause):
        gbmtune.train(shop(100), "y", **changes)


@pytest.fixture(scope="module")
def small():
    return gbmtune.train(shop(200), "y", rounds=3)


def test_damage_anywhere_is_refused_or_harmless(small):
    data, rows = small.to_bytes(), shop(20)
    refused = 0
    for at in np.random.default_rng(0).integers(0, len(data), 100):
        with pytest.raises(GbmtuneError):
            Model.from_bytes(data[:at])
        try:
            damaged = Model.from_bytes(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
            np.testing.assert_array_equal(damaged.predict(rows), small.predict(rows))
        except GbmtuneError:
            refused += 1
    assert refused > 80


@pytest.mark.parametrize(("field", "value"), [("feature", 200), ("parent", 200), ("value", np.nan), ("cover", 0)])
def test_a_well_formed_file_with_impossible_trees_is_refused(small, field, value):
    stored = file.unpack(small.to_bytes())
    stored["members"][0]["forest"]["leaves"][field][1] = value
    with pytest.raises(GbmtuneError, match="damaged"):
        Model.from_bytes(file.pack(stored))


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored, member: member["features"]["plain"].__setitem__(0, True),
        lambda stored, member: member.update(background=member["background"][:5]),
        lambda stored, member: stored["target"]["labels"].__setitem__(0, 7),
    ],
)
def test_a_well_formed_file_with_impossible_features_or_classes_is_refused(damage):
    stored = file.unpack(gbmtune.train(shop(200, classes=("no", "yes")), "y", rounds=9, pair_features=9).to_bytes())
    damage(stored, stored["members"][0])
    with pytest.raises(GbmtuneError, match="damaged"):
        Model.from_bytes(file.pack(stored))


def test_a_newer_format_asks_for_an_upgrade(small):
    with pytest.raises(GbmtuneError, match="Upgrade"):
        Model.from_bytes(file.pack(file.unpack(small.to_bytes()) | {"version": 99}))


def test_the_file_is_plain_data_and_loads_without_the_heavy_libraries(small, tmp_path):
    assert {name.rsplit(".")[1] for name in zipfile.ZipFile(io.BytesIO(small.to_bytes())).namelist()} == {"json", "npy"}
    small.save(tmp_path / "model.gbm")
    code = "import gbmtune, sys; gbmtune.load_model(sys.argv[1]); print({'mlflow', 'optuna'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "model.gbm"], text=True) == "set()\n"


@pytest.mark.parametrize("labels", [(0, 1), (False, True), (0.5, 1.5), ("no", "yes")])
def test_class_weights_keyed_by_numpy_values_can_be_saved(labels):
    rows = shop(200, classes=labels)
    weights = dict(zip(np.unique(np.array(labels)), np.array([1.0, 3.0]), strict=True))
    model = Model.from_bytes(gbmtune.train(rows, "y", rounds=3, class_weight=weights).to_bytes())
    assert model.options.class_weight == {labels[0]: 1, labels[1]: 3}


@pytest.mark.parametrize("path", [".", "file/model.gbm", "absent/model.gbm"])
def test_a_path_that_cannot_be_written_is_refused_and_nothing_is_left(small, folder, path):
    (folder / "file").touch()
    with pytest.raises(GbmtuneError, match="Cannot write"):
        small.save(path)
    assert [each.name for each in folder.iterdir()] == ["file"]


def test_the_bounds_of_a_count_are_never_negative():
    rows = shop().with_columns(y=np.random.default_rng(0).poisson(shop()["size"].to_numpy() ** 2))
    model = gbmtune.train(rows[:1000], "y", valid=rows[1000:], loss="poisson")
    assert model.predict_interval(rows)["lower"].min() == 0


@pytest.mark.filterwarnings("error")
def test_importance_scales_with_a_huge_target():
    tables = shop(200), shop(200).with_columns(pl.col("y") * 2.0**900)
    usual, huge = (gbmtune.permutation_importance(gbmtune.train(rows["size", "y"], "y"), rows) for rows in tables)
    assert huge["std"][0] == pytest.approx(usual["std"][0] * 2.0**900)


def test_explaining_no_rows_keeps_the_columns():
    model = gbmtune.train(shop(), "y", rounds=3)
    assert model.explain(shop().clear()).schema == model.explain(shop()).schema
