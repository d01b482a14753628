"""A rectangle of labelled imagery, and how far its labels lie off the roofs."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from geoseg.arrays import Array
from geoseg.schemes import NODATA

# Labels are moved by at most this many pixels each way.
ROOF_REACH = 10
_MOST_OUTLINE_PIXELS, _FEWEST_OUTLINE_PIXELS = 4000, 300
# Standard deviations by which a shift must stand out from the others.
_CLEAR_PEAK = 2.3


@dataclass(frozen=True)
class Patch:
    """Arrays of uint8 over the same pixels.

    `mask` has the channel of each pixel's class, or NODATA. `gaps` flags the narrow ground between
    buildings. `has_before` flags where the `before` image, if there is one, holds data.
    """

    image: Array
    mask: Array
    gaps: Array
    before: Array | None = None
    has_before: Array | None = None

    @property
    def is_labelled(self) -> bool:
        return bool((self.mask != NODATA).any())

    def stacked(self) -> Array:
        """All parts as the planes of one array, for storage."""
        parts = [self.image, self.mask[None], self.gaps[None]]
        if self.before is not None and self.has_before is not None:
            parts += [self.before, self.has_before[None]]
        return np.concatenate(parts)

    @classmethod
    def of(cls, planes: Array, bands: int) -> Patch:
        """Views of the planes that `stacked` made."""
        image, (mask, gaps), before, has_before = np.split(planes, [bands, bands + 2, 2 * bands + 2])
        return cls(image, mask, gaps, before, has_before[0]) if len(before) else cls(image, mask, gaps)


def edge_agreement(image: Array, buildings: Array) -> Array:
    """For each shift within `ROOF_REACH`, how well the image's edges run along the buildings' outlines."""
    outlines = _edges(ndimage.uniform_filter(buildings.astype(np.float32), 3))
    rows, columns = np.nonzero(np.abs(outlines) > 0.5)
    side = 2 * ROOF_REACH + 1
    if len(rows) < _FEWEST_OUTLINE_PIXELS:
        return np.zeros((side, side))
    every = 1 + len(rows) // _MOST_OUTLINE_PIXELS
    rows, columns = rows[::every], columns[::every]
    edges = np.pad(_edges(image.mean(axis=0, dtype=np.float32)), ROOF_REACH)
    around = np.lib.stride_tricks.sliding_window_view(edges, (side, side))[rows, columns]
    return np.asarray(every * np.tensordot(outlines[rows, columns].conj(), around, 1).real)


def roof_shift(agreement: Array) -> tuple[int, int]:
    """The rows and columns from the labels to the roofs, or none where no shift stands out."""
    if agreement.max() <= agreement.mean() + _CLEAR_PEAK * agreement.std():
        return 0, 0
    row, column = np.unravel_index(agreement.argmax(), agreement.shape)
    return int(row) - ROOF_REACH, int(column) - ROOF_REACH


def _edges(plane: Array) -> Array:
    """Gradients at twice their angle, so that light and dark roofs agree, with strong ones damped."""
    down, across = np.gradient(plane)
    gradient = across + 1j * down
    strength = np.abs(gradient)
    return np.asarray(gradient**2 / (strength**2 + strength.mean() ** 2 + 1e-9))
