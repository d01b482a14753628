"""Labels as polygons or points, with a class each."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from scipy import ndimage

from geoseg.arrays import Array, Box
from geoseg.buildings.record import TRUE_TEXTS, shifted
from geoseg.data.samples import Sample
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid, box_around
from geoseg.schemes import NODATA, NOT_ASSESSED, Scheme, class_key
from geoseg.vectors.files import Layer, VectorFile, find_field, is_polygon, mended
from geoseg.vectors.placement import burn, polygons_on

logger = logging.getLogger(__name__)

_CLASS_FIELDS = ("class", "damage", "subtype", "label")
_SHIFTS = ["shift_east_m", "shift_north_m"]
# Whoever grades a building sees the ground this close to it, so that is known to be background.
_SEEN_AROUND_M = 10
_MARGIN_PIXELS = 16
# What xBD, geoseg and the mapping agencies write where nobody could tell.
_UNLABELLED = ("", "un-classified", NOT_ASSESSED, "possibly-damaged", "possible-damage", "inaccessible")


@dataclass(frozen=True, eq=False)
class PolygonLabels:
    """Polygons in grid pixels, the later on top, each with its channel. Other ground is `undrawn`.

    A pixel's code is 1 + its polygon's index, or 0 between them.
    """

    polygons: Array
    polygon_channels: Array
    undrawn: int
    background: int
    box: Box

    @classmethod
    def of(cls, polygons: Array, channels: Array, scheme: Scheme, box: Box) -> PolygonLabels:
        """Large polygons go first, so that a house drawn inside a field stays visible."""
        order = np.argsort(-shapely.area(polygons), kind="stable")
        background = NODATA if scheme.background is None else scheme.background
        return cls(polygons[order], channels[order].astype(np.uint8), background, background, box)

    def on_ground(self, ground: Array) -> PolygonLabels:
        """The same with background only within `ground`, and no labels elsewhere."""
        channels = np.r_[np.full(len(ground), self.background, np.uint8), self.polygon_channels]
        polygons = np.r_[ground, self.polygons]
        return replace(self, polygons=polygons, polygon_channels=channels, undrawn=NODATA)

    def read(self, box: Box) -> Array:
        return burn(self.polygons, box)

    def channels(self, codes: Array) -> Array:
        return np.asarray(np.r_[np.uint8(self.undrawn), self.polygon_channels][codes])

    def touching(self, box: Box, codes: Array) -> Array | None:
        codes = np.where(self.channels(codes) == self.background, 0, codes)
        lowest = ndimage.minimum_filter(np.where(codes > 0, codes, len(self.polygons) + 1), 3)
        return np.asarray((codes > 0) & (ndimage.maximum_filter(codes, 3) != lowest))


class PolygonFiles:
    """Vector files, each read once however many images they label. `labels` says how to read them."""

    def __init__(self, labels: VectorFile, class_field: str | None, area: VectorFile | None) -> None:
        self._labels, self._class_field = labels, class_field
        self._area = area and (area, Layer.of(area).read(fields=False))
        self._features = cache(_features_of)
        self.classes = cache(self._read_classes)

    def area_on(self, grid: Grid) -> Array | None:
        """The ground that was labelled, in grid pixels, if the user has said."""
        return polygons_on(self._area[1], grid, self._area[0])[0] if self._area else None

    def fields(self, path: Path) -> list[str]:
        return [name for name in self._read(path).columns if name != "geometry"]

    def has_points(self, path: Path) -> bool:
        return _are_points(self._read(path).geometry.to_numpy())

    def gives_only_grades(self, path: Path) -> bool:
        """Points have no outlines, and nobody who reviews a record redraws the model's."""
        return self.has_points(path) or _is_record(self._read(path))

    def shapes_on(self, path: Path, grid: Grid, scheme: Scheme) -> tuple[Array, Array]:
        """The polygons or points that reach into `grid`, in its pixels, and their channels."""
        frame, values = self._read(path), self.classes(path)
        shapes, found = _on_roofs(frame, grid, replace(self._labels, path=path))
        if values is not None:
            return shapes, _channels_of([values[index] for index in found], scheme, path)
        if len(scheme.classes) != 2 or scheme.background is None:
            raise InputError(
                f"{path}: say which field holds the class with --class-field. Its fields are: "
                f"{', '.join(self.fields(path)) or 'none'}. If these are plain outlines, give "
                "--classes background,building."
            )
        return shapes, np.full(len(shapes), 1 - scheme.background, np.uint8)

    def labels_on(self, sample: Sample, grid: Grid, scheme: Scheme) -> PolygonLabels:
        assert sample.labels is not None
        shapes, channels = self.shapes_on(sample.labels, grid, scheme)
        if sample.paired and len(self._read(sample.labels)) and not len(shapes):
            raise InputError(f"{sample.labels}: the labels do not overlap {sample.image}")
        if self.has_points(sample.labels):
            shapes, channels = self._graded_outlines(sample, grid, shapes, channels)
        labels, labelled = PolygonLabels.of(shapes, channels, scheme, grid.box), shapes
        if not self._area and self.gives_only_grades(sample.labels):
            reach = _SEEN_AROUND_M / (grid.gsd() or 0.5)
            labelled = shapely.buffer(shapes[channels != NODATA], reach, quad_segs=2)
            labels = labels.on_ground(labelled)
        elif not self._area and self._draws_background(sample.labels, scheme):
            labels = replace(labels, undrawn=NODATA)
        if sample.paired:
            return labels
        return replace(labels, box=box_around(shapely.get_coordinates(labelled), grid.box, _MARGIN_PIXELS))

    def _graded_outlines(
        self, sample: Sample, grid: Grid, points: Array, channels: Array
    ) -> tuple[Array, Array]:
        """Each building with the worst channel of the points in it, or NODATA."""
        if sample.outlines is None:
            raise InputError(f"{sample.labels}: holds points, and there are no buildings for them to grade")
        buildings = _on_roofs(self._features(sample.outlines), grid, sample.outlines)[0]
        holders, held = shapely.STRtree(points).query(buildings, "intersects")
        if unplaced := len(points) - len(set(held)):
            logger.info("%d of the %d points on %s lie in no building.", unplaced, len(points), sample.image)
        known, worst = channels[held] != NODATA, np.full(len(buildings), -1)
        np.maximum.at(worst, holders[known], channels[held][known])
        return buildings, np.where(worst < 0, NODATA, worst).astype(np.uint8)

    def _draws_background(self, path: Path, scheme: Scheme) -> bool:
        meanings = class_meanings(scheme)
        drawn = {meanings.get(class_key(value), NODATA) for value in set(self.classes(path) or ())}
        return scheme.background in drawn

    def _read_classes(self, path: Path) -> list[Any] | None:
        """Each feature's class, or None if no field is known to hold it."""
        frame = self._read(path)
        if frame.empty:
            return []
        usual = [name for name in _CLASS_FIELDS if name in map(str.lower, frame.columns)]
        if _is_record(frame):
            usual = ["damage"]  # beside whatever fields the footprints had
        if not self._class_field and len(usual) > 1:
            raise InputError(f"{path}: say with --class-field whether {' or '.join(usual)} holds the class")
        if not self._class_field and not usual:
            return None
        values = frame[find_field(frame.columns, self._class_field or usual[0], path)]
        known = values.notna()
        if _is_record(frame) and values.name in ("damage", "model_damage"):
            known &= frame["reviewed"].map(class_key).isin(TRUE_TEXTS)
            if not known.any():
                raise InputError(
                    f"{path}: no building is marked reviewed, and a model's own guesses are not labels"
                )
        return list(values.astype(object).where(known, ""))

    def _read(self, path: Path) -> Any:
        return self._features(replace(self._labels, path=path))


