"""Finding gbmtune's runs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from gbmtune.tracking import tags


def every(search: Callable[..., Any]) -> Iterator[Any]:
    """The results on all the pages of one of MLflow's searches."""
    token = None
    while True:
        page = search(page_token=token)
        yield from page
        if not (token := page.token):
            return


def parent_runs(client: MlflowClient, study: str | None = None, condition: str | None = None) -> list[Run]:
    """The parent runs of one study name, or of all, newest first."""
    if study is None:
        experiments = list(every(partial(client.search_experiments, filter_string=f"tags.`{tags.FORMAT}` != ''")))
    else:
        experiments = [found] if (found := client.get_experiment_by_name(study)) else []
    if not experiments:
        return []
    conditions = " AND ".join(filter(None, [f"tags.`{tags.KEY}` != ''", condition]))
    return list(every(partial(client.search_runs, [each.experiment_id for each in experiments], conditions)))


def trial_runs(client: MlflowClient, parent: Run, condition: str, view: int = ViewType.ACTIVE_ONLY) -> Iterator[Run]:
    conditions = f"tags.`{MLFLOW_PARENT_RUN_ID}` = '{parent.info.run_id}' AND {condition}"
    return every(partial(client.search_runs, [parent.info.experiment_id], conditions, view, 200))
