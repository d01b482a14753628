"""The one definition of a detected building, in two steps: what a block holds, and whole buildings.

Which buildings there are, their outlines and their grades follow from the class pixels alone. So a
model and its class map give the same ones.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
import shapely

from geoseg import defaults
from geoseg.arrays import Array, Box
from geoseg.buildings.detection.joining import PieceJoiner
from geoseg.buildings.detection.outlines import Outliner, Spacer
from geoseg.buildings.detection.pieces import SCORE_UNIT, Piece, find_pieces, pixel_table, reaches_border
from geoseg.buildings.detection.splitting import Splitter
from geoseg.buildings.footprints.scores import Cells, ScoreRaster
from geoseg.buildings.grading import Evidence, best_grades
from geoseg.buildings.ground import HIDDEN, describe_ground
from geoseg.rasters.grid import Grid
from geoseg.schemes import NODATA, Scheme
from geoseg.threads import FEW_THREADS, in_order

BLOCK_SIZE = 2048
NOMINAL_PIXEL_M = 0.5


@dataclass(frozen=True)
class BlockView:
    """The arrays cover `box`, and the functions take rows and columns in them. A class map has only classes.

    `channels` is each pixel's class or NODATA, `probabilities_at` gives (classes, n), and `ground` is from
    `Finder.describe_ground`. With a before image, `compared` is where that has data, and `roofs_at` gives
    the score for any building in the after image alone.
    """

    box: Box
    channels: Array
    probabilities_at: Callable[[Array, Array], Array] | None = None
    ground: Array | None = None
    compared: Array | None = None
    roofs_at: Callable[[Array, Array], Array] | None = None

    def votes_at(self, rows: Array, columns: Array, scheme: Scheme) -> Array:
        return np.asarray(self.channels[rows, columns] == np.array(scheme.grade_channels, np.uint8)[:, None])

    def scores_at(self, rows: Array, columns: Array, scheme: Scheme) -> Array:
        if self.probabilities_at is None:
            return self.votes_at(rows, columns, scheme)
        return np.asarray(self.probabilities_at(rows, columns)[scheme.grade_channels])

    def ground_at(self, rows: Array, columns: Array) -> Array:
        """With no imagery, nothing is known of the ground where a roof is missing."""
        return np.full(len(rows), HIDDEN, np.uint8) if self.ground is None else self.ground[rows, columns]

    def two_dates_at(self, rows: Array, columns: Array) -> list[Array]:
        if self.compared is None or self.roofs_at is None:
            return []
        return [self.roofs_at(rows, columns), self.compared[rows, columns]]


class Drawn(NamedTuple):
    """Whole buildings whose outlines may still overlap. `means` are those of `Evidence.measures`.

    Their pixels begin in the row `tops`, and `ends` is the column and row where their lowest side starts.
    """

    outlines: Array
    means: Array
    pixel_areas: Array
    tops: Array
    ends: Array

    def take(self, indexes: Array) -> Drawn:
        return Drawn(*(column[indexes] for column in self))


@dataclass(frozen=True)
class Findings:
    """One block's `whole` buildings, the pieces that its border `cut`, and its cells for any footprints."""

    whole: Drawn | None = None
    cut: list[Piece] = field(default_factory=list)
    cells: Cells | None = None

    def to_arrays(self) -> dict[str, Array]:
        arrays = {"cell box": np.array(self.cells.box), "cells": self.cells.values} if self.cells else {}
        if self.whole:
            arrays |= self.whole._asdict()
            arrays |= _polygon_arrays("whole", arrays.pop("outlines"))
        if self.cut:
            outlines, sums, waiting = zip(*self.cut, strict=True)
            arrays |= _polygon_arrays("cut", np.array(outlines)) | {"sums": np.array(sums)}
            no_pixels = pixel_table(np.empty(0), arrays["sums"][:0])
            pixels = np.concatenate([no_pixels, *(own for own in waiting if own is not None)])
            arrays |= {"positions": pixels["position"], "measures": pixels["measures"]}
            arrays["pixel ends"] = np.cumsum([0, *(0 if own is None else len(own) for own in waiting)])
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Findings:
        cells = Cells(Box(*arrays["cell box"].tolist()), arrays["cells"]) if "cells" in arrays else None
        whole, cut = None, []
        if "means" in arrays:
            whole = Drawn(_polygons_in(arrays, "whole"), *(arrays[name] for name in Drawn._fields[1:]))
        if "sums" in arrays:
            pixels, ends = pixel_table(arrays["positions"], arrays["measures"]), arrays["pixel ends"]
            waiting = (pixels[start:stop] if stop > start else None for start, stop in pairwise(ends))
            cut = list(map(Piece, _polygons_in(arrays, "cut"), arrays["sums"], waiting, strict=True))
        return cls(whole, cut, cells)


