"""The feature families. A new one is a file here, a line below, and the field of GBMOptions that turns it on."""

from gbmtune.features.families.base import DerivedFeature
from gbmtune.features.families.categories import Lookup
from gbmtune.features.families.crosses import Cross
from gbmtune.features.families.grids import Grid
from gbmtune.features.families.network import Network
from gbmtune.features.families.pairs import Pair

# By the option that says how many features of the family to add. Categories always get their lookups.
OPTIONAL: dict[str, type[DerivedFeature]] = {
    "pair_features": Pair,
    "grid_features": Grid,
    "cross_features": Cross,
}
_OTHERS: list[type[DerivedFeature]] = [Lookup, Network]
# By the name under which a model file stores them.
FAMILIES = {family.__name__: family for family in [*OPTIONAL.values(), *_OTHERS]}
