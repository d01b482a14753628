"""The ground that each class covers in each zone."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from geoseg.data.labels import NoLabels
from geoseg.data.samples import Sample
from geoseg.evaluation.intervals import cell_grids
from geoseg.evaluation.pairs import Pair
from geoseg.evaluation.tally import tally
from geoseg.rasters.grid import Grid
from geoseg.rasters.masks import mask_labels
from geoseg.rasters.sources import RasterSource
from geoseg.schemes import Scheme
from geoseg.zones.zoning import Zoning

_EQUAL_AREA = "EPSG:6933"


class Cover(NamedTuple):
    """`covered_share` is how much of the zone has imagery."""

    covered_share: float | None
    class_areas_m2: dict[str, float] | None


def zone_cover(class_map: RasterSource, grid: Grid, scheme: Scheme, zones: Zoning) -> dict[str, Cover]:
    if grid.pixel_size_m() is None:
        return dict.fromkeys(zones.zones, Cover(None, None))
    same = scheme.merge_table(scheme)
    path = Path(class_map.name)
    pair = Pair(
        path,
        Sample(path, None),
        grid,
        mask_labels(class_map, grid, grid, scheme),
        same,
        NoLabels(grid.box),
        same,
        None,
    )
    (cells,) = cell_grids([grid], None)
    counts = tally([pair], [cells], zones, scheme, None, lambda: None)
    # A pixel's size on the ground changes across a scene in most CRSs.
    rows, columns = np.divmod(counts.unit_cells, cells.width)
    centres = (np.column_stack([columns, rows]) + 0.5) * (
        grid.width / cells.width,
        grid.height / cells.height,
    )
    areas = counts.pixels[:, : len(scheme.classes)].toarray() * grid.pixel_areas_m2(centres)[:, None]
    covers = {}
    for zone, features in zones.zones.items():
        own = areas[counts.units_in(features)].sum(axis=0)
        share: float | None = 0.0
        if own.any():
            shapes = zones.frame.geometry.iloc[features]
            whole = shapes.to_crs(_EQUAL_AREA).make_valid().union_all().area if shapes.crs else None
            share = round(min(1.0, float(own.sum() / whole)), 4) if whole else None
        covers[zone] = Cover(share, dict(zip(scheme.names, own.round(1).tolist(), strict=True)))
    return covers
