"""Features of many rows, worked out a block at a time, so that no float matrix of them all is ever held."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset
from gbmtune.engine.binning import BinnedData, bin_data, edge_rows, learn_edges
from gbmtune.engine.threads import over_ranges
from gbmtune.features.families import DerivedFeature, Network
from gbmtune.features.families.base import Learned
from gbmtune.features.map import FeatureMap

_NETWORK_ROWS = 16_384


@dataclass(frozen=True)
class Rows:
    """Rows to make features for. One that a feature learned from gets the value that does not know its own target."""

    data: Dataset
    places: Array | None = None  # each row's index among those that were learned from, or -1; None if they are these

    def matrix(self, plain: tuple[int, ...], learned: Sequence[Learned], rows: Array | slice = slice(None)) -> Array:
        matrix = self._encoded(rows)
        values = [self._values(each.feature, each.values, rows, matrix) for each in learned]
        return FeatureMap(plain, tuple(each.feature for each in learned)).apply(matrix, values)

    def network_scores(self, network: Network, known: Array | None, threads: int) -> Array:
        if known is not None and self.places is None:
            return known
        scores = np.empty((len(network.prior), len(self.data)))

        def fill(start: int, stop: int) -> None:
            matrix = self._encoded(slice(start, stop))
            scores[:, start:stop] = network.compute(*(matrix[:, index] for index in network.inputs))

        over_ranges(fill, len(self.data), _NETWORK_ROWS, threads)
        if known is not None and self.places is not None:
            scores[:, self.places >= 0] = known[:, self.places[self.places >= 0]]
        return scores

    def _encoded(self, rows: Array | slice) -> Array:
        data = self.data
        return (
            data.encoded[rows]
            if data.rows is None
            else data.take(np.arange(*rows.indices(len(data))) if isinstance(rows, slice) else rows).matrix
        )

    def _values(self, feature: DerivedFeature, known: Array | None, rows: Array | slice, matrix: Array) -> Array | None:
        if known is None or self.places is None:
            return None if known is None else known[rows]
        places = self.places[rows]
        return np.where(places < 0, feature.compute(*(matrix[:, index] for index in feature.inputs)), known[places])


def bin_features(
    plain: tuple[int, ...], learned: Sequence[Learned], train: Rows, valid: Dataset | None, threads: int
) -> BinnedData:
    sample, count = edge_rows(len(train.data)), len(train.data)
    fresh, others = [Learned(each.feature) for each in learned], Rows(valid or train.data.take(np.arange(0)))
    is_ready = train.data.rows is None and not learned and len(plain) == train.data.encoded.shape[1]
    if is_ready or (isinstance(sample, slice) and len(others.data) <= count):
        return bin_data(train.matrix(plain, learned), others.matrix(plain, fresh) if valid else None, threads)
    edges, probes = learn_edges(train.matrix(plain, learned, sample), threads)
    return BinnedData(
        edges,
        probes,
        count,
        edges.apply_to_blocks(lambda *ends: train.matrix(plain, learned, slice(*ends)), count, threads),
        edges.apply_to_blocks(lambda *ends: others.matrix(plain, fresh, slice(*ends)), len(others.data), threads),
    )
