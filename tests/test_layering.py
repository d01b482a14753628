"""Imports point one way."""

import ast

import pytest

from tests.helpers import ROOT

BASE = "arrays connectivity defaults errors schemes threads version"
ABOVE = "rasters staging vectors zones models buildings inference review data evaluation training reports"
HEIGHTS = dict.fromkeys(BASE.split(), 0) | {
    name: n for n, name in enumerate([*ABOVE.split(), "workflows"], 1)
}


def wrong_imports(own, source):
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            names += [f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]

    def is_wrong(name):
        package, part, *_ = [*name.split("."), ""]
        # The public names, such as geoseg.predict, are above everything. Relative imports hide their layer.
        is_above = package == "geoseg" and HEIGHTS.get(part, len(HEIGHTS)) > HEIGHTS[own]
        return is_above or package in ("", "click", "qgis", "geoseg_cli")

    return list(filter(is_wrong, names))


def test_no_module_imports_from_a_layer_above_or_from_a_surface():
    paths = {path: path.relative_to(ROOT / "geoseg").parts[0] for path in (ROOT / "geoseg").rglob("*.py")}
    wrong = {
        path: wrong_imports(own.removesuffix(".py"), path.read_bytes())
        for path, own in paths.items()
        if own != "__init__.py"
    }
    assert not {path: names for path, names in wrong.items() if names}


@pytest.mark.parametrize(
    "source",
    [
        "from geoseg import training",
        "from geoseg import predict",
        "import geoseg.training.loop",
        "from geoseg.training.loop import X",
        "from ..training import task",
        "def f():\n    import click",
    ],
)
def test_every_form_of_import_is_seen(source):
    assert wrong_imports("rasters", source)
