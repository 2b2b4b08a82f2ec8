"""The score of a small neural network, for the trees to start from.

Trees draw steps and a network draws smooth curves, so they err in different places. Several networks are trained, each
without one part of the rows. That part stops its training and gets its scores, and new rows get the networks' mean.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.layout import aligned
from gbmtune.engine.kernels.network import BATCH, DENSE_ROWS, KNOTS, WIDTH, Inputs, Tokens, tokenize
from gbmtune.engine.network import fit_network, network_scores, planned_steps
from gbmtune.engine.threads import over_ranges
from gbmtune.features.families.base import BLOCK_ROWS, DerivedFeature, Learned
from gbmtune.features.pilot import TrainingRows
from gbmtune.features.target_means import cross_fitting_parts, relative_weights

NETWORKS = 4
_FEWEST_ROWS = 100
_MOST_INPUTS, _MOST_KNOTS, _TOKENS = 64, 48, 1200  # the inputs share the tokens, which bounds the model's size
CATEGORY_WEIGHT = 1.5
_GAIN_POWER = 0.25  # an input's amount is this power of its gain
_ROW_WORK = 1000  # for one row of one step, in the engine's unit


def network_work(rows: int) -> float:
    """At most what training the networks costs."""
    return NETWORKS * planned_steps(rows) * BATCH * _ROW_WORK


@dataclass(frozen=True)
class Network(DerivedFeature):
    """It has a value for each of the loss's outputs: how far a row's raw score lies from `prior`."""

    amounts: Array  # [inputs]: each one's weight, which grows with its importance
    knots: list[Array]  # for each number, some of its quantiles; empty for a category
    tables: list[Array]  # for a number, its standard score at each knot; for a category, the token of each code
    prior: Array  # [outputs]: the classes' logits, or 0
    scale: float
    weights: Array  # float16 [networks, weights]
    is_score = True

    def __post_init__(self) -> None:
        """Kernels check no bounds, so a network from a file is checked here."""
        for knots, table in zip(self.knots, self.tables, strict=True):
            is_number = 2 <= len(knots) == len(table) <= KNOTS and (knots[1:] > knots[:-1]).all()
            if not (knots.ndim == table.ndim == 1 and (is_number or (not len(knots) and table.dtype.kind == "u"))):
                raise ValueError("a network's input is neither a number nor a category")
        if not len(self.inputs) == len(self.knots) == len(self.amounts):
            raise ValueError("a network's parts do not match its inputs")
        if not len(self.weights) or self.weights.shape[1:] != (
            (len(self.prior) + DENSE_ROWS + self.firsts[-1]) * WIDTH,
        ):
            raise ValueError("a network's weights do not match its inputs")

    @classmethod
    def learn(cls, rows: TrainingRows, count: int) -> list[Learned]:
        """The mean of `count` networks, over the columns that a pilot model finds useful."""
        data, gains = rows.data, rows.gains
        inputs = [index for index in rows.leading[:_MOST_INPUTS] if gains[index] > 0]
        encodings = {index: found for index in inputs for found in _encoding(rows, index, _TOKENS // len(inputs))}
        splits = list(_splits(rows, count))
        if not encodings or not splits or len(data) < _FEWEST_ROWS:
            return []
        amounts = gains[list(encodings)] ** _GAIN_POWER
        amounts /= np.sqrt(np.mean(amounts**2))
        y, scale, prior = _targets(rows)
        knots, tables = map(list, zip(*encodings.values(), strict=True))
        centre = prior if len(prior) else np.zeros(1)
        untrained = np.zeros((1, (len(centre) + DENSE_ROWS + _first_tokens(knots, tables)[-1]) * WIDTH))
        network = cls(tuple(encodings), amounts, knots, tables, centre, scale, untrained)

        tokens = network._tokens_of([data.column(index) for index in encodings])
        spreads = np.zeros(network.firsts[-1])  # knots start at 0, so a number starts as a line
        for first, stop, points in zip(network.firsts, network.firsts[1:], knots, strict=False):
            spreads[first : first + 2 if len(points) else stop] = (1 if len(points) else 0.5) / len(encodings) ** 0.5
        row_weights = relative_weights(data)
        fitted, values = {}, np.zeros((len(network.prior), len(y)))

        def fit_part(part: int, _: int) -> None:
            train, valid = splits[part]
            fitted[part] = weights = fit_network(tokens, y, row_weights, prior, train, valid, spreads, part)
            held_out = Tokens(tokens.ids[valid], tokens.amounts[valid])
            values[:, valid] = scale * network_scores(weights.astype(np.float32)[None], held_out, len(values))

        over_ranges(fit_part, len(splits), 1, rows.threads)
        kept = range(len(splits))[-2 if data.order is not None else 0 :]  # the earlier ones saw too little of the past
        return [Learned(replace(network, weights=np.array([fitted[part] for part in kept])), values)]

    @classmethod
    def pack(cls, features: Sequence[Self], places: list[list[int]]) -> tuple[Any, ...]:
        return tuple((network, np.array(own, np.int64)) for network, own in zip(features, places, strict=True))

    @staticmethod
    def fill(table: Array, out: Array, *packed: Any) -> None:
        for at, (network, places) in enumerate(packed):  # the networks of one model have as many outputs
            tokenize(table, places, network._inputs, tokens := network._empty_tokens(table.shape[1]))
            scores = network_scores(network._working_weights, tokens, network.outputs)
            out[at * len(scores) : (at + 1) * len(scores)] = network.scale * scores

    @property
    def outputs(self) -> int:
        return len(self.prior)

    def offset(self, values: Array, share: float) -> Array:
        """The raw scores that trees start from, if they take this share of the network's values."""
        return self.prior[:, None] + share * values

    def describe(self, names: list[str]) -> str:
        return f"a small neural network over {len(set(names))} columns, as the trees' starting score"

    @property
    def gain_shares(self) -> Array:
        """How the pilot's gain was divided among the inputs."""
        gains = self.amounts ** (1 / _GAIN_POWER)
        return gains / gains.sum()

    def with_class_weights(self, factors: Array) -> Network:
        """Weighing a class multiplies its odds."""
        logs = np.log(np.maximum(factors, 1e-12))
        return replace(self, prior=self.prior + (logs[1] - logs[0] if len(logs) == 2 else logs))

    @cached_property
    def _working_weights(self) -> Array:
        weights = aligned(self.weights.shape, np.float32)
        weights[:] = self.weights
        return weights

    @cached_property
    def firsts(self) -> list[int]:
        return _first_tokens(self.knots, self.tables)

    @cached_property
    def _inputs(self) -> Inputs:
        knots = np.array([np.append(own, np.full(KNOTS - len(own), np.inf)) for own in self.knots], np.float64)
        amounts = self.amounts * np.where(knots[:, 0] < np.inf, 1.0, CATEGORY_WEIGHT)
        starts, tables = np.cumsum([0, *map(len, self.tables)]), np.concatenate(self.tables, dtype=np.float64)
        return Inputs(np.array(self.firsts), amounts, knots, starts, tables)

    @cached_property
    def _row_tokens(self) -> int:
        return 1 + sum(3 if len(knots) else 1 for knots in self.knots)

    def _empty_tokens(self, rows: int) -> Tokens:
        return Tokens(np.empty((rows, self._row_tokens), np.int32), np.empty((rows, self._row_tokens), np.float32))

    def _tokens_of(self, columns: list[Array]) -> Tokens:
        tokens, places = self._empty_tokens(len(columns[0])), np.arange(len(columns))
        for start in range(0, len(columns[0]), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            table = np.array([column[block] for column in columns], np.float64)
            tokenize(table, places, self._inputs, Tokens(tokens.ids[block], tokens.amounts[block]))
        return tokens


def _first_tokens(knots: list[Array], tables: list[Array]) -> list[int]:
    """Each input's first token, and then the number of tokens. Token 0 is in every row, as the bias."""
    sizes = [2 + len(k) if len(k) else int(table.max()) + 1 for k, table in zip(knots, tables, strict=True)]
    return np.cumsum([1, *sizes]).tolist()


def _encoding(rows: TrainingRows, index: int, tokens: int) -> Iterator[tuple[Array, Array]]:
    """The feature's knots and table, unless it has no finite value."""
    column, levels = rows.data.column(index)[rows.sample].astype(np.float64), rows.data.schema.features[index].levels
    if levels:
        counts = np.bincount(np.fmin(column, levels).astype(np.intp), minlength=levels + 1)
        common = np.argsort(-counts, kind="stable")[: min(tokens, np.count_nonzero(counts > 1))]
        table = np.full(levels + 1, len(common), np.uint16)  # all rare levels share a token
        table[common] = np.arange(len(common))
        table[counts == 0] = table[levels]  # a level that no row has is missing
        yield np.empty(0), table
    elif len(values := np.sort(column[np.abs(column) < 1e100])):
        values[np.abs(values) < 1e-290] = 0  # the gaps between such values are too small to divide by
        knots = np.unique(values[np.linspace(0, len(values) - 1, min(tokens, _MOST_KNOTS)).astype(np.intp)])
        knots = knots if len(knots) > 1 else np.append(knots, np.nextafter(knots, np.inf))
        # Half of the score is the rank, and half the distance from the median, softly clipped.
        ranks = np.interp(values, knots, np.arange(len(knots)))
        low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
        with np.errstate(over="ignore"):
            distances = np.clip((knots - median) / ((high - low) or values.std() or 1), -1e6, 1e6)
        by_rank = (np.arange(len(knots)) - ranks.mean()) / (ranks.std() or 1)
        yield knots, (by_rank + distances / np.hypot(1, distances / 3)) / 2


def _targets(rows: TrainingRows) -> tuple[Array, float, Array]:
    """What the networks fit, the raw score that one unit of their output stands for, and a classifier's logits."""
    data = rows.data
    if data.target.labels:
        return np.array(data.y), 1.0, rows.loss.units(data.y, data.weights).start
    peak = float(np.abs(data.y).max()) or 1.0  # squares of the targets themselves might overflow
    y = np.clip(data.y / peak, *np.quantile(data.y / peak, [0.001, 0.999], method="nearest"))
    if rows.has_log_link:
        y, peak = np.log(y + (y.mean() or 1) / 10), 1.0
    return (y - y.mean()) / (y.std() or 1), peak * float(y.std()), np.empty(0)


def _splits(rows: TrainingRows, count: int) -> Iterator[tuple[Array, Array]]:
    parts = cross_fitting_parts(rows.data, count)
    for part in range(count):
        train, valid = parts != part if rows.data.order is None else parts < part, parts == part
        if train.any() and valid.any():
            yield np.flatnonzero(train), np.flatnonzero(valid)
