"""From a training table to its Dataset: the target and each column's kind are inferred once, on the whole table."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.columns import Column
from gbmtune.data.copies import copy_groups, is_mostly_copies
from gbmtune.data.dataset import Dataset, group_codes, parse_weights, usable_rows, without_unusable_rows
from gbmtune.data.drift import usual_values
from gbmtune.data.forked import fork_safe
from gbmtune.data.io.sources import as_array, as_floats, check_length
from gbmtune.data.io.sparse import as_csr, is_narrow, is_sparse_matrix, key_of, telling_columns
from gbmtune.data.io.values import as_series
from gbmtune.data.kinds import KINDS, detect_kind
from gbmtune.data.kinds.ignore import Ignored
from gbmtune.data.kinds.number import Number
from gbmtune.data.kinds.scored import MOST_OUTPUTS, Scored
from gbmtune.data.kinds.sparse import Sparse
from gbmtune.data.names import find_columns, listed, positional_names
from gbmtune.data.parse.coded import Values, uncoded
from gbmtune.data.read_options import ReadState
from gbmtune.data.roles import Kind, Roles
from gbmtune.data.row_numbers import ROW_NUMBER, is_named_as_id
from gbmtune.data.schema import Schema
from gbmtune.data.table import filled_columns
from gbmtune.data.target import learn_target
from gbmtune.data.text_groups import text_groups
from gbmtune.errors import InputError


@fork_safe
def make_dataset(rows: Any, roles: Roles, y: Any = None, weights: Any = None) -> Dataset:
    """The target and the weights are the columns that `roles` names, unless they are given as arrays."""
    labels = None if y is None else as_series(str(roles.target), y)
    wanted = (*roles.named_columns, *map(str, roles.drop))
    if is_sparse_matrix(rows):
        rows = as_csr(rows)
        if is_narrow(rows.shape[0], rows.shape[1], rows.nnz):
            rows = rows.toarray()
        elif labels is not None:  # none of these rows is held out later, so their targets may choose columns
            check_length(labels, rows.shape[0], "target")
            target, encoded = learn_target(labels, roles, ReadState(), verbatim=True)
            wanted += telling_columns(rows, encoded, len(target.labels))
    reading, array = ReadState(), as_array(rows)
    has_roles = roles.drop or roles.kinds or len(roles.named_columns) > 1
    if labels is not None and not has_roles and (matrix := as_floats(array)) is not None:
        check_length(labels, len(matrix), "target")
        columns = tuple(map(Number.plain, positional_names(matrix.shape[1])))
        schema = Schema(columns, positional=True, usual=usual_values(matrix, columns))
        target, encoded = learn_target(labels, roles, reading, verbatim=True)
        dataset = Dataset(schema, target, matrix, encoded, parse_weights(weights, len(matrix), reading))
        dataset = without_unusable_rows(dataset)
    else:
        table = filled_columns(rows if array is None else array, reading, wanted)
        roles = match_roles(roles, table, has_target=labels is None)
        if labels is not None:
            check_length(labels, len(next(iter(table.values()))), "target")
        dataset = infer_dataset(table, roles, reading, labels, weights, positional=array is not None)
        has_rare_levels = any(100 * feature.levels > len(dataset) for feature in dataset.schema.features)
        if dataset.groups is None and (has_rare_levels or dataset.terms):
            groups = copy_groups(dataset)  # neither a rare level's target mean nor a text's score may see a copy
            dataset = replace(dataset, groups=groups if is_mostly_copies(groups) else None)
    reading.warn()
    return dataset


def match_roles(roles: Roles, table: dict[str, Values], has_target: bool = True) -> Roles:
    """The roles, with each column's name spelled as the table spells it."""
    if not any(map(len, table.values())):
        raise InputError("The table has no rows." if table else "The table has no columns.")

    def find(names: Any, what: str) -> list[str]:
        return find_columns([str(name) for name in names], list(table), what)

    found: dict[str, Any] = {}
    for role in ("target", "weight", "group", "time", "offset")[not has_target :]:
        if (name := getattr(roles, role)) is not None:
            (found[role],) = find([name], f"given as the {role}")
    found["drop"] = tuple(find(roles.drop, "to drop"))
    found["kinds"] = dict(zip(find(roles.kinds, "given a kind"), roles.kinds.values(), strict=True))
    found["series"] = roles.series and tuple(find(roles.series, "given as a series"))
    roles = replace(roles, **found)
    for name in filter(None, (roles.offset, *(roles.series or ()))):
        if name in (roles.target, roles.weight, roles.group, roles.time, *roles.drop):
            raise InputError(f"Column {name!r} is the offset or names a series, so it cannot have another role too.")
    if roles.offset:
        roles = replace(roles, kinds={**roles.kinds, roles.offset: "number"})
    if has_target and roles.target in (*roles.drop, roles.weight, roles.group, roles.time):
        raise InputError(f"The target {roles.target!r} cannot also be dropped or be the weight, group or time.")
    return roles


