"""The table of a study: read, encoded and checked once, before any split."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.checks import study_warnings
from gbmtune.data.copies import copy_groups, first_copies
from gbmtune.data.dataset import Dataset, dataset_for
from gbmtune.data.inference import infer_dataset, match_roles
from gbmtune.data.io.sources import index_beside
from gbmtune.data.kinds.category import Category
from gbmtune.data.names import find_columns, unused_name
from gbmtune.data.own_splits import fold_codes
from gbmtune.data.parse.coded import Coded, Values, as_frame, uncoded
from gbmtune.data.parse.text import as_text
from gbmtune.data.read_options import ReadOptions, ReadState
from gbmtune.data.roles import Roles
from gbmtune.data.table import as_table, filled_columns, filled_table
from gbmtune.errors import InputError

_SAMPLE_ROWS = 1000
_MOST_FLOAT64_CELLS = 2**24


@dataclass(frozen=True)
class StudyTable:
    dataset: Dataset  # every row that has a target; the test rows and the folds are subsets of it
    roles: Roles  # with the columns' names as the table spells them
    sample: pl.DataFrame  # some of the parsed rows, from which a served model's example request is made
    decisions: tuple[str, ...]  # for the user: what the target and the columns were taken for
    warnings: tuple[str, ...]  # for the user: rows and values that were not used, and doubts about the job
    fingerprint: str  # of the names, kinds and values in use, whatever file or library held them
    given_rows: int  # those without a target or a weight included
    positions: Array  # of each of the dataset's rows in the table that it came from
    fold_codes: Array | None  # each row's fold or -1, if a column or a validation table sets them


class Parts(NamedTuple):
    """A table, split for a study."""

    table: StudyTable
    dataset: Dataset  # all but the test rows
    test: Dataset | None
    folds: list[tuple[Dataset, Dataset]]  # to train on, and to validate on


def load_study_table(
    source: Any,
    roles: Roles,
    read_options: ReadOptions | None = None,
    fold_column: str | None = None,
    valid: Any = None,
) -> StudyTable:
    """The rows of the table `valid` follow those of `source`, and form the only fold."""
    reading = ReadState(read_options or ReadOptions())
    table = filled_columns(source, reading, (*roles.named_columns, *index_beside(source, roles.time)))
    roles = match_roles(roles, table)
    if fold_column is not None:
        (fold_column,) = find_columns([fold_column], list(table), "given as the folds")
        roles = match_roles(replace(roles, drop=tuple(dict.fromkeys([*roles.drop, fold_column]))), table)
    given_rows = len(table[roles.target])
    if valid is not None:
        # Joining would make numbers of the categories whose levels are digits.
        coded = [n for n, v in table.items() if n != roles.target and isinstance(v, Coded) and not v.ordered]
        roles = replace(roles, kinds={**dict.fromkeys(coded, "category"), **roles.kinds})
        _append(table, _like(valid, reading, roles), roles)
    is_large = len(table) * len(table[roles.target]) > _MOST_FLOAT64_CELLS
    # As a dropped column, the rows' numbers pass through whatever leaves rows out.
    may_be_series = roles.time is not None and roles.horizon != 0  # its times and names need every digit
    numbers = unused_name("row", list(table))
    table[numbers] = pl.int_range(len(table[roles.target]), dtype=pl.UInt32, eager=True)
    data = infer_dataset(
        table,
        replace(roles, drop=(*roles.drop, numbers)),
        reading,
        note_dropped=True,
        compact=is_large and not may_be_series,
    )
    positions = uncoded(table[numbers]).to_numpy()
    codes = None if fold_column is None else fold_codes(uncoded(table[fold_column]))
    if valid is not None:
        codes, positions = (
            np.where(positions < given_rows, -1, 0),
            np.where(positions < given_rows, positions, positions - given_rows),
        )
    sample = as_frame(table[column.name] for column in data.schema.inputs).gather_every(len(data) // _SAMPLE_ROWS + 1)
    positive = data.target.positive
    share = "" if positive is None else f", in {np.mean(data.y == positive):.1%} of the rows"
    decisions = (data.target.describe() + share, *data.schema.describe())
    if data.groups is None and (groups := copy_groups(data)) is not None:
        data, copies = replace(data, groups=groups), len(data) - len(np.unique(first_copies(data, groups)))
        decisions += (f"Copies of other rows: {copies:,} of {len(data):,}, never on both sides of the test split",)
        if codes is not None and valid is not None:
            is_copy = (codes == 0) & (first_copies(data, groups) < np.count_nonzero(codes < 0))
            if is_copy[codes == 0].all():
                raise InputError("Every validation row is a copy of a training row. Give other rows.")
            codes[is_copy] = -1
            decisions += (f"Copies of training rows: {is_copy.sum():,} validation rows, which validate nothing",)
    warnings = (*reading.notes, *study_warnings(data, roles))
    return StudyTable(
        data, roles, sample, decisions, warnings, _fingerprint(table, roles, data), given_rows, positions, codes
    )


def _like(source: Any, first: ReadState, roles: Roles) -> pl.DataFrame:
    """A second table. A text file is typed now, unless the first is one too: both are then typed together."""
    if isinstance(source, Path) and not first.untyped:
        return as_table(source, first.options, roles.named_columns)
    return filled_table(source, ReadState(first.options), roles.named_columns)


def _append(table: dict[str, Values], more: pl.DataFrame, roles: Roles) -> None:
    """Columns whose types differ are joined as text, unless both hold numbers."""
    needed = [name for name in table if name not in roles.drop or name in roles.named_columns]
    found = dict(zip(needed, find_columns(needed, more.columns, "needed in the validation table"), strict=True))
    for name, values in table.items():
        parts = [uncoded(values), more[found[name]] if name in found else pl.repeat(None, more.height, eager=True)]
        if (
            isinstance(first := parts[0].dtype, pl.Enum)
            and as_text(parts[1]).drop_nulls().is_in(first.categories.implode()).all()
        ):
            parts[1] = as_text(parts[1]).cast(first)
        kinds = {part.dtype for part in parts if part.count()}
        if len(kinds) > 1 and not all(kind.is_numeric() for kind in kinds):
            parts = [as_text(part) for part in parts]
        table[name] = pl.concat([part.to_frame(name) for part in parts], how="vertical_relaxed").to_series()


def load_test_table(table: StudyTable, source: Any, read_options: ReadOptions) -> tuple[StudyTable, Dataset]:
    """The user's own test rows without copies of training rows, and `table` with a decision that counts those."""
    data, roles = table.dataset, table.roles
    test = dataset_for(data.schema, data.target, source, roles.weight, read_options=read_options, group=roles.group)
    both = Dataset(
        data.schema,
        data.target,
        np.vstack([data.matrix, test.matrix], dtype=data.encoded.dtype),
        np.concatenate([data.y, test.y]),
    )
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
    for slots in data.schema.slots:  # they hold a checksum of each row's text
        digest.update(_as_bytes(data.column(slots.features[0])))
    return digest.hexdigest()[:16]


def _as_bytes(numbers: Array) -> bytes:
    return np.where(np.isnan(numbers), np.nan, numbers + 0.0).astype("<f8").tobytes()  # one NaN, and one zero
