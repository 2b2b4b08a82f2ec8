"""The architecture: imports point one way, between the layers and within each, and each heavy library has its home."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import gbmtune

# A layer imports only from the ranks above its own.
RANKS = [
    {"errors", "arrays", "interrupts", "formatting"},
    {"options"},
    {"engine", "data"},
    {"features", "config"},
    {"model", "demo"},
    {"tuning"},
    {"tracking", "report"},
    {"study"},
    {"cli"},
]
HOMES = {
    "numba": "engine",
    "sklearn": "model",
    "onnx": "model",
    "optuna": "tuning",
    "distributed": "tuning",
    "mlflow": "tracking",
    "matplotlib": "report",
    "lightgbm": None,
    "experiments": None,
}
RANK_OF = {layer: rank for rank, layers in enumerate(RANKS) for layer in layers}
PACKAGE = Path(gbmtune.__file__).parent


def imports_of(path):
    """Those inside functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((*node.module.split("."), alias.name) for alias in node.names)


MODULES = {
    path.relative_to(PACKAGE).with_suffix("").parts: set(imports_of(path))
    for path in PACKAGE.rglob("*.py")
    if path not in (PACKAGE / "__init__.py", PACKAGE / "__main__.py")
}


@pytest.mark.parametrize("layer", sorted({module[0] for module in MODULES}))
def test_a_layer_imports_only_from_the_ranks_above(layer):
    for module in (module for module in MODULES if module[0] == layer):
        for library, *rest in MODULES[module]:
            assert layer == HOMES.get(library, layer), f"{module} imports {library}"
            if library == "gbmtune" and rest and rest[0] != layer:
                assert RANK_OF[rest[0]] < RANK_OF[layer], f"{module} imports {rest[0]}"


@pytest.mark.parametrize("depth", [2, 3])
def test_no_files_or_folders_import_each_other_in_a_circle(depth):
    graph = {module[:depth]: set() for module in MODULES}
    for module, imports in MODULES.items():
        graph[module[:depth]] |= {name[1:length] for name in imports if name[0] == "gbmtune" for length in (3, 4)}
    acyclic = TopologicalSorter({node: (needs & graph.keys()) - {node} for node, needs in graph.items()})
    assert len(list(acyclic.static_order())) == len(graph)
