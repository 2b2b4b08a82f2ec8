"""Labelled rows as the arrays that the engine trains on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from gbmtune.data.coded import Values, as_frame, height_of, uncoded
from gbmtune.data.columns import Column
from gbmtune.data.names import find_columns, positional_names
from gbmtune.data.read import filled_columns
from gbmtune.data.reading import Reading, ReadOptions
from gbmtune.data.roles import Roles
from gbmtune.data.schema import Schema
from gbmtune.data.settle import named_columns, settle
from gbmtune.data.sources import as_array, as_floats, as_series, check_length
from gbmtune.data.splits import group_codes, time_ranks
from gbmtune.data.target import Target, learn_target
from gbmtune.data.words import as_coded
from gbmtune.errors import InputError


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    target: Target
    matrix: np.ndarray  # [rows, features], as from Schema.encode
    y: np.ndarray  # float64; the class index for classes
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None  # a code for each row's group
    order: np.ndarray | None = None  # the rank of each row's time; equal times have equal ranks

    def take(self, indices: np.ndarray) -> "Dataset":
        optional = (None if part is None else part[indices] for part in (self.weights, self.groups, self.order))
        return Dataset(self.schema, self.target, self.matrix[indices], self.y[indices], *optional)


def make_datasets(
    rows: Any,
    valid_rows: Any,
    roles: Roles,
    *,
    y: Any = None,
    valid_y: Any = None,
    weights: Any = None,
    valid_weights: Any = None,
) -> tuple[Dataset, Dataset | None]:
    """Learn a schema from `rows` alone, and encode them and the validation rows. Rows with no target are dropped.

    The target and the weights are the columns that `roles` names, unless they are given as arrays.
    """
    reading = Reading()
    labels = None if y is None else as_series(str(roles.target), y)
    array = as_array(rows)
    has_roles = roles.drop or roles.kinds or roles.settled or len(named_columns(roles)) > 1
    if labels is not None and not has_roles and (matrix := as_floats(array)) is not None:
        check_length(labels, len(matrix), "target")
        schema = Schema(tuple(Column(name, "number") for name in positional_names(matrix.shape[1])), positional=True)
        target, encoded = learn_target(labels, roles, reading, verbatim=True)
        train = _labelled_only(Dataset(schema, target, matrix, encoded, _weights(weights, len(matrix), reading)))
    else:
        table = filled_columns(rows if array is None else array, reading, named_columns(roles))
        if labels is not None:
            check_length(labels, height_of(table), "target")
        if roles.settled is None:
            table, roles, encoded = settle(table, roles, reading, labels)
        else:
            encoded = roles.settled.target.encode(uncoded(table[roles.target]) if labels is None else labels, reading)
        weights = _weights(
            uncoded(table[roles.weight]) if weights is None and roles.weight else weights, len(encoded), reading
        )
        train = _learn(table, roles, encoded, weights, reading, positional=array is not None)
    reading.warn()
    if valid_rows is None:
        return train, None
    return train, dataset_for(train.schema, train.target, valid_rows, roles.weight, valid_y, valid_weights)


def dataset_for(
    schema: Schema,
    target: Target,
    rows: Any,
    weight: str | None = None,
    y: Any = None,
    weights: Any = None,
    read_options: ReadOptions | None = None,
    group: str | None = None,
) -> Dataset:
    """New labelled rows under a stored schema. They need not have the `group` column."""
    reading, groups = Reading(read_options or ReadOptions()), None
    if y is not None and (weight is None or weights is not None) and isinstance(rows, np.ndarray):
        matrix = schema.encode(rows)
    else:
        table = schema.raw(rows, reading, (target.name, weight or target.name, group or target.name))
        if group in table.columns:
            groups = group_codes(table, Roles(target.name, group=group))
        matrix = schema.encode_table(table, reading)
        if y is None:
            y = table[find_columns([target.name], table.columns, "the target", schema.names)[0]]
        if weights is None and weight is not None:
            weights = table[find_columns([weight], table.columns, "the weight", schema.names)[0]]
    labels = as_series(target.name, y)
    check_length(labels, len(matrix), "target")
    encoded = target.encode(labels, reading)
    dataset = _labelled_only(Dataset(schema, target, matrix, encoded, _weights(weights, len(matrix), reading), groups))
    reading.warn()
    return dataset


def _learn(
    table: dict[str, Values],
    roles: Roles,
    y: np.ndarray,
    weights: np.ndarray | None,
    reading: Reading,
    positional: bool,
) -> Dataset:
    """The columns of `table` are replaced one by one, so that no second table is held."""
    assert roles.settled is not None
    if not (labelled := ~np.isnan(y)).all():
        y, weights, keep = y[labelled], None if weights is None else weights[labelled], pl.Series(labelled)
        for name, values in table.items():
            table[name] = values.filter(keep)
    unfitted = Schema(roles.settled.columns)
    parsed = {
        column.name: as_coded(values) if column.kind == "category" else values
        for column, values in zip(unfitted.inputs, unfitted.parse(table, reading), strict=True)
    }
    reading.table = None  # a file's text takes more memory than the matrix
    columns = tuple(c if c.kind == "ignore" else c.fitted(parsed[c.name]) for c in roles.settled.columns)
    schema = Schema(columns, positional)
    matrix = schema.matrix(parsed.values(), len(y))
    groups = order = None
    if roles.group is not None or roles.time is not None:
        rows = as_frame(table[name] for name in {roles.group, roles.time} if name is not None)
        groups, order = group_codes(rows, roles), time_ranks(rows, roles)
    return _labelled_only(Dataset(schema, roles.settled.target, matrix, y, weights, groups, order))


def _weights(source: Any, rows: int, reading: Reading) -> np.ndarray | None:
    if source is None:
        return None
    values = source if isinstance(source, pl.Series) else as_series("weight", source)
    check_length(values, rows, "weight")
    return Column(values.name, "number").parse(values, reading).cast(pl.Float64).to_numpy()


def _labelled_only(dataset: Dataset) -> Dataset:
    labelled = ~np.isnan(dataset.y)
    if not labelled.any():
        raise InputError(f"No row has a value for the target {dataset.target.name!r}.")
    if not labelled.all():
        dataset = dataset.take(np.flatnonzero(labelled))
    if dataset.weights is not None:
        check_weights(dataset.weights)
        if not dataset.weights.all():  # whatever such a row holds, it must not shape a bin, a score or an interval
            dataset = dataset.take(np.flatnonzero(dataset.weights))
    return dataset


def check_weights(weights: np.ndarray) -> None:
    bad = ~np.isfinite(weights) | (weights < 0)
    if bad.any():
        found = "missing" if np.isnan(value := weights[bad.argmax()]) else value
        raise InputError(f"Weights must be finite and not negative, but {bad.sum():,} are not: the first is {found}.")
    if not weights.any():
        raise InputError("Every weight is zero, so there is nothing to learn from.")
