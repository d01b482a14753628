"""Labels as polygons with a class each."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from scipy import ndimage

from geoseg.arrays import Array, Box
from geoseg.errors import InputError
from geoseg.io.grid import Grid
from geoseg.io.placement import burn, polygons_on
from geoseg.io.vectors import find_field, read_polygons
from geoseg.schemes import NODATA, Scheme, class_key

_CLASS_FIELDS = ("class", "damage", "subtype", "label")
UNLABELLED = ("", "un-classified", "not-assessed")


class PolygonFiles:
    """Vector files, each read once however many images they label."""

    def __init__(self, class_field: str | None) -> None:
        self._class_field, self._read = class_field, cache(read_polygons)

    def classes(self, path: Path) -> list[Any]:
        frame = self._read(path)
        if frame.empty:
            return []
        usual = [name for name in _CLASS_FIELDS if name in map(str.lower, frame.columns)]
        if not self._class_field and len(usual) != 1:
            fields = ", ".join(name for name in frame.columns if name != "geometry") or "none"
            raise InputError(
                f"{path}: say which field holds the class with --class-field. Its fields are: {fields}"
            )
        values = frame[find_field(frame.columns, self._class_field or usual[0], path)]
        return list(values.astype(object).where(values.notna(), ""))

    def on_grid(self, path: Path, grid: Grid) -> tuple[Array, Array]:
        return polygons_on(self._read(path), grid, path)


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
