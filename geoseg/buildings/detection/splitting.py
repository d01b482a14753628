"""Splitting touching buildings where they narrow. Only the shape counts, so a class map is enough."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from geoseg.arrays import Array, expand
from geoseg.connectivity import WIDE, components, neighbours, runs_of

# Bounding boxes larger than this are left whole, which bounds the pixels kept for joining.
MAX_SPLIT_PIXELS = 2**20
_DEPTHS_M = 1.0, 2.0, 3.0, 4.2
_MIN_CORE_M2 = 8.0
_UNDECIDED = -1


class _Runs(NamedTuple):
    """Pixels by their positions, in order. There are far fewer runs than pixels."""

    starts: Array
    stops: Array

    def where(self, flags: Array) -> _Runs:
        return _Runs(self.starts[flags], self.stops[flags])

    def shrunk(self, from_corners: bool) -> _Runs:
        inner = _Runs(self.starts + 1, self.stops - 1).where(self.stops - self.starts > 2)
        other_rows = inner if from_corners else self
        for shift in -WIDE, WIDE:
            starts, stops = other_rows.starts + shift, other_rows.stops + shift
            own, other = expand(
                np.searchsorted(stops, inner.starts, "right"), np.searchsorted(starts, inner.stops)
            )
            inner = _Runs(
                np.maximum(inner.starts[own], starts[other]), np.minimum(inner.stops[own], stops[other])
            )
        return inner


@dataclass(frozen=True)
class Splitter:
    """A blob is shrunk by each of the `depths` in turn. Where it falls into cores, each grows back."""

    depths: tuple[int, ...]
    min_core: float

    @classmethod
    def at(cls, pixel_m: float) -> Splitter:
        return cls(tuple(max(1, round(depth / pixel_m)) for depth in _DEPTHS_M), _MIN_CORE_M2 / pixel_m**2)

    def split(self, positions: Array, owners: Array, whole: Array) -> Array:
        """New owners, counted from 0, for pixels at sorted `positions`. Only the `whole` owners are split."""
        firsts, lengths = runs_of(positions)
        starts = positions[firsts]
        cores, parts = _Runs(starts, starts + lengths).where(whole[owners[firsts]]), owners.copy()
        for depth in range(1, max(self.depths) + 1):
            # Alternating keeps the shrinking nearly the same in every direction.
            cores = cores.shrunk(from_corners=depth % 2 == 0)
            if not cores.starts.size:
                break
            if depth in self.depths:
                self._part_by_cores(parts, cores, np.searchsorted(positions, cores.starts))
        divided = np.flatnonzero((parts == _UNDECIDED) | (parts >= len(whole)))
        if not divided.size:
            return owners
        parts[divided] = _grown(parts[divided], _around(positions[divided]))
        return np.asarray((np.cumsum(np.bincount(parts) > 0) - 1)[parts])

    def _part_by_cores(self, parts: Array, runs: _Runs, firsts: Array) -> None:
        """A part with several large cores becomes those cores, with the rest of it undecided."""
        cores, lengths = components(len(firsts), *neighbours(*runs, WIDE)), runs.stops - runs.starts
        is_large, count = np.bincount(cores, lengths) >= self.min_core, parts.max() + 1
        part_of_core = np.empty(len(is_large), int)
        part_of_core[cores] = parts[firsts]
        # With room for a last flag, which is that of _UNDECIDED.
        is_crowded = np.bincount(part_of_core[is_large], minlength=count + 1) > 1
        if is_crowded.any():
            seeds = (is_large & is_crowded[part_of_core])[cores]
            run_of_pixel, pixels = expand(firsts[seeds], (firsts + lengths)[seeds])
            parts[is_crowded[parts]] = _UNDECIDED
            parts[pixels] = count + cores[seeds][run_of_pixel]


def _grown(parts: Array, around: Array) -> Array:
    """Parts spread from edge to edge into what is undecided, so that each stays in one piece."""
    is_free = np.append(parts == _UNDECIDED, False)
    is_near = np.zeros_like(is_free)
    is_near[around[:, np.flatnonzero(is_free)]] = True
    front = np.flatnonzero((is_near & ~is_free)[:-1])
    while front.size:
        reached = []
        for beside in around:
            origins = front[is_free[beside[front]]]
            targets = beside[origins]
            parts[targets] = parts[origins]
            is_free[targets] = False
            reached.append(targets)
        front = np.concatenate(reached)
    return parts


def _around(positions: Array) -> Array:
    """The index of each pixel's left, right, upper and lower neighbour, or -1."""
    around = np.full((4, len(positions)), -1)
    lefts, found = np.flatnonzero(np.diff(positions) == 1), np.searchsorted(positions, positions - WIDE)
    lowers = np.flatnonzero(positions[found] == positions - WIDE)
    around[0, lefts + 1], around[1, lefts] = lefts, lefts + 1
    around[2, lowers], around[3, found[lowers]] = found[lowers], lowers
    return around
