"""A fold: its training and validation rows, and the features and bins that are learned from the training rows."""

from collections.abc import Callable
from functools import cached_property, partial
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from gbmtune.arrays import Array, sample_rows
from gbmtune.data.dataset import Dataset
from gbmtune.data.splits import encoded_rows
from gbmtune.engine.binning import BinnedData, join_bins
from gbmtune.features.anchor import Anchor, hidden_features
from gbmtune.features.background import background_rows
from gbmtune.features.blocks import Rows, bin_features
from gbmtune.features.families import OPTIONAL, Network
from gbmtune.features.families.base import Learned
from gbmtune.features.families.categories import learn_lookups
from gbmtune.features.families.network import NETWORKS
from gbmtune.features.map import FeatureMap
from gbmtune.features.pilot import TrainingRows
from gbmtune.features.term_scores import hidden_features as hidden_terms
from gbmtune.features.term_scores import with_term_scores
from gbmtune.options import GBMOptions

_MOST_BINNED_BYTES, _FEWEST_BINNED = 2**25, 1  # sets of bins are kept up to this size, and so many whatever their size
MOST_LEARNING_ROWS = 1_000_000  # that features are learned from
_MOST_FEATURE_SETS = 8


class NetworkScores(NamedTuple):
    network: Network
    train: Array  # [outputs, rows]
    valid: Array | None


