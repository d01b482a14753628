"""Confidence intervals from a spatial block bootstrap.

Each replicate counts each square of ground a Poisson number of times. All zones, groups and
predictions share the replicates, so intervals on their differences are paired.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from geoseg.arrays import Array
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid

REPLICATES = 1000
LEVEL = 0.95
MIN_BLOCKS = 5
# Keeps a class in the replicates that draw none of its squares, so that means cover the same classes.
_TRACE = 1e-6

Interval = tuple[float, float]


@dataclass(frozen=True)
class Ratios:
    """Ratios such as each class's IoU, NaN if undefined, with replicates and the blocks behind each."""

    values: Array
    replicates: Array
    blocks: Array


class Bootstrap:
    def __init__(self, cells: int) -> None:
        random = np.random.default_rng(0)
        self._draws = np.empty((cells, REPLICATES), np.uint8)
        for start in range(0, cells, 1024):
            part = self._draws[start : start + 1024]
            part[:] = random.poisson(1, part.shape)

    def ratios(self, cells: Array, parts: Array, wholes: Array) -> Ratios:
        """The ratios of column sums, from rows that lie in the squares `cells`."""
        present, positions = np.unique(cells, return_inverse=True)
        sums = np.zeros((len(present), 2 * parts.shape[1]))
        np.add.at(sums, positions, np.hstack([parts, wholes]))
        totals = sums.sum(axis=0)
        drawn = sums.T.astype(np.float32) @ self._draws[present] + _TRACE * totals[:, None]
        with np.errstate(invalid="ignore"):
            values, replicates = (np.divide(*np.split(both, 2)) for both in (totals, drawn))
        return Ratios(values, np.nan_to_num(replicates), effective_blocks(sums[:, parts.shape[1] :]))


def effective_blocks(sizes: Array) -> Array:
    """Per column, how many equal blocks would be as informative (Kish's effective sample size)."""
    return np.asarray(sizes.sum(axis=0) ** 2 / np.maximum((sizes**2).sum(axis=0), 1))


def intervals(*terms: tuple[Array, Ratios], level: float = LEVEL) -> list[Interval]:
    """An interval for each row of the coefficients, on the sum over terms of coefficients times ratios."""
    coefficients = np.hstack([np.atleast_2d(weights) for weights, _ in terms])
    values, replicates, blocks = (
        np.concatenate([getattr(ratios, name) for _, ratios in terms])
        for name in ("values", "replicates", "blocks")
    )
    estimates, sums = coefficients @ np.nan_to_num(values), coefficients @ replicates
    # With few blocks a bootstrap is too narrow, so it is widened as Student's t widens a normal interval.
    # The terms share their blocks, so their degrees of freedom are averaged, not added.
    variances = coefficients**2 * replicates.var(axis=1) + 1e-30
    freedom = variances @ np.maximum(blocks - 1, 2) / variances.sum(axis=1)
    widening = stdtrit(freedom, (1 + level) / 2) / ndtri((1 + LEVEL) / 2) * np.sqrt(1 + 1 / (2 * freedom))
    low, high = estimates + widening * (
        np.quantile(sums, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=1) - estimates
    )
    floor, ceiling = coefficients.clip(max=0).sum(axis=1), coefficients.clip(min=0).sum(axis=1)
    return list(zip(low.clip(floor, estimates).tolist(), high.clip(estimates, ceiling).tolist(), strict=True))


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
