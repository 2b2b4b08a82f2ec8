"""The default study on tables with text: its test loss beside three peers', and what the text costs in time."""

import contextlib
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import gbmtune
from experiments.benchmark.cases import catalogue, split_table

Entry = dict[str, Any]
Method = Callable[[pl.DataFrame, pl.DataFrame, Entry], Any]  # predicts the test rows: numbers, or one class's chances


def _frame(table: pl.DataFrame, entry: Entry) -> Any:
    """The inputs as the peers take them: dates as days, and no missing text."""
    inputs = table.drop(entry["target"]).with_columns(pl.col(pl.String).fill_null(""), pl.col(pl.Date).cast(pl.Int32))
    return inputs.to_pandas()


def _categories(table: pl.DataFrame, entry: Entry) -> list[str]:
    """Text that mostly repeats is a category too."""
    texts = table.select(pl.col(pl.String))
    return [c.name for c in texts if c.name not in entry["text"] or c.n_unique() < len(c) / 4]


def _tfidf(train: pl.DataFrame, test: pl.DataFrame, entry: Entry) -> tuple[Any, Any]:
    """Words and pairs of words, beside one-hot categories and scaled numbers."""
    frame = _frame(train, entry)
    encoder = make_column_transformer(
        *((TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True), name) for name in entry["text"]),
        (OneHotEncoder(handle_unknown="ignore"), _categories(train, entry)),
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), [*frame.select_dtypes("number")]),
        sparse_threshold=1,
    )
    return encoder.fit_transform(frame), encoder.transform(_frame(test, entry))


def _predicted(model: Any, rows: Any) -> Any:
    return model.predict_proba(rows)[:, 1] if hasattr(model, "predict_proba") else model.predict(rows)


def linear(train: pl.DataFrame, test: pl.DataFrame, entry: Entry) -> Any:
    """The penalty is chosen by cross-validation."""
    rows, test_rows = _tfidf(train, test, entry)
    if entry["task"] == "binary":
        search = GridSearchCV(LogisticRegression(max_iter=1000), {"alpha": [0.1, 0.3, 1]}, scoring="neg_log_loss", cv=3)
    else:
        search = GridSearchCV(Ridge(), {"alpha": [0.1, 0.3, 1, 3]}, cv=3)
    return _predicted(search.fit(rows, train[entry["target"]].to_numpy()), test_rows)


def lightgbm_on_tfidf(train: pl.DataFrame, test: pl.DataFrame, entry: Entry) -> Any:
    """A holdout sets the rounds, and the model is then fitted on all the training rows."""
    import lightgbm

    (rows, test_rows), y = _tfidf(train, test, entry), train[entry["target"]].to_numpy()
    settings = {"objective": entry["task"], "learning_rate": 0.06, "feature_fraction": 0.3, "min_data_in_leaf": 10}
    settings |= {"num_threads": 1, "verbose": -1}
    every = lightgbm.Dataset(rows, y, params=settings)
    fit, valid = (every.subset(sorted(part)) for part in train_test_split(range(len(y)), random_state=0))
    stopped = lightgbm.train(settings, fit, 3000, [valid], callbacks=[lightgbm.early_stopping(50, verbose=False)])
    return lightgbm.train(settings, every, round(1.1 * stopped.best_iteration)).predict(test_rows)


def catboost_with_text(train: pl.DataFrame, test: pl.DataFrame, entry: Entry) -> Any:
    """Its defaults."""
    import catboost

    both = [name for name in entry["text"] if name in _categories(train, entry)]
    copies = [pl.col(name).alias(f"{name} as a category") for name in both]
    train, test = train.with_columns(copies), test.with_columns(copies)
    categories = [name for name in _categories(train, entry) if name not in both]
    kind = catboost.CatBoostClassifier if entry["task"] == "binary" else catboost.CatBoostRegressor
    model = kind(cat_features=categories, text_features=entry["text"], thread_count=1, allow_writing_files=False)
    return _predicted(
        model.fit(_frame(train, entry), train[entry["target"]].to_numpy(), verbose=0), _frame(test, entry)
    )


