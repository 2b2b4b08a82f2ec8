"""The user's own scorer, threshold and folds, against scikit-learn."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics
from sklearn.model_selection import GroupKFold, PredefinedSplit, ShuffleSplit, StratifiedKFold, TimeSeriesSplit

import gbmtune
from gbmtune.config.settings import Config
from gbmtune.config.threshold import Threshold
from gbmtune.engine.losses import LogLoss
from gbmtune.errors import InputError
from gbmtune.model.metrics import Outcome
from gbmtune.model.thresholds import required_threshold
from gbmtune.study.result import make_result
from gbmtune.study.tune import take_objects
from gbmtune.tuning.final_model import make_final_model
from gbmtune.tuning.problem import load_problem
from tests.helpers import QUICK, houses, searched

HOUSES = houses()
DEAR = HOUSES.with_columns(
    price=pl.when(pl.col("price") + 90 * pl.col("noise") > 420).then(pl.lit("dear")).otherwise(pl.lit("fair"))
).drop("noise")


def problem(table=HOUSES, config=QUICK, **settings):
    supplied = take_objects(settings)
    return load_problem(Config.load(config, **{"target": "price", "trials": 3} | settings), table, supplied=supplied)


def result(table=HOUSES, **settings):
    search = searched(problem(table, **settings))
    return make_result(search, make_final_model(search, 1)), search.problem


def shortfall(y, predicted):
    return np.mean(np.where(predicted < y, 9, 1) * np.abs(y - predicted))


def test_a_scorer_drives_the_search_the_importance_and_the_verdict(tmp_path):
    found, study = result(metric=metrics.make_scorer(shortfall, greater_is_better=False), trials=6)
    test, valid = HOUSES[study.test.rows], HOUSES[study.folds[0].valid.rows]
    assert found.verdict.metric == "neg_shortfall"
    assert found.verdict.score == pytest.approx(-shortfall(test["price"].to_numpy(), found.scored_model.predict(test)))
    assert found.verdict.low < found.verdict.score < found.verdict.high < 0
    assert found.best_trial.score == found.trials.filter(state="complete")["score"].max()
    first = gbmtune.train(
        HOUSES[study.folds[0].train.rows],
        "price",
        valid=valid,
        options=study.options(found.best_trial.changes, found.best_trial.origin),
    )
    assert found.best_trial.fold_scores[0] == pytest.approx(-shortfall(valid["price"].to_numpy(), first.predict(valid)))
    assert found.importance["column"][0] == "area" and found.importance["importance"][0] > 400  # rmse's is about 200
    best_constant = np.full(len(test), np.quantile(study.dataset.y, 0.9))
    assert found.verdict.baselines["constant"].score == pytest.approx(-shortfall(study.test.y, best_constant), rel=0.05)
    found.model.save(tmp_path / "model.gbm")
    assert (gbmtune.load_model(tmp_path / "model.gbm").predict(test) == found.model.predict(test)).all()


def test_a_scorer_that_is_one_of_our_metrics_gives_the_same_study():
    ours, theirs = (result(metric=name, trials=7)[0] for name in ("mae", "neg_mean_absolute_error"))
    assert theirs.blend == ours.blend and len(ours.blend) > 1
    assert theirs.trials["score"].to_list() == pytest.approx((-ours.trials["score"]).to_list())


@pytest.mark.parametrize(
    ("given", "oracle", "is_tuned"),
    [
        ("balanced_accuracy", metrics.balanced_accuracy_score, True),
        ("recall", lambda y, said: metrics.recall_score(y, said, pos_label="dear"), False),
        (
            metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label="dear"),
            lambda y, said: metrics.fbeta_score(y, said, beta=2, pos_label="dear"),
            True,
        ),
    ],
)
def test_a_scorer_of_labels_gets_a_threshold_unless_that_would_game_it(given, oracle, is_tuned):
    model = gbmtune.train(DEAR[:200], "price", valid=DEAR[200:], metric=given)
    assert model.scores[model.metric] == pytest.approx(oracle(DEAR[200:]["price"], model.predict(DEAR[200:])))
    assert (model.threshold != 0.5) == is_tuned
    assert model.scores[model.metric] >= oracle(DEAR[200:]["price"], model.with_threshold(0.5).predict(DEAR[200:]))


def test_a_scorer_of_probabilities_gets_those_of_its_class_and_the_weights():
    table = DEAR.with_columns(w=pl.col("age") + 1)
    for given in ("roc_auc", metrics.get_scorer("roc_auc")):
        model = gbmtune.train(table[:200], "price", valid=table[200:], weight="w", metric=given)
        assert model.scores[model.metric] == pytest.approx(model.scores["auc"])


def test_scorers_of_one_name_make_different_studies_if_they_score_differently():
    keys = [
        problem(metric=metrics.make_scorer(metrics.mean_pinball_loss, alpha=a, greater_is_better=False)).key
        for a in (0.1, 0.1, 0.9)
    ]
    assert keys[0] == keys[1] != keys[2]


def test_a_required_threshold_is_the_best_on_scikit_learns_curve():
    random = np.random.default_rng(0)
    chances, weights = random.uniform(size=500).round(2), random.uniform(1, 3, 500)
    y = random.uniform(size=500) < chances**2
    outcome = Outcome(y * 1.0, np.column_stack([1 - chances, chances]), weights, LogLoss(2), 1)
    precisions, recalls, cuts = metrics.precision_recall_curve(y, chances, sample_weight=weights)

    def said(**wanted):
        return chances > required_threshold(outcome, Threshold(**wanted))

    def cost(labels):
        return weights @ (labels & ~y) + 5 * weights @ (~labels & y)

    assert metrics.recall_score(y, said(precision=0.8), sample_weight=weights) == pytest.approx(
        recalls[precisions >= 0.8].max()
    )
    assert metrics.precision_score(y, said(recall=0.9), sample_weight=weights) == pytest.approx(
        precisions[recalls >= 0.9].max()
    )
    assert cost(said(false_positive=1, false_negative=5)) == pytest.approx(min(cost(chances >= cut) for cut in cuts))


def test_the_threshold_is_met_out_of_fold_and_the_rows_join():
    table = DEAR.with_columns(price=pl.when(pl.int_range(400) % 7 > 0).then("price"))
    found, study = result(table, threshold={"recall": 0.95})
    joined = table.with_row_index("row").join(found.out_of_fold.cast({"row": pl.UInt32}), on="row")
    assert len(joined) == len(study.dataset) == joined["price"].count() < table["price"].count()
    assert 0.95 <= metrics.recall_score(joined["price"], joined["prediction"], pos_label="dear") < 1
    assert metrics.roc_auc_score(joined["price"] == "dear", joined["probability_dear"]) > 0.8
    assert (
        (found.model.predict(table) == "dear") == (found.model.predict_proba(table)[:, 0] > found.model.threshold)
    ).all()
    assert "out of fold, the precision is" in repr(found)


GAPS = HOUSES.with_columns(price=pl.when(pl.int_range(400) % 9 > 0).then("price"), part=pl.int_range(400) % 4 - 1)


def fold_rows(study):
    return [[study.table.positions[part.rows].tolist() for part in (fold.train, fold.valid)] for fold in study.folds]


def test_indexes_and_a_fold_column_count_the_rows_that_are_dropped():
    splitter = PredefinedSplit(GAPS["part"])
    expected = [[[row for row in part.tolist() if row % 9] for part in split] for split in splitter.split()]
    studies = [
        problem(GAPS, folds=folds, test_fraction=0) for folds in (splitter, splitter.split(), [*splitter.split()])
    ]
    studies.append(problem(GAPS, config="default", fold_column="part"))
    assert [fold_rows(study) for study in studies] == [expected] * 4
    assert studies[-1].test is None and "part" not in studies[-1].dataset.schema.names
    assert studies[0].key != problem(GAPS, folds=[*splitter.split()][::-1], test_fraction=0).key
    with_test = problem(GAPS, folds=splitter)
    assert not set(with_test.table.positions[with_test.test.rows]) & set(np.concatenate(fold_rows(with_test)[0]))


@pytest.mark.parametrize(
    "splitter", [StratifiedKFold(3), GroupKFold(2), TimeSeriesSplit(3), ShuffleSplit(2, random_state=0)]
)
def test_a_splitter_gives_its_own_folds(splitter):
    group = "town" if isinstance(splitter, GroupKFold) else None
    found, study = result(DEAR, folds=splitter, group=group, test_fraction=0, trials=2)
    splits = [[sorted(part) for part in split] for split in splitter.split(DEAR, DEAR["price"], group and DEAR[group])]
    assert fold_rows(study) == splits
    assert [found.out_of_fold.filter(fold=at)["row"].to_list() for at in range(len(splits))] == [v for _, v in splits]


def test_a_fold_may_validate_on_a_class_that_it_never_trained_on():
    table = HOUSES.with_columns(price="town", part=(pl.col("town") == "a") | (pl.col("age") < 20)).drop("town")
    assert np.isfinite(result(table, fold_column="part", test_fraction=0, trials=1)[0].best_trial.score)


@pytest.mark.parametrize("first", ["csv", "frame", "pandas"])
def test_a_validation_file_is_the_only_fold(first, folder):
    GAPS[:300].write_csv("train.csv")
    GAPS[300:].select(GAPS.columns[::-1]).drop("part").write_csv("valid.csv")
    rows = {"csv": None, "frame": GAPS[:300], "pandas": GAPS[:300].to_pandas().astype({"town": "category"})}[first]
    found, _ = result(rows, data="train.csv", valid_data="valid.csv", drop="part", test_fraction=0, trials=1)
    valid = GAPS[300:][found.out_of_fold["row"]]
    assert valid.equals(GAPS[300:].drop_nulls()) and found.rows == GAPS["price"].count()
    model = gbmtune.train(GAPS[:300], "price", drop="part", valid=valid)
    assert found.out_of_fold["prediction"].to_numpy() == pytest.approx(model.predict(valid))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"metric": shortfall}, "Wrap it in sklearn.metrics.make_scorer"),
        ({"metric": "roc_auc"}, "cannot score this regression"),
        ({"metric": "neg_max_error", "weight": "area"}, "with weights"),
        ({"metric": "no_such_module:scorer"}, "Cannot import the metric"),
        ({"metric": 3}, "must be a name or a scikit-learn scorer"),
        ({"threshold": 0.3}, "needs two classes"),
        ({"threshold": {"precision": 0.9, "recall": 0.9}}, "must be a probability, a precision"),
        ({"folds": GroupKFold(2)}, "with group="),
        (
            {"folds": [(range(300), range(200, 400))], "test_fraction": 0},
            "validate on 100 of the rows that it trains on",
        ),
        ({"folds": [([0, 1], [400])]}, "from 0 to 399"),
        ({"folds": []}, "0 folds"),
        ({"folds": TimeSeriesSplit(), "fold_column": "town"}, "one way only"),
        ({"fold_column": "twon"}, "town"),
        ({"tags": {"a=b": 1}}, "a tag's name"),
        ({"tags": {"gbmtune.key": 1}}, "sets the tag"),
    ],
)
def test_what_cannot_work_is_refused_before_the_search(settings, words):
    with pytest.raises(InputError, match=words):
        problem(**settings)
