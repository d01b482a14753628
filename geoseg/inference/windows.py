"""Reading windows and scoring them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from geoseg.arrays import Array, Box
from geoseg.buildings.census import overview_step
from geoseg.inference.plan import Index, Plan
from geoseg.inference.runtime import DeviceArray, Runtime
from geoseg.io.grid import Grid
from geoseg.io.imagery import Reader
from geoseg.io.placement import box_around, corners_on, outline
from geoseg.io.resample import fill_missing, read_resampled

# A box of a report's overview, and the imagery there.
Preview = tuple[Box, Array]


class Patch(NamedTuple):
    """One window's weighted scores over `box`, and where it has data (None if everywhere)."""

    window: Index
    box: Box
    scores: DeviceArray
    valid: Array | None
    preview: Preview | None = None

    def cut(self, box: Box) -> "Patch":
        """A copy of the part in `box`, which lets the rest be freed."""
        part = box.within(self.box)
        valid = None if self.valid is None else self.valid[part].copy()
        return Patch(self.window, box, self.scores[part] * 1, valid)


@dataclass(frozen=True)
class WindowScorer:
    """`within` is the area of interest, in the pixels of `grid`."""

    reader: Reader
    grid: Grid
    plan: Plan
    runtime: Runtime
    within: Array | None

    def score(self, windows: Sequence[Index]) -> list[Patch]:
        """Patches for the windows that have data."""
        inputs, found = [], []
        for window in filter(self._is_wanted, windows):
            box, span = self.plan.reads(window), self.plan.span(window)
            pixels, coverage = read_resampled(self.reader, self.grid, box)
            valid = None
            if coverage is not None:
                if not (coverage[span.within(box)] > 0).any():
                    continue
                valid, pixels = coverage[span.within(box)] >= 0.5, fill_missing(pixels, coverage > 0)
            found.append((window, valid, self._preview(span, pixels[span.within(box)], valid)))
            padding = [(0, side - size) for side, size in zip(self.plan.window_shape, box.shape, strict=True)]
            inputs.append(pixels if box.shape == self.plan.window_shape else _mirrored(pixels, padding))
        patches = []
        for scores, (window, valid, preview) in zip(self.runtime.run(inputs), found, strict=True):
            span, weights = self.plan.span(window), self.runtime.to_device(self.plan.weights(window))
            patches.append(
                Patch(window, span, scores[span.within(self.plan.reads(window))] * weights, valid, preview)
            )
        return patches

    def _is_wanted(self, window: Index) -> bool:
        # With the pixels that interpolation reaches.
        span, source = self.plan.span(window).grown(2), self.reader.imagery.grid
        if self.within is not None and not shapely.intersects(self.within, outline(span)).any():
            return False
        return self.reader.touches(box_around(corners_on(self.grid, span, source), source.box))

    def _preview(self, span: Box, pixels: Array, valid: Array | None) -> Preview:
        box, part = span.sampled(overview_step(self.grid.box))
        return box, np.where(True if valid is None else valid[part], pixels[part], np.uint8(255))


def _mirrored(pixels: Array, padding: list[tuple[int, int]]) -> Array:
    return np.pad(pixels, [(0, 0), *padding], mode="symmetric")