def study(train: pl.DataFrame, test: pl.DataFrame, entry: Entry, **settings: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        model = gbmtune.tune(train, entry["target"], threads=1, quiet=True, **settings).model
    return model.predict(test, 1) if model.classes is None else model.predict_proba(test, 1)[:, 1]


def study_without_text(train: pl.DataFrame, test: pl.DataFrame, entry: Entry) -> Any:
    """Phrases that repeat are categories, and other text is left out."""
    kinds = {name: "category" if name in _categories(train, entry) else "ignore" for name in entry["text"]}
    return study(train, test, entry, kinds=kinds)


PEERS: dict[str, Method] = {
    "TF-IDF, linear": linear,
    "TF-IDF, LightGBM": lightgbm_on_tfidf,
    "CatBoost": catboost_with_text,
}
OURS: dict[str, Method] = {"Ours": study, "Ours, without text": study_without_text}


def measure(method: Method, train: pl.DataFrame, test: pl.DataFrame, entry: Entry) -> str:
    began = time.process_time()
    predicted, y = method(train, test, entry), test[entry["target"]].to_numpy()
    seconds = f"{time.process_time() - began:.0f} s"
    if entry["task"] == "binary":
        return f"{log_loss(y, predicted):.4f} (AUC {roc_auc_score(y, predicted):.4f}), {seconds}"
    return f"{root_mean_squared_error(y, predicted):.5g}, {seconds}"


def more_reviews(table: pl.DataFrame, entry: Entry, rows: int) -> pl.DataFrame:
    """Distinct rows: in each, the texts are half one real row's and half those of another row of the same class."""
    random, table = np.random.default_rng(0), table.sort(entry["target"])
    first, y = random.integers(len(table), size=rows), table[entry["target"]].to_numpy()
    second = random.integers(y.searchsorted(y[first]), y.searchsorted(y[first], "right"))
    halves = []
    for name in entry["text"]:
        words = [(text or "").split() for text in table[name]]
        starts, ends = [each[: len(each) // 2] for each in words], [each[len(each) // 2 :] for each in words]
        halves.append(pl.Series(name, [" ".join(starts[a] + ends[b]) for a, b in zip(first, second, strict=True)]))
    return table[first].with_columns(halves)


def main(data: Path, seed: int = 1, cache: Path | None = None, tables: str = "", scaling: bool = False) -> None:
    """Test loss and CPU time. `cache` is a JSON file for the peers' results; `scaling` times 200,000 reviews."""
    entries = {name: entry for name, entry in catalogue(data).items() if "text" in entry and tables in name}
    known = json.loads(cache.read_text()) if cache and cache.exists() else {}
    train, test = split_table(data, first := next(iter(entries)), seed)
    study(train.head(300), test.head(1), entries[first], trials=4)  # compiling and importing happen once
    if scaling:
        entry, (train, test) = entries["clothing_reviews"], split_table(data, "clothing_reviews", seed)
        for rows in (20_000, 200_000):
            table, began = more_reviews(train, entry, rows), time.process_time()
            study(table, test, entry)  # its loss means nothing, since rows that share a half share a class
            print(f"{rows:,} reviews: {time.process_time() - began:.0f} s", flush=True)
        return
    print("| Table |", " | ".join(OURS | PEERS), "|\n" + "|---" * (1 + len(OURS | PEERS)) + "|")
    for name, entry in entries.items():
        train, test = split_table(data, name, seed)
        cells = [measure(method, train, test, entry) for method in OURS.values()]
        for peer, method in PEERS.items():
            if (key := f"{name}, seed {seed}: {peer}") not in known:
                known[key] = measure(method, train, test, entry)
                if cache:
                    cache.write_text(json.dumps(known, indent=1))
            cells.append(known[key])
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
