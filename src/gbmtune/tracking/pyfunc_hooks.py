"""Two private hooks of MLflow, by which a loaded gbmtune model gets what MLflow keeps for its own flavors.

Other models are passed on untouched, and where MLflow lacks a hook the rest still works. tests/tracking/test_serving.py
fails when MLflow changes one.
"""

from collections.abc import Callable
from copy import copy
from functools import cache, partial
from typing import Any

import mlflow.pyfunc as pyfunc  # `from mlflow import pyfunc` gives a lazy stand-in for the module
import numpy as np
from mlflow.models.evaluation import base as evaluation

from gbmtune.tracking import tags

_OUR_LOADERS = (tags.LOADER, "gbmtune.tracking.flavor")


@cache
def install() -> None:
    for module, name, wrapper in ((pyfunc, "_enforce_schema", _enforce_schema), (evaluation, "_evaluate", _evaluate)):
        if original := getattr(module, name, None):
            setattr(module, name, partial(wrapper, original))


def _enforce_schema(
    original: Callable[..., Any], rows: Any, schema: Any, flavor: str | None = None, *more: Any, **named: Any
) -> Any:
    """Under any signature MLflow refuses polars, so our models are left to check their own input."""
    return rows if flavor == tags.LOADER else original(rows, schema, flavor, *more, **named)


def _evaluate(original: Callable[..., Any], **given: Any) -> Any:
    model = given.get("model")
    flavor = getattr(getattr(model, "metadata", None), "flavors", {}).get(pyfunc.FLAVOR_NAME, {})
    if not isinstance(model, pyfunc.PyFuncModel) or flavor.get(pyfunc.MAIN) not in _OUR_LOADERS:
        return original(**given)
    if given["model_type"] == "classifier":
        # MLflow asks for probabilities only of scikit-learn's estimators and two others, and a Model can pass for one.
        given["model"] = model = copy(model)
        model._model_meta = copy(model.metadata)
        model._model_meta.flavors = {pyfunc.FLAVOR_NAME: flavor | {pyfunc.MAIN: "mlflow.sklearn"}}
    if not all(isinstance(dtype, np.dtype) for dtype in getattr(given["dataset"].features_data, "dtypes", ())):
        # The SHAP evaluator means to skip tables with text or categories, but fails on pandas' own types.
        given["evaluators"] = [each for each in given["evaluators"] if each.name != "shap"]
    return original(**given)
