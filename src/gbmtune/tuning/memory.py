"""How much more memory a study will take at its peak, once its table is read.

The numbers are bytes, fitted to what `python -m experiments.benchmark large` measures.
"""

from gbmtune.config.settings import Config
from gbmtune.data.dataset import Dataset
from gbmtune.features.fold import MOST_LEARNING_ROWS

_LIBRARIES = 3e8  # MLflow, matplotlib and the compiled kernels
_HISTOGRAM = 256 * 16  # of one feature


def peak_bytes(config: Config, table: Dataset, fold_rows: list[int], is_sampled: bool, threads: int) -> float:
    every = config.extreme_options()[: config.trials if config.trials <= len(config.starts) else None]
    features, classes = len(table.schema.features), len(table.target.labels)
    outputs, categories = classes if classes > 2 else 1, sum(bool(each.levels) for each in table.schema.features)
    stored = max(options.cross_features + options.grid_features for options in every)  # their values are kept
    derived = stored + max(options.pair_features for options in every)
    tokens = 3 * min(features, 64) * any(options.network_share for options in every)

    def kept(rows: int) -> float:
        """What a fold caches: bins, and the values of the features that it has learned."""
        return rows * (2 * (features + derived) + 16 * outputs) + min(rows, MOST_LEARNING_ROWS) * 8 * (
            stored + categories
        )

    def passing(rows: int, learns: bool = True) -> float:
        """What one fit holds for a while: to learn and bin features, or to grow trees."""
        learning = min(rows, MOST_LEARNING_ROWS) * 8 * max(2 * features, derived, tokens) * learns
        histograms = _HISTOGRAM * features * min(256, rows // 100, 2**27 // (_HISTOGRAM * max(1, features)) + 16)
        return max(learning, rows * (features + derived + 20 + 16 * outputs) + histograms)

    search = sum(map(kept, fold_rows)) + min(threads, config.trials, config.search.lag) * passing(max(fold_rows))
    if is_sampled:
        final = len(table) * (2 * features + derived + 16 * outputs) + passing(len(table), learns=False)
    else:
        final = config.final.refit * (2 * kept(len(table)) + min(threads, 2) * passing(len(table)))
    return _LIBRARIES + max(search, sum(map(kept, fold_rows)) + final)
