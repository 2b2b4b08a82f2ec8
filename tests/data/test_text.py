"""Text columns: which are taken for text, what is learned from them, and what must never be."""

import io
import json
import uuid
import zipfile
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

import gbmtune
from gbmtune.data.inference import make_dataset
from gbmtune.data.parse.words import phrase_keys, split_words, text_terms
from gbmtune.data.roles import Roles
from gbmtune.data.study_table import load_study_table
from gbmtune.data.terms import KEYS, Terms, sparse_rows
from gbmtune.errors import ModelFileError
from gbmtune.features.fold import Fold
from gbmtune.features.term_scores import _ridge
from gbmtune.model.file import pack, unpack
from gbmtune.options import GBMOptions
from tests.data.reviews import reviews

ALPHABETS = {"greek": "αβγδεζηθικλμνξοπρστυφχψωάέ", "hindi": "कखगघचछजझटठडढतथदधनपफबभमयरलव"}
ALPHABETS |= {"chinese": "的一是不了人我在有他这中大来上国个到说们为子和你地出", "thai": "กขคงจฉชซญดตถทธนบปผพฟภมยรลว"}


def kind_of(values, **kinds):
    table = pl.DataFrame({"c": values, "x": np.arange(len(values)) % 7, "y": np.arange(len(values)) % 2})
    column = make_dataset(table, Roles("y", kinds=kinds)).schema.columns[0]
    return column.kind + "+category" * bool(getattr(column, "phrases", ()))


def word_scores(data):
    return data.column(data.schema.slots[0].features[0])


@pytest.fixture(scope="module")
def model():
    return gbmtune.train(reviews(), "liked", rounds=60, text_terms=8, positive=True)


WORDS = ["senior", "junior", "chief", "night", "field", "sales", "data", "road", "clerk", "nurse", "driver", "cook"]
PAIRS = [f"{a} {b}" for a in WORDS for b in WORDS]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (reviews()["review"], "text"),
        (reviews(30)["review"], "text"),
        (["none"] * 200 + reviews(30)["review"].to_list(), "text+category"),
        (PAIRS + PAIRS[:9], "category"),
        (PAIRS * 3, "text+category"),
        (PAIRS[:40] * 5, "category"),
        ([pair.title() for pair in PAIRS], "ignore"),
        ([str(uuid.UUID(int=7**n % 2**128)) for n in range(50, 250)], "ignore"),
        ([f"{pair.replace(' ', '.')}@example.com" for pair in PAIRS], "ignore"),
        ([f"AB-{n % 80} CD{n % 80}" for n in range(400)], "category"),
        (pl.Series(PAIRS * 3, dtype=pl.Categorical), "category"),
    ],
)
def test_text_is_told_from_names_codes_and_categories(values, kind):
    assert kind_of(values) == kind


def test_the_kind_can_be_overruled():
    assert kind_of(PAIRS[:40] * 5, c="text") == "text+category"
    assert kind_of(PAIRS * 3, c="category") == "category"
    assert kind_of(reviews()["review"], c="ignore") == "ignore"


def test_terms_are_the_shares_of_words_and_pairs():
    texts = pl.Series(["Good, good FIT!", None, "it’s ｇｏｏｄ 👍", "", "不好 ok"])
    words = [["good", "good", "fit", "!"], [], ["it's", "good", "👍"], [], ["不", "好", "ok"]]
    assert split_words(texts).to_list() == words
    counts = text_terms(texts)[0].counts
    for row, some in enumerate(words):
        phrases = Counter([*zip(some), *pairwise(some)])
        expected = dict(zip(phrase_keys([*phrases]), (n / phrases.total() for n in phrases.values()), strict=True))
        found = slice(*counts.indptr[row : row + 2])
        assert dict(zip(counts.indices[found], counts.data[found] ** 2, strict=True)) == pytest.approx(expected)


def test_keys_stay_as_stored_models_know_them():
    assert phrase_keys([("good",), ("not", "good")]).tolist() == [1820610194, 267391153]
    assert text_terms(pl.Series(["a"]))[1].parts.indices.tolist() == [1158181839, 1190082178, 1929714738]


