"""One streaming pass over class maps and their truth, which leaves only counts."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

import numpy as np
from scipy.sparse import csr_array

from geoseg.arrays import Array, Box
from geoseg.evaluation.counting import StripCounts, Unit, count_strip
from geoseg.evaluation.objects import COLUMNS, Fragments, building_errors
from geoseg.evaluation.pairs import Pair
from geoseg.inference.dask_cluster import Cluster
from geoseg.rasters.grid import Grid
from geoseg.schemes import Scheme
from geoseg.threads import in_order
from geoseg.zones.zoning import Zoning

_STRIP_ROWS, _STRIP_PIXELS = 512, 2**22
_MAX_THREADS, _STRIPS_PER_TASK = 4, 16


@dataclass(frozen=True)
class Tally:
    """A row per unit: its confusion counts, flattened and with nodata as a last class, and its buildings."""

    scheme: Scheme
    units: list[Unit]
    pixels: csr_array
    buildings: Array | None
    cells: list[Grid]

    @cached_property
    def unit_cells(self) -> Array:
        return np.array([cell for _, cell in self.units])

    def units_in(self, features: Sequence[int]) -> Array:
        """Each once, however many of the features it lies in."""
        return np.array(sorted({unit for feature in features for unit in self._units_of[feature]}), int)

    @cached_property
    def _units_of(self) -> dict[int, list[int]]:
        units = defaultdict(list)
        for unit, (features, _) in enumerate(self.units):
            for feature in features:
                units[feature].append(unit)
        return units


def strips_of(grid: Grid) -> list[Box]:
    """Wide, since files stored by the row are decoded a whole row at a time."""
    rows = _STRIP_ROWS * max(1, _STRIP_PIXELS // (_STRIP_ROWS * grid.width))
    return list(grid.box.tiles(rows, _STRIP_PIXELS // _STRIP_ROWS))


def tally(
    pairs: Sequence[Pair],
    cells: list[Grid],
    zoning: Zoning,
    scheme: Scheme,
    min_area: float | None,
    advance: Callable[[], None],
    cluster: Cluster | None = None,
) -> Tally:
    """With `min_area` None, buildings are not counted."""
    units: list[Unit] = []
    pixels, buildings, first_cell = [], [], 0
    for number, (pair, own_cells) in enumerate(zip(pairs, cells, strict=True)):
        min_pixels = None if min_area is None else min_area / math.prod(pair.grid.pixel_size_m() or [1])
        features = zoning.features_on(pair.grid, number)
        own: dict[Unit, int] = {}
        fragments: list[Fragments] = []
        count = partial(
            count_strip, pair, cells=own_cells, features=features, scheme=scheme, min_pixels=min_pixels
        )
        for strip in _counted(count, strips_of(pair.grid), cluster):
            numbers = np.array([own.setdefault(unit, len(own)) for unit in strip.units])
            strip.pixels[:, 0] = len(units) + numbers[strip.pixels[:, 0]]
            pixels.append(strip.pixels)
            if strip.fragments:
                for pieces in strip.fragments.truth, strip.fragments.predicted:
                    pieces.parts[:, 1] = numbers[pieces.parts[:, 1]]
                fragments.append(strip.fragments)
            advance()
        if fragments and min_pixels is not None:
            places = {members: place for place, members in enumerate(sorted({members for members, _ in own}))}
            unit_places = np.array([places[members] for members, _ in own])
            buildings.append(building_errors(fragments, unit_places, pair.grid.width, scheme, min_pixels))
        units += [(members, first_cell + cell) for members, cell in own]
        first_cell += own_cells.height * own_cells.width
    side = len(scheme.classes) + 1
    rows, truth, predicted, counts = np.concatenate(pixels).T
    matrix = csr_array((counts, (rows, truth * side + predicted)), shape=(len(units), side**2))
    return Tally(
        scheme,
        units,
        matrix,
        np.concatenate(buildings).reshape(-1, len(COLUMNS)) if buildings else None,
        cells,
    )


def _counted(
    count: Callable[[Box], StripCounts], strips: list[Box], cluster: Cluster | None
) -> Iterator[StripCounts]:
    if cluster is None:
        return in_order(
            (partial(count, box) for box in strips), min(_MAX_THREADS, os.cpu_count() or 1), ahead=2
        )
    batches = (strips[start : start + _STRIPS_PER_TASK] for start in range(0, len(strips), _STRIPS_PER_TASK))
    return chain.from_iterable(cluster.in_order(_count_all, count, batches))


def _count_all(count: Callable[[Box], StripCounts], strips: list[Box]) -> list[StripCounts]:
    return list(map(count, strips))
