"""A fold's linear models of text and wide sparse input: ridge regressions on TF-IDF, and the most telling terms.

Training rows are cross-fitted, so that no row's score knows its own target. New rows are scored by a fit on them all.
"""

from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gbmtune.arrays import Array, hash_rows
from gbmtune.data.dataset import Dataset
from gbmtune.data.io.sparse import key_of
from gbmtune.data.schema import Schema
from gbmtune.data.terms import Scorer, Terms, association, sparse_rows
from gbmtune.errors import InputError
from gbmtune.features.target_means import cross_fitting_parts, relative_weights, winsorized
from gbmtune.options import GBMOptions

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_PARTS, _PARTS_IN_TIME = 5, 10
_LEAST_ROWS = 2  # that have a term. What only one row says is of no use, and must not reach a model file.
_MOST_TERMS, _MOST_WEIGHTS = 2**17, 2**20
_PENALTIES = np.array([0.3, 1, 3, 10], np.float32)  # the average row has length 1
_MOST_OTHERS, _QUANTILES, _OTHERS_PENALTY = 24, 8, 20.0
_MOST_STEPS, _TOLERANCE = 30, 1e-3  # of conjugate gradients; the share of the squared gradient that may be left
_MOST_VALUES = 2**22  # rows times fits that are solved at once


class _Fits(NamedTuple):
    """What the regressions fit. There is one without each part of the rows, and a last one on them all."""

    signals: Array  # [rows, outputs]
    part: Array  # of each row
    weights: Array  # [rows, parts + 1]: 0 for the rows that a fit may not see
    others: csr_array | None
    originals: Array  # one of each set of rows that are copies, or a forecast's samples of one row

    @classmethod
    def of(cls, data: Dataset, signals: Array) -> _Fits:
        count = _PARTS if data.order is None else _PARTS_IN_TIME
        part, fits = cross_fitting_parts(data, count), np.arange(count + 1)
        seen = part[:, None] != fits if data.order is None else part[:, None] < fits
        if data.order is not None and data.groups is not None:  # stretches of time divide groups
            is_in_part = np.zeros((len(data), count + 1), bool)
            is_in_part[units := data.units(), part] = True
            seen &= ~is_in_part[units]
        if data.sources is None:
            sources = hash_rows([*data.matrix.T, data.y], len(data))
        else:
            sources = data.sources if data.rows is None else data.sources[data.rows]
        originals = np.unique(sources, return_index=True)[1]
        # A sparse matrix's ordinary columns are among its terms already.
        others = None if any(each.kind == "sparse" for each in data.schema.scored) else _other_columns(data, signals)
        return cls(signals, part, (relative_weights(data)[:, None] * seen).astype(np.float32), others, originals)

    def targets(self, outputs: slice, fits: slice = slice(None)) -> tuple[Array, Array]:
        """The targets and weights [rows, fits x outputs]. A target is what the other columns leave unexplained.

        A score that mostly repeats another column, as the title in a name repeats the sex, would only blur it.
        """
        signals, weights = self.signals[:, outputs], self.weights[:, fits]
        targets, weights = np.tile(signals, weights.shape[1]), np.repeat(weights, signals.shape[1], axis=1)
        if self.others is not None:
            targets -= self.others @ _ridge([self.others], targets, weights, _OTHERS_PENALTY)
        return targets, weights


def with_term_scores(train: Dataset, valid: Dataset | None) -> tuple[Dataset, Dataset | None]:
    """Both under a schema with scorers from the training rows. A table that needs none, or has them, is unchanged."""
    schema = train.schema
    if not schema.slots or schema.scorers:
        return train, valid
    bags, scorers = [bag.take(train.rows) for bag in train.terms], []
    encoded = np.array(train.encoded, order="F")
    rows = np.arange(len(train)) if train.rows is None else train.rows
    named = [key_of(column.name) for column in schema.columns]  # a sparse matrix's columns that trees see anyway
    fits = _Fits.of(rates := _per_exposure(train), _signals(rates, schema.scored[0].outputs))
    for slots in schema.slots:
        if slots.is_linear:
            scorer, scores = _linear_scorer(bags[slots.bag], fits)
        else:
            scorer = _telling_terms(bags[slots.bag], fits, len(slots.features), named)
            scores = scorer.score(bags[slots.bag])
        encoded[rows[:, None], slots.features[: scores.shape[1]]] = scores
        scorers.append(scorer)
    schema = replace(schema, scorers=tuple(scorers))
    return replace(train, schema=schema, encoded=encoded), valid and valid.scored_by(schema)


