"""A prediction as one offline HTML page."""

import math
from contextlib import closing
from pathlib import Path

import numpy as np
import rasterio
import shapely

from geoseg.buildings.grading import CHECK_BELOW
from geoseg.rasters.grid import Grid
from geoseg.rasters.imagery import Imagery
from geoseg.reports import pictures, styles
from geoseg.reports.counting import Counted
from geoseg.reports.pages import svg_zones, write_page
from geoseg.schemes import NOT_ASSESSED
from geoseg.vectors.placement import outline
from geoseg.zones.counts import ZoneCounts


def write_damage_page(path: Path, counted: Counted, imagery: Imagery | None) -> None:
    record, report, buildings = counted.record, counted.totals, counted.buildings
    scheme, grid = record.scheme, record.grid
    step = math.ceil(max(grid.box.shape) / 1100)
    shape = grid.box.sampled(step)[0].shape
    picture = imagery and pictures.overview(imagery, grid, shape)
    backdrop = np.array(picture).transpose(2, 0, 1) if picture else np.full((3, *shape), 255, np.uint8)
    dots, placed = np.zeros(shape, np.uint8), np.isfinite(counted.centres[:, 0])
    columns, rows = (counted.centres[placed] // step).clip(0, np.subtract(shape[::-1], 1)).astype(int).T
    np.maximum.at(dots, (rows, columns), (buildings.grades[placed] + 2).astype(np.uint8))
    colours = styles.grade_colours(scheme, NOT_ASSESSED in report.counts)
    if any(grade.damaged for grade in scheme.grades):
        overview = pictures.with_dots(backdrop, dots, [styles.UNKNOWN, *colours.values()])
    else:
        colours = {entry.name: entry.colour for entry in scheme.classes}
        with rasterio.open(record.class_map()) as dataset:
            ids = dataset.read(1, out_shape=backdrop.shape[1:])
        channels = np.full(256, 255, np.uint8)
        channels[scheme.ids] = range(len(scheme.ids))
        overview = pictures.with_classes(backdrop, channels[ids], [entry.rgb for entry in scheme.classes])
    scored = np.flatnonzero(~np.isnan(buildings.confidence) & (buildings.grades >= 0))
    sure, grades = buildings.confidence[scored], buildings.grades[scored]
    worst = [
        n for n in scored[np.lexsort((-sure, -grades))[:8]] if scheme.grades[buildings.grades[n]].damaged
    ]
    chips: list[list[tuple[int, pictures.Chip]]] = [[], []]
    if imagery:
        with closing(imagery.reader()) as reader:
            for kind, chosen in zip(chips, (worst, list(scored[np.argsort(sure)[:8]])), strict=True):
                for n in chosen:
                    ((shape_,),) = record.outlines(rows=[buildings.rows[n]], on_roofs=True)
                    kind.append((n, pictures.chip(shape_, reader, grid)))
    zoom = 1000 / max(overview.size)
    shown = {
        name: shapely.union_all(shapely.make_valid(parts)) & outline(grid.box)
        for name, parts in counted.zone_shapes.items()
        if len(parts)
    }
    placed = shapely.transform(np.array(list(shown.values()), object), lambda points: points * zoom / step)
    zones = [(name, zone) for name, zone in report.zones.items() if name in shown]
    write_page(
        path,
        "damage.html",
        report=report,
        total=ZoneCounts.of(report.counts, report.no_imagery, scheme),
        about=record.description,
        name=record.files.name,
        buildings=buildings,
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
