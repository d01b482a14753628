"""Reading windows and scoring them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from geoseg.arrays import Array, Box
from geoseg.inference.plan import Index, Plan, with_pixels_before
from geoseg.inference.runtimes.interface import DeviceArray, Runtime
from geoseg.rasters.grid import Grid
from geoseg.rasters.imagery import ImageryReader
from geoseg.rasters.resample import fill_missing, read_resampled


class Patch(NamedTuple):
    """One window's weighted scores over `box`, where it has data, and what its imagery says of the ground."""

    window: Index
    box: Box
    scores: DeviceArray
    valid: Array
    ground: Array

    def cut(self, box: Box) -> "Patch":
        """A copy of the part in `box`, which lets the rest be freed."""
        part = box.within(self.box)
        return Patch(
            self.window, box, self.scores[part] * 1, self.valid[part].copy(), self.ground[part].copy()
        )


@dataclass(frozen=True)
class WindowScorer:
    reader: ImageryReader
    grid: Grid
    plan: Plan
    runtime: Runtime
    describe_ground: Callable[[Array], Array]

    def score(self, windows: Sequence[Index]) -> list[Patch]:
        """Patches for the windows that have data."""
        inputs, found = [], []
        for window in windows:
            box, span = self.plan.reads(window), self.plan.span(window)
            pixels, coverage = read_resampled(self.reader, self.grid, box)
            valid = None
            if coverage is not None:
                if not (coverage[span.within(box)] > 0).any():
                    continue
                valid, pixels = coverage[span.within(box)] >= 0.5, fill_missing(pixels, coverage > 0)
            found.append((window, valid, self.describe_ground(pixels)[span.within(box)]))
            padding = [(0, side - size) for side, size in zip(self.plan.window_shape, box.shape, strict=True)]
            inputs.append(pixels if box.shape == self.plan.window_shape else _mirrored(pixels, padding))
        return [
            self._patch(scores, *about) for scores, about in zip(self.runtime.run(inputs), found, strict=True)
        ]

    def _patch(self, scores: DeviceArray, window: Index, valid: Array | None, ground: Array) -> Patch:
        """With an empty row and column before the span, so that a block can be stitched in place."""
        span = self.plan.span(window)
        box = with_pixels_before(span)
        weighted, has_data = self.runtime.empty((len(scores), *box.shape)), np.zeros(box.shape, bool)
        weighted[:, 0], weighted[:, :, 0] = 0, 0
        weighted[span.within(box)] = scores[span.within(self.plan.reads(window))]
        has_data[span.within(box)] = True if valid is None else valid
        own = weighted[span.within(box)]
        for rows, weights in self.plan.rows.ramps(window[0]):
            own[:, rows] *= self.runtime.to_device(weights[:, None])
        for columns, weights in self.plan.columns.ramps(window[1]):
            own[:, :, columns] *= self.runtime.to_device(weights)
        return Patch(window, box, weighted, has_data, np.pad(ground, ((1, 0), (1, 0))))


def _mirrored(pixels: Array, padding: list[tuple[int, int]]) -> Array:
    return np.pad(pixels, [(0, 0), *padding], mode="symmetric")
