"""Splitting touching buildings where they narrow, or where the model is less sure of a roof."""

from dataclasses import dataclass

import numpy as np

from geoseg.arrays import Array
from geoseg.connectivity import WIDE, patches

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

    def split(self, positions: Array, owners: Array, sure: Array, whole: Array) -> Array:
        """New owners, counted from 0, for pixels at sorted `positions`. Only the `whole` owners are split."""
        around, core = _around(positions), np.append(sure & whole[owners], False)
        for _ in range(self.erosion):
            core[:-1] &= np.logical_and.reduce(core[around])
        inside = np.flatnonzero(core)
        if not inside.size:
            return owners
        cores = patches(positions[inside])
        large, owner_of_core = np.bincount(cores) >= self.min_core, np.empty(cores.max() + 1, int)
        owner_of_core[cores] = owners[inside]
        crowded = np.bincount(owner_of_core[large], minlength=len(whole)) > 1
        if not crowded.any():
            return owners
        seeds = (large & crowded[owner_of_core])[cores]
        front, free, parts = inside[seeds], np.append(crowded[owners], False), owners.copy()
        parts[front], free[front] = len(whole) + cores[seeds], False
        # Seeds spread from edge to edge, so that each part stays in one piece.
        while front.size:
            reached = []
            for beside in around:
                origins = front[free[beside[front]]]
                reached.append(targets := beside[origins])
                parts[targets], free[targets] = parts[origins], False
            front = np.concatenate(reached)
        return np.asarray((np.cumsum(np.bincount(parts) > 0) - 1)[parts])


def _around(positions: Array) -> Array:
    """The index of each pixel's left, right, upper and lower neighbour, or -1."""
    around = np.full((4, len(positions)), -1)
    lefts, found = np.flatnonzero(np.diff(positions) == 1), np.searchsorted(positions, positions - WIDE)
    lowers = np.flatnonzero(positions[found] == positions - WIDE)
    around[0, lefts + 1], around[1, lefts] = lefts, lefts + 1
    around[2, lowers], around[3, found[lowers]] = found[lowers], lowers
    return around
