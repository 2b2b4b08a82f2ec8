"""Predictions as named columns: what `gbmtune predict` writes and a served classifier answers."""

import numpy as np
import polars as pl

from gbmtune.model.metrics import predicted_classes
from gbmtune.model.model import Model

_EXPLAINED_VALUES = 4_000_000  # at once: every class has a value for each row and column


def prediction_names(model: Model) -> list[str]:
    return ["prediction", *(f"probability_{label}" for label in model.target.spellings)]


def predictions(
    model: Model,
    matrix: np.ndarray,
    threads: int | None = None,
    *,
    as_text: bool = False,
    coverage: float | None = None,
    explain: bool = False,
) -> pl.DataFrame:
    """One row for each of the encoded ones. `as_text` spells labels as the training file did."""
    target, predicted = model.target, model.link(model.raw_scores(matrix, threads))
    columns: list[np.ndarray | pl.Series] = [predicted]
    if target.labels:
        labels = pl.Series(target.spellings if as_text else target.labels)
        columns = [labels.gather(predicted_classes(predicted, target.positive, model.threshold)), *predicted.T]
    table = pl.DataFrame(dict(zip(prediction_names(model), columns, strict=True)))
    if coverage is not None:
        table = table.hstack(model.bounds(matrix, predicted, coverage, threads))
    return table.hstack(_explanations(model, matrix, threads)) if explain else table


def _explanations(model: Model, matrix: np.ndarray, threads: int | None) -> pl.DataFrame:
    """Shapley values and their base. They explain the positive one of two classes, or the predicted one of more."""
    names = [*(f"shap_{name}" for name in model.schema.credited), "base_value"]
    table, step = np.empty((len(matrix), len(names))), _EXPLAINED_VALUES // (len(names) * model.loss.outputs) + 1
    for start in range(0, len(matrix), step):
        part = matrix[start : start + step]
        credits, base = model.shapley_values(part, threads)
        chosen = model.raw_scores(part, threads).argmax(axis=0)
        table[start : start + step] = np.column_stack([credits[chosen, :, np.arange(len(part))], base[chosen]])
    values = pl.DataFrame(table, schema=names, orient="row")
    if (positive := model.target.positive) is None:
        return values
    return values.with_columns(explained_class=pl.lit(model.target.spellings[positive]))
