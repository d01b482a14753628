"""Grading given footprints, a square of the scene at a time."""

import logging
import math
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import shapely

from geoseg.arrays import Array, Box
from geoseg.buildings.footprints.alignment import REACH_M
from geoseg.buildings.footprints.given import buildings_near, repeats
from geoseg.buildings.footprints.scores import ScoreRaster
from geoseg.buildings.footprints.spool import Entries, Spool, is_in
from geoseg.buildings.footprints.survey import result_type, survey
from geoseg.buildings.grading import Grader, nullable
from geoseg.threads import FEW_THREADS, in_order
from geoseg.vectors.files import Layer
from geoseg.vectors.formats import Features
from geoseg.vectors.placement import outline, reprojected
from geoseg.vectors.writing import write_polygons
from geoseg.zones.membership import centres_of

logger = logging.getLogger(__name__)

SQUARE_CELLS = 1536
_OWN_FIELDS = dict.fromkeys(["visible_share", "shift_east_m", "shift_north_m"], "float")


@dataclass
class Footprints:
    """Those that lie on a scene, and the buildings detected there. They wait on disk.

    `copies` has the batches as they were read, in the CRS of the first layer.
    """

    layers: list[Layer]
    scores: ScoreRaster
    grader: Grader
    given: Spool
    detected: Spool
    unmatched: Spool
    copies: IO[bytes]
    their_types: dict[str, str] = field(default_factory=dict)
    has_parts: bool = False

    def collect(self, mapped: Array | None) -> None:
        """Copy the footprints that reach into the scene, or into the shapes of it that are `mapped`."""
        scene = self.scores.scene
        area = outline(scene.box) if mapped is None else shapely.union_all(mapped) & outline(scene.box)
        shapely.prepare(area)
        for number, layer in enumerate(self.layers):
            count = self.given.count
            for batch, placed in buildings_near(
                self.layers, number, scene, self.grader.field_types | _OWN_FIELDS
            ):
                kept = np.flatnonzero(shapely.intersects(area, placed))
                batch = self._in_common(batch.take(kept))
                shapes = reprojected(batch.shapes, layer.crs, self.layers[0].crs)
                self.has_parts |= bool(
                    (shapely.get_type_id(shapes) == shapely.GeometryType.MULTIPOLYGON).any()
                )
                self.given.add(placed[kept], np.full((len(kept), 1), number))
                if len(kept):
                    pickle.dump(
                        (replace(batch, shapes=shapely.to_wkb(shapes)), shapely.to_wkb(placed[kept])),
                        self.copies,
                    )
            if self.given.count == count:
                logger.warning("No footprint of %s lies on the raster.", layer.file)

    def _in_common(self, batch: Features) -> Features:
        """Fields of one name, in any letter case, are one field. It is text if the files' types differ."""
        spellings = {name.lower(): name for name in self.their_types}
        fields = {spellings.get(name.lower(), name): column for name, column in batch.fields.items()}
        batch = replace(batch, fields=fields)
        for name, kind in batch.field_types.items():
            kinds = {kind, self.their_types.get(name, kind)}
            self.their_types[name] = (
                kind if len(kinds) == 1 else "float" if kinds == {"int", "float"} else "str"
            )
        return batch

    def write(self, path: Path, align: bool, is_wanted: Callable[[Array], Array]) -> None:
        """Write the layer `buildings`, each footprint as it came and with its grade, and fill `unmatched`."""
        surveyed, done, repeated = self._survey(align), 0, 0
        types = self.grader.field_types | _OWN_FIELDS | self.their_types
        kind = "MultiPolygon" if self.has_parts else "Polygon"
        self.copies.seek(0)
        with write_polygons(path, "buildings", self.layers[0].crs, types, kind) as write:
            while done < self.given.count:
                batch, stored = pickle.load(self.copies)
                placed, results = shapely.from_wkb(stored), np.array(surveyed[done : done + len(stored)])
                wanted = is_wanted(placed)
                done += len(placed)
                repeated += int((wanted & ~results["surveyed"]).sum())
                kept = np.flatnonzero(wanted & results["surveyed"])
                batch = batch.take(kept)
                columns = self._own_columns(placed[kept], results[kept]) | self._their_columns(batch)
                write(shapely.from_wkb(batch.shapes), columns | {"building_id": batch.ids.tolist()})
        if repeated:
            logger.warning("%d footprints repeat an earlier one, and are left out.", repeated)

    def _survey(self, align: bool) -> Array:
        """A row on disk for each footprint. That of one which repeats another stays zero."""
        reach = math.ceil(REACH_M / min(self.scores.scene.pixel_size_m() or (1,)))
        tasks = (
            partial(
                _survey_square,
                self.scores,
                square,
                self.given.within(square.grown(reach)),
                self.detected.within(square),
                align,
            )
            for square in sorted(self.given.tiles() | self.detected.tiles())
        )
        shape, path = (max(1, self.given.count),), self.scores.path.with_suffix(".npy")
        results = np.lib.format.open_memmap(path, "w+", result_type(self.scores), shape)
        for numbers, rows, unmatched in in_order(tasks, FEW_THREADS):
            results[numbers] = rows
            self.unmatched.add(unmatched.outlines(), unmatched.figures)
        return results

    def _own_columns(self, placed: Array, results: Array) -> dict[str, list[Any]]:
        areas, moves = self.scores.scene.ground_measures(centres_of(placed), results["shift"])
        return self.grader.columns(results["means"].astype(float), results["visible"]) | {
            "area_m2": nullable(areas * shapely.area(placed), 2),
            "visible_share": nullable(results["visible"], 2),
            "shift_east_m": nullable(moves[:, 0], 2),
            "shift_north_m": nullable(moves[:, 1], 2),
        }

    def _their_columns(self, batch: Features) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {name: [None] * len(batch.ids) for name in self.their_types}
        for name, kind in batch.field_types.items():
            columns[name] = batch.fields[name].to_pylist()
            if kind != self.their_types[name]:
                convert = float if self.their_types[name] == "float" else str
                columns[name] = [None if value is None else convert(value) for value in columns[name]]
        return columns


@contextmanager
def open_footprints(
    layers: list[Layer], scores: ScoreRaster, grader: Grader, mapped: Array | None
) -> Iterator[Footprints]:
    folder, square = scores.path.parent, SQUARE_CELLS * scores.step
    with ExitStack() as stack:
        given, detected, unmatched = (
            stack.enter_context(closing(Spool(folder / f"{name}.db", square)))
            for name in ("given", "detected", "unmatched")
        )
        copies = stack.enter_context(TemporaryFile(dir=folder))
        footprints = Footprints(layers, scores, grader, given, detected, unmatched, copies)
        footprints.collect(mapped)
        yield footprints


def _survey_square(
    scores: ScoreRaster, square: Box, near: Entries, found: Entries, align: bool
) -> tuple[Array, Array, Entries]:
    """The numbers and results of the square's own footprints, and its detected buildings that match none."""
    outlines = near.outlines()
    firsts = np.flatnonzero(~repeats(outlines, near.figures[:, 0]))
    rows, is_unmatched = survey(scores, square, outlines[firsts], found.outlines(), align)
    own = is_in(near.centres[firsts], square)
    return near.numbers[firsts][own], rows[own], Entries(*(column[is_unmatched] for column in found))