def test_many_terms_are_looked_up_as_few_are():
    random = np.random.default_rng(0)
    wanted = random.integers(40, size=70_000) << 19 | random.integers(50, size=70_000)  # many share their last bits
    keys = np.unique(wanted[:900]).astype(np.int32)
    (found,) = Terms(sparse_rows(np.ones(len(wanted)), wanted, np.arange(len(wanted) + 1), KEYS)).factors(keys)
    assert np.array_equal(found @ keys.astype(float), wanted * np.isin(wanted, keys))


def test_ridge_agrees_with_scikit_learn(monkeypatch):
    monkeypatch.setattr("gbmtune.features.term_scores._TOLERANCE", 1e-14)
    random = np.random.default_rng(0)
    matrix = sparse_rows(random.random(600), random.integers(30, size=600), np.arange(0, 601, 3), 30)
    targets, weights = random.normal(size=(200, 2)), random.random((200, 2))
    solved = _ridge([matrix], targets, weights, np.array([1, 5]))
    for at, penalty in enumerate([1, 5]):
        oracle = Ridge(penalty, fit_intercept=False).fit(matrix.toarray(), targets[:, at], weights[:, at])
        assert solved[:, at] == pytest.approx(oracle.coef_, abs=1e-5)


@pytest.mark.parametrize("script", ["latin", *ALPHABETS])
def test_text_is_learned_in_any_script(script):
    letters = str.maketrans("abcdefghijklmnopqrstuvwxyz", ALPHABETS.get(script, "abcdefghijklmnopqrstuvwxyz"))
    gap = "" if script in ("chinese", "thai") else " "
    table = reviews(900)
    table = table.with_columns(
        review=pl.Series([t and t.translate(letters).replace(" ", gap) for t in table["review"]])
    )
    model = gbmtune.train(table[:600].select("review", "liked"), "liked", rounds=40)
    assert roc_auc_score(table["liked"][600:], model.predict_proba(table[600:])[:, 1]) > 0.85


def test_many_classes_have_a_score_each():
    table = reviews(900).with_columns(topic=pl.Series(np.arange(900) % 5))
    table = table.select("topic", note=pl.col("review").fill_null("") + " " + pl.Series(WORDS).gather(table["topic"]))
    model = gbmtune.train(table[:600], "topic", task="classification", rounds=30)
    assert np.mean(model.predict(table[600:]) == table["topic"][600:].to_numpy()) > 0.97


def test_a_row_is_predicted_alike_alone_in_a_batch_and_from_a_file(model, tmp_path):
    odd = [None, "", "N/A", "entirely unseen wording", "  GREAT  ", 'a "great"\r\nfit', "x" * 100_000, "42"]
    rows = reviews(40, seed=1).with_columns(review=pl.Series([*odd, *reviews(32, seed=2)["review"]]))
    together = model.predict_raw(rows)
    assert np.isfinite(together).all()
    assert np.array_equal(together[:12], [model.predict_raw(row)[0] for row in rows[:12].to_dicts()])
    rows.write_csv(tmp_path / "new.csv")
    assert np.array_equal(together, model.predict_raw(tmp_path / "new.csv"))
    assert np.array_equal(together, gbmtune.Model.from_bytes(model.to_bytes()).predict_raw(rows.to_pandas()))
    assert model.predict(rows[:0]).shape == (0,)
    whole, cut = (model.predict_raw({"review": text, "price": 40}) for text in ("great", "great\ud83d"))
    assert whole == cut


def test_importance_and_shap_see_one_column(model):
    rows = reviews(200, seed=1)
    importance, values = gbmtune.permutation_importance(model, rows), model.explain(rows)
    assert importance["column"].to_list() == ["review", "price"]
    assert values.columns == ["review", "price", "base_value"]
    assert values.sum_horizontal().to_numpy() == pytest.approx(model.predict_raw(rows))


def test_options_choose_what_the_trees_see():
    fold = Fold(make_dataset(reviews(), Roles("liked")))

    def seen(**options):
        return [fold.train.schema.features[at].name for at in fold.binned(GBMOptions(**options))[0].plain]

    assert seen() == ["review (length)", "review (word score)", "review (character score)", "price"]
    assert seen(text_characters=False, text_terms=1)[1:3] == ["review (word score)", "review (term 1)"]


