"""Deciding, once for a whole table, what its target and each of its columns are."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from gbmtune.data.coded import Values, height_of, uncoded
from gbmtune.data.columns import decide
from gbmtune.data.names import find_columns
from gbmtune.data.reading import Reading
from gbmtune.data.roles import Roles, Settled
from gbmtune.data.target import learn_target
from gbmtune.errors import InputError


def named_columns(roles: Roles) -> tuple[str, ...]:
    """The columns that have a part to play other than input."""
    return tuple(str(name) for name in (roles.target, roles.weight, roles.group, roles.time) if name is not None)


def settle(
    table: dict[str, Values], roles: Roles, reading: Reading, labels: pl.Series | None = None
) -> tuple[dict[str, Values], Roles, np.ndarray]:
    """The columns with the inputs parsed, the roles with every decision made, and the encoded target of each row.

    The target is `labels` if given, and otherwise a column of the table.
    """
    if not height_of(table):
        raise InputError("The table has no rows." if table else "The table has no columns.")
    roles = _with_table_names(roles, list(table), has_target=labels is None)
    values: Values = table[roles.target] if labels is None else labels
    target, y = learn_target(uncoded(values), roles, reading, verbatim=labels is not None)

    not_inputs = {roles.weight, roles.group, *roles.drop, roles.target if labels is None else None}
    columns, parsed = [], {}
    for name, values in table.items():
        if name not in not_inputs:
            column, values = decide(values, reading, roles.kinds.get(name))
            columns.append(column)
        elif name in (roles.weight, roles.time):
            _, values = decide(values, reading, "number" if name == roles.weight else roles.kinds.get(name))
        elif name == roles.target and not target.labels:
            values = pl.Series(name, y, nan_to_null=True)
        parsed[name] = values
    positive = None if target.positive is None else target.labels[target.positive]
    roles = replace(roles, task=target.task, positive=positive, settled=Settled(tuple(columns), target))
    return parsed, roles, y


def _with_table_names(roles: Roles, present: list[str], has_target: bool) -> Roles:
    def find(names: Any, what: str) -> list[str]:
        return find_columns([str(name) for name in names], present, what)

    found: dict[str, Any] = {}
    for role in ("target", "weight", "group", "time")[not has_target :]:
        if (name := getattr(roles, role)) is not None:
            (found[role],) = find([name], f"given as the {role}")
    found["drop"] = tuple(find(roles.drop, "to drop"))
    found["kinds"] = dict(zip(find(roles.kinds, "given a kind"), roles.kinds.values(), strict=True))
    roles = replace(roles, **found)
    if has_target and roles.target in (*roles.drop, roles.weight, roles.group, roles.time):
        raise InputError(f"The target {roles.target!r} cannot also be dropped or be the weight, group or time.")
    return roles