class Fold:
    """Threads may share it. Whatever is learned is learned when a fit first asks for it, and then cached.

    A fold of very many rows learns only its categories' lookups from them all. It takes its other features and its
    network from `sample`, a fold of some of those rows, and keeps the bins of one fit at a time.

    `monotone` holds the schema's features that are constrained.
    """

    def __init__(self, train: Dataset, valid: Dataset | None = None, sample: Fold | None = None) -> None:
        self.train, self.valid = with_term_scores(train, valid)
        if sample is None and len(train) > MOST_LEARNING_ROWS and not train.schema.history:
            sample = Fold(self.train.take(np.sort(sample_rows(len(train), MOST_LEARNING_ROWS // 2))))
        self._sample = sample
        self._cache: dict[Any, Any] = {}
        self._locks: dict[Any, Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Fold, (self.train, self.valid, self._sample), {"_cache": dict(self._cache)}

    @cached_property
    def background(self) -> Array:
        return background_rows(self.train)

    def binned(
        self, options: GBMOptions | None = None, monotone: frozenset[int] = frozenset(), threads: int = 1
    ) -> tuple[FeatureMap, BinnedData]:
        """The features that the options ask for."""
        counts = tuple((OPTIONAL[name], count) for name in OPTIONAL if (count := getattr(options, name, 0)))
        hidden = hidden_features(self.train.schema, options) | hidden_terms(self.train.schema, options)
        if options and options.leading_columns:
            hidden |= frozenset(self._teacher._rows(options, monotone, threads).leading[options.leading_columns :])

        def basic() -> tuple[FeatureMap, BinnedData]:
            plain, lookups = self._basic(hidden)
            return self._part(plain, lookups, Rows(self.train), threads)

        def derived(family: Any, count: int) -> tuple[FeatureMap, BinnedData]:
            return self._part(
                (), self._teacher._learn(family, count, options, monotone, threads), self._taught, threads
            )

        def make() -> tuple[FeatureMap, BinnedData]:
            parts = [self._cached(("basic", hidden), basic)]
            kept = _MOST_BINNED_BYTES // parts[0][1].train.nbytes
            self._evict("bins", 0 if self._sample else max(_FEWEST_BINNED, kept // 3))
            self._evict("basic", max(2, kept))
            for each in counts:
                make_part = partial(derived, *each)
                parts.append(make_part() if self._sample else self._cached(("part", *each, monotone), make_part))
            self._evict("part", _MOST_FEATURE_SETS)
            self._evict("features", _MOST_FEATURE_SETS)
            parts = [part for part in parts if part[0].inputs] or parts[:1]
            features = FeatureMap(parts[0][0].plain, tuple(each for part, _ in parts for each in part.derived))
            return features, parts[0][1] if len(parts) == 1 else join_bins([binned for _, binned in parts])

        return self._cached(("bins", counts, hidden, monotone if counts else None), make)

    def relative(self, options: GBMOptions) -> tuple[Anchor | None, Fold]:
        """What the trees' target is relative to, if anything, and the fold that holds that target."""
        schema = self.train.schema
        if not (schema.history or schema.offset):
            return None, self

        def make() -> tuple[Anchor, Fold] | None:
            if (anchor := Anchor.learn(self.train, options)) is None:
                return None
            valid, sample = (
                self.valid and anchor.relative(self.valid, options),
                self._sample and self._sample.relative(options)[1],
            )
            return anchor, Fold(anchor.relative(self.train, options), valid, sample)

        link = (options.loss, options.tweedie_power) if options.has_log_link else None
        found = self._cached(("relative", schema.history and options.relative_to, link), make)
        self._evict("relative", _MOST_FEATURE_SETS)
        return found or (None, self)

    def network(self, options: GBMOptions, monotone: frozenset[int], threads: int) -> NetworkScores | None:
        """None where the rows are too few, or no column is of any use."""

        def make() -> NetworkScores | None:
            if self._sample:
                found = self._sample.network(options, monotone, threads)
                learned = [Learned(found.network, found.train)] if found else []
            else:
                learned = Network.learn(self._rows(options, monotone, threads), NETWORKS)
            for network, values in learned:
                assert isinstance(network, Network)
                valid = Rows(self.valid).network_scores(network, None, threads) if self.valid else None
                return NetworkScores(network, self._taught.network_scores(network, values, threads), valid)
            return None

        return self._cached(("network", monotone, options.has_log_link), make)

    def _cached(self, key: tuple[Any, ...], make: Callable[[], Any]) -> Any:
        with self._locks.setdefault(key, Lock()):  # a thread waits only for what it needs itself
            try:
                return self._cache[key]
            except KeyError:
                pass
            self._cache[key] = made = make()
            return made

    def _evict(self, kind: str, kept: int) -> None:
        for key in [key for key in list(self._cache) if key[0] == kind][: -kept or None]:
            self._cache.pop(key, None)

    def _learn(self, family: Any, count: int, options: Any, monotone: frozenset[int], threads: int) -> list[Learned]:
        return self._cached(
            ("features", family, count, monotone), lambda: family.learn(self._rows(options, monotone, threads), count)
        )

    def _rows(self, options: GBMOptions, monotone: frozenset[int], threads: int) -> TrainingRows:
        def make() -> TrainingRows:
            hidden = hidden_features(self.train.schema) | hidden_terms(self.train.schema, None)
            plain, lookups = self._basic(hidden)
            matrix = Rows(self.train).matrix(plain, lookups)
            sources = [*plain, *(each.feature.inputs[0] for each in lookups)]
            return TrainingRows.of(self.train, matrix, sources, monotone | hidden, options.has_log_link, threads)

        return self._cached(("pilot", monotone, options.has_log_link), make)

    @property
    def _teacher(self) -> Fold:
        return self._sample or self

    @cached_property
    def _taught(self) -> Rows:
        """The training rows, as the teacher's features see them."""
        if self._sample is None:
            return Rows(self.train)
        places, known = np.full(len(self.train), -1, np.int32), encoded_rows(self._sample.train)
        places[encoded_rows(self.train).searchsorted(known)] = np.arange(len(known))
        return Rows(self.train, places)

    def _basic(self, hidden: frozenset[int]) -> tuple[tuple[int, ...], list[Learned]]:
        """The plain numbers, and the categories' lookups. Those of many rows take too much memory to keep."""
        learn = partial(learn_lookups, self.train)
        lookups = learn() if self._sample else self._cached(("lookups",), learn)
        plain = tuple(at for at, each in enumerate(self.train.schema.features) if not each.levels and at not in hidden)
        return plain, [each for each in lookups if each.feature.inputs[0] not in hidden]

    def _part(
        self, plain: tuple[int, ...], learned: list[Learned], rows: Rows, threads: int
    ) -> tuple[FeatureMap, BinnedData]:
        features = FeatureMap(plain, tuple(each.feature for each in learned))
        return features, bin_features(plain, learned, rows, self.valid, threads)
