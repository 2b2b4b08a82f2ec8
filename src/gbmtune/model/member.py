"""One forest of a model, with the features that it reads."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.forest import Forest
from gbmtune.features.anchor import Anchor
from gbmtune.features.background import BACKGROUND_ROWS
from gbmtune.features.families import Network
from gbmtune.features.map import FeatureMap, feature_from_dict
from gbmtune.model.file import forest_from_dict, forest_to_dict
from gbmtune.options import GBMOptions


@dataclass(frozen=True)
class Member:
    options: GBMOptions
    features: FeatureMap
    forest: Forest
    weight: float = 1.0  # in the blend
    background: Array | None = None  # [rows, `inputs`], where TreeSHAP cannot explain the member: see shapley.py
    network: Network | None = None  # the forest starts from its scores
    anchor: Anchor | None = None  # the forest and the network give the target relative to it

    @cached_property
    def inputs(self) -> list[int]:
        """The schema's features that the member reads."""
        groups = [*self.features.inputs, *(each.inputs for each in (self.network, self.anchor) if each)]
        return sorted({index for inputs in groups for index in inputs})

    def gain_shares(self, count: int) -> Array:
        """For each of the schema's features, its share of the gain. A derived feature's inputs share alike."""
        inputs, shares = self.features.inputs, np.zeros(count)
        gains = self.forest.gains(len(inputs))
        for source in np.flatnonzero(gains):
            shares[list(inputs[source])] += gains[source] / len(inputs[source])
        shares /= shares.sum() or 1
        if self.network:  # the trees only fit what it leaves
            shares *= 1 - self.options.network_share
            shares[list(self.network.inputs)] += self.options.network_share * self.network.gain_shares
        return shares

    def pruned(self) -> Member:
        """Without the features that the forest does not read. An array that needs no derived ones is not copied."""
        if not self.features.derived:
            return self
        edges = self.forest.edges
        used = np.sort(edges.sources)
        forest = replace(self.forest, edges=replace(edges, sources=used.searchsorted(edges.sources)))
        return replace(self, features=self.features.only(used.tolist()), forest=forest)

    def to_dict(self) -> dict[str, Any]:
        # JSON's keys are text, and these mappings' keys need not be.
        options = {
            name: [*value.items()] if isinstance(value, dict) else value for name, value in vars(self.options).items()
        }
        return {
            "options": options,
            "features": self.features.to_dict(),
            "forest": forest_to_dict(self.forest),
            "weight": self.weight,
            "background": self.background,
            "network": self.network and self.network.to_dict(),
            "anchor": self.anchor and self.anchor.to_dict(),
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any], columns: int) -> Member:
        options = {name: dict(value) if isinstance(value, list) else value for name, value in stored["options"].items()}
        features = FeatureMap.from_dict(stored["features"], columns)
        forest = forest_from_dict(stored["forest"], len(features.inputs))
        network: Any = stored.get("network") and feature_from_dict(stored["network"], columns)
        weight, background = float(stored["weight"]), stored.get("background")
        anchor: Any = stored.get("anchor") and Anchor.from_dict(stored["anchor"], columns)
        member = cls(GBMOptions().updated(options), features, forest, weight, background, network, anchor)
        if network and network.prior.shape != forest.start.shape:
            raise ValueError("the network does not match the trees")
        if member.background is not None and member.background.shape != (BACKGROUND_ROWS, len(member.inputs)):
            raise ValueError("the background rows do not match the features")
        return member
