"""A prediction as one offline HTML page."""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
import shapely

from geoseg.arrays import Array
from geoseg.buildings.census import Census, overview_step
from geoseg.buildings.grading import CHECK_BELOW
from geoseg.models.model import Model
from geoseg.rasters.grid import Grid
from geoseg.rasters.imagery import Imagery
from geoseg.reports import pictures, styles
from geoseg.reports.pages import svg_zones, write_page
from geoseg.schemes import NOT_ASSESSED
from geoseg.vectors.placement import outline
from geoseg.zones.counts import ZoneCounts


@dataclass(frozen=True)
class Report:
    """`zone_shapes` are in the pixels of `grid`, and `backdrop` is the overview of the imagery."""

    imagery: Imagery
    names: list[str]
    date: str | None
    grid: Grid
    model: Model
    backdrop: Array
    class_map: Path
    census: Census
    footprints: str | None
    unmatched: dict[str, int] | None
    zones: Mapping[str, ZoneCounts]
    zone_shapes: Mapping[str, Array]


def write_damage_page(path: Path, report: Report) -> None:
    scheme, census, grid, step = (
        report.model.scheme,
        report.census,
        report.grid,
        overview_step(report.grid.box),
    )
    colours = styles.grade_colours(scheme, NOT_ASSESSED in census.counts)
    if any(grade.damaged for grade in scheme.grades):
        overview = pictures.with_dots(report.backdrop, census.dots, [styles.UNKNOWN, *colours.values()])
    else:
        colours = {entry.name: entry.colour for entry in scheme.classes}
        with rasterio.open(report.class_map) as dataset:
            ids = dataset.read(1, out_shape=report.backdrop.shape[1:])
        channels = np.full(256, 255, np.uint8)
        channels[scheme.ids] = range(len(scheme.ids))
        overview = pictures.with_classes(
            report.backdrop, channels[ids], [entry.rgb for entry in scheme.classes]
        )
    with closing(report.imagery.reader()) as reader:
        chips = [
            [pictures.chip(example, reader, grid) for example in kind]
            for kind in (census.worst_hit, census.least_certain)
        ]
    zoom = 1000 / max(overview.size)
    shown = {
        name: shapely.union_all(shapely.make_valid(parts)) & outline(grid.box)
        for name, parts in report.zone_shapes.items()
        if len(parts)
    }
    placed = shapely.transform(np.array(list(shown.values()), object), lambda points: points * zoom / step)
    zones = [(name, zone) for name, zone in report.zones.items() if name in shown]
    write_page(
        path,
        "damage.html",
        report=report,
        total=ZoneCounts.of(census.counts, scheme),
        colours=colours,
        overview=pictures.data_url(overview),
        size=[round(side * zoom) for side in overview.size],
        outlines=svg_zones(list(shown), placed),
        zone_fill=_zone_fill,
        share_legend=styles.share_legend(),
        zones=sorted(zones, key=lambda entry: (-(entry[1].damaged or 0), entry[0])),
        other_classes=[
            entry.name
            for number, entry in enumerate(scheme.classes)
            if not entry.building and number != scheme.background
        ],
        bar=_scale_bar(grid, zoom / step),
        north=_north(grid),
        chips=dict(zip(["Worst hit", "Least certain"], chips, strict=True)),
        check_below=CHECK_BELOW,
    )


def _zone_fill(share: float | None) -> str:
    return (
        "none"
        if share is None
        else styles.SHARE_COLOURS[int(np.searchsorted(styles.SHARE_BREAKS, share, "right"))]
    )


def _scale_bar(grid: Grid, zoom: float) -> tuple[float, str] | None:
    """The length in the drawing, and the label, of a round distance."""
    if not (pixel_m := grid.pixel_size_m()):
        return None
    wanted = grid.width * pixel_m[0] / 4
    power = 10 ** math.floor(math.log10(wanted))
    metres = max(step * power for step in (1, 2, 5) if step * power <= wanted)
    return round(
        metres / pixel_m[0] * zoom, 1
    ), f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m"


def _north(grid: Grid) -> float | None:
    """Degrees clockwise from the top of the picture."""
    ((east, north),) = grid.ground_measures(
        np.array([[grid.width / 2, grid.height / 2]]), np.array([[0, -1]])
    )[1]
    return None if np.isnan(east) else round(-math.degrees(math.atan2(east, north)), 1)
