"""A fold: its training and validation rows, and the features and bins that are learned from the training rows."""

from collections.abc import Callable
from functools import cached_property
from threading import Lock
from typing import Any, NamedTuple

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset
from gbmtune.engine.binning import BinnedData, bin_data
from gbmtune.features.anchor import Anchor, hidden_features
from gbmtune.features.background import background_rows
from gbmtune.features.families import OPTIONAL, Network
from gbmtune.features.families.base import Learned
from gbmtune.features.families.categories import learn_lookups
from gbmtune.features.families.network import NETWORKS
from gbmtune.features.map import FeatureMap
from gbmtune.features.pilot import TrainingRows
from gbmtune.features.term_scores import hidden_features as hidden_terms
from gbmtune.features.term_scores import with_term_scores
from gbmtune.options import GBMOptions

_MOST_BINNED_BYTES, _FEWEST_BINNED = 2**26, 3  # sets of bins are kept up to this size, and so many whatever their size
_MOST_FEATURE_SETS = 8


class NetworkScores(NamedTuple):
    network: Network
    train: Array  # [outputs, rows]
    valid: Array | None


class Fold:
    """Threads may share it. Whatever is learned is learned when a fit first asks for it, and then cached.

    `monotone` holds the schema's features that are constrained.
    """

    def __init__(self, train: Dataset, valid: Dataset | None = None) -> None:
        self.train, self.valid = with_term_scores(train, valid)
        self._cache: dict[Any, Any] = {}
        self._locks: dict[Any, Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Fold, (self.train, self.valid), {"_cache": dict(self._cache)}

    @cached_property
    def background(self) -> Array:
        return background_rows(self.train)

    def binned(
        self, options: GBMOptions | None = None, monotone: frozenset[int] = frozenset(), threads: int = 1
    ) -> tuple[FeatureMap, BinnedData]:
        """The features that the options ask for."""
        counts = tuple((OPTIONAL[name], count) for name in OPTIONAL if (count := getattr(options, name, 0)))
        hidden = hidden_features(self.train.schema, options) | hidden_terms(self.train.schema, options)

        def make() -> tuple[FeatureMap, BinnedData]:
            learned = [
                each for family, count in counts for each in self._learn(family, count, options, monotone, threads)
            ]
            features, matrix = self._mapped(learned, hidden)
            binned = bin_data(matrix, features.apply(self.valid.matrix) if self.valid else None, threads)
            self._evict("bins", max(_FEWEST_BINNED, _MOST_BINNED_BYTES // (3 * binned.train.nbytes)))
            self._evict("features", _MOST_FEATURE_SETS)
            return features, binned

        return self._cached(("bins", counts, hidden, monotone if counts else None), make)

    def relative(self, options: GBMOptions) -> tuple[Anchor | None, "Fold"]:
        """What the trees' target is relative to, if anything, and the fold that holds that target."""
        schema = self.train.schema
        if not (schema.history or schema.offset):
            return None, self

        def make() -> tuple[Anchor, Fold] | None:
            if (anchor := Anchor.learn(self.train, options)) is None:
                return None
            return anchor, Fold(*(anchor.relative(data, options) for data in (self.train, self.valid) if data))

        link = (options.loss, options.tweedie_power) if options.has_log_link else None
        found = self._cached(("relative", schema.history and options.relative_to, link), make)
        self._evict("relative", _MOST_FEATURE_SETS)
        return found or (None, self)

    def network(self, options: GBMOptions, monotone: frozenset[int], threads: int) -> NetworkScores | None:
        """None where the rows are too few, or no column is of any use."""

        def make() -> NetworkScores | None:
            for network, values in Network.learn(self._rows(options, monotone, threads), NETWORKS):
                assert isinstance(network, Network) and values is not None
                valid = (
                    network.compute(*map(self.valid.column, network.inputs), threads=threads) if self.valid else None
                )
                return NetworkScores(network, values, valid)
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
        for key in [key for key in list(self._cache) if key[0] == kind][:-kept]:
            self._cache.pop(key, None)

    def _learn(self, family: Any, count: int, options: Any, monotone: frozenset[int], threads: int) -> list[Learned]:
        return self._cached(
            ("features", family, count, monotone), lambda: family.learn(self._rows(options, monotone, threads), count)
        )

    def _rows(self, options: GBMOptions, monotone: frozenset[int], threads: int) -> TrainingRows:
        def make() -> TrainingRows:
            features, matrix = self._mapped([], hidden := hidden_features(self.train.schema))
            sources = [inputs[0] for inputs in features.inputs]
            return TrainingRows.of(self.train, matrix, sources, monotone | hidden, options.has_log_link, threads)

        return self._cached(("pilot", monotone, options.has_log_link), make)

    def _mapped(self, learned: list[Learned], hidden: frozenset[int]) -> tuple[FeatureMap, Array]:
        """The plain numbers, the categories' lookups and these features, with their values on the training rows."""
        learned = [*self._cached(("lookups",), lambda: learn_lookups(self.train)), *learned]
        plain = tuple(at for at, each in enumerate(self.train.schema.features) if not each.levels and at not in hidden)
        features = FeatureMap(plain, tuple(each.feature for each in learned))
        return features, features.apply(self.train.matrix, [each.values for each in learned])
