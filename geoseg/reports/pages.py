"""Offline HTML pages and CSV tables. Whatever text is put into them stays text."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import shapely

from geoseg.version import __version__

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("geoseg.reports"),
    bytecode_cache=jinja2.FileSystemBytecodeCache(),  # compiling takes as long as mapping a tile
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_FORMULA_STARTS = tuple("=+-@\t\r")


def write_page(path: Path, template: str, **values: Any) -> None:
    path.write_text(render(template, **values), encoding="utf-8")


def render(template: str, **values: Any) -> str:
    return _PAGES.get_template(template).render(version=__version__, **values)


def svg_path(shape: shapely.Geometry) -> str:
    return "".join(f"{svg_line(ring)}Z" for ring in shapely.get_rings(shapely.get_parts(shape)))


def svg_line(line: shapely.Geometry) -> str:
    parts = (shapely.get_coordinates(part).tolist() for part in shapely.get_parts(line))
    return "".join("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in part) for part in parts if part)


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    # The byte-order mark tells Excel that it is UTF-8.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        table = csv.writer(file)
        table.writerow(_as_text(header))
        table.writerows(map(_as_text, rows))


def _as_text(cells: Iterable[Any]) -> list[Any]:
    """An apostrophe stops a spreadsheet from running a name as a formula."""
    return [
        f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in cells
    ]
