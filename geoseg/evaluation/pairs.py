"""A prediction and its truth, ready to be read on the prediction's grid."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import shapely

from geoseg.arrays import Array, Box
from geoseg.buildings.description import ResultFiles
from geoseg.buildings.footprints.given import building_parts, parts_of, repeats
from geoseg.buildings.record import Record
from geoseg.data.labels import Labels, label_scheme, open_labels, with_masks_checked
from geoseg.data.polygons import PolygonFiles, PolygonLabels
from geoseg.data.samples import Sample
from geoseg.errors import InputError
from geoseg.evaluation.buildings import Outlines, traced
from geoseg.rasters.grid import NOWHERE, Grid, box_around
from geoseg.rasters.masks import ClassRaster, are_black_and_white, looked_up, open_class_map, scheme_in
from geoseg.rasters.sources import RasterSource
from geoseg.schemes import NODATA, Scheme, class_key, load_scheme
from geoseg.vectors.files import VECTOR_SUFFIXES, VectorFile, is_polygon, mended
from geoseg.vectors.placement import burn

# Copying a result may leave its class map this much newer than its record.
_COPYING_SECONDS = 1
_FOOTPRINTS_TRIED = 200


@dataclass(frozen=True)
class DrawnRecord:
    """A record's buildings drawn over the `ground` of its class map, whose own buildings are left out."""

    buildings: PolygonLabels
    ground: ClassRaster | None

    def read(self, box: Box) -> Array:
        codes = self.buildings.read(box)
        channels = self.buildings.channels(codes)
        if self.ground:
            cleared = np.arange(NODATA + 1, dtype=np.uint8)
            cleared[self.ground.scheme.grade_channels] = self.buildings.background
            ground = cleared[self.ground.read_channels(box)]
            return np.where((codes > 0) & (ground != NODATA), channels, ground)
        return channels

    def channels(self, codes: Array) -> Array:
        return codes


@dataclass(frozen=True, eq=False)
class Side:
    """A prediction or its truth. `merge` leads from its own channels to those of the scheme that is scored.

    Without `buildings` of its own, it has those that can be traced in its pixels.
    """

    pixels: Labels | DrawnRecord
    merge: bytes
    buildings: Outlines | None

    @property
    def has_points(self) -> bool:
        return self.buildings is not None and self.buildings.are_points

    def channels(self, codes: Array) -> Array:
        return looked_up(self.pixels.channels(codes), self.merge)

    def outlines(self, grid: Grid, scheme: Scheme, min_area: float, flagged: Array) -> Outlines:
        """At least those that are damaged, or lie under the `flagged` polygons."""
        if self.buildings is not None:
            return self.buildings.merged(self.merge, scheme)
        return traced(self.pixels.read, self.channels, grid, scheme, min_area, flagged)


@dataclass(frozen=True, eq=False)
class Pair:
    """`area` is the ground that was labelled, if the user has said.

    Truth that `gives_only_grades` has no outlines of its own to compare pixels with.
    """

    prediction: Path
    sample: Sample
    grid: Grid
    predicted: Side
    truth: Side
    area: Array | None
    is_labelled: bool
    gives_only_grades: bool


@dataclass(frozen=True)
class LabelOptions:
    """What the files leave unsaid, and the scheme to merge both sides into."""

    classes: Scheme | None = None
    merge: Scheme | None = None
    class_field: str | None = None
    truth: VectorFile = field(default_factory=lambda: VectorFile("", option="truth"))
    area: VectorFile | None = None
    gsd: float | None = None


@dataclass(frozen=True)
class _Prediction:
    """A class map, with the record that was delivered with it if there is one, or a record `as_it_stands`."""

    path: Path
    class_map: RasterSource | None
    record: Record | None
    as_it_stands: bool

    @classmethod
    def at(cls, path: Path) -> _Prediction:
        if path.suffix.lower() in VECTOR_SUFFIXES:
            record = Record.open(path)
            location = record.class_map()
            return cls(path, RasterSource(location) if location else None, record, True)
        return cls(path, RasterSource(str(path)), _delivered_with(path), False)

    def scheme(self) -> Scheme | None:
        return self.record.scheme if self.record else scheme_in(RasterSource(str(self.path)))


def _delivered_with(class_map: Path) -> Record | None:
    files = ResultFiles.named(class_map.parent, class_map.stem.removesuffix("_classes"))
    record = Record.find(files.record)
    if not record or not record.description.model or not (own := record.class_map()):
        return None
    was_edited = class_map.stat().st_mtime > record.path.stat().st_mtime + _COPYING_SECONDS
    return record if class_map.samefile(own) and not was_edited else None


def open_pairs(
    paths: Sequence[Path], samples: Sequence[Sample], reading: LabelOptions
) -> tuple[list[Pair], Scheme]:
    """Pair each class map or record with its labels. Returns the scheme that they are compared in."""
    files = PolygonFiles(reading.truth, reading.class_field, reading.area)
    predictions, samples = list(map(_Prediction.at, paths)), with_masks_checked(samples)
    mapped_as = predictions[0].scheme()
    true_scheme = reading.classes or label_scheme(samples, mapped_as, files)
    scheme = reading.merge or _common_scheme(paths[0], mapped_as or true_scheme, true_scheme)
    black_and_white = are_black_and_white(each.class_map for each in predictions if each.class_map)
    pairs = []
    for prediction, sample in zip(predictions, samples, strict=True):
        own_scheme = prediction.scheme() or true_scheme
        class_map = None
        if prediction.class_map:
            class_map = open_class_map(prediction.class_map, own_scheme, reading.gsd, black_and_white)
        grid = _grid_of(prediction, class_map, sample)
        labels, true_buildings = _truth_on(grid, sample, true_scheme, files)
        truth = Side(labels, true_scheme.merge_table(scheme), true_buildings)
        pixels, buildings = _predicted_on(grid, prediction, class_map, truth, scheme)
        area = files.area_on(grid)
        # A file of polygons with none on this map does not show that it is empty, unless an area says so.
        is_labelled = labels.box != NOWHERE if area is None or sample.has_mask else len(area) > 0
        predicted = Side(pixels, own_scheme.merge_table(scheme), buildings)
        only_grades = bool(sample.labels and sample.has_shapes and files.gives_only_grades(sample.labels))
        pairs.append(Pair(prediction.path, sample, grid, predicted, truth, area, is_labelled, only_grades))
    return pairs, scheme