def _polygon_arrays(name: str, polygons: Array) -> dict[str, Array]:
    _, points, (rings, shells) = shapely.to_ragged_array(polygons)
    return {f"{name} points": points, f"{name} rings": rings, f"{name} shells": shells}


def _polygons_in(arrays: Mapping[str, Array], name: str) -> Array:
    points, *offsets = (arrays[f"{name} {part}"] for part in ("points", "rings", "shells"))
    return np.asarray(shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, offsets))


@dataclass(frozen=True)
class Finder:
    """What to do in each block. `scores` is for footprints, and `compares` is for a before image."""

    grid: Grid
    scheme: Scheme
    min_area: float = defaults.MIN_AREA_M2
    split: bool = True
    square: bool = True
    scores: ScoreRaster | None = None
    compares: bool = False

    @cached_property
    def outliner(self) -> Outliner:
        return Outliner(self.grid, self.min_area, self.square)

    @cached_property
    def pixel_m(self) -> float:
        return self.grid.gsd() or NOMINAL_PIXEL_M

    @property
    def splitter(self) -> Splitter | None:
        return Splitter.at(self.pixel_m) if self.split else None

    def describe_ground(self, pixels: Array) -> Array:
        """For a window of the after image. Only buildings that are known to have stood need its cover."""
        return describe_ground(pixels, self.pixel_m, self.compares or self.scores is not None)

    def find(self, view: BlockView) -> Findings:
        def measures(rows: Array, columns: Array) -> list[Array]:
            return Evidence.measures(
                view.scores_at(rows, columns, self.scheme),
                view.votes_at(rows, columns, self.scheme),
                view.ground_at(rows, columns),
                view.two_dates_at(rows, columns),
            )

        is_building = np.zeros(view.box.shape, bool)
        for channel in self.scheme.grade_channels:
            is_building |= view.channels == channel
        pieces = find_pieces(is_building, view.box, measures, self.splitter)
        is_cut = reaches_border(shapely.bounds([piece.outline for piece in pieces]).reshape(-1, 4), view.box)
        whole, cut = list(compress(pieces, ~is_cut)), list(compress(pieces, is_cut))
        return Findings(self.draw(whole), cut, self._cells(view))

    def draw(self, pieces: Sequence[Piece]) -> Drawn | None:
        """Of whole buildings. None if they are all too small."""
        if not pieces:
            return None
        traced = np.array([piece.outline for piece in pieces], dtype=object)
        means = np.array([piece.sums for piece in pieces]) / (SCORE_UNIT * shapely.area(traced))[:, None]
        is_rubble = np.array([grade.name == "destroyed" for grade in self.scheme.grades])
        grades = best_grades(Evidence.of(means, len(is_rubble)).votes)
        pixel_areas = self.outliner.pixel_areas(traced)
        outlines, kept = self.outliner.draw(traced, is_rubble[grades], pixel_areas)
        if not len(kept):
            return None
        points, owners = shapely.get_coordinates(traced[kept], return_index=True)
        ends = points[np.lexsort((-points[:, 0], points[:, 1], owners))[np.diff(owners, append=-1) != 0]]
        return Drawn(outlines, means[kept], pixel_areas[kept], shapely.bounds(traced[kept])[:, 1], ends)

    def _cells(self, view: BlockView) -> Cells | None:
        if self.scores is None:
            return None
        box, rows, columns = self.scores.samples_in(view.box)
        scores = [*view.scores_at(rows, columns, self.scheme), *view.two_dates_at(rows, columns)]
        return Cells.of(box, scores, view.ground_at(rows, columns), view.channels[rows, columns] != NODATA)

    def scan(self, view_of: Callable[[Box], BlockView]) -> Iterator[tuple[Box, Findings]]:
        """Each block of the grid in reading order, where no model is being run to cut it into blocks."""

        def find(box: Box) -> tuple[Box, Findings]:
            return box, self.find(view_of(box))

        tasks = (partial(find, box) for box in self.grid.box.tiles(BLOCK_SIZE, BLOCK_SIZE))
        return in_order(tasks, FEW_THREADS)


