"""Settling which classes a data set's labels have."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from geoseg.arrays import Box
from geoseg.data.layouts import RASTER_SUFFIXES
from geoseg.data.polygons import UNLABELLED, PolygonFiles
from geoseg.data.samples import Sample
from geoseg.errors import InputError
from geoseg.rasters.class_maps import stored_scheme
from geoseg.rasters.masks import COLOUR_BIT, describe_code, mask_codes
from geoseg.rasters.sources import RasterSource
from geoseg.schemes import NODATA, Scheme, built_in_names, class_key, load_scheme, scheme_from_names

logger = logging.getLogger(__name__)

_MAX_UNNAMED_CLASSES = 64


def label_scheme(samples: Sequence[Sample], expected: Scheme | None, files: PolygonFiles) -> Scheme:
    """The scheme that the layout or the files name, else the `expected` one, else the values found."""
    if named := samples[0].scheme:
        if named not in built_in_names():
            raise InputError(f"{samples[0].labels}: such folders may hold {named}. Say which with --classes.")
        return load_scheme(named)
    paths = sorted({sample.labels for sample in samples if sample.labels})
    masks = [path for path in paths if path.suffix.lower() in RASTER_SUFFIXES]
    if scheme := (masks and scheme_in(masks[0])) or expected:
        return scheme
    if masks:
        logger.info("The masks do not name their classes. Give --classes to name them and to get buildings.")
        return _from_masks(masks)
    names = {class_key(value) for path in paths for value in files.classes(path)} - {
        "background",
        *UNLABELLED,
    }
    if names <= set((xbd := load_scheme("xbd")).names):
        return xbd
    return scheme_from_names(["background", *sorted(names)], str(paths[0]))


def scheme_in(raster: Path) -> Scheme | None:
    with RasterSource(str(raster)).opened() as dataset:
        return stored_scheme(dataset, str(raster))


def _from_masks(paths: Sequence[Path]) -> Scheme:
    codes: set[float] = set()
    for path in paths:
        with RasterSource(str(path)).opened() as dataset:
            for box in Box(0, 0, *dataset.shape).tiles(2048, 2048):
                found = mask_codes(dataset.read(window=box.ranges)).ravel()
                codes.update(np.unique(found[np.r_[True, found[1:] != found[:-1]]]).tolist())
                if len(codes) > _MAX_UNNAMED_CLASSES:
                    raise InputError(
                        f"{path}: brings the masks to over {_MAX_UNNAMED_CLASSES} values. Save masks "
                        "without lossy compression or smoothing. For that many classes, give --classes."
                    )
            if dataset.nodata:
                codes.discard(dataset.nodata)
    if codes == {0, NODATA}:
        raise InputError(
            f"{paths[0]}: the masks hold only 0 and 255, and 255 means unlabelled. Save the class as 1, "
            "or save the masks in colour."
        )
    entries: list[dict[str, Any]] = []
    for code in sorted(codes - {NODATA}):
        if code >= COLOUR_BIT:
            colour = describe_code(code)[-7:]
            entries.append({"name": f"class-{colour[1:]}", "colour": colour})
        else:
            entries.append({"name": f"class-{code:g}", "id": int(code) if code == int(code) else code})
    return Scheme.from_dict({"name": "unnamed", "classes": entries}, str(paths[0].parent))
