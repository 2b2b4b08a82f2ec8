"""The table of a study: read, encoded and checked once, before any split."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.checks import study_warnings
from gbmtune.data.copies import copy_groups, first_copies
from gbmtune.data.dataset import Dataset, dataset_for
from gbmtune.data.inference import infer_dataset, match_roles
from gbmtune.data.kinds.category import Category
from gbmtune.data.parse.coded import Values, as_frame
from gbmtune.data.read_options import ReadOptions, ReadState
from gbmtune.data.roles import Roles
from gbmtune.data.table import filled_columns
from gbmtune.errors import InputError

_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class StudyTable:
    dataset: Dataset  # every row that has a target; the test rows and the folds are subsets of it
    roles: Roles  # with the columns' names as the table spells them
    sample: pl.DataFrame  # some of the parsed rows, from which a served model's example request is made
    decisions: tuple[str, ...]  # for the user: what the target and the columns were taken for
    warnings: tuple[str, ...]  # for the user: rows and values that were not used, and doubts about the job
    fingerprint: str  # of the names, kinds and values in use, whatever file or library held them


def load_study_table(source: Any, roles: Roles, read_options: ReadOptions | None = None) -> StudyTable:
    reading = ReadState(read_options or ReadOptions())
    table = filled_columns(source, reading, roles.named_columns)
    roles = match_roles(roles, table)
    data = infer_dataset(table, roles, reading, note_dropped=True)
    sample = as_frame(table[column.name] for column in data.schema.inputs).gather_every(len(data) // _SAMPLE_ROWS + 1)
    positive = data.target.positive
    share = "" if positive is None else f", in {np.mean(data.y == positive):.1%} of the rows"
    decisions = (data.target.describe() + share, *data.schema.describe())
    if data.groups is None and (groups := copy_groups(data)) is not None:
        data, copies = replace(data, groups=groups), len(data) - len(np.unique(first_copies(data, groups)))
        decisions += (f"Copies of other rows: {copies:,} of {len(data):,}, never on both sides of the test split",)
    warnings = (*reading.notes, *study_warnings(data, roles))
    return StudyTable(data, roles, sample, decisions, warnings, _fingerprint(table, roles, data))


def load_test_table(table: StudyTable, source: Any, read_options: ReadOptions) -> tuple[StudyTable, Dataset]:
    """The user's own test rows without copies of training rows, and `table` with a decision that counts those."""
    data, roles = table.dataset, table.roles
    test = dataset_for(data.schema, data.target, source, roles.weight, read_options=read_options, group=roles.group)
    both = Dataset(data.schema, data.target, np.vstack([data.matrix, test.matrix]), np.concatenate([data.y, test.y]))
    groups = copy_groups(both)
    if groups is not None and test.groups is None:
        test = replace(test, groups=groups[len(data) :])
    new = np.flatnonzero(first_copies(both, groups)[len(data) :] >= len(data))
    if len(new) == len(test):
        return table, test
    if not len(new):
        raise InputError("Every test row is a copy of a training row, so none can test the model. Give other rows.")
    decision = f"Copies of training rows: {len(test) - len(new):,} of the {len(test):,} test rows, left out of the test"
    return replace(table, decisions=(*table.decisions, decision)), test.take(new)


def _fingerprint(table: dict[str, Values], roles: Roles, data: Dataset) -> str:
    """Polars' own hashes change between its versions, so the values are hashed as plain bytes."""
    digest = hashlib.sha256(json.dumps([roles.target, data.target.labels]).encode())
    digest.update(_as_bytes(data.y))
    others = (Category(name).fitted(table[name]) for name in roles.named_columns[1:])
    for column in [*data.schema.inputs, *others]:
        digest.update(json.dumps([column.name, column.kind, column.levels, column.ranks]).encode())
        digest.update(_as_bytes(column.encode(table[column.name])[0]))  # a date's first part determines the others
    return digest.hexdigest()[:16]


def _as_bytes(numbers: Array) -> bytes:
    return np.where(np.isnan(numbers), np.nan, numbers + 0.0).astype("<f8").tobytes()  # one NaN, and one zero
