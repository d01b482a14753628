"""Labels as polygons with a class each."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import fiona
import numpy as np
import shapely
from scipy import ndimage

from geoseg.arrays import Array, Box
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid
from geoseg.schemes import NODATA, Scheme, class_key
from geoseg.vectors.files import Layer, VectorFile, find_field
from geoseg.vectors.placement import burn, polygons_on

_CLASS_FIELDS = ("class", "damage", "subtype", "label")
_SHIFTS = ["shift_east_m", "shift_north_m"]
# Whoever checks a building sees the ground this close to it, so that is known to be background.
_REVIEWED_REACH_M = 10
UNLABELLED = ("", "un-classified", "not-assessed")


class PolygonFiles:
    """Vector files, each read once however many images they label. `labels` says how to read them."""

    def __init__(
        self,
        labels: VectorFile,
        class_field: str | None,
        area: VectorFile | None,
        reviewed_only: bool = False,
    ) -> None:
        self._labels, self._class_field, self._reviewed_only = labels, class_field, reviewed_only
        self._area = area and (area, Layer.of(area).read(fields=False))
        self._read = cache(self._read_file)

    def area_on(self, grid: Grid) -> Array | None:
        """The ground that was labelled, in grid pixels, if the user has said."""
        return polygons_on(self._area[1], grid, self._area[0])[0] if self._area else None

    def classes(self, path: Path) -> list[Any]:
        frame = self._read(path)
        if frame.empty:
            return []
        usual = [name for name in _CLASS_FIELDS if name in map(str.lower, frame.columns)]
        if "check_first" in frame.columns:
            usual = ["damage"]  # geoseg's own, beside whatever fields the footprints had
        if not self._class_field and len(usual) != 1:
            fields = ", ".join(name for name in frame.columns if name != "geometry") or "none"
            raise InputError(
                f"{path}: say which field holds the class with --class-field. Its fields are: {fields}"
            )
        values = frame[find_field(frame.columns, self._class_field or usual[0], path)]
        known = values.notna() & (_is_reviewed(frame) if self._needs_review(path) else True)
        return list(values.astype(object).where(known, ""))

    def reviewed_ground(self, path: Path, grid: Grid) -> Array | None:
        """For geoseg's own buildings: the ground around those that a person has checked, in grid pixels."""
        if not self._needs_review(path):
            return None
        reviewed, (shapes, found) = _is_reviewed(self._read(path)).to_numpy(), self.on_grid(path, grid)
        if not reviewed.any():
            raise InputError(
                f"{path}: no building is marked reviewed, and a model's own guesses are not labels"
            )
        return np.asarray(
            shapely.buffer(shapes[reviewed[found]], _REVIEWED_REACH_M / (grid.gsd() or 0.5), quad_segs=2)
        )

    def _needs_review(self, path: Path) -> bool:
        return self._reviewed_only and {"reviewed", "check_first"} <= set(self._read(path).columns)

    def on_grid(self, path: Path, grid: Grid) -> tuple[Array, Array]:
        frame = self._read(path)
        shapes, found = polygons_on(frame, grid, replace(self._labels, path=path))
        if self._needs_review(path) and set(_SHIFTS) <= set(frame.columns) and grid.gsd():
            # Footprints go onto their roofs, as they did to be graded.
            to_ground = grid.compass(np.array([[grid.width / 2, grid.height / 2]]))[0]
            moves = np.linalg.solve(to_ground, frame[_SHIFTS].fillna(0).to_numpy(float)[found].T).T
            points, owners = shapely.get_coordinates(shapes, return_index=True)
            shapes = shapely.set_coordinates(shapes.copy(), points + moves[owners])
        return shapes, found

    def _read_file(self, path: Path) -> Any:
        import pandas  # slow to import

        file = replace(self._labels, path=path)
        frame = Layer.of(file).read()
        is_own = self._reviewed_only and "check_first" in frame.columns and path.suffix.lower() == ".gpkg"
        if is_own and file.layer != "unmatched" and "unmatched" in fiona.listlayers(path):
            unmatched = Layer.of(replace(file, layer="unmatched")).read()
            frame = pandas.concat(
                [frame, unmatched.to_crs(frame.crs) if frame.crs else unmatched], ignore_index=True
            )
        return frame


def _is_reviewed(frame: Any) -> Any:
    """Formats with no booleans hold them as numbers or text."""
    return frame["reviewed"].map(class_key).isin(["true", "1", "yes", "t", "y"])


@dataclass(frozen=True, eq=False)
class PolygonLabels:
    """Polygons in grid pixels. A pixel's code is 1 + its polygon's index, or 0 between them."""

    polygons: Array
    meanings: Array
    box: Box

    def read(self, box: Box) -> Array:
        return burn(self.polygons, box)

    def channels(self, codes: Array) -> Array:
        return np.asarray(self.meanings[codes])

    def touching(self, box: Box, codes: Array) -> Array | None:
        lowest = ndimage.minimum_filter(np.where(codes > 0, codes, len(self.polygons) + 1), 3)
        return np.asarray((codes > 0) & (ndimage.maximum_filter(codes, 3) != lowest))


def polygon_labels(
    polygons: Array, values: Sequence[Any], scheme: Scheme, box: Box, source: Path
) -> PolygonLabels:
    """`values` are class names or ids. A polygon with none is unlabelled, and not background."""
    meanings = dict.fromkeys([*UNLABELLED, str(NODATA), *map(str, scheme.ignore)], NODATA)
    meanings |= {str(entry.id): channel for channel, entry in enumerate(scheme.classes)}
    meanings |= {class_key(entry.name): channel for channel, entry in enumerate(scheme.classes)}
    keys = [class_key(value) for value in values]
    if unknown := [value for value, key in zip(values, keys, strict=True) if key not in meanings]:
        raise InputError(
            f"{source}: a polygon has the class '{unknown[0]}', which is not in the scheme '{scheme.name}' "
            f"({', '.join(scheme.names)})"
        )
    # Large polygons first, so that a house drawn inside a field stays visible.
    order = np.argsort(-shapely.area(polygons), kind="stable")
    background = NODATA if scheme.background is None else scheme.background
    channels = np.array([background, *(meanings[keys[index]] for index in order.tolist())], np.uint8)
    return PolygonLabels(polygons[order], channels, box)


def xbd_labels(path: Path, image: Grid, grid: Grid, scheme: Scheme) -> PolygonLabels:
    try:
        buildings = json.loads(path.read_bytes())["features"]["xy"]
        polygons = shapely.from_wkt(np.array([building["wkt"] for building in buildings], dtype=object))
        grades = [building["properties"]["subtype"] for building in buildings]
    except (ValueError, KeyError, TypeError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path}: is not an xBD label file: {error!r}") from error
    scale = grid.width / image.width, grid.height / image.height
    return polygon_labels(
        shapely.transform(polygons, lambda points: points * scale), grades, scheme, grid.box, path
    )
