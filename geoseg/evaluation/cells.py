"""The squares of ground that the bootstrap resamples. Users know them as blocks."""

import math
from collections.abc import Sequence

from geoseg.errors import InputError
from geoseg.io.grid import Grid

_SIDE_M, _SMALLEST_SIDE_M, _WANTED_CELLS = 250, 50, 64
_MAX_CELLS = 20_000
_ENOUGH_TILES, _LARGEST_TILE_M = 8, 1000
# Only sizes the squares of maps with no scale.
_NOMINAL_PIXEL_M = 0.5


def cell_grids(grids: Sequence[Grid], side_m: float | None) -> list[Grid]:
    """For each map, a grid of the same extent whose pixels are the squares."""
    pixels = [grid.pixel_size_m() or (_NOMINAL_PIXEL_M,) * 2 for grid in grids]
    extents = [
        (grid.height * down, grid.width * across) for grid, (across, down) in zip(grids, pixels, strict=True)
    ]
    area = sum(height * width for height, width in extents)
    finest = math.sqrt(area / _MAX_CELLS)
    if side_m is not None and not finest <= side_m < math.inf:
        raise InputError(f"--block-size must be at least {math.ceil(finest)} m for this much ground")
    side = side_m or max(finest, _SMALLEST_SIDE_M, min(_SIDE_M, math.sqrt(area / _WANTED_CELLS)))
    # Errors within a tile share its sensor, its light and its labeller.
    whole = _LARGEST_TILE_M if side_m is None and len(grids) >= _ENOUGH_TILES else 0
    return [
        grid.resized(
            *(
                1 if max(extent) <= whole else min(size, max(1, round(length / side)))
                for length, size in zip(extent, grid.box.shape, strict=True)
            )
        )
        for grid, extent in zip(grids, extents, strict=True)
    ]
