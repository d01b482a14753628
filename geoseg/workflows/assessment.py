"""What `predict` and `vectorize` share: from blocks of classes to the GeoPackage and its exports."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely

from geoseg.arrays import Array, Box
from geoseg.buildings.census import Census
from geoseg.buildings.detection.joining import PieceJoiner
from geoseg.buildings.detection.layer import check_min_area, write_detected
from geoseg.buildings.detection.pieces import SCORE_UNIT, Piece
from geoseg.buildings.detection.splitting import Splitter
from geoseg.buildings.footprints.scores import Cells, ScoreRaster
from geoseg.buildings.grading import Calibration
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid
from geoseg.rasters.sources import PathLike, RasterSource
from geoseg.reports import styles
from geoseg.reports.exports import export_formats, export_layer
from geoseg.schemes import Scheme
from geoseg.vectors.files import Layer, VectorFile
from geoseg.vectors.writing import write_default_styles
from geoseg.zones.counts import ZoneCounts, write_zones
from geoseg.zones.zoning import Zoning, by_zones

if TYPE_CHECKING:
    from geoseg.buildings.footprints.layer import Footprints

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Wanted:
    """What to make of a scene's buildings."""

    footprints: Layer | None
    zones: Zoning | None
    min_area: float
    split: bool
    align: bool
    formats: list[str]

    @classmethod
    def of(
        cls,
        footprints: PathLike | None,
        zones: PathLike | None,
        zone_id: str | None,
        min_area: float,
        split: bool,
        align: bool,
        export: str | Sequence[str],
    ) -> "Wanted":
        check_min_area(min_area)
        zoning = by_zones(zones, zone_id, None)
        given = Layer.of(VectorFile.of(footprints, "footprints")) if footprints else None
        return cls(given, zoning, min_area, split, align, export_formats(export))

    @property
    def inputs(self) -> list[Path]:
        files = self.footprints and self.footprints.file, self.zones and self.zones.source
        return [Path(file) for file in files if file]

    def layers(self, scheme: Scheme) -> list[str]:
        if self.footprints and not scheme.grades:
            raise InputError("--footprints needs classes that are buildings, and these have none")
        return (
            ["buildings"] * bool(scheme.grades)
            + ["unmatched"] * bool(self.footprints)
            + ["zones"] * bool(self.zones)
        )

    def files(self, package: Path, scheme: Scheme, grid: Grid, name: str) -> list[Path]:
        """Each layer's exports, then the GeoPackage itself."""
        if self.formats and not (grid.crs and (grid.crs.is_geographic or grid.crs.is_projected)):
            raise InputError(f"{name}: is not georeferenced, so --export cannot give longitude and latitude")
        stem, layers = package.stem.removesuffix("_damage"), self.layers(scheme)
        exports = [
            package.with_name(f"{stem}_{layer}.{suffix}") for layer in layers for suffix in self.formats
        ]
        return [*exports, package] if layers else []


class Assessment:
    """A scene's buildings and zones, on their way into the GeoPackage at `package`."""

    def __init__(
        self, wanted: Wanted, package: Path, grid: Grid, scheme: Scheme, calibration: Calibration | None
    ) -> None:
        self._wanted, self._package, self._grid, self._scheme = wanted, package, grid, scheme
        self._calibration = calibration
        self.splitter = Splitter.at(grid.gsd() or 0.5) if wanted.split else None
        self.evidence = (
            ScoreRaster(package.with_name("evidence.tif"), grid, len(scheme.grades))
            if wanted.footprints
            else None
        )
        self.zone_shapes = wanted.zones.zones_on(grid) if wanted.zones else None
        if self.zone_shapes and not any(map(len, self.zone_shapes.values())):
            logger.warning("No zone lies on the raster.")
        self.census = Census(scheme, grid.box, self.zone_shapes, bool(wanted.footprints))
        self.unmatched = Census(scheme, grid.box, self.zone_shapes, False) if wanted.footprints else None

    @contextmanager
    def collecting(
        self, within: Array | None, stage: Callable[[str], None]
    ) -> Iterator[Callable[[Box, Sequence[Piece], Cells | None], None]]:
        """Yield the function that takes the blocks. On leaving, the layers of buildings are complete."""
        if not self._scheme.grades:
            yield lambda *_: None
            return
        joiner, footprints = PieceJoiner(self._grid.box, self.splitter), None
        take: Callable[[Array, Array], None]

        def add(box: Box, pieces: Sequence[Piece], cells: Cells | None) -> None:
            if cells:
                write_cells(cells)
            if buildings := joiner.add(box, pieces):
                outlines = np.array([building.outline for building in buildings], dtype=object)
                sums = np.array([building.score_sums for building in buildings])
                take(outlines, sums / (SCORE_UNIT * shapely.area(outlines))[:, None])

        with ExitStack() as spools:
            with ExitStack() as writers:
                if self.evidence and self._wanted.footprints:
                    from geoseg.buildings.footprints.layer import open_footprints  # Arrow is slow to import

                    stage("reading footprints")
                    footprints = spools.enter_context(
                        open_footprints(self._wanted.footprints, self.evidence, within)
                    )
                    take, write_cells = (
                        footprints.detected.add,
                        writers.enter_context(self.evidence.writing()),
                    )
                else:
                    take = writers.enter_context(self._layer("buildings", self.census))
                yield add
            if footprints:
                stage("grading footprints")
                self._grade(footprints)

    def finish(
        self, class_map: RasterSource, map_grid: Grid, exports: Sequence[Path]
    ) -> dict[str, ZoneCounts]:
        """Add the zones and the styles, and write the `exports`, in the order of `Wanted.files`."""
        wanted, scheme, zones = self._wanted, self._scheme, {}
        if wanted.zones:
            from geoseg.zones.cover import zone_cover  # slow to import

            covers = zone_cover(class_map, map_grid, scheme, wanted.zones)
            zones = {
                name: ZoneCounts.of(counts, scheme, *covers[name])
                for name, counts in self.census.zone_counts.items()
            }
            rows = {name: zone.row() for name, zone in zones.items()}
            fields = {field: kind for field, (kind, _) in next(iter(rows.values())).items()}
            values = {name: {field: value for field, (_, value) in row.items()} for name, row in rows.items()}
            write_zones(self._package, "zones", wanted.zones, fields, values)
        looks = {
            "buildings": styles.building_style(scheme, bool(wanted.footprints)),
            "unmatched": styles.building_style(scheme, False, "b_diagonal"),
            "zones": styles.zone_style(any(grade.damaged for grade in scheme.grades)),
        }
        if layers := wanted.layers(scheme):
            write_default_styles(self._package, {layer: looks[layer] for layer in layers})
        for path in exports:
            export_layer(self._package, path.stem.rpartition("_")[2], path, styles.grade_colours(scheme))
        return zones

    def _layer(self, name: str, census: Census) -> AbstractContextManager[Callable[[Array, Array], None]]:
        return write_detected(
            self._package, name, self._grid, self._wanted.min_area, self._calibration, census
        )

    def _grade(self, footprints: "Footprints") -> None:
        assert self.unmatched is not None
        # Written first, so that tools which open only one layer open this one.
        footprints.write(self._package, footprints.survey(self._wanted.align), self._calibration, self.census)
        with self._layer("unmatched", self.unmatched) as write:
            for found in map(footprints.unmatched.within, sorted(footprints.unmatched.tiles())):
                write(found.outlines(), found.figures)
