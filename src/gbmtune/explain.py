"""Permutation importance."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from gbmtune.data.dataset import Dataset, dataset_for
from gbmtune.engine.binning import Edges
from gbmtune.engine.kernels.layout import Array
from gbmtune.engine.threads import thread_count
from gbmtune.errors import InputError
from gbmtune.fold import Fold
from gbmtune.metrics import metric_for
from gbmtune.model import Member, Model


@dataclass(frozen=True)
class Importance:
    """How much worse `metric` gets when a column is shuffled: the mean and deviation over the repeats."""

    columns: list[str]
    mean: Array
    std: Array
    metric: str


class _Shuffler:
    """One member's raw scores with a column shuffled. Only the trees that use that column are run again."""

    def __init__(self, member: Member, matrix: Array, threads: int) -> None:
        self._member, self._matrix, self._threads, forest = member, matrix, threads, member.forest
        self._bins = forest.used_edges.apply(member.features.apply(matrix), threads)
        self._sums = self._run(None)
        inputs = member.features.inputs
        self._inputs = [set(inputs[source]) for source in forest.edges.sources]
        self._uses = np.zeros((len(self._bins), forest.trees), bool)
        self._uses[forest.splits[1], forest.splits[0]] = True

    def _run(self, trees: Array | None) -> Array:
        return self._member.forest.sums(self._bins, len(self._matrix), trees, self._threads)

    def _shuffled_bins(self, feature: int, column: set[int], order: Array) -> Array:
        if self._inputs[feature] <= column:
            return self._bins[feature, order]
        features, edges = self._member.features, self._member.forest.edges
        derived = features.derived[edges.sources[feature] - len(features.plain)]
        values = derived.compute(*(self._matrix[order if i in column else slice(None), i] for i in derived.inputs))
        return Edges(np.zeros(1, np.int64), edges.table[feature : feature + 1]).apply(values[:, None])[0, : len(order)]

    def raws(self, column: set[int], orders: list[Array]) -> Iterator[Array]:
        """Raw scores for each order of rows in these features of the schema."""
        forest, rows = self._member.forest, len(self._matrix)
        features = [feature for feature, inputs in enumerate(self._inputs) if inputs & column]
        trees: Any = np.flatnonzero(self._uses[features].any(axis=0))
        if len(trees) * (len(orders) + 1) > forest.trees * len(orders):
            trees, others = None, 0.0  # taking these trees out first would cost more than it saves
        else:
            others = self._sums - self._run(trees)
        original = self._bins[features]
        for order in orders:
            for feature in features:
                self._bins[feature, :rows] = self._shuffled_bins(feature, column, order)
            sums = others + self._run(trees)
            self._bins[features] = original
            yield forest.to_raw(sums) * self._member.weight


def importance(
    model: Model,
    data: Dataset,
    repeats: int = 3,
    seed: int = 0,
    threads: int = 1,
    callback: Callable[[], object] | None = None,
) -> Importance:
    """In the order of the schema's columns. `callback` is called after each shuffle, and may raise."""
    metric, random = metric_for(model.metric, model.loss), np.random.default_rng(seed)
    shufflers = [_Shuffler(member, data.matrix, threads) for member in model.members]
    orders = [random.permutation(len(data.y)) for _ in range(repeats)]

    def scores(column: set[int], orders: list[Array]) -> Iterator[float]:
        for raws in zip(*(shuffler.raws(column, orders) for shuffler in shufflers), strict=True):
            yield metric.score(model.outcome(sum(raws[1:], raws[0]), data.y, data.weights))
            if callback:
                callback()

    columns: dict[str, set[int]] = {}
    for index, feature in enumerate(model.schema.features):
        columns.setdefault(feature.column, set()).add(index)
    (unshuffled,) = scores(set(), orders[:1])
    shuffled = np.array([list(scores(column, orders)) for column in columns.values()]).reshape(-1, repeats)
    worsening = unshuffled - shuffled if metric.maximize else shuffled - unshuffled
    return Importance(list(columns), worsening.mean(axis=1), worsening.std(axis=1), metric.name)


def fold_importance(
    model: Model,
    fold: Fold,
    repeats: int = 3,
    seed: int = 0,
    threads: int = 1,
    callback: Callable[[], object] | None = None,
) -> Importance:
    """`importance` on the fold's validation rows."""
    return importance(model, fold.valid or fold.train, repeats, seed, threads, callback)


def permutation_importance(
    model: Model,
    rows: Any,
    y: Any = None,
    *,
    weight: Any = None,
    repeats: int = 5,
    seed: int = 0,
    threads: int | None = None,
) -> pl.DataFrame:
    """Each column's `importance` and its `std` over the repeats, most important first.

    `rows` should be held out from training. They hold the target column, unless `y` gives its values.
    """
    if repeats < 1:
        raise InputError(f"repeats is {repeats}, but it must be at least 1.")
    name, values = (weight, None) if isinstance(weight, str) else (None, weight)
    data = dataset_for(model.schema, model.target, rows, weight=name, y=y, weights=values)
    result = importance(model, data, repeats, seed, thread_count(threads))
    table = pl.DataFrame(
        {"column": pl.Series(result.columns, dtype=pl.String), "importance": result.mean, "std": result.std}
    )
    return table.sort("importance", descending=True, maintain_order=True)
