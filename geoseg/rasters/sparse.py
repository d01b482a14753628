"""The blocks that a sparse GeoTIFF never stored. They hold no data, and need no reading."""

from dataclasses import dataclass

import numpy as np

from geoseg.arrays import Array, Box
from geoseg.rasters.sources import Dataset

_SAMPLED_BLOCKS = 500


@dataclass(frozen=True, eq=False)
class StoredBlocks:
    """`stored` has a flag for each block of `block` pixels, in a raster of `shape` pixels."""

    stored: Array
    block: tuple[int, int]
    shape: tuple[int, int]

    @classmethod
    def of(cls, dataset: Dataset) -> "StoredBlocks | None":
        """None unless the file is sparse. A sample tells, since asking about every block takes a while."""
        if dataset.driver != "GTiff":
            return None
        block = dataset.block_shapes[0]
        rows, columns = (-(-size // side) for size, side in zip(dataset.shape, block, strict=True))
        bands = (1,) if dataset.profile.get("interleave") == "pixel" else dataset.indexes

        def is_stored(number: int) -> bool:
            tag = f"BLOCK_OFFSET_{number % columns}_{number // columns}"
            return any(dataset.get_tag_item(tag, "TIFF", bidx=band) for band in bands)

        count = rows * columns
        if all(map(is_stored, np.linspace(0, count - 1, min(count, _SAMPLED_BLOCKS)).astype(int).tolist())):
            return None
        return cls(
            np.fromiter(map(is_stored, range(count)), bool, count).reshape(rows, columns),
            block,
            dataset.shape,
        )

    def valid(self, box: Box, shape: tuple[int, int]) -> Array:
        """Over `box` of the raster, or of its overview of another `shape`."""
        rows, columns = (
            (2 * np.arange(*span) + 1) * full // (2 * size * side)
            for span, full, size, side in zip(box.ranges, self.shape, shape, self.block, strict=True)
        )
        return np.asarray(self.stored[rows[0] : rows[-1] + 1, columns][rows - rows[0]])

    def touches(self, box: Box) -> bool:
        (down, across) = self.block
        return bool(
            self.stored[
                box.top // down : -(-box.bottom // down), box.left // across : -(-box.right // across)
            ].any()
        )