def holds_points(file: VectorFile) -> bool:
    """Judged by the first of its features, as the file may be large."""
    batches = (batch.shapes for batch in Layer.of(file, points=True).batches() if len(batch.shapes))
    return _are_points(next(batches, np.empty(0, object)))


def _are_points(shapes: Array) -> bool:
    return bool(len(shapes)) and not is_polygon(shapes).any()


def _features_of(file: VectorFile) -> Any:
    """A file's features. A record's buildings that match no footprint lie in a second layer."""
    import pandas  # slow to import

    frame = Layer.of(file, points=True).read()
    if not _are_points(shapes := frame.geometry.to_numpy()):
        frame = frame[is_polygon(shapes)]  # such points only place the polygons' names
    is_package = _is_record(frame) and Path(file).suffix.lower() == ".gpkg"
    if (
        not is_package
        or file.layer == "unmatched"
        or "unmatched" not in pyogrio.list_layers(Path(file))[:, 0]
    ):
        return frame
    unmatched = Layer.of(replace(file, layer="unmatched")).read()
    return pandas.concat([frame, unmatched.to_crs(frame.crs) if frame.crs else unmatched], ignore_index=True)


def _is_record(frame: Any) -> bool:
    """Whether geoseg wrote these buildings. A Shapefile cuts a field's name to ten letters."""
    return {"reviewed", "check_firs"} <= {str(name)[:10] for name in frame.columns}


def _on_roofs(frame: Any, grid: Grid, file: VectorFile) -> tuple[Array, Array]:
    """As `polygons_on`, with a record's footprints moved as they were to be graded."""
    shapes, found = polygons_on(frame, grid, file)
    if _is_record(frame) and set(_SHIFTS) <= set(frame.columns) and grid.gsd():
        shapes = shifted(shapes, frame[_SHIFTS].to_numpy(float, na_value=0)[found], grid)
    return shapes, found


def class_meanings(scheme: Scheme) -> dict[str, int]:
    """The channel of each name and id. A feature with no class is unlabelled, and not background."""
    meanings = dict.fromkeys([*_UNLABELLED, str(NODATA), *map(str, scheme.ignore)], NODATA)
    meanings |= {str(entry.id): channel for channel, entry in enumerate(scheme.classes)}
    return meanings | {class_key(entry.name): channel for channel, entry in enumerate(scheme.classes)}


def _channels_of(values: Sequence[Any], scheme: Scheme, source: Path) -> Array:
    meanings, keys = class_meanings(scheme), list(map(class_key, values))
    if unknown := [value for value, key in zip(values, keys, strict=True) if key not in meanings]:
        raise InputError(
            f"{source}: a feature has the class '{unknown[0]}', which is not in the scheme '{scheme.name}' "
            f"({', '.join(scheme.names)})"
        )
    return np.array([meanings[key] for key in keys], np.uint8)


def xbd_labels(path: Path, image: Grid, grid: Grid, scheme: Scheme) -> PolygonLabels:
    try:
        buildings = json.loads(path.read_bytes())["features"]["xy"]
        with np.errstate(invalid="ignore"):
            polygons = shapely.from_wkt(np.array([str(building["wkt"]) for building in buildings], object))
        grades = [building["properties"]["subtype"] for building in buildings]
        if not is_polygon(polygons).all() or not (np.abs(shapely.bounds(polygons)) < 1e7).all():
            raise ValueError("each wkt must be a polygon in the image's pixels")
        polygons = mended(polygons)
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path}: is not an xBD label file: {error!r}") from error
    scale = grid.width / image.width, grid.height / image.height
    placed = shapely.transform(polygons, lambda points: points * scale)
    return PolygonLabels.of(placed, _channels_of(grades, scheme, path), scheme, grid.box)
