"""Shapley values of a model's raw scores, over the user's columns.

Where each feature comes from one column, TreeSHAP gives them exactly. A feature made from several columns has no fair
split of its value: trees that read a + b and then correct for b do not depend on b at all. Such members, and blends of
probabilities, are explained as a black box by permutation sampling: a background row is turned into the explained row
one column at a time, and each column is credited with the change that it makes.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.schema import Schema
from gbmtune.engine.explain import shapley_values
from gbmtune.model.member import Member
from gbmtune.model.predictor import Average, Predictor

_MOST_VALUES = 2**21  # in the rows that are predicted at once
_PREDICTIONS = 1024  # for each explained row; many columns get fewer permutations


def explain_members(
    members: Sequence[Member], schema: Schema, average: Average, matrix: Array, threads: int
) -> tuple[Array, Array]:
    """The values [outputs, the schema's columns, rows] and the base value [outputs].

    Unless `average` is a weighted sum, every member must have a background.
    """
    column_of = columns_of_features(schema)
    base = np.zeros(len(members[0].forest.start))
    values = np.zeros((len(base), len(schema.credited), len(matrix)))
    for member in (member for member in members if member.background is None):
        by_feature, member_base = shapley_values(member.forest, member.features.apply(matrix), threads)
        base += member.weight * member_base
        for feature, inputs in enumerate(member.features.inputs):
            # Only a model of format 1 or 2, which stores no background, has several columns here.
            columns = list({column_of[index] for index in inputs})
            values[:, columns] += by_feature[:, [feature]] * (member.weight / len(columns))
    if black_boxes := [member for member in members if member.background is not None]:
        first = len(schema.credited) - 1 if schema.history else None
        base += _add_sampled(black_boxes, average, column_of, matrix, values, threads, first)
    return values, base


def columns_of_features(schema: Schema) -> Array:
    """For each feature, the position of its column among those that are credited."""
    place = {name: at for at, name in enumerate(schema.credited)}
    return np.array([place[feature.column] for feature in schema.features], np.intp)


def permutations_for(columns: int, background_rows: int) -> int:
    """Each is walked forwards and backwards, which splits an interaction of two columns exactly."""
    return min(background_rows, max(8, 1 << int(np.log2(max(1, _PREDICTIONS // 2 // max(1, columns))))))


def _add_sampled(
    members: list[Member],
    average: Average,
    column_of: Array,
    matrix: Array,
    values: Array,
    threads: int,
    first: int | None,
) -> Array:
    """Add these members' Shapley values to `values`, and give their base value.

    The column `first` changes before all others. For a forecast that is the history, so that the other columns' values
    are in the units of the row's own series.
    """
    by_feature: dict[int, Any] = {}
    for member in members:  # they were fitted on the same rows, so their backgrounds agree
        assert member.background is not None
        by_feature |= dict(zip(member.inputs, member.background.T, strict=True))
    read, background, outputs = list(by_feature), np.array(list(by_feature.values())), len(values)
    predictor = Predictor(members)
    if not read:  # no tree has a split
        return predictor.raw(np.zeros((1, matrix.shape[1])), average, 1)[:, 0]
    columns, column_of = np.unique(column_of[read], return_inverse=True)
    count = permutations_for(len(columns), background.shape[1])
    # The same orders serve every row, so that a row's values do not depend on its batch.
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(len(columns)), (count, 1)), axis=1)
    turns, starts = np.vstack([turns, len(columns) - 1 - turns]), np.tile(background[:, :count], 2)
    if first in columns:
        own = turns[:, columns == first]
        turns = np.where(turns == own, 0, turns + (turns < own))
    turn_of, steps = turns.T[column_of], len(columns) + 1  # for each feature and walk; of a walk
    states, most_rows = len(turns) * steps, _MOST_VALUES // max(outputs, matrix.shape[1]) + 1

    def raw(features: Array) -> Array:
        """The raw scores [outputs, ...] of the values [features that are read, ...]."""
        rows = np.zeros((matrix.shape[1], features[0].size))
        rows[read] = features.reshape(len(read), -1)
        scores = predictor.raw(rows.T, average, threads)
        return scores.reshape(outputs, *features.shape[1:])

    def states_of(rows: Array, state: int) -> Array:
        """[features that are read, rows, states]: the walks' steps, one walk after the other, from `state` on."""
        walk, step = np.divmod(np.arange(state, min(states, state + most_rows)), steps)
        return np.where((turn_of[:, walk] < step)[:, None], rows[:, :, None], starts[:, None, walk])

    at_once = max(1, most_rows // states)  # on a wide table, even one row's states are predicted in parts
    for start in range(0, len(matrix), at_once):
        rows = matrix[start : start + at_once, read].T
        scores = np.concatenate([raw(states_of(rows, state)) for state in range(0, states, most_rows)], axis=2)
        changes = np.diff(scores.reshape(outputs, -1, len(turns), steps))
        credits = reduce(np.add, (changes[:, :, walk, turn] / len(turns) for walk, turn in enumerate(turns)))
        values[:, columns, start : start + at_once] += credits.transpose(0, 2, 1)
    return (raw(starts) / len(turns)).sum(axis=1)
