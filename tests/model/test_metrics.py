import numpy as np
import pytest
from sklearn import metrics as reference

from gbmtune import GbmtuneError
from gbmtune.engine.losses import LogLoss, Loss, Quantile, Tweedie
from gbmtune.model.metrics import METRICS, Outcome, metric_for
from gbmtune.model.thresholds import best_threshold

RANDOM = np.random.default_rng(0)
WEIGHTS = pytest.mark.parametrize("weights", [None, RANDOM.lognormal(size=200)], ids=["plain", "weighted"])


@WEIGHTS
@pytest.mark.parametrize(
    ("name", "loss", "score", "keywords"),
    [
        ("rmse", Loss(), reference.root_mean_squared_error, {}),
        ("mae", Loss(), reference.mean_absolute_error, {}),
        ("r2", Loss(), reference.r2_score, {}),
        ("pinball", Quantile(0.9), reference.mean_pinball_loss, {"alpha": 0.9}),
        *[("deviance", Tweedie(power), reference.mean_tweedie_deviance, {"power": power}) for power in (1, 1.3, 2)],
    ],
)
def test_regression_metrics(name, loss, score, keywords, weights):
    y, predicted = np.random.default_rng(1).gamma(2, size=(2, 200))
    expected = score(y, predicted, sample_weight=weights, **keywords)
    assert METRICS[name].score(Outcome(y, predicted, weights, loss)) == pytest.approx(expected)


def classified(classes):
    random = np.random.default_rng(1)
    y = random.integers(0, classes, 200)
    odds = random.integers(1, 6, (200, classes)) + 2 * np.eye(classes)[y]  # with many ties
    return y, odds / odds.sum(axis=1, keepdims=True)


@WEIGHTS
@pytest.mark.parametrize(("classes", "positive"), [(2, 0), (2, 1), (4, None)])
def test_class_metrics(classes, positive, weights):
    y, chances = classified(classes)
    scored = range(classes) if positive is None else [positive]

    def averaged(score, guesses):
        return np.mean([score(y == k, guesses(k), sample_weight=weights) for k in scored])

    expected = {
        "log_loss": reference.log_loss(y, chances, sample_weight=weights),
        "accuracy": reference.accuracy_score(y, chances.argmax(axis=1), sample_weight=weights),
        "auc": averaged(reference.roc_auc_score, lambda k: chances[:, k]),
        "average_precision": averaged(reference.average_precision_score, lambda k: chances[:, k]),
        "f1": averaged(reference.f1_score, lambda k: chances.argmax(axis=1) == k),
    }
    outcome = Outcome(y.astype(float), chances, weights, LogLoss(classes), positive)
    assert {name: METRICS[name].score(outcome) for name in expected} == pytest.approx(expected)


@WEIGHTS
@pytest.mark.parametrize(("name", "score"), [("f1", reference.f1_score), ("accuracy", reference.accuracy_score)])
def test_no_threshold_beats_the_chosen_one(name, score, weights):
    y, chances = classified(2)
    chosen = best_threshold(Outcome(y, chances, weights, LogLoss(2), 0), METRICS[name])
    scores = [score(y == 0, chances[:, 0] > cut, sample_weight=weights) for cut in [chosen, 0, *set(chances[:, 0])]]
    assert scores[0] == pytest.approx(max(scores))


@pytest.mark.parametrize(
    ("name", "loss"), [("auc", Loss()), ("deviance", Loss()), ("rmse", LogLoss(2)), ("nope", Loss())]
)
def test_a_metric_of_another_task_is_refused(name, loss):
    with pytest.raises(GbmtuneError, match=name):
        metric_for(name, loss)
