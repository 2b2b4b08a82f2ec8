"""YAML files that extend each other, as one mapping. `--help` can afford to import this."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from gbmtune.errors import InputError

_REPLACED_WHOLE = {"space", "folds_by_rows", "kinds", "monotone", "class_weight", "threshold"}


def merge_settings(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Sections merge key by key. A search space is replaced whole, and the old one's starting points go with it."""
    result: dict[str, Any] = dict(under) | ({"starts": []} if "space" in over and "space" in under else {})
    if "forecast" in under and over.keys() & {"space", "starts"}:  # the user's own search serves every table
        result |= {"forecast": None, "large_starts": []}
    for key, value in over.items():
        is_section = isinstance(value, Mapping) and isinstance(under.get(key), Mapping)
        result[key] = merge_settings(under[key], value) if is_section and key not in _REPLACED_WHOLE else value
    return result


def _bundled() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # An editable install has no copy in the package, and reads the checkout's.
    folder = package / "_conf" if (package / "_conf").is_dir() else package.parents[1] / "conf"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def read_config(source: str | os.PathLike[str], folder: Path = Path(), chain: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A file's keys over those of the file that it extends."""
    bundled = _bundled()
    path = (bundled.get(str(source)) or folder / Path(source).expanduser()).resolve()
    if path in chain:
        raise InputError(f"The config {source} extends itself.")
    try:
        given = yaml.safe_load(path.read_bytes())
    except OSError as error:
        names = ", ".join(bundled)
        raise InputError(f"Cannot read the config {source}: {error.strerror}. The bundled ones are: {names}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"The config {source} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(given := given or {}, dict):
        raise InputError(f"The config {source} must hold keys and values, such as `trials: 100`.")
    parent = given.pop("extends", "default")
    return merge_settings({} if parent is None else read_config(str(parent), path.parent, (*chain, path)), given)