def infer_dataset(
    table: dict[str, Values],
    roles: Roles,
    reading: ReadState,
    labels: pl.Series | None = None,
    weights: Any = None,
    positional: bool = False,
    note_dropped: bool = False,
    compact: bool = False,
) -> Dataset:
    """The target is `labels` if given, and otherwise a column of the table.

    The columns of `table` are replaced one by one with their parsed, usable rows, so that no second table is held.
    """
    values = uncoded(table[roles.target]) if labels is None else labels
    target, y = learn_target(values, roles, reading, verbatim=labels is not None)
    not_inputs = {roles.weight, roles.group, *roles.drop, roles.target if labels is None else None}
    columns = []
    for name, raw in table.items():
        if name not in not_inputs:
            column, table[name] = _input_column(raw, reading, roles.kinds.get(name))
            columns.append(column)
        elif name in (roles.weight, roles.time):
            _, table[name] = _input_column(raw, reading, "number" if name == roles.weight else roles.kinds.get(name))
    # A row number is an input after all if it is the time, or if the table has nothing else to learn from.
    has_inputs = not all(column.reason for column in columns)
    for at, column in enumerate(columns):
        is_needed = column.name == roles.time or not (has_inputs or is_named_as_id(column.name))
        if column.reason == ROW_NUMBER and is_needed:
            columns[at] = Number(column.name)
        if isinstance(column, Sparse):
            ignored = {*filter(None, not_inputs), *(other.name for other in columns if other.reason)}
            columns[at] = column = replace(column, left_out=tuple(sorted(map(key_of, ignored))))
        if isinstance(column, Scored) and len(target.labels) > 2:
            columns[at] = replace(column, outputs=min(len(target.labels), MOST_OUTPUTS))
    weights = uncoded(table[roles.weight]) if weights is None and roles.weight else weights
    weights = parse_weights(weights, len(y), reading)

    if not (usable := usable_rows(target, y, weights)).all():
        unlabelled = np.count_nonzero(np.isnan(y))
        for count, cause in ((unlabelled, "no target"), (np.count_nonzero(~usable) - unlabelled, "a weight of 0")):
            if count and note_dropped:
                reading.notes.append(f"Dropped {count:,} of {len(y):,} rows for having {cause}.")
        y, weights, mask = y[usable], None if weights is None else weights[usable], pl.Series(usable)
        for name, parsed in table.items():
            table[name] = parsed.filter(mask)
    reading.table = None  # a file's text takes more memory than the matrix
    schema = Schema(tuple(column.fitted(table[column.name]) for column in columns), positional)
    matrix, terms = schema.matrix_and_terms((table[column.name] for column in schema.inputs), len(y), compact)
    schema = replace(schema, usual=usual_values(matrix, schema.inputs, roles.time))
    groups = None if roles.group is None else group_codes(uncoded(table[roles.group]))
    order = None if roles.time is None else _time_ranks(uncoded(table[roles.time]))
    data = Dataset(schema, target, matrix, y, weights, groups, order, terms=terms)
    if groups is None and order is None and (shared := text_groups(data)):
        if note_dropped:
            reading.notes.append(f"Rows with one long text in {shared[0]!r} and one target are split as copies are.")
        return replace(data, groups=shared[1])
    return data


def _input_column(values: Values, reading: ReadState, asked: Kind | None = None) -> tuple[Column, Values]:
    """An input and its parsed values: of the kind asked for or else detected, and ignored if it is of no use."""
    if asked == Ignored.kind:
        return Ignored(values.name), values
    column, parsed, strays = detect_kind(values, reading, asked)
    if asked and column.kind != asked:
        column, values = KINDS[asked](values.name), uncoded(values)
        parsed = uncoded(column.parse(values, reading))
        if values.count() and not parsed.count():
            found = listed(values.drop_nulls()[:3].to_list())
            raise InputError(f"Column {values.name!r} is to be a {asked}, but holds {found}.")
    else:
        column.note_strays(strays, reading)
    reason = "" if asked else column.reason or column.why_useless(parsed)
    return Ignored(values.name, reason) if reason else column, parsed


def _time_ranks(times: pl.Series) -> Array:
    column, parsed, _ = detect_kind(times.cast(pl.String) if times.dtype == pl.Enum else times, ReadState(), "number")
    times = uncoded(parsed)
    if column.kind not in ("number", "date", "time"):
        raise InputError(f"The time column {times.name!r} must hold dates or numbers, but holds {times[0]!r}.")
    if missing := (times.fill_nan(None) if times.dtype.is_float() else times).null_count():
        raise InputError(f"The time column {times.name!r} is missing in {missing:,} rows. Fill it, or remove them.")
    return times.rank("dense").to_numpy().astype(np.int64) - 1