def test_the_model_file_holds_nothing_that_only_one_row_had():
    titles = [*PAIRS * 3, "keeper of zyxwv zyxwvs"]
    table = pl.DataFrame({"title": titles, "pay": np.arange(len(titles)) % 144})
    model = gbmtune.train(table, "pay", rounds=5)
    with zipfile.ZipFile(io.BytesIO(model.to_bytes())) as archive:
        header = json.dumps(json.loads(archive.read("model.json")))
    assert "chief cook" in header and "zyxwv" not in header
    for slots, scorer in zip(model.schema.slots, model.schema.scorers, strict=True):
        assert not scorer.score(text_terms(pl.Series(["zyxwv"]))[slots.bag]).any()


@pytest.mark.parametrize("damage", [{"keys": np.arange(3, dtype=np.int32)}, {"weights": None}])
def test_a_damaged_scorer_is_refused(model, damage):
    stored = unpack(model.to_bytes())
    stored["schema"]["scorers"][0] |= damage
    with pytest.raises(ModelFileError, match="terms do not fit"):
        gbmtune.Model.from_bytes(pack(stored))


@pytest.mark.parametrize("split", ["rows", "group", "time", "group time"])
def test_no_score_knows_a_target_that_its_row_may_not(split):
    """Each author has a word and a target of their own, which only their other rows could tell."""
    random, author = np.random.default_rng(0), np.repeat(np.arange(400), 1 if split == "rows" else 3)
    texts = [f"{text} by{who} by{who}" for text, who in zip(reviews(len(author))["review"], author, strict=True)]
    table = pl.DataFrame({"note": texts, "author": author, "y": random.normal(size=400)[author]})
    table = table.with_columns(day=author + random.integers(200, size=len(author)) * (split == "group time"))
    roles = {role: {"group": "author", "time": "day"}[role] for role in split.split() if role != "rows"}
    data = make_dataset(table, Roles("y", **roles))
    rows = np.arange(len(data))
    fold = Fold(data.take(rows[:-90]), data.take(rows[-90:]))
    known = ~np.isnan(scores := word_scores(fold.train))
    assert abs(np.corrcoef(scores[known], fold.train.y[known])[0, 1]) < 0.15

    changed = replace(data, y=np.where(rows < len(rows) - 90, data.y, -data.y))
    other = Fold(changed.take(rows[:-90]), changed.take(rows[-90:]))
    assert np.array_equal(other.valid.matrix, fold.valid.matrix, equal_nan=True)
    assert np.array_equal(fold.valid.matrix, fold.train.schema.encode(table[-90:]), equal_nan=True)


def test_in_time_order_the_earliest_rows_have_no_score():
    data = make_dataset(reviews().with_row_index("day"), Roles("liked", time="day"))
    scores = word_scores(Fold(data).train)
    assert np.isnan(scores[:40]).all() and np.isfinite(scores[100:]).all()


def test_texts_of_one_length_are_neither_copies_nor_the_same_table():
    table = reviews().select(pl.col("review").fill_null("none").str.pad_end(200, "."), "liked").unique("review")
    first = load_study_table(table, Roles("liked"))
    assert first.dataset.groups is None
    respelt = table.with_columns(pl.col("review").str.replace("great", "grand"))
    assert load_study_table(respelt, Roles("liked")).fingerprint != first.fingerprint


def test_a_long_text_in_several_rows_is_not_split_or_stored():
    notes = [
        f"{text} and a few more words to make it long enough, by{who}"
        for who, text in enumerate(reviews(100)["review"])
    ]
    table = pl.DataFrame({"note": notes * 3, "size": np.repeat([1, 2, 3], 100), "y": np.arange(300) % 100})
    data = make_dataset(table, Roles("y"))
    assert np.array_equal(data.units(), np.arange(300) % 100) and not data.schema.columns[0].phrases
    assert make_dataset(table.with_columns(y=np.arange(300)), Roles("y")).groups is None

    doubled = gbmtune.train(pl.concat([table[:100]] * 2), "y", rounds=1)
    assert np.isin(phrase_keys([("by7",), ("great",)]), doubled.schema.scorers[0].keys).tolist() == [False, True]
