"""Permutation importance."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset, dataset_for
from gbmtune.data.series.lags import AHEAD, LEVEL, SCALE
from gbmtune.engine.binning import Edges
from gbmtune.engine.explain import changes_of_sums
from gbmtune.engine.threads import thread_count
from gbmtune.errors import InputError
from gbmtune.features.families import DerivedFeature
from gbmtune.model.member import Member
from gbmtune.model.metrics import Metric
from gbmtune.model.model import Model
from gbmtune.model.scorers import stored_metric

_MOST_SCORES = 2**21  # shuffled raw scores that are held at once
_MOST_KNOWN_BYTES = 2**27

Features = frozenset[int]
ShuffledValues = dict[tuple[bytes, Features], Array]  # by a derived feature's identity, and the shuffled column


@dataclass(frozen=True)
class Importance:
    """How much worse `metric` gets when a column is shuffled: the mean and deviation over the repeats."""

    columns: list[str]
    mean: Array
    std: Array
    metric: str

    def table(self) -> pl.DataFrame:
        """The most important first."""
        columns = {"column": pl.Series(self.columns, dtype=pl.String), "importance": self.mean, "std": self.std}
        return pl.DataFrame(columns).sort("importance", descending=True, maintain_order=True)


class _Shuffler:
    """One member's raw scores with a column shuffled. A column is a set of the schema's features."""

    def __init__(self, member: Member, matrix: Array, orders: list[Array], threads: int, known: ShuffledValues) -> None:
        self._member, self._matrix, self._orders, self._threads, self._known = member, matrix, orders, threads, known
        derived = [self._values(feature, frozenset())[0] for feature in member.features.derived]
        self._bins = member.forest.edges.apply(member.features.apply(matrix, derived), threads)
        self._sums = member.forest.sums(self._bins, len(matrix), threads)
        inputs = member.features.inputs
        self._inputs = [set(inputs[source]) for source in member.forest.edges.sources]
        self.readers: dict[int, list[int]] = {}  # the forest's features that are made from each of the schema's
        for at, sources in enumerate(self._inputs):
            for index in sources:
                self.readers.setdefault(index, []).append(at)
        for index in member.inputs:
            self.readers.setdefault(index, [])

    def raw(self, column: Features = frozenset(), repeat: int = 0, change: Array | float = 0.0) -> Array:
        """`change` is what that shuffle of the column adds to the forest's sums."""
        raw = self._member.forest.to_raw(self._sums + change)
        if network := self._member.network:
            values = self._values(network, column)
            raw += network.offset(values[repeat % len(values)], self._member.options.network_share)
        if anchor := self._member.anchor:
            order = self._orders[repeat]
            raw = anchor.raw(raw, lambda at: self._matrix[order if at in column else ..., at], self._member.options)
        return raw

    def changes(self, columns: list[Features], callback: Callable[[], object] | None) -> Array:
        """[columns, orders, outputs, rows]"""
        swaps = [
            {at: self._shuffled_bins(at, column) for at in {at for i in column for at in self.readers.get(i, ())}}
            for column in columns
        ]
        shape = len(self._orders), len(self._matrix)
        return changes_of_sums(self._member.forest, self._bins, swaps, *shape, self._threads, callback)

    def _values(self, feature: DerivedFeature, column: Features) -> Array:
        """The feature's values for each order or, if it does not read the column, just once."""
        key = feature.identity, (column := column.intersection(feature.inputs))
        if (values := self._known.get(key)) is None:
            inputs = {index: self._matrix[:, index] for index in feature.inputs}
            shuffles = [inputs | {index: inputs[index].take(order) for index in column} for order in self._orders]
            values = np.array(
                [feature.compute(*(each[i] for i in feature.inputs)) for each in shuffles[: None if column else 1]]
            )
            if not feature.is_cheap:
                if sum(kept.nbytes for kept in list(self._known.values())) > _MOST_KNOWN_BYTES:
                    self._known.clear()
                self._known[key] = values
        return values

    def _shuffled_bins(self, feature: int, column: Features) -> list[Array]:
        if self._inputs[feature] <= column:
            return [self._bins[feature].take(order) for order in self._orders]
        features, edges = self._member.features, self._member.forest.edges
        values = self._values(features.derived[edges.sources[feature] - len(features.plain)], column)
        bins = Edges(np.zeros(1, np.int64), edges.table[feature : feature + 1]).apply(
            values.astype(float).reshape(-1, 1)
        )
        return list(bins[0, : values.size].reshape(values.shape))


def column_importance(
    model: Model,
    data: Dataset,
    repeats: int = 3,
    seed: int = 0,
    threads: int = 1,
    callback: Callable[[], object] | None = None,
    known: ShuffledValues | None = None,
    metric: Metric | None = None,
) -> Importance:
    """In the order of the schema's columns. `callback` is called often, and may raise.

    Calls with the same rows and seed may share `known`, and so compute each costly feature only once.
    """
    values = {} if known is None else known
    metric, random = metric or stored_metric(model.metric, model.loss, data), np.random.default_rng(seed)
    matrix, orders = data.matrix, [random.permutation(len(data.y)) for _ in range(repeats)]
    shufflers = [_Shuffler(member, matrix, orders, threads, values) for member in model.members]

    weights = [member.weight for member in model.members]

    def score(raws: list[Array]) -> float:
        return metric.score(model.outcome(model.average(raws, weights), data.y, data.weights, data.scales))

    columns = {name: frozenset(features) for name, features in model.schema.features_of.items()}
    if history := model.schema.history:  # another series' size would dwarf all else, so a row keeps its own
        columns[history.name] -= {model.schema.features_of[history.name][at] for at in (AHEAD, LEVEL, SCALE)}
    unshuffled, groups = score([shuffler.raw() for shuffler in shufflers]), list(columns.values())
    shuffled = np.full((len(groups), repeats), unshuffled)
    read = {index for shuffler in shufflers for index in shuffler.readers}
    used = [at for at, group in enumerate(groups) if group & read]
    at_once = max(1, _MOST_SCORES // (repeats * model.loss.outputs * len(data.y) * len(shufflers)))
    for first in range(0, len(used), at_once):
        batch = used[first : first + at_once]
        changes = [shuffler.changes([groups[at] for at in batch], callback) for shuffler in shufflers]
        for at, repeat in np.ndindex(changes[0].shape[:2]):
            column, pairs = groups[batch[at]], zip(shufflers, changes, strict=True)
            shuffled[batch[at], repeat] = score([each.raw(column, repeat, by[at, repeat]) for each, by in pairs])
        if known is None:
            values.clear()
    worsening = metric.loss(shuffled) - metric.loss(unshuffled)
    mean = worsening.mean(axis=1)
    std = np.hypot.reduce(worsening - mean[:, None], axis=1, initial=0) / repeats**0.5  # squares might overflow
    return Importance(list(columns), mean, std, metric.name)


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
    return column_importance(model, data, repeats, seed, thread_count(threads)).table()
