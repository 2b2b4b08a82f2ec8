"""A column that is left out. It has no features, so prediction does not need it."""

from dataclasses import dataclass

from gbmtune.data.columns import Column, Detected, RawColumn, is_flat


@dataclass(frozen=True)
class Ignored(Column):
    kind = "ignore"
    feature_names = ()
    reason: str = "as asked"

    @classmethod
    def detect(cls, raw: RawColumn) -> Detected | None:
        return None if is_flat(raw.values) else Detected(cls(raw.values.name, "not one plain value a row"), raw.values)
