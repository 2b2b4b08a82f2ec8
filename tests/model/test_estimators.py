import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import datasets
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gbmtune
from gbmtune import GBMClassifier, GBMRegressor

REPEATED_ROWS = {"check_sample_weight_equivalence_on_dense_data": "row_sample and min_samples count rows, not weight"}


@parametrize_with_checks([GBMRegressor(), GBMClassifier()], expected_failed_checks=lambda _: REPEATED_ROWS)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipelines_and_searches():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    grid = {"gbmclassifier__rounds": np.array([1, 60])}
    search = GridSearchCV(make_pipeline(StandardScaler(), GBMClassifier()), grid, scoring="roc_auc", cv=3).fit(X, y)
    assert search.best_params_ == {"gbmclassifier__rounds": 60}
    assert search.best_score_ > 0.98


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_with_text_are_the_same_as_train(frame):
    random = np.random.default_rng(0)
    colour, size = random.choice(["red", "green", "blue"], 300), random.normal(size=300)
    X, y = frame({"colour": colour, "size": size}), (colour == "red") * 3 + size + random.normal(size=300)
    valid = X[200:], y[200:]
    estimator = GBMRegressor(learning_rate=0.2).fit(X[:200], y[:200], eval_set=[valid])
    model = gbmtune.train(X[:200], y[:200], valid=valid, learning_rate=0.2)
    assert estimator.history_ == model.history
    assert list(estimator.feature_names_in_) == ["colour", "size"]
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(estimator)).predict(X[["size", "colour"]]), model.predict(X)
    )
    assert cross_val_score(GBMRegressor(rounds=80), X, y, cv=3).min() > 0.6


def test_an_unknown_keyword_is_refused():
    with pytest.raises(TypeError, match="depht"):
        GBMRegressor(depht=3)


def test_the_second_class_is_the_positive_one_even_if_it_is_the_commoner():
    X = np.random.default_rng(0).normal(size=(300, 1))
    y = X[:, 0] > -0.5
    assert GBMClassifier(monotone={0: 1}).fit(X, y).score(X, y) > 0.95
    assert GBMClassifier(monotone={0: -1}, positive=False).fit(X, y).score(X, y) > 0.95


def test_columns_with_numbers_for_names_are_matched_by_name():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)))
    estimator = GBMRegressor().fit(X[[0, 1]], X[0] + X[2], eval_set=[])
    np.testing.assert_array_equal(estimator.predict(X[[1, 0]]), estimator.predict(X[[0, 1]]))
    assert gbmtune.train(X, 2).schema.names == {"0", "1"}
