"""An evaluation as an MLflow run of its own, beside the study's."""

import json
import time
from collections.abc import Mapping
from dataclasses import replace

from mlflow.entities import Metric, Param

from gbmtune.model.evaluation import Evaluation
from gbmtune.tracking import tags
from gbmtune.tracking.client import Client
from gbmtune.tracking.load import Origin
from gbmtune.tracking.promotion import recorded_test_scores
from gbmtune.tracking.store import Store, user

_NAME = "evaluation"
_OF_FILES = "evaluations"  # the experiment for saved models, which belong to no study


def record(client: Client, store: Store, result: Evaluation, origin: Origin | None, params: Mapping[str, str]) -> str:
    """Log the scores to a new run and to the logged model, whose page then shows its whole history. Gives the run."""
    labels, model_id = {tags.GROUP: _NAME, "mlflow.user": user()}, None
    if origin is None:
        experiment_id = _experiment_of_files(client, store)
    else:
        run_id, model_id = _source(client, origin)
        experiment_id = client.get_run(run_id).info.experiment_id
        labels[tags.EVALUATED] = origin.study
    store.adopt(client.get_experiment(experiment_id).artifact_location)

    values = result.scores | {tags.TEST + name: score for name, score in result.test_scores.items()}
    values["rows"] = result.rows
    if result.drift is not None:
        values["drifted_columns"] = len(result.drift)
    # In an indented block, Markdown and HTML act on nothing.
    labels[tags.DESCRIPTION] = "".join(f"    {line}\n" for line in repr(result).splitlines())
    run = client.create_run(experiment_id, now := time.time(), labels, _NAME).info
    try:
        points = [
            Metric(name, value, int(1000 * now), 0, model_id=model_id if name in result.scores else None)
            for name, value in values.items()
        ]
        client.log_batch(run.run_id, points, [Param(*each) for each in params.items()], synchronous=True)
        if result.drift is not None:
            client.upload(run.artifact_uri, {"drift.json": json.dumps(result.drift.to_dicts(), indent=1).encode()})
    except BaseException:
        client.set_terminated(run.run_id, "FAILED")
        raise
    client.set_terminated(run.run_id)
    return run.run_id


def with_recorded_test_scores(client: Client, result: Evaluation, origin: Origin | None) -> Evaluation:
    """Before 0.3.0 a model did not hold its test scores, but MLflow did."""
    if result.test_scores or origin is None or origin.version is None:
        return result
    version = client.get_model_version(origin.study, str(origin.version))
    return replace(result, test_scores=recorded_test_scores(version, client.get_run(version.run_id), result.scores))


def _source(client: Client, origin: Origin) -> tuple[str, str | None]:
    """The run that made the model, and the logged model's id."""
    if origin.version is None:
        return str(origin.trial_run_id), client.get_run(origin.trial_run_id).outputs.model_outputs[0].model_id
    version = client.get_model_version(origin.study, str(origin.version))
    logged = (each.model_id for each in client.get_run(version.run_id).outputs.model_outputs)
    return version.run_id, next((model_id for model_id in logged if model_id in version.source), None)


def _experiment_of_files(client: Client, store: Store) -> str:
    if found := client.get_experiment_by_name(_OF_FILES):
        return found.experiment_id
    folder = store.artifacts and store.artifacts / store.file_name(_OF_FILES)
    return client.create_experiment(_OF_FILES, folder and folder.as_uri(), {tags.FORMAT: tags.FORMAT_VERSION})
