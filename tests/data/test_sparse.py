"""SciPy's sparse matrices and pandas' sparse columns as input."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

import gbmtune
from gbmtune.errors import InputError
from tests.helpers import tune


def wide(rows, seed=0, width=200_000):
    """Each row has ten of 1,500 columns, which all count a little, and the last column counts a lot."""
    random, places = np.random.default_rng(seed), np.arange(1500) * ((width - 1) // 1500)
    chosen, last = random.integers(1500, size=(rows, 10)), random.random(rows) < 0.2
    entries = np.repeat(np.arange(rows), 10), places[chosen].ravel()
    matrix = sparse.coo_array((np.ones(10 * rows), entries), (rows, width - 1))
    y = np.where(chosen % 2, 1, -1).sum(axis=1) + 6 * last > 1
    return sparse.hstack([matrix, sparse.coo_array(last[:, None] * 1.0)]).tocsr(), y


@pytest.fixture(scope="module")
def model():
    return gbmtune.train(*wide(3000), rounds=40, learning_rate=0.2)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_matrix])
def test_a_narrow_matrix_gives_the_model_of_the_dense_one(form):
    dense = sparse.random_array((200, 30), density=0.2, rng=0).toarray()
    y = dense[:, :5].sum(axis=1)
    model = gbmtune.train(form(dense), y, valid=(form(dense), y), rounds=10)
    assert model.to_bytes() == gbmtune.train(dense, y, valid=(dense, y), rounds=10).to_bytes()
    assert np.array_equal(model.predict(form(dense)), model.predict(dense))
    with pytest.raises(InputError, match="have 29 columns, but the model takes 30"):
        model.predict(form(dense[:, 1:]))


def test_a_wide_matrix_is_learned_without_being_made_dense(model):
    (matrix, y), (new, new_y) = wide(3000), wide(1000, seed=1)
    tracemalloc.start()
    gbmtune.train(matrix, y, rounds=2).predict(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 200_000 / 4  # a quarter of a byte for each value
    assert roc_auc_score(new_y, model.predict_proba(new)[:, 1]) > 0.9
    assert "x199999" in gbmtune.permutation_importance(model, new, new_y, repeats=1)["column"][:2]


def test_a_wide_row_is_predicted_alike_however_it_comes(model):
    new = wide(20, seed=1)[0]
    together, loaded = model.predict_raw(new), gbmtune.Model.from_bytes(model.to_bytes())
    for rows in (new[:2], new[:2].tocoo(), new[:2].toarray(), new[:2].astype(np.int8)):
        assert np.array_equal(loaded.predict_raw(rows), together[:2])
    assert np.isfinite(model.predict_raw(new * np.inf)).all()
    with pytest.raises(InputError, match="199,999 columns, but the model takes 200,000"):
        model.predict(new[:, :-1])


def test_a_sparse_target_in_a_frame_is_no_input():
    matrix, _ = wide(1000, width=1600)
    frame = pd.DataFrame.sparse.from_spmatrix(matrix).assign(size=np.arange(1000) % 9)
    frame["y"] = pd.arrays.SparseArray(np.random.default_rng(0).random(1000) < 0.3)
    model = gbmtune.train(frame[:700], "y", rounds=20)
    chances = model.predict_proba(new := frame[700:])[:, 1]
    assert abs(roc_auc_score(np.asarray(new["y"]), chances) - 0.5) < 0.12
    assert np.array_equal(chances, model.predict_proba(new[new.columns[::-1]].drop(columns="y"))[:, 1])
    assert np.array_equal(chances, model.predict_proba(new.assign(more=new[5]))[:, 1])
    with pytest.raises(InputError, match="sparse columns are absent"):
        model.predict(new.iloc[:, 300:])


def test_a_study_scores_a_wide_matrix_as_new_rows_do(store):
    test = wide(600, seed=1)
    result = tune(*wide(2000), test_data=test, trials=2, metric="auc")
    assert result.verdict.score == pytest.approx(roc_auc_score(test[1], result.model.predict_proba(test[0])[:, 1]))
    assert result.verdict.score > 0.85
