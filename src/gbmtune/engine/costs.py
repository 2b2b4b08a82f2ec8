"""What the steps of a fit cost, in about nanoseconds of one core. A fit counts its work by these, and plans by them."""

import math

import numpy as np

from gbmtune.engine.binning import BinnedData
from gbmtune.engine.kernels.layout import BIN_SIZE, GROUP, PANEL, Costs
from gbmtune.engine.kernels.random_cuts import MOST_ROWS
from gbmtune.engine.kernels.small_nodes import BINS_PER_RANK

_CACHED_BYTES = 2**19  # about what a core's cache holds


def node_costs(data: BinnedData, drawn: int, random_thresholds: bool, wide: bool, workers: int = 1) -> Costs:
    """With `drawn` features for each node. Only `few_rows` depends on the workers, and it never changes a tree."""
    features, bins, width = len(data.train), int(data.group_bins.sum()), 2 if wide else 1
    beyond_cache = float(np.clip(bins * BIN_SIZE * 4 * width / _CACHED_BYTES, 1, 24))  # it must come from memory
    kept_row = 1.0 + 0.27 * width**0.6 * (features - data.spared_cells / data.rows)
    kept_node = (1.6 if random_thresholds else 2.5) * bins * width * beyond_cache**0.3
    # Workers divide a small node by features, so each reads all its rows.
    small_row = 1.2 * workers + 0.03 * max(features, 16 * workers)
    if random_thresholds:
        panels = workers * math.ceil(drawn / PANEL / workers)
        small_row, small_node = small_row + (1.5 + 1.3 * width) * panels, 200.0 + 250 * panels + 2 * drawn
    else:
        small_row += 0.27 * width**0.6 * drawn
        small_node = 200.0 + 2.5 * width * bins * math.ceil(drawn / GROUP) / len(data.group_bins)
    # Only the smaller of two siblings adds up its rows for a kept histogram: about a third of their rows.
    even = (kept_node - small_node) / max(0.1, small_row - kept_row / 3)
    few_rows = max(even, data.group_bins.mean() / BINS_PER_RANK * beyond_cache)
    return Costs(int(min(few_rows, MOST_ROWS, data.rows)), kept_row, kept_node, small_row, small_node)