def _common_scheme(path: Path, predicted: Scheme, truth: Scheme) -> Scheme:
    """Truth in its maker's own words is compared as building or not, and damaged or not if both sides say."""
    if set(map(class_key, predicted.names)) == set(map(class_key, truth.names)):
        return truth
    grades = [*predicted.grades, *truth.grades]
    is_plain = truth.background is not None and len(truth.grades) == len(truth.classes) - 1
    if truth.name != "custom" or not is_plain or not predicted.grades:
        raise InputError(
            f"{path}: its class scheme ({', '.join(predicted.names)}) differs from the truth's "
            f"({', '.join(truth.names)}). To compare them in one that includes both, give --merge."
        )
    knows_damage = all(grade.damaged is not None for grade in grades)
    plain = load_scheme("background,undamaged,damaged" if knows_damage else "background,building")
    includes: list[list[str]] = [[] for _ in plain.classes]
    for entry in *predicted.classes, *truth.classes:
        channel = 2 if knows_damage and entry.damaged else int(entry.building)
        includes[channel].append(entry.name)
    classes = (
        replace(entry, includes=tuple(own)) for entry, own in zip(plain.classes, includes, strict=True)
    )
    return replace(plain, classes=tuple(classes))


def _grid_of(prediction: _Prediction, class_map: ClassRaster | None, sample: Sample) -> Grid:
    if class_map is None:
        assert prediction.record is not None
        return prediction.record.grid
    grid, record = class_map.grid, prediction.record
    gsd = sample.gsd or (record.description.input_gsd if record else None)
    return replace(grid, stated_pixel_m=(gsd, gsd)) if gsd and grid.pixel_size_m() is None else grid


def _truth_on(
    grid: Grid, sample: Sample, scheme: Scheme, files: PolygonFiles
) -> tuple[Labels, Outlines | None]:
    if sample.labels and sample.has_shapes and files.has_points(sample.labels):
        points = Outlines.of(*files.shapes_on(sample.labels, grid, scheme))
        reach = box_around(points.centres, grid.box, 1)
        pixels = PolygonLabels.of(points.ground(), points.channels, scheme, reach)
        return replace(pixels, undrawn=NODATA), points
    labels = open_labels(sample, grid, grid, scheme, files)
    if not isinstance(labels, PolygonLabels):
        return labels, None
    owners, parts = building_parts(labels.polygons, grid)
    buildings = Outlines.of(parts_of(labels.polygons[owners], parts), labels.polygon_channels[owners])
    buildings = buildings.take(~np.isin(buildings.channels, [NODATA, labels.background]))
    return labels, buildings.take(~repeats(buildings.shapes, np.zeros(len(buildings.shapes))))


def _predicted_on(
    grid: Grid, prediction: _Prediction, class_map: ClassRaster | None, truth: Side, scheme: Scheme
) -> tuple[Labels | DrawnRecord, Outlines | None]:
    record = prediction.record
    if record is None:
        assert class_map is not None
        return class_map, None

    def outlines(on_roofs: bool) -> Array:
        shapes = np.concatenate([np.empty(0, object), *record.outlines(on_roofs=on_roofs)])
        in_crs = shapely.transform(mended(shapes), record.grid.to_crs_coordinates)
        return np.asarray(shapely.transform(in_crs, grid.to_pixel_coordinates))

    rows, shapes = record.buildings(), outlines(on_roofs=False)
    grades = rows.grades if prediction.as_it_stands else rows.model_grades
    channels = np.where(rows.has_imagery, record.scheme.background or 0, NODATA).astype(np.uint8)
    graded = (grades >= 0) & is_polygon(shapes)
    channels[graded] = np.array(record.scheme.grade_channels)[grades[graded]]
    buildings = Outlines.of(shapes, channels)
    if record.has_footprints:
        # Truth may be drawn on the imagery's roofs, or be the same footprints with a grade each.
        placings = shapes, outlines(on_roofs=True)
        shapes = max(placings, key=lambda placed: _pixels_on_buildings(placed[graded], truth, grid, scheme))
        buildings = replace(buildings, shapes=shapes)
    buildings = buildings.take(graded)
    if class_map and not prediction.as_it_stands:
        return class_map, buildings
    # Without the class map, only these footprints show where there was no imagery.
    drawn = graded if class_map else graded | ~rows.has_imagery
    labels = PolygonLabels.of(shapes[drawn], channels[drawn], record.scheme, grid.box)
    return DrawnRecord(labels, class_map), buildings


def _pixels_on_buildings(shapes: Array, truth: Side, grid: Grid, scheme: Scheme) -> int:
    """How much of an even sample of the shapes lies on true buildings."""
    total = 0
    for shape in shapes[:: len(shapes) // _FOOTPRINTS_TRIED + 1]:
        if (box := box_around(shapely.get_coordinates(shape), grid.box)) != NOWHERE:
            under = truth.channels(truth.pixels.read(box))[burn(np.array([shape]), box) > 0]
            total += int(np.isin(under, scheme.grade_channels).sum())
    return total
