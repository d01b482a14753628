"""Finding how far footprints sit off their roofs.

Each footprint scores every shift by the roof that it would then cover. Neighbours are off in nearly the
same way, so each takes the shift that suits its neighbourhood best. That also moves a footprint whose
own roof is gone.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from geoseg.arrays import Array
from geoseg.vectors.placement import Runs

MAX_SHIFT_M = 8.0
REACH_M = 150.0
_NEIGHBOURS, _SPREAD_M = 16, 50.0
# In metres of outline: the match that a metre of shift must gain, and that any shift must.
_COST_PER_M, _COST_OF_MOVING = 0.02, 0.1
_CHUNK_RUNS = 20_000


def neighbourhoods(centres_m: Array) -> csr_array:
    """For each footprint, the weight of itself and of each neighbour. They add up to under 1."""
    count = len(centres_m)
    distances, neighbours = KDTree(centres_m).query(centres_m, _NEIGHBOURS, distance_upper_bound=REACH_M)
    weights = np.exp(-0.5 * (distances / _SPREAD_M) ** 2).astype(np.float32)
    # The 1 holds back a footprint with few neighbours, whose agreement may be luck.
    weights /= weights.sum(axis=1, keepdims=True) + 1
    starts = np.arange(count + 1) * _NEIGHBOURS
    return csr_array((weights.ravel(), neighbours.clip(max=count - 1).ravel(), starts), shape=(count, count))


def best_shifts(roofs: Array, runs: Runs, neighbourhood: csr_array, cell_m: float, radius: int) -> Array:
    """(rows, columns) to move each footprint by.

    `roofs` is each cell's building score. The `runs` lie `radius` inside its edges.
    """
    side, count = 2 * radius + 1, neighbourhood.shape[0]
    sums = np.zeros((roofs.shape[0], roofs.shape[1] + 1), np.float32)
    np.cumsum(roofs, axis=1, out=sums[:, 1:])
    around = sliding_window_view(sums, (side, side))
    matches = np.zeros((count, side * side), np.float32)
    for start in range(0, len(runs.owners), _CHUNK_RUNS):
        owners, rows, lefts, rights = (column[start : start + _CHUNK_RUNS] for column in runs)
        covered = (around[rows - radius, rights - radius] - around[rows - radius, lefts - radius]).reshape(
            -1, side**2
        )
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        adder = csr_array((np.ones(len(owners), np.float32), np.arange(len(owners)), [*firsts, len(owners)]))
        matches[owners[firsts]] += adder @ covered
    # Over the footprint's width, so that a warehouse has no more say than a house.
    widths = np.sqrt(np.bincount(runs.owners, runs.rights - runs.lefts, count)).clip(1)
    matches *= (cell_m / widths)[:, None]
    pooled = neighbourhood @ matches
    shifts = np.indices((side, side)).reshape(2, -1).T - radius
    lengths = np.hypot(*shifts.T) * cell_m
    pooled -= np.where(lengths > MAX_SHIFT_M, np.inf, _COST_PER_M * lengths + _COST_OF_MOVING * (lengths > 0))
    return np.asarray(shifts[pooled.argmax(axis=1)])
