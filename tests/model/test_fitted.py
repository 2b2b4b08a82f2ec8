"""A study's model where scikit-learn expects a fitted estimator."""

import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.base import is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV, CalibrationDisplay
from sklearn.ensemble import StackingRegressor, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import (
    DecisionBoundaryDisplay,
    PartialDependenceDisplay,
    partial_dependence,
    permutation_importance,
)
from sklearn.model_selection import FixedThresholdClassifier, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import gbmtune
from tests.helpers import houses

X = houses(200, seed=1).to_pandas()
PRICE = X.pop("price")
IS_DEAR = np.where(PRICE > 350, "dear", "fair")


@pytest.fixture(scope="module")
def classifier():
    return gbmtune.train(X[["area", "age"]], IS_DEAR, rounds=20)


def axes():
    return Figure().subplots()


def test_a_tuned_regressor(reference):
    model = reference[1].model
    assert is_regressor(model) and not hasattr(model, "classes_")
    assert model.feature_names_in_.tolist() == list(X) and model.n_features_in_ == 4
    assert (
        metrics.get_scorer("r2")(model, X, PRICE) == model.score(X, PRICE) == metrics.r2_score(PRICE, model.predict(X))
    )
    shuffled = permutation_importance(model, X, PRICE, n_repeats=2).importances_mean
    assert shuffled.argmax() == model.feature_importances_.argmax() == 0
    assert shuffled.argmin() == model.feature_importances_.argmin() == 3
    effects = partial_dependence(model, X, ["town"], categorical_features=["town"])["average"][0]
    assert effects.argmax() == 1
    PartialDependenceDisplay.from_estimator(model, X, ["area"], grid_resolution=3, ax=axes())
    metrics.PredictionErrorDisplay.from_estimator(model, X, PRICE, ax=axes())
    assert StackingRegressor([("ours", model)], cv="prefit").fit(X, PRICE).score(X, PRICE) > 0.95
    pipeline = make_pipeline(FunctionTransformer(), FrozenEstimator(model)).fit(X, PRICE)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(pipeline)).predict(X), model.predict(X))


def test_a_classifier(classifier):
    rows, chances = X[["area", "age"]], classifier.predict_proba(X)
    assert is_classifier(classifier) and classifier.classes_.tolist() == ["dear", "fair"]
    auc = metrics.roc_auc_score(IS_DEAR, chances[:, 1])
    assert metrics.get_scorer("roc_auc")(classifier, rows, IS_DEAR) == auc
    assert metrics.RocCurveDisplay.from_estimator(classifier, rows, IS_DEAR, ax=axes()).roc_auc == pytest.approx(auc)
    for display in (metrics.ConfusionMatrixDisplay, metrics.PrecisionRecallDisplay, CalibrationDisplay):
        display.from_estimator(classifier, rows, IS_DEAR, ax=axes())
    DecisionBoundaryDisplay.from_estimator(classifier, rows, grid_resolution=3, ax=axes())

    frozen = FrozenEstimator(classifier)
    calibrated = CalibratedClassifierCV(frozen, method="isotonic").fit(rows, IS_DEAR).predict_proba(rows)
    assert metrics.log_loss(IS_DEAR, calibrated) < metrics.log_loss(IS_DEAR, chances)
    strict = FixedThresholdClassifier(frozen, threshold=0.7).fit(rows, IS_DEAR).predict(rows)
    np.testing.assert_array_equal(strict == "fair", chances[:, 1] >= 0.7)
    voting = VotingClassifier([("ours", frozen)], voting="soft").fit(rows, IS_DEAR)
    np.testing.assert_array_equal(voting.predict(rows), classifier.predict(rows))


def test_cross_validation_cannot_score_a_model_on_its_own_rows(classifier):
    with pytest.raises(ValueError, match="FrozenEstimator"):
        cross_val_score(classifier, X, IS_DEAR)
