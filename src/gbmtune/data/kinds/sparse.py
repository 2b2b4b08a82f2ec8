"""All the columns of a wide sparse matrix as one: see io/sparse.py."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.columns import Detected, RawColumn
from gbmtune.data.io.sparse import ENTRIES, FRAME_NAME, entries_matrix, is_mostly_nothing, is_sparse_matrix, key_of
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
    keys: tuple[int, ...] = ()  # of a frame's columns; a matrix has its width in the name

    @classmethod
    def detect(cls, raw: RawColumn) -> Detected | None:
        return Detected(cls(raw.values.name), raw.values) if raw.values.dtype == ENTRIES else None

    def parse(self, values: Values, reading: ReadState) -> Values:
        if uncoded(values).dtype != ENTRIES:
            raise InputError(f"The model was trained on {self.name}, so it needs sparse rows like those.")
        return values

    def why_useless(self, parsed: Values) -> str:
        return ""

    def fitted(self, parsed: Values) -> Self:
        if self.name != FRAME_NAME:
            return self
        return replace(self, keys=tuple(np.unique(entries_matrix(uncoded(parsed), self.left_out).indices).tolist()))

    def check(self, source: Any) -> None:
        """A column that is absent would otherwise count as all zeros."""
        if is_sparse_matrix(source) and self.name != FRAME_NAME and not self.name.startswith(f"{source.shape[-1]:,} "):
            raise InputError(f"The rows have {source.shape[-1]:,} columns, but the model takes {self.name}.")
        if self.keys and hasattr(source, "iloc") and source.ndim == 2:
            given = (key_of(str(name)) for name, dtype in source.dtypes.items() if is_mostly_nothing(dtype))
            if absent := set(self.keys).difference(given):
                raise InputError(f"{len(absent):,} of the model's sparse columns are absent from the frame, or dense.")

    def encode(self, parsed: Values) -> list[Array]:
        return [entries_matrix(uncoded(parsed), self.left_out, self.keys).count_nonzero(axis=1)]

    def terms(self, parsed: Values) -> tuple[Terms, ...]:
        return (Terms(entries_matrix(uncoded(parsed), self.left_out, self.keys)),)

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        return (f"{self.name} (nonzero)", *self.slot_names)