def hidden_features(schema: Schema, options: GBMOptions | None) -> frozenset[int]:
    """The features of text that these options keep from the trees."""
    hidden: list[int] = []
    options = options or GBMOptions()
    for column in schema.scored:
        features = schema.features_of[column.name]
        if column.kind == "text":
            _, characters, terms = column.slots(0, features[-1] + 1)
            hidden += [*terms.features[options.text_terms :], *(() if options.text_characters else characters.features)]
        elif options.monotone:
            raise InputError(f"monotone cannot be kept with {column.name}, since one score reads them all.")
    return frozenset(hidden)


def _per_exposure(data: Dataset) -> Dataset:
    """Under an exposure, text bears on the rate, of which a row with more exposure says more."""
    if (offset := data.schema.offset) is None or offset.is_raw or data.target.labels:
        return data
    exposure = data.column(data.schema.features_of[offset.column][0]).astype(np.float64)
    rates = np.divide(data.y, exposure, out=np.zeros(len(data)), where=exposure > 0)
    return replace(data, y=rates, weights=exposure * relative_weights(data)) if exposure.any() else data


def _signals(data: Dataset, outputs: int) -> Array:
    """[rows, outputs], centred and of about unit size: the target, or whether a row is of each commonest class."""
    if len(data.target.labels) > 2:
        sizes = np.bincount(data.y.astype(np.intp), minlength=len(data.target.labels))
        signals = data.y[:, None] == np.sort(np.argsort(-sizes, kind="stable")[:outputs])
    else:
        signals = (data.y if data.target.labels else winsorized(data.y))[:, None]
    signals = signals - np.average(signals, axis=0, weights=data.weights)
    return (signals / (signals.std() or 1)).astype(np.float32)


