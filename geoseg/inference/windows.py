"""Reading windows and scoring them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from geoseg.arrays import Array, Box
from geoseg.inference.plan import Index, Plan
from geoseg.inference.runtime import DeviceArray, Runtime
from geoseg.io.grid import Grid
from geoseg.io.imagery import ImageryReader
from geoseg.io.resample import fill_missing, read_resampled


class Patch(NamedTuple):
    """One window's weighted scores over `box`, and where it has data (None if everywhere)."""

    window: Index
    box: Box
    scores: DeviceArray
    valid: Array | None

    def cut(self, box: Box) -> "Patch":
        """A copy of the part in `box`, which lets the rest be freed."""
        part = box.within(self.box)
        valid = None if self.valid is None else self.valid[part].copy()
        return Patch(self.window, box, self.scores[part] * 1, valid)


@dataclass(frozen=True)
class WindowScorer:
    reader: ImageryReader
    grid: Grid
    plan: Plan
    runtime: Runtime

    def score(self, windows: Sequence[Index]) -> list[Patch]:
        """Patches for the windows that have data."""
        inputs = []
        masks: dict[Index, Array | None] = {}
        for window in windows:
            box = self.plan.reads(window)
            pixels, coverage = read_resampled(self.reader, self.grid, box)
            span = self.plan.span(window).within(box)
            if coverage is None:
                masks[window] = None
            elif (coverage[span] > 0).any():
                masks[window] = coverage[span] >= 0.5
                pixels = fill_missing(pixels, coverage > 0)
            else:
                continue
            padding = [(0, side - size) for side, size in zip(self.plan.window_shape, box.shape, strict=True)]
            inputs.append(pixels if box.shape == self.plan.window_shape else _mirrored(pixels, padding))
        patches = []
        for scores, (window, valid) in zip(self.runtime.run(inputs), masks.items(), strict=True):
            span = self.plan.span(window)
            weights = self.runtime.to_device(self.plan.weights(window))
            patches.append(Patch(window, span, scores[span.within(self.plan.reads(window))] * weights, valid))
        return patches


def _mirrored(pixels: Array, padding: list[tuple[int, int]]) -> Array:
    return np.pad(pixels, [(0, 0), *padding], mode="symmetric")
