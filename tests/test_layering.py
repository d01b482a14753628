"""Imports point one way."""

import ast

from tests.helpers import ROOT

BASE = ["arrays", "connectivity", "defaults", "errors", "schemes", "threads", "version"]
LAYERS = [
    BASE,
    ["io", "models"],
    ["buildings", "labels"],
    ["evaluation", "inference"],
    ["training"],
    ["reports"],
    ["workflows"],
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}


def test_no_module_imports_from_a_layer_above_or_from_a_surface():
    wrong = []
    for path in (ROOT / "geoseg").rglob("*.py"):
        own = path.relative_to(ROOT / "geoseg").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())) if own != "__init__" else ():
            names = (
                [node.module]
                if isinstance(node, ast.ImportFrom)
                else [a.name for a in node.names]
                if isinstance(node, ast.Import)
                else []
            )
            for package, _, rest in (name.partition(".") for name in names):
                is_above = package == "geoseg" and HEIGHTS.get(rest.partition(".")[0], 0) > HEIGHTS[own]
                if is_above or package in ("click", "qgis", "geoseg_cli"):
                    wrong.append(f"{path.name} imports {package}.{rest}")
    assert not wrong
