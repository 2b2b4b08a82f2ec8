"""How many rows the report can afford. Work is counted, not timed, so a study always gets the same report."""

import numpy as np

from gbmtune.model.model import Model

# In the engine's unit of work, about a nanosecond of one core.
_STEP_WORK = 2.5e8  # for each of the report's three computations
_PREDICT_LEAF, _PREDICT_TREE, _SHAPLEY_LEAF, _VALUE = 0.015, 0.4, 3.0, 10.0


def affordable_predictions(model: Model) -> int:
    forests = [member.forest for member in model.members]
    trees = sum(_PREDICT_LEAF * len(forest.leaves) + _PREDICT_TREE * forest.trees for forest in forests)
    return int(_STEP_WORK / (trees + _VALUE * len(forests) * (len(model.schema.features) + 4 * model.loss.outputs)))


def affordable_explanations(model: Model) -> int:
    leaves = sum(len(member.forest.leaves) for member in model.members)
    values = len(model.members) * len(model.schema.columns) * model.loss.outputs
    return int(_STEP_WORK / (_SHAPLEY_LEAF * leaves + _VALUE * values))


def sample(rows: int, most: int) -> np.ndarray:
    """The indices of at most this many rows, in a random order that is the same every time."""
    return np.random.default_rng(0).choice(rows, min(rows, most), replace=False)
