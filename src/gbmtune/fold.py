"""Training and validation rows, turned into the engine's features and binned once for any number of fits."""

from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import Any

from gbmtune.data.dataset import Dataset
from gbmtune.engine.binning import BinnedData, bin_data
from gbmtune.feature_search import best_grids, best_pairs
from gbmtune.features import FeatureMap
from gbmtune.level_means import category_features

_MOST_KEPT = 12


class Fold:
    """Threads may share it. Each set of derived features is learned when a fit first asks for it."""

    def __init__(self, train: Dataset, valid: Dataset | None) -> None:
        self.train, self.valid = train, valid
        self._kept: dict[Any, Any] = {}
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Fold, (self.train, self.valid), {"_kept": dict(self._kept)}

    def binned(
        self, pairs: int = 0, grids: int = 0, fixed: frozenset[int] = frozenset(), threads: int = 1
    ) -> tuple[FeatureMap, BinnedData]:
        """No feature is derived from the `fixed` ones, so that monotone constraints on them hold."""
        key = (pairs, grids, fixed) if pairs or grids else "plain"
        if found := self._kept.get(key):  # without waiting for another thread's search
            return found
        with self._lock:
            return self._once(key, partial(self._bin, pairs, grids, fixed, threads))

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._kept:
            self._kept[key] = make()
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
        return self._kept[key]

    def _bin(self, pairs: int, grids: int, fixed: frozenset[int], threads: int) -> tuple[FeatureMap, BinnedData]:
        train = self.train
        plain = tuple(index for index, feature in enumerate(train.schema.features) if not feature.levels)

        def with_derived(derived: list[Any]) -> tuple[FeatureMap, Any]:
            features = FeatureMap(plain, tuple(feature for feature, _ in derived))
            return features, features.apply(train.matrix, [values for _, values in derived])

        derived = list(self._once("categories", partial(category_features, train)))
        features, matrix = with_derived(derived)
        for search, count in ((best_pairs, pairs), (best_grids, grids)):
            if count:
                find = partial(search, train, features, matrix, count, fixed, threads)
                derived += self._once((search.__name__, count, fixed), find)
        if len(derived) > len(features.derived):
            features, matrix = with_derived(derived)
        return features, bin_data(matrix, features.apply(self.valid.matrix) if self.valid else None, threads)
