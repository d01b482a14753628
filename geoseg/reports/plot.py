"""A result as a Matplotlib plot. Importing this is slow."""

from typing import Any

import numpy as np
import shapely
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.transforms import Affine2D

from geoseg.buildings.record import NO_BUILDING, Record
from geoseg.rasters.imagery import Imagery
from geoseg.rasters.sources import RasterSource
from geoseg.reports import pictures, styles
from geoseg.reports.map_frame import Frame
from geoseg.zones.membership import centres_of

_MOST_OUTLINES = 5000


def plot_record(record: Record, imagery: Imagery | None, axes: Axes | None) -> Axes:
    """In the imagery's CRS, so that other layers can be drawn on the same axes."""
    axes = axes or pyplot.subplots(figsize=(8, 8))[1]
    grid, frame = record.grid, Frame.around(record.grid, record.grid.box)
    view = frame.view
    from_pixels = Affine2D(np.reshape(grid.transform, (3, 3))) + axes.transData
    placing: dict[str, Any] = {
        "extent": (view.left, view.right, view.bottom, view.top),
        "transform": from_pixels,
    }
    if imagery and (photo := pictures.backdrop(imagery, frame)) is not None:
        axes.imshow(photo, **placing)
    if not record.scheme.grades and (class_map := record.class_map()):
        palette = np.zeros((256, 4), np.uint8)
        palette[record.scheme.ids] = [(*entry.rgb, 150) for entry in record.scheme.classes]
        axes.imshow(palette[pictures.class_ids(RasterSource(class_map), frame)], **placing)
    grades = record.buildings().grades
    outlines = np.concatenate([np.empty(0, object), *record.outlines(on_roofs=True)])
    for index, (name, colour) in enumerate(styles.grade_colours(record.scheme).items()):
        own = outlines[(grades % (len(record.scheme.grades) + 1) == index) & (grades != NO_BUILDING)]
        look: dict[str, Any] = {"color": colour, "label": f"{name} ({len(own):,})", "transform": from_pixels}
        if len(own) and len(outlines) > _MOST_OUTLINES:
            x, y = centres_of(own).T
            axes.scatter(x, y, s=2, **look)
        elif len(own):
            rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(own)))
            axes.add_collection(LineCollection(list(rings), linewidths=1.2, **look))
    x, y = grid.to_crs_coordinates(
        np.array([(0, 0), (grid.width, 0), (0, grid.height), grid.box.shape[::-1]])
    ).T
    axes.set(
        xlim=(x.min(), x.max()), ylim=sorted((y.min(), y.max()), reverse=grid.crs is None), aspect="equal"
    )
    axes.set_title(record.description.title or record.files.name, parse_math=False)
    if len(outlines):
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return axes
