"""A sample's labels on a grid, whatever kind of file holds them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import shapely

from geoseg.arrays import Array, Box
from geoseg.data.polygons import PolygonFiles, polygon_labels, xbd_labels
from geoseg.data.samples import Sample
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid, box_around
from geoseg.rasters.masks import mask_labels
from geoseg.rasters.sources import RasterSource
from geoseg.schemes import Scheme
from geoseg.vectors.files import VECTOR_SUFFIXES

_POLYGON_MARGIN = 16


class Labels(Protocol):
    @property
    def box(self) -> Box:
        """The part of the grid that the labels reach."""

    def read(self, box: Box) -> Array:
        """A code for each pixel. Pixels with one code have one class."""

    def channels(self, codes: Array) -> Array:
        """Each code's position in the scheme, or NODATA where unlabelled."""

    def touching(self, box: Box, codes: Array) -> Array | None:
        """Where two buildings touch, if that is known."""


@dataclass(frozen=True)
class NoLabels:
    """Channel 0 everywhere, so that only missing imagery is NODATA."""

    box: Box

    def read(self, box: Box) -> Array:
        return np.zeros(box.shape, np.uint8)

    def channels(self, codes: Array) -> Array:
        return codes

    def touching(self, box: Box, codes: Array) -> None:
        return None


def open_labels(sample: Sample, image: Grid, grid: Grid, scheme: Scheme, files: PolygonFiles) -> Labels:
    """`image` is the image's own grid, and `grid` the same extent in the pixels wanted."""
    if sample.labels is None:
        return NoLabels(grid.box)
    if sample.is_xbd:
        return xbd_labels(sample.labels, image, grid, scheme)
    if sample.labels.suffix.lower() not in VECTOR_SUFFIXES:
        return mask_labels(
            RasterSource(str(sample.labels)), image, grid, scheme, sample.paired, sample.touching
        )
    (shapes, found), classes = files.on_grid(sample.labels, grid), files.classes(sample.labels)
    if sample.paired and classes and not len(found):
        raise InputError(f"{sample.labels}: the labels do not overlap {sample.image}")
    reach = (
        grid.box if sample.paired else box_around(shapely.get_coordinates(shapes), grid.box, _POLYGON_MARGIN)
    )
    return polygon_labels(shapes, [classes[index] for index in found], scheme, reach, sample.labels)