def _other_columns(data: Dataset, signals: Array) -> csr_array | None:
    """The other columns that say most about the signals, one-hot: a category's level, or a number's quantile."""
    from scipy.sparse import hstack

    schema, rows, leading = data.schema, np.arange(len(data) + 1), []
    texts = {column.name for column in schema.scored}
    for index, feature in enumerate(schema.features):
        if feature.column not in texts:
            values, size = data.column(index), feature.levels or _QUANTILES
            if not feature.levels:
                edges = np.sort(values[:: len(values) // 1000 + 1])
                places = edges[len(edges) * np.arange(1, size) // size].searchsorted(values)
                values = np.where(np.isnan(values), size, places)
            cells = sparse_rows(np.ones(len(data)), np.fmin(values, size), rows, size + 1)
            leading.append((-association(cells, signals).sum() + size * signals.shape[1], index, cells))
            leading = sorted(leading)[:_MOST_OTHERS]
    return hstack([cells for *_, cells in leading], "csr") if leading else None


def _vocabulary(terms: Terms, most: int) -> tuple[Array, Array]:
    """The rising keys of the commonest terms that several rows have, and how many rows have each."""
    if terms.parts is None:
        keys, rows = np.unique_counts(terms.counts.indices)
        order = np.argsort(keys)
        keys, rows = keys[order], rows[order]
    else:
        # By the commonest word with the run: a sum over its words would count one row's several words as several rows.
        by_word = np.bincount(terms.counts.indices, minlength=terms.counts.shape[1])
        keys, entries = np.unique(terms.parts.indices, return_inverse=True)
        by_entry, largest = np.repeat(by_word, np.diff(terms.parts.indptr)), np.zeros(len(keys), np.int64)
        np.maximum.at(largest, entries, by_entry)
        rows = np.bincount(entries, by_entry, len(keys)).clip(0, terms.counts.shape[0]) * (largest >= _LEAST_ROWS)
    kept = np.sort(np.argsort(-rows, kind="stable")[: min(most, np.count_nonzero(rows >= _LEAST_ROWS))])
    return keys[kept].astype(np.int32), rows[kept]


def _linear_scorer(terms: Terms, fits: _Fits) -> tuple[Scorer, Array]:
    """The scorer for new rows, and the training rows' cross-fitted scores."""
    (rows, outputs), count, last = fits.signals.shape, fits.weights.shape[1], fits.part.max()
    keys, frequencies = _vocabulary(terms.take(fits.originals), min(_MOST_TERMS, _MOST_WEIGHTS // outputs))
    factors = terms.factors(keys)
    scales = _scales(factors, frequencies / len(fits.originals))
    factors[-1].data *= scales[factors[-1].indices]

    # One part, and a few outputs, choose the penalty.
    targets, weights = (np.tile(each, len(_PENALTIES)) for each in fits.targets(slice(4), slice(last, last + 1)))
    trial = _ridge(factors, targets, weights, np.repeat(_PENALTIES, min(outputs, 4)))
    errors = (np.square(_product(factors, trial) - targets) * fits.weights[:, -1:])[fits.part == last].sum(axis=0)
    penalty = _PENALTIES[errors.reshape(len(_PENALTIES), -1).sum(axis=1).argmin()]

    scores, final = np.empty((rows, outputs), np.float32), np.empty((len(keys), outputs), np.float32)
    step = max(1, _MOST_VALUES // (count * max(rows, len(keys))))
    for some in (slice(first, first + step) for first in range(0, outputs, step)):
        solved = _ridge(factors, *fits.targets(some), penalty)
        scores[:, some] = _product(factors, solved).reshape(rows, count, -1)[np.arange(rows), fits.part]
        final[:, some] = solved[:, -solved.shape[1] // count :] * scales[:, None]
    scores[fits.weights.sum(axis=0)[fits.part] == 0] = np.nan  # the earliest rows have none to learn from
    return Scorer(keys, final), scores


def _scales(factors: list[Any], frequencies: Array) -> Array:
    """For each term, from the share of rows that have it: its IDF over the usual size of its values."""
    last, rows = factors[-1], factors[0].shape[0]
    entries = np.bincount(last.indices, minlength=last.shape[1])
    sizes = np.sqrt(np.bincount(last.indices, np.square(last.data, dtype=np.float64), len(entries)) / entries)
    scales = (1 + np.log(1 / frequencies)) / np.maximum(sizes, 1e-15)
    sample = reduce(lambda left, right: left @ right, factors[1:], factors[0][:: rows // 500 + 1])
    length = np.sqrt(np.square(sample.data * scales[sample.indices]).sum() / sample.shape[0])
    return (scales / (length or 1)).astype(np.float32)


def _product(factors: list[Any], columns: Array) -> Array:
    return reduce(lambda values, factor: factor @ values, reversed(factors), columns)


def _ridge(factors: list[Any], targets: Array, weights: Array, penalties: Any) -> Array:
    """[terms, fits]: a weighted ridge regression for each column of `targets`, by conjugate gradients.

    All the fits share each pass over the matrix. No BLAS is called, as its sums would depend on its threads.
    """
    transposed = [factor.T for factor in reversed(factors)]
    gradient = _product(transposed, weights * targets)
    solution, direction, left = np.zeros_like(gradient), gradient.copy(), _dots(gradient, gradient)
    enough = _TOLERANCE * left
    for _ in range(_MOST_STEPS):
        if not (going := left > enough).any():
            break
        curved = _product(transposed, weights * _product(factors, direction)) + penalties * direction
        step = np.divide(left, _dots(direction, curved), out=np.zeros_like(left), where=going)
        solution += step * direction
        gradient -= step * curved
        before, left = left, _dots(gradient, gradient)
        direction = gradient + np.divide(left, before, out=np.zeros_like(left), where=going) * direction
    return solution


def _dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)


def _telling_terms(terms: Terms, fits: _Fits, count: int, named: list[int]) -> Scorer:
    """The terms whose rows differ most from the others, for how many they are."""
    signals = np.multiply(*fits.targets(slice(None), slice(-1, None)))
    keys, _ = _vocabulary(terms.take(fits.originals), _MOST_WEIGHTS // signals.shape[1])
    keys = keys[~np.isin(keys, named)]
    best = np.argsort(-association(terms.factors(keys)[0], signals), kind="stable")[:count]
    return Scorer(keys[np.sort(best)], None, best.argsort().argsort())