class Detected(NamedTuple):
    """Whole buildings as delivered, in the grid's pixels. `means` are those of `Evidence.measures`."""

    outlines: Array
    areas: Array
    grades: Array
    scores: Array
    means: Array


class Detector:
    """Takes each block's findings in reading order, and gives back the buildings that are finished.

    They come out ordered by their lowest row, so their order is the same for any block size.
    """

    def __init__(self, finder: Finder) -> None:
        self._finder, self._joiner = finder, PieceJoiner(finder.grid.box, finder.splitter)
        self._spacer = Spacer(finder.outliner.tolerance)
        self._waiting: list[Drawn] = []

    def add(self, box: Box, findings: Findings) -> Detected | None:
        finder, joiner = self._finder, self._joiner
        self._waiting += filter(None, [findings.whole, finder.draw(joiner.add(box, findings.cut))])
        if box.right < finder.grid.width or not self._waiting:
            return None
        drawn = Drawn(*map(np.concatenate, zip(*self._waiting, strict=True)))
        # A part of a building that is still to be split may end above those that are finished.
        is_ready, order = drawn.ends[:, 1] <= joiner.top(still_to_split=True), np.lexsort(drawn.ends.T)
        ready, held = drawn.take(order[is_ready[order]]), drawn.take(~is_ready)
        self._waiting = [] if is_ready.all() else [held]
        if not is_ready.any():
            return None
        outlines, evidence = ready.outlines, Evidence.of(ready.means, len(finder.scheme.grades))
        if finder.square:
            later_top = held.tops.min(initial=min(box.bottom, joiner.top()))
            outlines = self._spacer.apart(outlines, finder.min_area / ready.pixel_areas, later_top)
        areas = shapely.area(outlines) * ready.pixel_areas
        return Detected(outlines, areas, best_grades(evidence.votes), evidence.scores, ready.means)


def find_buildings(
    read_channels: Callable[[Box], Array],
    grid: Grid,
    scheme: Scheme,
    min_area: float = defaults.MIN_AREA_M2,
    split: bool = True,
    square: bool = True,
    probabilities: Callable[[Box], Array] | None = None,
) -> Iterator[Detected]:
    """The buildings that `predict` would deliver for these classes, in batches. It reads on several threads.

    `probabilities` gives (classes, rows, columns), for the buildings' `scores`.
    """

    def view_of(box: Box) -> BlockView:
        if probabilities is None:
            return BlockView(box, read_channels(box))
        own = probabilities(box)
        return BlockView(box, read_channels(box), lambda rows, columns: own[:, rows, columns])

    finder = Finder(grid, scheme, min_area, split, square)
    detector = Detector(finder)
    for box, findings in finder.scan(view_of):
        if detected := detector.add(box, findings):
            yield detected
