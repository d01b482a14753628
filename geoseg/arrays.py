"""Array types and rectangles of pixels."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Box(NamedTuple):
    """Whole pixels: rows from `top` up to `bottom`, columns from `left` up to `right`."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def ranges(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The form that rasterio takes as a window."""
        return (self.top, self.bottom), (self.left, self.right)

    def overlap(self, other: Box) -> Box | None:
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Box(top, left, bottom, right) if top < bottom and left < right else None

    def grown(self, margin: int) -> Box:
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def sampled(self, step: int) -> tuple[Box, Any]:
        """Of every `step`th pixel of a scene: those in this box, and the index that cuts them from it."""
        rows, columns = (slice(-start % step, None, step) for start in (self.top, self.left))
        return Box(*(-(-edge // step) for edge in self)), (..., rows, columns)

    def within(self, outer: Box, step: int = 1) -> Any:
        """The index that cuts this box from the last two axes of every `step`th pixel of `outer`."""
        if step > 1:
            return self.sampled(step)[0].within(outer.sampled(step)[0])
        rows = slice(self.top - outer.top, self.bottom - outer.top)
        return ..., rows, slice(self.left - outer.left, self.right - outer.left)

    def tiles(self, height: int, width: int) -> Iterator[Box]:
        """Cut into tiles, row by row."""
        for top in range(self.top, self.bottom, height):
            for left in range(self.left, self.right, width):
                yield Box(top, left, min(top + height, self.bottom), min(left + width, self.right))


def enlarged(plane: Array, factor: int, shape: Sequence[int]) -> Array:
    """Each value repeated `factor` times each way, as far as `shape` reaches."""
    return plane.repeat(factor, axis=1)[:, : shape[1]].repeat(factor, axis=0)[: shape[0]]


def expand(first: Array, last: Array) -> tuple[Array, Array]:
    """Every number from first[i] up to last[i], each after its i."""
    counts = last - first
    owners = np.repeat(np.arange(len(first)), counts)
    return owners, np.arange(len(owners)) + (last - np.cumsum(counts))[owners]
