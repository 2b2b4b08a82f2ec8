"""For each family of derived features, what its `fill` does."""

from functools import cache

import numpy as np

from gbmtune.engine.kernels.features import MULTIPLIERS, ROUNDED_BELOW
from gbmtune.errors import InputError
from gbmtune.features.families import Cross, DerivedFeature, Grid, Lookup, Network, Pair
from gbmtune.model.onnx.graph import Tensor, constant, look_up, take, where
from gbmtune.model.onnx.network import network_values
from gbmtune.model.onnx.trees import search_sorted


class Features:
    """The features over a schema's. One that several members share enters the graph once."""

    def __init__(self, encoded: list[Tensor]) -> None:
        self._encoded, self._known = encoded, dict[bytes, Tensor]()
        self._bits = cache(_bits)

    def of(self, feature: DerivedFeature) -> Tensor:
        if feature.identity not in self._known:
            self._known[feature.identity] = self._computed(feature, [self._encoded[at] for at in feature.inputs])
        return self._known[feature.identity]

    def _computed(self, feature: DerivedFeature, columns: list[Tensor]) -> Tensor:
        match feature:
            case Lookup():
                return take(np.append(feature.values, np.nan), where(columns[0].isnan(), -1, columns[0]))
            case Pair():
                second = columns[1] * feature.factor
                if feature.operation == "divide":  # runtimes optimise away the + 0.0 that would turn -0.0 into 0
                    return columns[0] / where(second.equals(0), 0, second)
                return columns[0] + second if feature.operation == "add" else columns[0] * second
            case Grid():
                cells = constant(0, np.int64)
                for side, column in zip(feature.edges, columns, strict=True):
                    cells = cells * (len(side) + 2) + search_sorted(side, column) + column.isnan().astype(np.int64)
                return look_up(feature.cells, feature.values, cells, 0)
            case Cross():
                hashes = constant(0, np.uint64)
                for column in columns:
                    hashes ^= self._bits(column)
                    for multiplier in MULTIPLIERS:
                        hashes = (hashes ^ (hashes >> 31)) * multiplier
                return look_up(feature.cells, feature.values, (hashes >> 32).astype(np.int64), 0)
            case Network():
                return network_values(feature, columns)
        raise InputError(f"ONNX cannot express this model's {type(feature).__name__} features.")


_POWERS = constant(2.0 ** np.arange(-1022, 1024))


def _bits(values: Tensor) -> Tensor:
    """The bits that a cross hashes for each value. They are worked out, as few runtimes can reinterpret a double."""
    values = where(abs(values) < ROUNDED_BELOW, values.astype(np.float32).astype(float), values)
    is_zero, is_infinite = values.equals(0), abs(values).equals(np.inf)
    size = where(is_zero.then("Or", is_infinite).then("Or", values.isnan()), 1, abs(values))
    nearest = (size.then("Log") / np.log(2)).then("Round").then("Min", 1023).astype(np.int64) + 1022
    place = nearest - (size < take(_POWERS, nearest)).astype(np.int64)
    bits = place * 2**52 + (size / take(_POWERS, place) * 2**52).astype(np.int64)  # the leading 1 joins the exponent
    for is_special, special in ((is_zero, 0.0), (is_infinite, np.inf), (values.isnan(), np.nan)):
        bits = where(is_special, np.float64(special).view(np.int64), bits)
    return bits.astype(np.uint64) + (values < 0).astype(np.uint64) * 2**63
