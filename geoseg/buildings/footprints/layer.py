"""Grading given footprints, a square of the scene at a time."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely

from geoseg.arrays import Array, Box
from geoseg.buildings.footprints.alignment import REACH_M
from geoseg.buildings.footprints.scores import ScoreRaster
from geoseg.buildings.footprints.spool import Entries, Spool, is_in
from geoseg.buildings.footprints.survey import survey
from geoseg.buildings.grading import LATER_FIELDS, Calibration, field_types, grade, nullable
from geoseg.schemes import Scheme
from geoseg.threads import in_order
from geoseg.vectors.batches import batches_near, shapes_of, write_table
from geoseg.vectors.files import Layer, is_polygon
from geoseg.vectors.placement import check_placeable, outline, to_pixels

logger = logging.getLogger(__name__)

SQUARE_CELLS = 1536
_ARROW_TYPES = {"int": pa.int64(), "str": pa.string(), "bool": pa.bool_(), "float": pa.float64()}
_OWN_FIELDS = dict.fromkeys(["visible_share", "shift_east_m", "shift_north_m"], "float")


@dataclass
class Footprints:
    """Those of a file that lie on a scene, with the buildings detected there."""

    source: Layer
    evidence: ScoreRaster
    given: Spool
    detected: Spool
    unmatched: Spool
    table: Path
    has_parts: bool = False

    def collect(self, within: Array | None) -> None:
        """Copy the footprints that reach into the scene, or into the shapes `within` it."""
        scene, others = self.evidence.scene, 0
        area = (
            outline(scene.box)
            if within is None
            else shapely.intersection(shapely.union_all(within), outline(scene.box))
        )
        shapely.prepare(area)
        with ExitStack() as stack:
            copy = None
            for batch in batches_near(self.source, scene):
                shapes = shapes_of(self.source, batch["geometry"])
                placed, kinds = to_pixels(shapes, self.source.crs, scene), shapely.get_type_id(shapes)
                near, is_area = shapely.intersects(area, placed), is_polygon(shapes)
                kept, others = near & is_area, others + int((near & ~is_area).sum())
                self.has_parts |= bool((kinds[kept] == 6).any())
                self.given.add(placed[kept])
                own = batch.filter(pa.array(kept)).append_column(
                    "geoseg pixels", pa.array(shapely.to_wkb(placed[kept]), pa.binary())
                )
                copy = copy or stack.enter_context(
                    pa.ipc.new_stream(stack.enter_context(self.table.open("wb")), own.schema)
                )
                copy.write(own)
        if others:
            logger.warning("%d features of %s are not polygons, and are left out.", others, self.source.file)
        if not self.given.count:
            logger.warning("No footprint of %s lies on the raster.", self.source.file)

    def survey(self, align: bool) -> Array:
        """Rows of each footprint's shift, visible share and scores, which stay on disk. Fills `unmatched`."""
        evidence, shape = self.evidence, (max(1, self.given.count), 3 + self.evidence.grades)
        results = np.lib.format.open_memmap(self.table.with_suffix(".npy"), "w+", np.float32, shape)
        reach = math.ceil(REACH_M / min(evidence.scene.pixel_size_m() or (1,)))
        tasks = (
            partial(
                _survey_square,
                evidence,
                square,
                self.given.within(square.grown(reach)),
                self.detected.within(square),
                align,
            )
            for square in sorted(self.given.tiles() | self.detected.tiles())
        )
        for numbers, figures, unmatched in in_order(tasks, min(4, os.cpu_count() or 1)):
            results[numbers] = figures
            self.unmatched.add(*unmatched)
        return results

    def write(self, path: Path, results: Array, calibration: Calibration | None, scheme: Scheme) -> None:
        """The layer `buildings`: each footprint as it came, with its grade."""
        scene, types = self.evidence.scene, field_types(scheme) | _OWN_FIELDS
        reader = pa.ipc.open_stream(file := self.table.open("rb"))
        theirs = [
            field for field in reader.schema if field.name not in ("geometry", "geoseg id", "geoseg pixels")
        ]
        renamed = _distinct([field.name for field in theirs], [*types, *LATER_FIELDS, "fid", "geom"])
        fields = [(name, _ARROW_TYPES[kind]) for name, kind in types.items()]
        schema = pa.schema(
            [
                *fields,
                *(field.with_name(name) for field, name in zip(theirs, renamed, strict=True)),
                ("geom", pa.binary()),
            ]
        )

        def batches() -> Iterator[pa.RecordBatch]:
            done = 0
            for batch in reader:
                own = np.array(results[done : done + len(batch)], float)
                done += len(batch)
                placed, shapes = (
                    shapes_of(self.source, batch[name]) for name in ("geoseg pixels", "geometry")
                )
                grades, ids = (
                    grade(own[:, 3:], scheme, calibration, own[:, 2]),
                    batch["geoseg id"].to_pylist(),
                )
                bounds = shapely.bounds(placed)
                areas, moves = scene.ground_measures((bounds[:, :2] + bounds[:, 2:]) / 2, own[:, :2])
                columns = {"building_id": ids, "area_m2": nullable(areas * shapely.area(placed), 2)}
                columns |= dict(
                    zip(_OWN_FIELDS, (nullable(values, 2) for values in (own[:, 2], *moves.T)), strict=True)
                )
                columns |= grades.columns()
                if self.has_parts:
                    parts, owners = shapely.get_parts(shapes, return_index=True)
                    shapes = shapely.multipolygons(parts, indices=owners) if len(parts) else shapes
                arrays = [*(columns[name] for name in types), *(batch[field.name] for field in theirs)]
                yield pa.record_batch([*arrays, pa.array(shapely.to_wkb(shapes), pa.binary())], schema)

        with file:
            write_table(
                path,
                "buildings",
                schema,
                batches(),
                self.source.crs,
                "MultiPolygon" if self.has_parts else "Polygon",
            )


@contextmanager
def open_footprints(source: Layer, evidence: ScoreRaster, within: Array | None) -> Iterator[Footprints]:
    folder, square = evidence.path.parent, SQUARE_CELLS * evidence.step
    check_placeable(source.file, source.crs, evidence.scene)
    with ExitStack() as stack:
        spools = [stack.enter_context(closing(Spool(folder / f"{n}.db", square))) for n in range(3)]
        footprints = Footprints(source, evidence, spools[0], spools[1], spools[2], folder / "given.arrow")
        footprints.collect(within)
        yield footprints


def _survey_square(
    evidence: ScoreRaster, square: Box, near: Entries, found: Entries, align: bool
) -> tuple[Array, Array, tuple[Array, Array]]:
    """The numbers and figures of the square's own footprints, and its unmatched outlines and scores."""
    footprints, detected = near.outlines(), found.outlines()
    result, own = survey(evidence, square, footprints, detected, align), is_in(near.centres, square)
    figures = np.column_stack([result.shifts, result.visible, result.scores])
    return near.numbers[own], figures[own], (detected[result.unmatched], found.figures[result.unmatched])


def _distinct(names: list[str], taken: list[str]) -> list[str]:
    """The names, with `source_` before any that is taken. A GeoPackage ignores their letter case."""
    used, others, results = {name.lower() for name in taken}, {name.lower() for name in names}, []
    for name in names:
        new = name
        while new.lower() in used or (new != name and new.lower() in others):
            new = f"source_{new}"
        used.add(new.lower())
        results.append(new)
    return results
