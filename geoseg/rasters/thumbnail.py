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
        self._paint(own, pixels[part], None if valid is None else valid[part], None)

    def take_in(self, other: Thumbnail) -> None:
        self._paint(other.box, other.pixels, other._seen, other._seen)

    def _paint(self, box: Box, pixels: Array, where: Array | None, seen: Array | None) -> None:
        if shared := box.overlap(self.box):
            here, there = shared.within(self.box), shared.within(box)
            np.copyto(self.pixels[here], pixels[there], where=True if where is None else where[there])
            self._seen[here] |= True if seen is None else seen[there]

    def has(self, box: Box) -> bool:
        return bool(self._seen[box.sampled(self.step)[0].within(self.box)].all())
