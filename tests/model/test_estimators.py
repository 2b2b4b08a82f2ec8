import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gbmtune
from gbmtune import GBMClassifier, GBMRegressor

REPEATED_ROWS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "row_sample and min_samples count rows, not weight"
    for kind in ("dense", "sparse")
}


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


@pytest.mark.parametrize("options", [{}, {"network_share": 1.0, "pair_features": 4}])
def test_importances_are_the_shares_of_the_variance_and_select_columns(options):
    X = np.random.default_rng(0).normal(size=(1000, 6)) * [0, 1, 1, 1, 1, 1]  # the first is left out of the model
    y, estimator = X[:, 4] + 2 * X[:, 2], GBMRegressor(rounds=60, **options)
    np.testing.assert_allclose(estimator.fit(X, y).feature_importances_, [0, 0, 0.8, 0, 0.2, 0], atol=0.06)
    assert estimator.feature_importances_.sum() == pytest.approx(1)
    if not options:
        assert RFE(estimator, n_features_to_select=2).fit(X, y).get_support(True).tolist() == [2, 4]
        assert SelectFromModel(estimator, threshold=0.05).fit(X, y).get_support(True).tolist() == [2, 4]


def test_pipelines_that_make_sparse_rows():
    random = np.random.default_rng(0)
    levels = random.integers(0, 6, (400, 2))
    pipeline = make_pipeline(OneHotEncoder(), GBMRegressor(rounds=80)).fit(levels, levels[:, 0] % 2)
    dense = GBMRegressor(rounds=80).fit(rows := pipeline[0].transform(levels).toarray(), levels[:, 0] % 2)
    np.testing.assert_array_equal(pipeline.predict(levels), dense.predict(rows))

    y = random.choice(["superb", "awful"], 600)
    reviews = [" ".join([*(f"w{word}" for word in random.integers(0, 3000, 12)), verdict]) for verdict in y]
    pipeline = make_pipeline(TfidfVectorizer(), GBMClassifier(rounds=30)).fit(reviews[:400], y[:400])
    words, shares = pipeline[0].get_feature_names_out(), pipeline[1].feature_importances_
    assert pipeline.score(reviews[400:], y[400:]) > 0.98
    assert len(shares) == len(words) == pipeline[1].model_.n_features_in_ > 2000
    assert words[shares.argmax()] in ("superb", "awful")


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (GBMRegressor(), [1, 2, np.nan, 4]),
        (GBMRegressor(), pd.array([1, 2, None, 4])),
        (GBMClassifier(), ["a", "b", None, "a"]),
        (GBMClassifier(), pl.Series(["a", "b", None, "a"])),
    ],
)
def test_a_missing_target_is_refused(estimator, y):
    with pytest.raises(ValueError, match="1 of the 4 rows have no target"):
        estimator.fit(np.eye(4), y)


class Clipped(GBMRegressor):
    def __init__(self, most=1.0, rounds=5):
        super().__init__(rounds=rounds, tree_depth=1)
        self.most = most

    def predict(self, X):
        return np.minimum(super().predict(X), self.most)


class Labelled(GBMClassifier):
    def __init__(self, note="", **options):
        super().__init__(**options)
        self.note = note


def test_subclasses_keep_their_own_keywords_and_ours():
    X = np.arange(100.0)[::-1, None]
    clipped = clone(Clipped(most=48).set_params(rounds=7)).fit(X, X[:, 0])
    assert (clipped.predict(X).max(), clipped.model_.options.rounds, clipped.model_.options.tree_depth) == (48, 7, 1)
    labelled = clone(Labelled("mine", rounds=3).set_params(l2=2.0)).fit(X, X[:, 0] > 50)
    assert (labelled.note, labelled.model_.options.rounds, labelled.model_.options.l2) == ("mine", 3, 2)
    assert "rounds=3" in repr(labelled)


def test_selection_keeps_the_informative_columns_of_a_wide_sparse_matrix():
    X = sparse.random_array((600, 3000), density=0.03, rng=0, format="csr")
    y = X[:, 2900:].sum(axis=1) > 1.5
    kept = SelectFromModel(GBMClassifier(rounds=30), max_features=200).fit(X, y).get_support()
    assert kept[2900:].sum() > 40
