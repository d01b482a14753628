"""From a scene's blocks to the record's layers of buildings, for `predict` and `vectorize` alike."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from geoseg import defaults
from geoseg.arrays import Array, Box
from geoseg.buildings.findings import NOMINAL_PIXEL_M, Detector, Finder, Findings
from geoseg.buildings.footprints.scores import ScoreRaster
from geoseg.buildings.grading import Calibration, Grader, nullable
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid
from geoseg.schemes import Scheme
from geoseg.vectors.files import Layer, VectorFile, VectorLike
from geoseg.vectors.writing import write_polygons
from geoseg.zones.membership import centres_of, lie_within

# Ground this far around an area of interest is mapped too, so that the buildings on its edge are whole.
_AOI_MARGIN_M = 100

AddBlock = Callable[[Box, Findings], None]


def with_margin(area: Array, grid: Grid) -> Array:
    """The ground to map for the buildings of an area of interest. Both are in the grid's pixels."""
    margin = _AOI_MARGIN_M / (grid.gsd() or NOMINAL_PIXEL_M)
    return np.asarray(shapely.buffer(shapely.simplify(area, 1), margin, quad_segs=2))


def check_min_area(min_area: float) -> None:
    if not 0 <= min_area < math.inf:
        raise InputError(f"--min-area must be 0 or more square metres, not {min_area}")


@dataclass(frozen=True, kw_only=True)
class BuildingOptions:
    """What to make of a scene's buildings."""

    footprints: VectorLike | Sequence[VectorLike] | None = None
    min_area: float = defaults.MIN_AREA_M2
    split: bool = True
    square: bool = True
    align: bool = True

    def __post_init__(self) -> None:
        check_min_area(self.min_area)

    @cached_property
    def footprint_layers(self) -> list[Layer]:
        if self.footprints is None:
            return []
        given = self.footprints if isinstance(self.footprints, list | tuple) else [self.footprints]
        return [Layer.of(VectorFile.of(file, "footprints")) for file in given]

    @property
    def footprint_names(self) -> tuple[str, ...]:
        return tuple(Path(layer.file).name for layer in self.footprint_layers)

    @property
    def footprint_files(self) -> list[Path]:
        return [Path(layer.file) for layer in self.footprint_layers if layer.file.frame is None]

    def building_layers(self, scheme: Scheme) -> list[str]:
        if not self.footprint_layers:
            return ["buildings"] if scheme.grades else []
        if not scheme.grades:
            raise InputError("--footprints needs classes that are buildings, and these have none")
        return ["buildings", "unmatched"]


@dataclass(frozen=True)
class Assembly:
    """A scene's buildings on their way into the GeoPackage at `path`. `within` is the area of interest."""

    path: Path
    grid: Grid
    scheme: Scheme
    options: BuildingOptions
    calibration: Calibration | None = None
    within: Array | None = None
    compares: bool = False

    @cached_property
    def finder(self) -> Finder:
        scores = None
        if self.options.footprint_layers:
            path = self.path.with_name("footprint_scores.tif")
            scores = ScoreRaster(path, self.grid, len(self.scheme.grades), self.compares)
        shaping = self.options.min_area, self.options.split, self.options.square
        return Finder(self.grid, self.scheme, *shaping, scores, self.compares)

    @property
    def _grader(self) -> Grader:
        return Grader(self.scheme, self.calibration)

    @contextmanager
    def collecting(self, show_stage: Callable[[str], None]) -> Iterator[AddBlock]:
        """Yield the function that takes the blocks. On leaving, the layers of buildings are complete."""
        detector = Detector(self.finder)
        scores = self.finder.scores
        if not self.scheme.grades:
            yield lambda *_: None
        elif scores is None:
            with self._detected_layer("buildings") as write:

                def add(box: Box, findings: Findings) -> None:
                    if found := detector.add(box, findings):
                        write(found.outlines, found.areas, found.means)

                yield add
        else:
            with self._grading_footprints(detector, scores, show_stage) as add_block:
                yield add_block

    @contextmanager
    def _grading_footprints(
        self, detector: Detector, scores: ScoreRaster, show_stage: Callable[[str], None]
    ) -> Iterator[AddBlock]:
        from geoseg.buildings.footprints.layer import open_footprints  # Arrow is slow to import

        def add(box: Box, findings: Findings) -> None:
            if findings.cells:
                write_cells(findings.cells)
            if found := detector.add(box, findings):
                footprints.detected.add(found.outlines, np.column_stack([found.areas, found.means]))

        show_stage("reading footprints")
        mapped = None if self.within is None else with_margin(self.within, self.grid)
        with open_footprints(self.options.footprint_layers, scores, self._grader, mapped) as footprints:
            with scores.writing() as write_cells:
                yield add
            show_stage("grading footprints")
            # Written first, so that tools which open only one layer open this one.
            footprints.write(self.path, self.options.align, self._is_wanted)
            with self._detected_layer("unmatched") as write:
                for found in map(footprints.unmatched.within, sorted(footprints.unmatched.tiles())):
                    write(found.outlines(), found.figures[:, 0], found.figures[:, 1:])

    def _is_wanted(self, outlines: Array) -> Array:
        if self.within is None:
            return np.ones(len(outlines), bool)
        return lie_within(centres_of(outlines), self.within)

    @contextmanager
    def _detected_layer(self, name: str) -> Iterator[Callable[[Array, Array, Array], None]]:
        """Yield a function that takes outlines, their areas and their mean measures."""
        has_scale, count = self.grid.pixel_size_m() is not None, 0

        def add(outlines: Array, areas: Array, means: Array) -> None:
            nonlocal count
            wanted = np.flatnonzero(self._is_wanted(outlines))
            columns: dict[str, list[Any]] = {
                "building_id": list(range(count + 1, count + 1 + len(wanted))),
                "area_m2": nullable(np.where(has_scale, areas[wanted], np.nan), 2),
            }
            count += len(wanted)
            shapes = shapely.orient_polygons(
                shapely.transform(outlines[wanted], self.grid.to_crs_coordinates)
            )
            write(shapes, columns | self._grader.columns(means[wanted]))

        with write_polygons(self.path, name, self.grid.crs, self._grader.field_types) as write:
            yield add
