"""The report's numbers against independent calculations."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

import gbmtune
from gbmtune.data.dataset import dataset_for
from gbmtune.data.inference import make_dataset
from gbmtune.data.roles import Roles
from gbmtune.report.chart import Axis
from gbmtune.report.correlated import correlated_columns
from gbmtune.report.dependence import partial_dependence
from gbmtune.report.errors import analyse_errors
from gbmtune.report.page import affordable_rows
from gbmtune.report.shapley import shapley_summary
from tests.helpers import houses


def test_partial_dependence_is_the_mean_prediction_with_the_column_set():
    epoch = date(1970, 1, 1)
    table = houses(200).with_columns(sold=pl.Series([date(2024, 1, 1) + timedelta(days=day) for day in range(200)]))
    table = table.with_columns(price=pl.col("price") + 30 * pl.col("sold").dt.weekday())
    model = gbmtune.train(table, "price", rounds=40)
    area, town, sold = partial_dependence(model, model.schema.encode(table), ["area", "town", "sold"], 10**6, 1)
    for found, values in [
        (area, area.values),
        (town, [town.column.levels[int(code)] for code in town.values]),
        (sold, [epoch + timedelta(days=days) for days in sold.values]),
    ]:
        means = [model.predict(table.with_columns(pl.lit(value).alias(found.column.name))).mean() for value in values]
        np.testing.assert_allclose(found.means[:, 0], means)


def test_stand_ins_are_found_across_kinds_and_nowhere_else():
    table = houses(1000).with_columns(
        smallness=1 / pl.col("area"),
        town_number=pl.col("town").replace_strict({"a": 3.5, "b": 1.5, "c": 9.5, "d": 2.5}),
        street=pl.format("s{}", pl.int_range(1000).shuffle(0) % 600),
    )
    data = make_dataset(table, Roles("price"))
    assert correlated_columns(data, ["area", "town_number", "age", "town", "noise", "street"]) == [
        ["area", "smallness"],
        ["town_number", "town"],
    ]


@pytest.mark.parametrize("classes", [2, 4])
def test_confusion_and_areas_match_scikit_learn(classes):
    train, test = (
        table.with_columns(
            price=pl.format("c{}", (pl.col("price") + 90 * pl.col("noise")).rank("ordinal") * classes // 401)
        )
        for table in (houses(), houses(seed=1))
    )
    model = gbmtune.train(train, "price", drop=["noise"], rounds=20)
    data = dataset_for(model.schema, model.target, test)
    found = analyse_errors(model.outcome(model.raw_scores(data.matrix), data.y, None), model.target)
    counts = [[int(text or 0) for text in row] for row in found.confusion.texts]
    assert counts == confusion_matrix(test["price"], model.predict(test)).tolist()
    chances = dict(zip(model.classes, model.predict_proba(test).T, strict=True))
    areas = {
        f"price = {name}: AUC {roc_auc_score(test['price'] == name, column):.3f}" for name, column in chances.items()
    }
    named = {mark.label for mark in found.charts[0].marks if mark.label}
    assert len(named) == classes - 1
    assert named <= areas


@pytest.mark.parametrize(("positive", "sign"), [("dear", 1), ("cheap", -1)])
def test_swarms_point_towards_the_positive_class(positive, sign):
    table = houses().with_columns(price=pl.when(pl.col("price") > 300).then(pl.lit("dear")).otherwise(pl.lit("cheap")))
    model = gbmtune.train(table, "price", positive=positive, rounds=30)
    swarm = shapley_summary(model, model.schema.encode(table), 1).swarms[0]
    low, high = (next(m.shares[:, 0].mean() for m in swarm.marks if m.colour == shade) for shade in ("s0", "s4"))
    assert swarm.title == "area"
    assert np.sign(high - low) == sign


def test_a_larger_model_is_shown_fewer_rows():
    small, large = (affordable_rows(gbmtune.train(houses(), "price", rounds=rounds)) for rounds in (50, 1000))
    assert small[0] > 3 * large[0]
    assert small[1] > 10 * large[1]


@pytest.mark.parametrize("values", [[0, 0], [-0.3, 0.3], [5, 480_000], [1e9, 1e9 + 3], [1e-12, 4e-12], [-1e30, 1e31]])
def test_ticks_differ_and_say_where_they_stand(values):
    ticks = Axis.over("", values).ticks
    read = [float(label.replace("k", "e3").replace("M", "e6").replace("B", "e9")) for _, label in ticks]
    assert len(set(read)) == len(ticks) > 0
    np.testing.assert_allclose(read, [value for value, _ in ticks], rtol=1e-11, atol=1e-6 * np.ptp(values))
