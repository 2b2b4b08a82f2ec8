"""Shapley values of a member's raw scores, over the user's columns.

Where each feature comes from one column, TreeSHAP gives them exactly. A feature made from several columns has no fair
split of its value: trees that read a + b and then correct for b do not depend on b at all. Such a member is explained
as a black box, by permutation sampling: a background row is turned into the explained row one column at a time, and
each column is credited with the change that it makes.
"""

from functools import reduce

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.schema import Schema
from gbmtune.engine.explain import shapley_values
from gbmtune.model.member import Member

_MOST_VALUES = 2**21  # in the rows that are predicted at once
_PREDICTIONS = 1024  # for each explained row; many columns get fewer permutations


def explain_member(member: Member, schema: Schema, matrix: Array, threads: int) -> tuple[dict[str, Array], Array]:
    """The values [outputs, rows] of each column that the member reads, and its base value [outputs]."""
    if member.background is not None:
        return _sampled(member, member.background, schema, matrix, threads)
    by_feature, base = shapley_values(member.forest, member.features.apply(matrix), threads)
    values: dict[str, Array] = {}
    for feature, inputs in enumerate(member.features.inputs):
        # Only a model of format 1 or 2, which stores no background, has several columns here.
        names = {schema.features[index].column for index in inputs}
        for name in names:
            values[name] = values.get(name, 0) + by_feature[:, feature] * (member.weight / len(names))
    return values, member.weight * base


def permutations_for(columns: int, background_rows: int) -> int:
    """Each is walked forwards and backwards, which splits an interaction of two columns exactly."""
    return min(background_rows, max(8, 1 << int(np.log2(max(1, _PREDICTIONS // 2 // max(1, columns))))))


def _sampled(
    member: Member, background: Array, schema: Schema, matrix: Array, threads: int
) -> tuple[dict[str, Array], Array]:
    read = member.inputs
    names, column_of = np.unique([schema.features[index].column for index in read], return_inverse=True)
    count, outputs = permutations_for(len(names), len(background)), len(member.forest.start)
    # The same orders serve every row, so that a row's values do not depend on its batch.
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(len(names)), (count, 1)), axis=1)
    turns, starts = np.vstack([turns, len(names) - 1 - turns]), np.tile(background[:count].T, 2)
    is_changed = turns.T[column_of, :, None] < np.arange(len(names) + 1)  # [features, walks, steps]

    def raw(values: Array) -> Array:
        """The raw scores of values [features, ...], as [outputs, ...]."""
        rows = np.zeros((matrix.shape[1], values[0].size))
        rows[read] = values.reshape(len(read), -1)
        return member.raw(rows.T, threads).reshape(outputs, *values.shape[1:])

    values = np.empty((len(names), outputs, len(matrix)))
    at_once = _MOST_VALUES // (max(outputs, matrix.shape[1]) * is_changed[0].size) + 1
    for first in range(0, len(matrix), at_once):
        rows = matrix[first : first + at_once, read].T
        changes = np.diff(raw(np.where(is_changed[:, None], rows[:, :, None, None], starts[:, None, :, None])))
        credits = reduce(np.add, (changes[:, :, walk, turn] for walk, turn in enumerate(turns))) / len(turns)
        values[:, :, first : first + at_once] = np.moveaxis(credits, 2, 0)
    return dict(zip(names.tolist(), values, strict=True)), raw(starts).mean(axis=1)
