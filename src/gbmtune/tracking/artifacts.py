"""Files in and out of an artifact location, local or behind a server."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from mlflow import MlflowClient
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository


def upload_folder(client: MlflowClient, location: str, folder: str) -> None:
    # The client's own calls would first ask the database for the location, and remember it past a move.
    get_artifact_repository(location, tracking_uri=client.tracking_uri).log_artifacts(folder)


def upload(client: MlflowClient, location: str, files: Mapping[str, bytes]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        upload_folder(client, location, folder)


def download(client: MlflowClient, location: str, name: str) -> bytes:
    repository = get_artifact_repository(location, tracking_uri=client.tracking_uri)
    with tempfile.TemporaryDirectory() as folder:
        return Path(repository.download_artifacts(name, folder)).read_bytes()
