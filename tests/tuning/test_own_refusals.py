"""The user's own scorers and folds, where they could go wrong in silence."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import make_scorer
from sklearn.model_selection import KFold, TimeSeriesSplit

import gbmtune
from gbmtune.config.settings import Config
from gbmtune.errors import InputError
from gbmtune.tuning.problem import load_problem
from gbmtune.tuning.supplied import Supplied
from tests.helpers import QUICK, houses

HOUSES = houses(300).with_columns(day=np.random.default_rng(1).permutation(300))
DEAR = HOUSES.with_columns(pl.col("price") > 400)


def loaded(table, supplied=None, test=None, **settings):
    config = Config.load(QUICK, target="price", **{"test_fraction": 0} | settings)
    return load_problem(config, table, test, Supplied(**supplied or {}))


def test_a_scorer_with_other_keywords_starts_another_study():
    def top(y, chances, count):
        return y[np.argsort(-chances)[:count]].mean()

    scorers = [make_scorer(top, response_method="predict_proba", count=count) for count in (5, 5, 10)]
    first, same, other = (loaded(DEAR, {"metric": scorer}).key for scorer in scorers)
    assert first == same != other


def test_a_scorer_cannot_look_up_rows_by_its_x():
    with pytest.raises(InputError, match="cannot score"):
        loaded(HOUSES, {"metric": lambda model, X, y: -(HOUSES["area"].to_numpy()[X] * model.predict(X)).mean()})


@pytest.mark.filterwarnings("ignore:Only one class")
def test_rows_that_lack_a_class_are_scored_or_refused_before_the_search():
    cheap = DEAR[250:].filter(~pl.col("price"))
    with pytest.raises(InputError, match="gives nan for the test rows"):
        loaded(DEAR[:250], test=cheap, metric="roc_auc")
    assert loaded(DEAR[:250], test=cheap, metric="neg_log_loss").test
    scores = gbmtune.train(DEAR, "price", metric="roc_auc", rounds=5).evaluate(cheap).scores
    assert "log_loss" in scores and not {"auc", "roc_auc"} & scores.keys()


def test_poisson_deviance_scores_counts_of_zero():
    counts = HOUSES.with_columns(price=np.random.default_rng(0).poisson(1, 300))
    assert loaded(counts, metric="neg_mean_poisson_deviance", loss="poisson").metric.is_scorer


def test_own_folds_keep_the_promises_of_time_and_groups():
    for fold in loaded(HOUSES, {"folds": TimeSeriesSplit(3)}, time="day").folds:
        assert fold.train.order.max() < fold.valid.order.min()
    with pytest.raises(InputError, match="later in 'day'"):
        loaded(HOUSES, {"folds": KFold(3)}, time="day")
    with pytest.raises(InputError, match="group of 'age' on both sides"):
        loaded(HOUSES, fold_column="town", group="age")


def test_a_validation_table_changes_neither_the_classes_nor_the_kinds():
    with pytest.raises(InputError, match="Spell the classes alike"):
        loaded(DEAR[:200], {"valid_data": DEAR[200:].with_columns(pl.col("price").cast(int))})
    frame = HOUSES.to_pandas().assign(shop=100 + np.arange(300) // 5)
    train, valid = (part.assign(shop=pd.Categorical(part["shop"])) for part in (frame[:200], frame[200:]))
    assert loaded(train, {"valid_data": valid}).dataset.schema.columns[-1].kind == "category"


def test_a_validation_table_never_validates_on_training_rows():
    assert len(loaded(HOUSES[:200], {"valid_data": HOUSES[150:]}).held_out) == 100
    with pytest.raises(InputError, match="Every validation row is a copy"):
        loaded(HOUSES, {"valid_data": HOUSES[:100]})
    with pytest.raises(InputError, match="test share"):
        loaded(HOUSES[:200], {"valid_data": HOUSES[200:]}, test_fraction=0.2)
