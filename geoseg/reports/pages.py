"""Offline HTML pages. Everything that is put into them is escaped."""

from pathlib import Path
from typing import Any

import jinja2
import shapely

from geoseg.arrays import Array
from geoseg.version import __version__

_LABELLED_ZONES = 25


def write_page(path: Path, template: str, **values: Any) -> None:
    path.write_text(render(template, **values), encoding="utf-8")


def render(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("geoseg.reports")
    pages = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    return pages.get_template(template).render(version=__version__, **values)


def svg_path(shape: shapely.Geometry) -> str:
    return "".join(f"{svg_line(ring)}Z" for ring in shapely.get_rings(shapely.get_parts(shape)))


def svg_line(line: shapely.Geometry) -> str:
    parts = (shapely.get_coordinates(part).tolist() for part in shapely.get_parts(line))
    return "".join("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in part) for part in parts if part)


def svg_zones(names: list[str], shapes: Array) -> list[dict[str, Any]]:
    """Each zone's `path` and where its label goes, the largest first. `shapes` are in the drawing's units."""
    shapes = shapely.make_valid(shapely.simplify(shapes, 0.4), method="structure", keep_collapsed=False)
    order, zones = (-shapely.area(shapes)).argsort().tolist(), []
    for position, index in enumerate(order):
        label_at = None
        if len(names) <= _LABELLED_ZONES:
            # In the part that the smaller zones on top leave visible.
            visible = shapes[index] - shapely.union_all(shapes[order[position + 1 :]])
            if visible.area >= 1:
                label_at = (
                    shapely.get_coordinates(shapely.maximum_inscribed_circle(visible, 1))[0].round().tolist()
                )
        zones.append({"zone": names[index], "path": svg_path(shapes[index]), "label_at": label_at})
    return zones
