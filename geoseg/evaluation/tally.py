"""Streaming over predictions and their truth, which leaves only counts."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np
import shapely
from scipy.sparse import csr_array

from geoseg import defaults
from geoseg.arrays import Array, Box
from geoseg.evaluation.buildings import COLUMNS, Outlines, building_errors
from geoseg.evaluation.pairs import Pair
from geoseg.evaluation.strips import StripCounter, StripCounts, Unit, cells_at
from geoseg.inference.dask_cluster import Cluster
from geoseg.rasters.grid import Grid
from geoseg.schemes import Scheme
from geoseg.threads import FEW_THREADS, in_order
from geoseg.zones.membership import holders
from geoseg.zones.zoning import Zoning

_STRIP_ROWS, _STRIP_PIXELS = 512, 2**22
_STRIPS_PER_TASK = 16


@dataclass(frozen=True)
class Tally:
    """A row per unit: its confusion counts, flattened and with nodata as a last class, and its buildings.

    `speck_pixels` is the area of the smallest building, under which a class is only a speck.
    """

    scheme: Scheme
    units: list[Unit]
    pixels: csr_array
    buildings: Array | None
    cells: list[Grid]
    speck_pixels: float

    @cached_property
    def unit_cells(self) -> Array:
        return np.array([cell for _, cell in self.units])

    @cached_property
    def compared(self) -> Array:
        """Each unit's pixels that have a class on both sides."""
        is_class = np.arange(len(self.scheme.classes) + 1) < len(self.scheme.classes)
        return np.asarray(self.pixels @ np.outer(is_class, is_class).ravel().astype(int))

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
    advance: Callable[[int], None],
    cluster: Cluster | None = None,
) -> Tally:
    """`advance` gets the strips just counted. With `min_area` None, a record keeps every building."""
    units: dict[Unit, int] = {}
    pixels, errors, homes, first_cell = [], [], [], 0

    def numbers_of(own: Sequence[Unit]) -> Array:
        return np.array([units.setdefault((held, first_cell + cell), len(units)) for held, cell in own], int)

    smallest = defaults.MIN_AREA_M2 if min_area is None else min_area
    for number, (pair, own_cells) in enumerate(zip(pairs, cells, strict=True)):
        advance(0)
        true, flagged = _buildings_of(pair, scheme, smallest, min_area or 0)
        counter = StripCounter(
            grid=pair.grid,
            cells=own_cells,
            classes=len(scheme.classes),
            truth=replace(pair.truth, buildings=None),
            predicted=replace(pair.predicted, buildings=None),
            area=pair.area,
            features=zoning.features_on(pair.grid, number),
            damaged=shapely.STRtree(np.where(true.damaged(scheme), true.ground(), np.array(None))),
            flagged=shapely.STRtree(flagged.shapes),
        )
        unseen, unlabelled = np.zeros(len(true.shapes)), np.zeros(len(flagged.shapes))
        for strip in _counted(counter, strips_of(pair.grid), cluster):
            strip.pixels[:, 0] = numbers_of(strip.units)[strip.pixels[:, 0]]
            pixels.append(strip.pixels)
            np.add.at(unseen, *strip.unseen)
            np.add.at(unlabelled, *strip.unlabelled)
            advance(1)
        # One that straddles two maps counts on the map that holds its centre.
        on_map = ((true.centres >= 0) & (true.centres < (pair.grid.width, pair.grid.height))).all(axis=1)
        centres, rows = building_errors(
            true,
            flagged,
            counted=on_map & true.at_least(smallest, pair.grid),
            imaged=2 * unseen <= shapely.area(true.ground()),
            labelled=2 * unlabelled <= shapely.area(flagged.shapes),
            area=pair.area,
            scheme=scheme,
        )
        errors.append(rows)
        homes.append(numbers_of(_units_at(centres, counter)))
        first_cell += own_cells.height * own_cells.width
    side = len(scheme.classes) + 1
    in_units, truth, predicted, counts = np.concatenate(pixels).T
    buildings = np.zeros((len(units), len(COLUMNS)), int)
    np.add.at(buildings, np.concatenate(homes), np.concatenate(errors))
    return Tally(
        scheme=scheme,
        units=list(units),
        pixels=csr_array((counts, (in_units, truth * side + predicted)), shape=(len(units), side**2)),
        buildings=buildings if _tells_damage(scheme) else None,
        cells=cells,
        speck_pixels=_speck_pixels(pairs, scheme, smallest),
    )


def _speck_pixels(pairs: Sequence[Pair], scheme: Scheme, smallest: float) -> float:
    if _tells_damage(scheme) and any(pair.gives_only_grades for pair in pairs):
        return math.inf  # the counts of buildings say all that such truth can
    if any(pair.truth.has_points for pair in pairs):
        return 1
    return max(1, smallest / math.prod(pairs[0].grid.pixel_size_m() or [1]))


def _tells_damage(scheme: Scheme) -> bool:
    return any(grade.damaged for grade in scheme.grades)


def _buildings_of(
    pair: Pair, scheme: Scheme, smallest_traced: float, smallest_delivered: float
) -> tuple[Outlines, Outlines]:
    """The true buildings, and those mapped as damaged."""
    nothing = Outlines.of(np.empty(0, object), np.empty(0, int))
    if not _tells_damage(scheme):
        return nothing, nothing
    mapped = pair.predicted.outlines(pair.grid, scheme, smallest_traced, nothing.shapes)
    flagged = mapped.take(mapped.damaged(scheme))
    if pair.predicted.buildings is not None:
        flagged = flagged.take(flagged.at_least(smallest_delivered, pair.grid))
    return pair.truth.outlines(pair.grid, scheme, smallest_traced, flagged.shapes), flagged


def _units_at(centres: Array, counter: StripCounter) -> list[Unit]:
    grid, (shapes, numbers) = counter.grid, counter.features
    centres = centres.clip(0.5, (grid.width - 0.5, grid.height - 0.5))
    features: list[list[int]] = [[] for _ in centres]
    buildings, found = holders(centres, shapes)
    for building, feature in zip(buildings.tolist(), numbers[found].tolist(), strict=True):
        features[building].append(feature)
    columns, rows = centres.astype(int).T
    cells = cells_at(rows, columns, grid, counter.cells).tolist()
    return [(tuple(sorted(own)), cell) for own, cell in zip(features, cells, strict=True)]


def _counted(counter: StripCounter, strips: list[Box], cluster: Cluster | None) -> Iterator[StripCounts]:
    if cluster is None:
        return in_order((partial(counter.count, box) for box in strips), FEW_THREADS, ahead=2)
    batches = (strips[start : start + _STRIPS_PER_TASK] for start in range(0, len(strips), _STRIPS_PER_TASK))
    return chain.from_iterable(cluster.in_order(_count_all, counter, batches))


def _count_all(counter: StripCounter, strips: list[Box]) -> list[StripCounts]:
    return list(map(counter.count, strips))
