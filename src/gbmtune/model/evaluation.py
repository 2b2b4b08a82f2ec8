"""A model's scores on newly labelled rows, and the columns that have drifted since it was trained."""

from dataclasses import dataclass

import polars as pl

from gbmtune.data.dataset import Dataset
from gbmtune.data.distributions import Distributions
from gbmtune.formatting import number, printable

_MOST_SHOWN = 20  # drifted columns


@dataclass(frozen=True, repr=False)
class Evaluation:
    rows: int  # those with a target and a weight above 0
    scores: dict[str, float]  # on those rows, with the model's metric first
    test_scores: dict[str, float]
    validation_scores: dict[str, float]
    drift: pl.DataFrame | None  # None for a model that holds no distributions to compare with

    def __repr__(self) -> str:
        name, earlier = ("Test", self.test_scores) if self.test_scores else ("Validation", self.validation_scores)
        table = [["Metric", f"{self.rows:,} new rows", name if earlier else ""]]
        table += [[metric, number(score), number(earlier.get(metric, ""))] for metric, score in self.scores.items()]
        return "\n".join([*_aligned(*table), "", *self._drift_lines()])

    def _drift_lines(self) -> list[str]:
        if self.drift is None:
            return ["Drift is not checked: this is a trial's model, or one from before gbmtune 0.3."]
        if self.drift.is_empty():
            return ["No column has drifted."]
        rows = [
            [printable(column, 40), f"{importance:.1%}", f"{psi:.2f}", f"{missing:.0%} (was {before:.0%})"]
            for column, importance, psi, missing, before in self.drift.head(_MOST_SHOWN).rows()
        ]
        more = [f"and {len(self.drift) - len(rows):,} more"] if len(self.drift) > len(rows) else []
        return [*_aligned(["Drifted column", "Importance", "PSI", "Missing or unseen"], *rows), *more]


def drifted_columns(trained: Distributions, data: Dataset, importances: dict[str, float]) -> pl.DataFrame:
    """The most important first."""
    names = [column.name for column in data.schema.inputs]
    table = pl.DataFrame({"column": names, "importance": [importances[name] for name in names]})
    table = table.hstack(trained.shifts(data)).filter("drifted").drop("drifted")
    return table.sort("importance", "psi", descending=True)


def _aligned(*rows: list[str]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
