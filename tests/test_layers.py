"""Imports point one way, as docs/architecture.md says, and each heavy library has its home."""

import ast
from pathlib import Path

import pytest

import gbmtune

PACKAGE = Path(gbmtune.__file__).parent
ORDER = """errors|spelling|waiting options|config_files engine|data features|metrics|modelfile level_means
    feature_search fold|intervals model training evaluation final|explain|outputs|estimators config|demo records
    tuning|tracking|report recording|recipe reporting workflow refitting cli __main__|__init__"""
RANKS = {name: rank for rank, names in enumerate(ORDER.split()) for name in names.split("|")}
HOMES = {
    "numba": {"engine"},
    "optuna": {"tuning"},
    "distributed": {"tuning"},
    "mlflow": {"tracking"},
    "matplotlib": {"report"},
    "sklearn": {"estimators"},
    "lightgbm": set(),
    "experiments": set(),
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", sorted({path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}))
def test_imports_point_one_way(layer):
    name = layer.removesuffix(".py")
    for path in [PACKAGE / layer] if name != layer else (PACKAGE / layer).rglob("*.py"):
        for library, *rest in imports_of(path):
            assert name in HOMES.get(library, {name}), f"{path.name} imports {library}"
            if library == "gbmtune" and rest and rest[0] in RANKS and rest[0] != name:
                assert RANKS[rest[0]] < RANKS[name], f"{path.name} imports {rest[0]}"
