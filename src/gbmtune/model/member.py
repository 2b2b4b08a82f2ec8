"""One forest of a model, with the features that it reads."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.forest import Forest
from gbmtune.features.map import FeatureMap
from gbmtune.model.file import forest_from_dict, forest_to_dict
from gbmtune.options import GBMOptions


@dataclass(frozen=True)
class Member:
    options: GBMOptions
    features: FeatureMap
    forest: Forest
    weight: float = 1.0  # in the blend
    background: Array | None = None  # [rows, `inputs`], where TreeSHAP cannot explain the member: see shapley.py

    @cached_property
    def inputs(self) -> list[int]:
        """The schema's features that the member reads."""
        return sorted({index for inputs in self.features.inputs for index in inputs})

    def raw(self, matrix: Array, threads: int = 1) -> Array:
        raw = self.forest.raw(self.features.apply(matrix), threads)
        return raw if self.weight == 1 else raw * self.weight

    def pruned(self) -> "Member":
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
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any], columns: int) -> "Member":
        options = {name: dict(value) if isinstance(value, list) else value for name, value in stored["options"].items()}
        features = FeatureMap.from_dict(stored["features"], columns)
        forest = forest_from_dict(stored["forest"], len(features.inputs))
        member = cls(GBMOptions().updated(options), features, forest, float(stored["weight"]), stored.get("background"))
        if member.background is not None and member.background[0].shape != (len(member.inputs),):
            raise ValueError("the background rows do not match the features")
        return member
