"""An audit as one offline HTML page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from geoseg.arrays import Array
from geoseg.evaluation.audit import Audit
from geoseg.evaluation.intervals import MIN_BLOCKS
from geoseg.evaluation.pairs import Pair
from geoseg.reports.audit_tables import MISSED_SCALE, NOTHING, Scale
from geoseg.reports.pages import svg_path, write_page
from geoseg.schemes import Scheme
from geoseg.vectors.placement import bounds_in, wrapped
from geoseg.zones.zoning import Zoning

_MAP_WIDTH, _MAP_HEIGHT = 680, 280
_MAX_ROWS, _MAX_NUMBERED = 100, 40
_NUMBER_RADIUS, _SMALLEST_IMAGE = 8, 6


@dataclass(frozen=True)
class _ZoneMap:
    """SVG paths of the zones, the largest first, and of the `checked` ground. North is up."""

    paths: dict[str, str]
    label_places: dict[str, list[float]]
    checked: str


def write_audit_page(
    path: Path,
    audits: Sequence[Audit],
    pairs: Sequence[Pair],
    truth: str,
    scheme: Scheme,
    zoning: Zoning,
    left_out: Sequence[str],
) -> None:
    """`pairs` are those of any one prediction."""
    zones = [zone for zone in zoning.zones if any(audit.zones[zone].was_checked for audit in audits)]
    write_page(
        path,
        "audit.html",
        audits=audits,
        truth=truth,
        images=len(pairs),
        has_points=any(pair.truth.has_points for pair in pairs),
        classes=scheme.names,
        zone_map=_zone_map(zoning, zones, pairs) if zones else None,
        map_size=(_MAP_WIDTH, _MAP_HEIGHT),
        zone_groups=zoning.zone_groups,
        score_scale=Scale.of(audits),
        missed_scale=MISSED_SCALE,
        nothing=NOTHING,
        max_rows=_MAX_ROWS,
        left_out=left_out,
        min_blocks=MIN_BLOCKS,
    )


def _zone_map(zoning: Zoning, zones: list[str], pairs: Sequence[Pair]) -> _ZoneMap:
    """The view fits the checked ground, however far the zones reach beyond it."""
    crs = zoning.frame.crs
    shapes = np.array([zoning.shapes[zone] for zone in zones])
    checked = shapely.box(*np.transpose([bounds_in(pair.grid, crs) for pair in pairs]))
    checked = checked[np.unique(shapely.STRtree(checked).query(shapes)[1])] if len(pairs) > 1 else checked
    if crs and crs.is_geographic:
        longitude, latitude = shapely.get_coordinates(shapes[0])[0]

        def flatten(points: Array) -> Array:
            east = wrapped(points[:, 0] - longitude)
            return np.column_stack([east * math.cos(math.radians(latitude)), points[:, 1]])

        shapes, checked = shapely.transform(shapes, flatten), shapely.transform(checked, flatten)
    left, bottom, right, top = shapely.total_bounds(checked if len(checked) else shapes)
    zoom = 0.9 * min(_MAP_WIDTH / (right - left), _MAP_HEIGHT / (top - bottom))
    middle, frame = np.array([left + right, bottom + top]) / 2, np.array([_MAP_WIDTH, _MAP_HEIGHT])

    def drawn(placed: Array) -> Array:
        moved = shapely.transform(placed, lambda points: (points - middle) * (zoom, -zoom) + frame / 2)
        simple = shapely.simplify(shapely.clip_by_rect(moved, -2, -2, *(frame + 2)), 0.4)
        return np.asarray(shapely.make_valid(simple, method="structure", keep_collapsed=False))

    order = np.argsort(-shapely.area(shapes), kind="stable")
    names, shapes = [zones[index] for index in order], drawn(shapes[order])
    # Small images far apart are drawn larger, or they would not show.
    growth = np.maximum(_SMALLEST_IMAGE / zoom - np.sqrt(shapely.area(checked)), 0) / 2
    seen = shapely.union_all(drawn(shapely.buffer(checked, growth, join_style="mitre")))
    return _ZoneMap(
        paths=dict(zip(names, map(svg_path, shapes), strict=True)),
        label_places=_label_places(names, shapes, seen),
        checked=svg_path(seen),
    )


def _label_places(names: list[str], shapes: Array, seen: shapely.Geometry) -> dict[str, list[float]]:
    """In the part of each zone that the smaller ones on top leave visible, and that hides no small image."""
    places: dict[str, list[float]] = {}
    images = shapely.get_parts(seen)
    small = shapely.union_all(images[shapely.area(images) < (4 * _NUMBER_RADIUS) ** 2])
    for position, name in enumerate(names if len(names) <= _MAX_NUMBERED else []):
        visible = shapes[position] - shapely.union_all([small, *shapes[position + 1 :]])
        if visible.area < 1:
            continue
        radius = shapely.maximum_inscribed_circle(visible, 1)
        centre = shapely.get_coordinates(radius)[0].round().tolist()
        is_apart = all(math.dist(centre, other) > 2 * _NUMBER_RADIUS for other in places.values())
        if is_apart and radius.length >= _NUMBER_RADIUS / 2:
            places[name] = centre
    return places
