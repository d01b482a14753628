"""An audit as one offline HTML page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
import shapely

from geoseg.arrays import Array
from geoseg.evaluation.audit import Audit
from geoseg.evaluation.intervals import MIN_BLOCKS
from geoseg.evaluation.zones import Breakdown
from geoseg.reports.choropleth import Scale
from geoseg.reports.zone_layers import zone_groups, zone_shapes
from geoseg.schemes import Scheme
from geoseg.version import __version__

_MAP_SIZE = 760, 520
_LABELLED_ZONES = 25


@dataclass(frozen=True)
class _Outline:
    zone: str
    path: str
    label_at: tuple[int, int] | None


def write_audit_page(
    path: Path,
    audits: Sequence[Audit],
    truth: str,
    scheme: Scheme,
    breakdown: Breakdown,
    left_out: Sequence[str],
) -> None:
    loader = jinja2.PackageLoader("geoseg.reports")
    pages = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    shown = [zone for zone in breakdown.zones if any(audit.zones[zone].pixels for audit in audits)]
    outlines, size = _outlines(breakdown, shown) if shown else ([], _MAP_SIZE)
    page = pages.get_template("audit.html").render(
        audits=audits,
        overalls=[(audit.prediction, audit.overall) for audit in audits],
        truth=truth,
        classes=scheme.names,
        outlines=outlines,
        map_size=size,
        scale=Scale.of(audits),
        zone_groups=zone_groups(breakdown),
        left_out=left_out,
        min_blocks=MIN_BLOCKS,
        version=__version__,
    )
    path.write_text(page, encoding="utf-8")


def _outlines(breakdown: Breakdown, zones: Sequence[str]) -> tuple[list[_Outline], tuple[int, int]]:
    """SVG paths with north up, the largest first, and the size of the drawing."""
    by_zone = zone_shapes(breakdown)
    shapes = np.array([by_zone[zone] for zone in zones])
    if breakdown.frame.crs and breakdown.frame.crs.is_geographic:
        longitude, latitude = shapely.get_coordinates(shapes[0])[0]

        def flatten(points: Array) -> Array:
            east = (points[:, 0] - longitude + 180) % 360 - 180
            return np.column_stack([east * np.cos(np.radians(latitude)), points[:, 1]])

        shapes = shapely.transform(shapes, flatten)
    left, bottom, right, top = shapely.total_bounds(shapes)
    zoom = min(_MAP_SIZE[0] / (right - left), _MAP_SIZE[1] / (top - bottom))
    shapes = shapely.simplify(
        shapely.transform(shapes, lambda points: (points - (left, top)) * (zoom, -zoom)), 0.4
    )
    outlines, order = [], np.argsort(-shapely.area(shapes)).tolist()
    for position, index in enumerate(order):
        rings = shapely.get_rings(shapely.get_parts(shapes[index]))
        path = "".join("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in ring.coords) + "Z" for ring in rings)
        at = (
            _label_point(shapes[index], shapes[order[position + 1 :]])
            if len(zones) <= _LABELLED_ZONES
            else None
        )
        outlines.append(_Outline(zones[index], path, at))
    return outlines, (round((right - left) * zoom), round((top - bottom) * zoom))


def _label_point(shape: shapely.Geometry, above: Array) -> tuple[int, int] | None:
    """The middle of the part that the zones above leave visible."""
    visible = shapely.make_valid(shape) - shapely.union_all(shapely.make_valid(above))
    if visible.area < 1:
        return None
    x, y = shapely.get_coordinates(shapely.maximum_inscribed_circle(visible.buffer(0), 1))[0]
    return round(x), round(y)
