"""A small copy of a raster, gathered from whatever is read. Decoding it all again took an eighth of a run."""

import numpy as np

from geoseg.arrays import Array, Box

_SIDE = 1600


def thumbnail_step(box: Box) -> int:
    return max(1, max(box.shape) // _SIDE)


class Thumbnail:
    """Every `step`th pixel of the raster, in `box` of it. It is white where there is no data, or none yet."""

    def __init__(self, box: Box, step: int, channels: int) -> None:
        self.step, self.box = step, box.sampled(step)[0]
        self.pixels = np.full((channels, *self.box.shape), 255, np.uint8)
        self._seen = np.zeros(self.box.shape, bool)

    def note(self, box: Box, pixels: Array, valid: Array | None) -> None:
        own, part = box.sampled(self.step)
        np.copyto(
            self.pixels[own.within(self.box)], pixels[part], where=True if valid is None else valid[part]
        )
        self._seen[own.within(self.box)] = True

    def has(self, box: Box) -> bool:
        return bool(self._seen[box.sampled(self.step)[0].within(self.box)].all())
