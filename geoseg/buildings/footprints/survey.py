"""Aligning and scoring the footprints of one square of a scene."""

import math
from typing import NamedTuple

import numpy as np
import shapely

from geoseg.arrays import Array, Box, expand
from geoseg.buildings.footprints.alignment import MAX_SHIFT_M, best_shifts
from geoseg.buildings.footprints.scores import SCORES, ScoreRaster
from geoseg.rasters.grid import box_around
from geoseg.schemes import NODATA
from geoseg.vectors.placement import Runs, polygon_runs

# What reaches further than this beyond the square counts as unseen.
_MAX_OVERHANG = 512
_MATCHED_SHARE = 0.25


class Survey(NamedTuple):
    """Per footprint: (columns, rows) of the scene to move it by, its visible share, and its mean scores."""

    shifts: Array
    visible: Array
    scores: Array
    unmatched: Array


def survey(evidence: ScoreRaster, square: Box, footprints: Array, detected: Array, align: bool) -> Survey:
    """`square` is in the scene's pixels, as are the shapes. `unmatched` flags the `detected` buildings."""
    cell_m = evidence.step * max(evidence.scene.pixel_size_m() or (1,))
    radius = math.ceil(MAX_SHIFT_M / cell_m) if align else 0
    footprints, detected = (shapely.transform(shapes, evidence.to_cells) for shapes in (footprints, detected))
    corners = shapely.bounds(np.concatenate([footprints, detected])).reshape(-1, 2)
    inner = box_around(corners, evidence.cells_in(square).grown(_MAX_OVERHANG), margin=1)
    box = inner.grown(radius)
    values = evidence.read(box)
    seen, runs = values[0] != NODATA, polygon_runs(footprints, inner).moved(-box.top, -box.left)
    shifts = np.zeros((len(footprints), 2), int)
    if align and len(footprints):
        roofs = np.zeros(box.shape, np.float32)
        for plane in values:
            roofs += SCORES.take(plane)
        bounds = shapely.bounds(footprints)
        shifts = best_shifts(roofs, runs, (bounds[:, :2] + bounds[:, 2:]) / 2, cell_m, radius)
    owners, cells = _cells(runs.moved(*shifts[runs.owners].T), box)

    def per_footprint(weights: Array) -> Array:
        return np.bincount(owners, weights, len(footprints))

    sizes, visible = np.bincount(owners, minlength=len(footprints)), per_footprint(seen.ravel()[cells])
    scores = np.column_stack([per_footprint(SCORES[plane.ravel()[cells]]) for plane in values])
    whole = np.where(shapely.area(footprints) > 4 * sizes, shapely.area(footprints), sizes)
    taken = np.zeros(seen.size, bool)
    taken[cells] = True
    found, found_cells = _cells(polygon_runs(detected, inner).moved(-box.top, -box.left), box)
    covered, found_sizes = (
        np.bincount(found, weights, len(detected)) for weights in (taken[found_cells], None)
    )
    return Survey(
        shifts=shifts[:, ::-1] * evidence.step,
        visible=visible / whole.clip(1),
        scores=scores / visible.clip(1)[:, None],
        unmatched=covered < _MATCHED_SHARE * found_sizes,
    )


def _cells(runs: Runs, box: Box) -> tuple[Array, Array]:
    """The owner and the flat position of every cell in the runs."""
    starts = runs.rows * box.shape[1] + runs.lefts
    of_run, cells = expand(starts, starts + runs.rights - runs.lefts)
    return runs.owners[of_run], cells
