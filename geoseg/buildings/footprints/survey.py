"""Aligning and scoring the footprints of one square of a scene."""

import math

import numpy as np
import shapely

from geoseg.arrays import Array, Box, expand
from geoseg.buildings.footprints.alignment import MAX_SHIFT_M, best_shifts, neighbourhoods
from geoseg.buildings.footprints.scores import SCORES, ScoreRaster
from geoseg.buildings.grading import Evidence, shares_of
from geoseg.rasters.grid import box_around
from geoseg.schemes import NODATA
from geoseg.vectors.placement import Runs, polygon_runs
from geoseg.zones.membership import centres_of

# What reaches further than this beyond the square counts as unseen.
_MAX_OVERHANG = 512
_MATCHED_SHARE = 0.25
_ENOUGH_VOTES = 0.1


def result_type(raster: ScoreRaster) -> np.dtype[np.void]:
    """A footprint's (columns, rows) of the scene to move it by, its visible share and its mean measures."""
    means = Evidence.measure_count(raster.grades, raster.compares)
    return np.dtype([("surveyed", bool), ("shift", "f4", 2), ("visible", "f4"), ("means", "f4", means)])


def survey(
    raster: ScoreRaster, square: Box, footprints: Array, detected: Array, align: bool
) -> tuple[Array, Array]:
    """Each footprint's result, and which `detected` buildings match none. All is in the scene's pixels."""
    if not len(footprints):
        return np.empty(0, result_type(raster)), np.ones(len(detected), bool)
    cell_m = raster.step * max(raster.scene.pixel_size_m() or (1,))
    radius = math.ceil(MAX_SHIFT_M / cell_m) if align else 0
    footprints, detected = (shapely.transform(shapes, raster.to_cells) for shapes in (footprints, detected))
    corners = shapely.bounds(np.concatenate([footprints, detected])).reshape(-1, 2)
    inner = box_around(corners, raster.cells_in(square).grown(_MAX_OVERHANG), margin=1)
    box = inner.grown(radius)
    values = raster.read(box)
    seen, runs = values[0] != NODATA, polygon_runs(footprints, inner).moved(-box.top, -box.left)
    shifts = np.zeros((len(footprints), 2), int)
    neighbourhood = neighbourhoods(centres_of(footprints) * cell_m)
    if align:
        roofs = np.zeros(box.shape, np.float32)
        for plane in values[: raster.grades]:
            roofs += SCORES.take(plane)
        shifts = best_shifts(roofs, runs, neighbourhood, cell_m, radius)
    owners, cells = _cells(runs.moved(*shifts[runs.owners].T), box)

    def per_footprint(weights: Array) -> Array:
        return np.bincount(owners, weights, len(footprints))

    sizes, visible = np.bincount(owners, minlength=len(footprints)), per_footprint(seen.ravel()[cells])
    *stored, ground = values.reshape(len(values), -1).take(cells, axis=1)
    scores, two_dates = np.split(SCORES[stored], [raster.grades])
    measures = Evidence.measures(scores, scores, np.where(ground == NODATA, 0, ground), list(two_dates))
    whole = np.where(shapely.area(footprints) > 4 * sizes, shapely.area(footprints), sizes)
    taken = np.zeros(seen.size, bool)
    taken[cells] = True
    found, found_cells = _cells(polygon_runs(detected, inner).moved(-box.top, -box.left), box)
    covered, found_sizes = (
        np.bincount(found, weights, len(detected)) for weights in (taken[found_cells], None)
    )
    results = np.ones(len(footprints), result_type(raster))
    results["shift"], results["visible"] = shifts[:, ::-1] * raster.step, visible / whole.clip(1)
    results["means"] = np.column_stack([per_footprint(row) for row in measures]) / visible.clip(1)[:, None]
    # Damage comes in patches, so where the model sees little, the neighbours make up the votes.
    evidence = Evidence.of(results["means"], raster.grades)
    lacking = (_ENOUGH_VOTES - evidence.scores.sum(axis=1, keepdims=True)).clip(0)
    evidence.votes[:] += lacking * (neighbourhood @ shares_of(evidence.scores))
    return results, covered < _MATCHED_SHARE * found_sizes


def _cells(runs: Runs, box: Box) -> tuple[Array, Array]:
    """The owner and the flat position of every cell in the runs."""
    starts = runs.rows * box.shape[1] + runs.lefts
    of_run, cells = expand(starts, starts + runs.rights - runs.lefts)
    return runs.owners[of_run], cells
