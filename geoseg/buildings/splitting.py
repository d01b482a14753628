"""Splitting touching buildings where they narrow, or where the model is less sure of a roof."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from geoseg.arrays import Array

# Bounding boxes larger than this are left whole, which bounds the pixels kept for joining.
MAX_SPLIT_PIXELS = 2**20
SURE = 0.85
_EROSION_M, _MIN_CORE_M2 = 1.4, 5.0


@dataclass(frozen=True)
class Splitter:
    """Each building grows back from its core: its sure pixels, shrunk by `erosion`."""

    erosion: int
    min_core: float

    @classmethod
    def at(cls, pixel_m: float) -> "Splitter":
        return cls(max(1, round(_EROSION_M / pixel_m)), _MIN_CORE_M2 / pixel_m**2)

    def split(self, labels: Array, count: int, sure: Array, whole: Array) -> int:
        """Give the parts of the `whole` labels new numbers, in place. Returns the new highest number."""
        core = np.pad(sure, 1)
        for _ in range(self.erosion):
            core[1:-1, 1:-1] = (
                core[1:-1, 1:-1] & core[:-2, 1:-1] & core[2:, 1:-1] & core[1:-1, :-2] & core[1:-1, 2:]
            )
        cores, core_count = ndimage.label(core[1:-1, 1:-1])
        inside = np.flatnonzero(core[1:-1, 1:-1])
        owners = np.zeros(core_count + 1, int)
        owners[cores.ravel()[inside]] = labels.ravel()[inside]
        owners[np.bincount(cores.ravel()[inside], minlength=core_count + 1) < self.min_core] = 0
        crowded = whole & (np.bincount(owners, minlength=count + 1) > 1)
        crowded[0] = False
        if not crowded.any():
            return count
        if labels.size > MAX_SPLIT_PIXELS:
            crowded[1:] &= [labels[box].size <= MAX_SPLIT_PIXELS for box in ndimage.find_objects(labels)]
        within = crowded[labels]
        labels[within] = count + _grown(cores * crowded[owners][cores], within)[within]
        return int(count + core_count)


def _grown(seeds: Array, within: Array) -> Array:
    """Spread the seeds from edge to edge, so that each part stays in one piece."""
    parts, free = np.pad(seeds, 1).ravel(), np.pad(within & (seeds == 0), 1).ravel()
    front, width = np.flatnonzero(parts), seeds.shape[1] + 2
    while front.size:
        reached = []
        for step in -1, 1, -width, width:
            targets = (front + step)[free[front + step]]
            parts[targets], free[targets] = parts[targets - step], False
            reached.append(targets)
        front = np.concatenate(reached)
    return parts.reshape(-1, width)[1:-1, 1:-1]
