"""A fold: its training and validation rows, and the features and bins that are learned from the training rows."""

from collections.abc import Callable
from functools import cached_property, partial
from threading import Lock
from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset
from gbmtune.engine.binning import BinnedData, bin_data
from gbmtune.features.background import background_rows
from gbmtune.features.families import OPTIONAL, Lookup
from gbmtune.features.families.base import Learned
from gbmtune.features.map import FeatureMap
from gbmtune.features.pilot import TrainingRows
from gbmtune.options import GBMOptions

_MOST_CACHED = 12
_LOOKUPS = 4  # for each category, if there are more than two classes


class Fold:
    """Threads may share it. Each set of derived features is learned when a fit first asks for it, and then cached."""

    def __init__(self, train: Dataset, valid: Dataset | None = None) -> None:
        self.train, self.valid = train, valid
        self._cache: dict[Any, Any] = {}
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Fold, (self.train, self.valid), {"_cache": dict(self._cache)}

    @cached_property
    def background(self) -> Array:
        return background_rows(self.train)

    def binned(
        self, options: GBMOptions | None = None, monotone: frozenset[int] = frozenset(), threads: int = 1
    ) -> tuple[FeatureMap, BinnedData]:
        """The features that the options ask for. None is derived from the `monotone` features of the schema."""
        counts = tuple((name, count) for name in OPTIONAL if (count := getattr(options, name, 0)))
        key = (counts, monotone) if counts else "plain"
        if found := self._cache.get(key):  # without waiting for another thread's search
            return found
        with self._lock:
            return self._cached(key, partial(self._bin, counts, monotone, threads))

    def _cached(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._cache:
            self._cache[key] = make()
            if len(self._cache) > _MOST_CACHED:
                del self._cache[next(iter(self._cache))]
        return self._cache[key]

    def _bin(
        self, counts: tuple[tuple[str, int], ...], monotone: frozenset[int], threads: int
    ) -> tuple[FeatureMap, BinnedData]:
        train, encoded = self.train, self.train.matrix
        plain = tuple(index for index, feature in enumerate(train.schema.features) if not feature.levels)

        def mapped(learned: list[Learned]) -> tuple[FeatureMap, Array]:
            features = FeatureMap(plain, tuple(each.feature for each in learned))
            return features, features.apply(encoded, [each.values for each in learned])

        no_features = TrainingRows(train, np.empty((len(train), 0)), [], monotone)
        learned = list(self._cached("categories", partial(Lookup.learn, no_features, _LOOKUPS)))
        features, matrix = mapped(learned)
        rows = TrainingRows(train, matrix, [inputs[0] for inputs in features.inputs], monotone, threads)
        for name, count in counts:
            learned += self._cached((name, count, monotone), partial(OPTIONAL[name].learn, rows, count))
        if len(learned) > len(features.derived):
            features, matrix = mapped(learned)
        return features, bin_data(matrix, features.apply(self.valid.matrix) if self.valid else None, threads)
