"""The table of a study: read, decided on and checked once, before any split."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from gbmtune.data.coded import as_frame
from gbmtune.data.columns import Column
from gbmtune.data.dataset import check_weights
from gbmtune.data.doubts import doubts
from gbmtune.data.read import filled_columns
from gbmtune.data.reading import Reading, ReadOptions
from gbmtune.data.roles import Roles
from gbmtune.data.schema import Schema
from gbmtune.data.settle import named_columns, settle
from gbmtune.data.splits import time_ranks


@dataclass(frozen=True)
class StudyTable:
    table: pl.DataFrame  # the rows that have a target, with their inputs parsed
    roles: Roles  # settled: pass these with any part of the table
    decisions: tuple[str, ...]  # for the user: what the target and the columns were taken for
    warnings: tuple[str, ...]  # for the user: rows and values that were not used, and doubts about the job
    fingerprint: str  # of the names, kinds and values in use, whatever file or library held them

    @property
    def notes(self) -> list[str]:
        return [*self.decisions, *self.warnings]


def load_labelled(source: Any, roles: Roles, read_options: ReadOptions | None = None) -> StudyTable:
    reading, task_was_given = Reading(read_options or ReadOptions()), roles.task is not None
    columns, roles, y = settle(filled_columns(source, reading, named_columns(roles)), roles, reading)
    table = as_frame(columns.values())
    assert roles.settled is not None
    if unlabelled := np.count_nonzero(np.isnan(y)):
        reading.notes.append(f"Dropped {unlabelled:,} of {len(y):,} rows for having no target.")
        table, y = table.filter(~np.isnan(y)), y[~np.isnan(y)]
    if roles.weight is not None:
        check_weights(weights := table[roles.weight].cast(pl.Float64).to_numpy())
        if weightless := np.count_nonzero(weights == 0):
            reading.notes.append(f"Dropped {weightless:,} of {len(y):,} rows for having a weight of 0.")
            table, y = table.filter(weights > 0), y[weights > 0]
    time_ranks(table, roles)  # refuses a bad time column now, not at the first split

    schema, target = Schema(roles.settled.columns), roles.settled.target
    share = "" if target.positive is None else f", in {np.mean(y == target.positive):.1%} of the rows"
    decisions = (target.describe() + share, *schema.describe())
    warnings = (*reading.notes, *doubts(table, roles, y, task_was_given))
    return StudyTable(table, roles, decisions, warnings, _fingerprint(table, roles, schema, y))


def _fingerprint(table: pl.DataFrame, roles: Roles, schema: Schema, y: np.ndarray) -> str:
    """Polars' own hashes change between its versions, so the values are hashed as plain bytes."""
    assert roles.settled is not None
    digest = hashlib.sha256(json.dumps([roles.target, roles.settled.target.labels]).encode())
    digest.update(_as_bytes(y))
    for column in [*schema.inputs, *(Column(name, "category") for name in named_columns(roles)[1:])]:
        fitted = column.fitted(table[column.name])
        digest.update(json.dumps([fitted.name, fitted.kind, fitted.levels, fitted.ranks]).encode())
        digest.update(_as_bytes(fitted.encode(table[column.name])[0]))  # a date's first part determines the others
    return digest.hexdigest()[:16]


def _as_bytes(numbers: np.ndarray) -> bytes:
    return np.where(np.isnan(numbers), np.nan, numbers + 0.0).astype("<f8").tobytes()  # one NaN, and one zero
