"""A column of few distinct texts as a code for each row, so that each text is looked at once."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import polars as pl


@dataclass(frozen=True, eq=False)
class Coded:
    """Plain arrays and lists: on a small table, each polars call costs more than the work that it does."""

    name: str
    codes: np.ndarray  # positions in `texts`; -1 is missing
    texts: list[str]
    ordered: bool = False  # the texts run from low to high

    @staticmethod
    def from_text(text: pl.Series, distinct: pl.Series | None = None) -> Coded:
        """From a String or Enum column. `distinct` is its values without null, where the caller has them."""
        if not isinstance(dtype := text.dtype, pl.Enum):
            dtype = pl.Enum(text.unique().drop_nulls() if distinct is None else distinct)
            text = text.cast(dtype)
        codes = text.to_physical().cast(pl.Int32)
        codes = codes.fill_null(-1) if codes.has_nulls() else codes
        return Coded(text.name, codes.to_numpy(), dtype.categories.to_list())

    def __len__(self) -> int:
        return len(self.codes)

    def filter(self, keep: pl.Series) -> Coded:
        return Coded(self.name, self.codes[keep.to_numpy()], self.texts, self.ordered)

    def to_enum(self) -> pl.Series:
        return _texts_then_null(tuple(self.texts)).gather(pl.Series(self.codes)).alias(self.name)

    @cached_property
    def spellings(self) -> dict[str, int]:
        """Rows for each text exactly as it is written; missing values count as empty text."""
        missing, *filled = np.bincount(np.add(self.codes, 1, dtype=np.intp), minlength=1).tolist()
        counts = Counter[str]()
        for text, rows in [*zip(self.texts, filled, strict=False), ("", missing)]:
            counts[text] += rows
        return +counts  # without the texts that no row has


Values = pl.Series | Coded


def uncoded(values: Values) -> pl.Series:
    return values.to_enum() if isinstance(values, Coded) else values


def as_frame(columns: Iterable[Values]) -> pl.DataFrame:
    return pl.DataFrame([uncoded(values) for values in columns])


@lru_cache(maxsize=256)
def _texts_then_null(texts: tuple[str, ...]) -> pl.Series:
    return pl.Series([*texts, None], dtype=pl.Enum(list(dict.fromkeys(texts))))
