"""Predictions as named columns: what `gbmtune predict` writes and a served classifier answers."""

from typing import Any

import numpy as np
import polars as pl

from gbmtune.metrics import decide
from gbmtune.model import Model


def prediction_names(model: Model) -> list[str]:
    return ["prediction", *(f"probability_{label}" for label in model.target.spellings)]


def predictions(model: Model, rows: Any, threads: int | None = None, as_text: bool = False) -> pl.DataFrame:
    """`as_text` spells labels as the training file did."""
    target = model.target
    if target.labels:
        chances = model.predict_proba(rows, threads)
        labels = pl.Series(target.spellings if as_text else target.labels)
        columns = [labels.gather(decide(chances, target.positive, model.threshold)), *chances.T]
    else:
        columns = [model.predict(rows, threads)]
    return pl.DataFrame(dict(zip(prediction_names(model), columns, strict=True)))


def explanations(model: Model, rows: Any, threads: int | None = None) -> pl.DataFrame:
    """Shapley values with one row for each input row: of several classes, those of the predicted one."""
    matrix = model.schema.encode(rows)
    values, base = model.shapley_values(matrix, threads)
    chosen = model.raw_scores(matrix, threads).argmax(axis=0) if len(base) > 1 else np.zeros(len(matrix), int)
    by_row = values[chosen, :, np.arange(len(matrix))]
    named = {f"shap_{column.name}": by_row[:, at] for at, column in enumerate(model.schema.columns)}
    return pl.DataFrame(named | {"base_value": base[chosen]})
