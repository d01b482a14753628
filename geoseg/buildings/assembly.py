"""From a scene's blocks to the record's layers of buildings, for `predict` and `vectorize` alike."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely

from geoseg import defaults
from geoseg.arrays import Array, Box
from geoseg.buildings.detection.joining import PieceJoiner
from geoseg.buildings.detection.layer import write_detected
from geoseg.buildings.detection.pieces import SCORE_UNIT, Piece
from geoseg.buildings.detection.splitting import Splitter
from geoseg.buildings.footprints.scores import Cells, ScoreRaster
from geoseg.buildings.grading import Calibration
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid
from geoseg.rasters.sources import PathLike
from geoseg.schemes import Scheme
from geoseg.vectors.files import Layer, VectorFile

AddBlock = Callable[[Box, Sequence[Piece], Cells | None], None]


@dataclass(frozen=True, kw_only=True)
class BuildingOptions:
    """What to make of a scene's buildings."""

    footprints: PathLike | Sequence[PathLike] | None = None
    min_area: float = defaults.MIN_AREA_M2
    split: bool = True
    align: bool = True

    def __post_init__(self) -> None:
        if not 0 <= self.min_area < math.inf:
            raise InputError(f"--min-area must be 0 or more square metres, not {self.min_area}")

    @cached_property
    def footprint_layers(self) -> list[Layer]:
        given = [self.footprints] if isinstance(self.footprints, str | os.PathLike) else self.footprints
        return [Layer.of(VectorFile.of(file, "footprints")) for file in given or ()]

    @property
    def footprint_files(self) -> list[Path]:
        return [Path(layer.file) for layer in self.footprint_layers]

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

    @property
    def splitter(self) -> Splitter | None:
        return Splitter.at(self.grid.gsd() or 0.5) if self.options.split else None

    @cached_property
    def scores(self) -> ScoreRaster | None:
        """Where the blocks' scores are kept to grade footprints by."""
        if not self.options.footprint_layers:
            return None
        return ScoreRaster(self.path.with_name("scores.tif"), self.grid, len(self.scheme.grades))

    @contextmanager
    def collecting(self, show_stage: Callable[[str], None]) -> Iterator[AddBlock]:
        """Yield the function that takes the blocks. On leaving, the layers of buildings are complete."""
        if not self.scheme.grades:
            yield lambda *_: None
        elif self.scores is None:
            with self._detected_layer("buildings") as write:
                yield self._joining(write, lambda _: None)
        else:
            from geoseg.buildings.footprints.layer import open_footprints  # Arrow is slow to import

            show_stage("reading footprints")
            (source,) = self.options.footprint_layers
            with open_footprints(source, self.scores, self.within) as footprints:
                with self.scores.writing() as write_cells:
                    yield self._joining(footprints.detected.add, write_cells)
                show_stage("grading footprints")
                # Written first, so that tools which open only one layer open this one.
                footprints.write(
                    self.path, footprints.survey(self.options.align), self.calibration, self.scheme
                )
                with self._detected_layer("unmatched") as write:
                    for found in map(footprints.unmatched.within, sorted(footprints.unmatched.tiles())):
                        write(found.outlines(), found.figures)

    def _joining(
        self, take: Callable[[Array, Array], None], write_cells: Callable[[Cells], None]
    ) -> AddBlock:
        joiner = PieceJoiner(self.grid.box, self.splitter)

        def add(box: Box, pieces: Sequence[Piece], cells: Cells | None) -> None:
            if cells:
                write_cells(cells)
            if buildings := joiner.add(box, pieces):
                outlines = np.array([building.outline for building in buildings], dtype=object)
                sums = np.array([building.score_sums for building in buildings])
                take(outlines, sums / (SCORE_UNIT * shapely.area(outlines))[:, None])

        return add

    def _detected_layer(self, name: str) -> AbstractContextManager[Callable[[Array, Array], None]]:
        return write_detected(
            self.path, name, self.grid, self.options.min_area, self.calibration, self.scheme
        )
