"""All the columns of a wide sparse matrix as one: see io/sparse.py."""

from dataclasses import dataclass
from functools import cached_property

from gbmtune.arrays import Array
from gbmtune.data.columns import Detected, RawColumn
from gbmtune.data.io.sparse import ENTRIES, entries_matrix
from gbmtune.data.kinds.scored import Scored
from gbmtune.data.parse.coded import Values, uncoded
from gbmtune.data.read_options import ReadState
from gbmtune.data.terms import Terms
from gbmtune.errors import InputError


@dataclass(frozen=True)
class Sparse(Scored):
    kind = "sparse"
    bags = ("linear",)
    telling_terms = 128
    left_out: tuple[int, ...] = ()  # the keys of columns that are no inputs, such as the target

    @classmethod
    def detect(cls, raw: RawColumn) -> Detected | None:
        return Detected(cls(raw.values.name), raw.values) if raw.values.dtype == ENTRIES else None

    def parse(self, values: Values, reading: ReadState) -> Values:
        if uncoded(values).dtype != ENTRIES:
            raise InputError(f"The model was trained on {self.name}, so it needs sparse rows like those.")
        return values

    def why_useless(self, parsed: Values) -> str:
        return ""

    def encode(self, parsed: Values) -> list[Array]:
        return [entries_matrix(uncoded(parsed), self.left_out).count_nonzero(axis=1)]

    def terms(self, parsed: Values) -> tuple[Terms, ...]:
        return (Terms(entries_matrix(uncoded(parsed), self.left_out)),)

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        return (f"{self.name} (nonzero)", *self.slot_names)
