"""The tables that benchmarks run on: generated ones, and real ones from a folder that `datasets.toml` describes."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import gbmtune


@dataclass(frozen=True)
class Case:
    """Training and test rows: arrays, or pandas frames with text as categories. Classes are numbered from 0."""

    name: str
    task: str  # regression, binary or multiclass
    X: Any
    y: Any
    X_test: Any
    y_test: Any

    @property
    def classes(self) -> int:
        return 0 if self.task == "regression" else int(self.y.max()) + 1

    def loss(self, predicted: Any) -> float:
        """Test RMSE, or log loss of probabilities."""
        if self.task == "regression":
            return float(np.sqrt(np.mean((predicted - self.y_test) ** 2)))
        chances = np.column_stack([1 - predicted, predicted]) if predicted.ndim == 1 else predicted
        return float(-np.log(np.maximum(chances[np.arange(len(chances)), self.y_test], 1e-15)).mean())


def friedman(X: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The target of Friedman's first problem, from five uniform columns."""
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]
    return y + random.normal(size=len(y))


def generated(rows: int, columns: int, task: str, test_rows: int = 20_000) -> Case:
    """Friedman's first problem, cut into two or five equal classes where the task asks for them."""
    random = np.random.default_rng(0)
    X = random.random((rows + test_rows, columns), dtype=np.float32)
    y = friedman(X, random)
    if task != "regression":
        y = np.searchsorted(np.quantile(y, [0.5] if task == "binary" else [0.2, 0.4, 0.6, 0.8]), y)
    return Case(f"{rows:,} x {columns}", task, X[:rows], y[:rows], X[rows:], y[rows:])


def catalogue(data: Path) -> dict[str, dict[str, Any]]:
    return tomllib.loads((data / "datasets.toml").read_text())


def split_table(data: Path, name: str, seed: int = 0) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A real table's training and test rows; the first fifth of a seeded shuffle is the test."""
    entry = catalogue(data)[name]
    table = gbmtune.read_table(data / entry["file"]).drop(entry["drop"]).drop_nulls(entry["target"])
    order = np.random.default_rng(seed).permutation(len(table))
    return table[order[len(table) // 5 :]], table[order[: len(table) // 5]]


def real(data: Path, name: str, seed: int = 0) -> Case:
    """In the form that every library takes: dates become a time and a weekday, and identifiers are left out."""
    entry, (training, test) = catalogue(data)[name], split_table(data, name, seed)
    table = pl.concat([training, test])
    y = table.drop_in_place(entry["target"]).to_numpy()
    y = y.astype(float) if entry["task"] == "regression" else np.unique(y, return_inverse=True)[1]
    columns = []
    for column in table:
        if column.dtype.is_temporal():
            columns += [column.dt.epoch("s"), column.dt.weekday()]
        elif column.dtype.is_numeric() or column.dtype == pl.Boolean:
            columns.append(column.cast(pl.Float64))
        elif column.n_unique() < len(column):
            columns.append(column.cast(pl.Enum(column.drop_nulls().cast(pl.String).unique().sort())))
    X, cut = pl.DataFrame({f"c{at}": column for at, column in enumerate(columns)}).to_pandas(), len(training)
    X = X.assign(**{key: X[key].cat.as_unordered() for key in X.select_dtypes("category")})
    return Case(name, entry["task"], X[:cut], y[:cut], X[cut:], y[cut:])
