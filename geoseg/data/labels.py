"""A sample's labels on a grid, whatever kind of file holds them, and the classes that they have."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from geoseg.arrays import Array, Box
from geoseg.data.polygons import PolygonFiles, class_meanings, xbd_labels
from geoseg.data.samples import Sample
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid
from geoseg.rasters.masks import (
    COLOUR_BIT,
    ClassRaster,
    are_black_and_white,
    codes_in,
    describe_code,
    open_mask,
    scheme_in,
)
from geoseg.rasters.sources import RasterSource
from geoseg.schemes import NODATA, Scheme, built_in_names, class_key, load_scheme, scheme_from_names

logger = logging.getLogger(__name__)

_MAX_UNNAMED_CLASSES = 64


class Labels(Protocol):
    @property
    def box(self) -> Box:
        """The part of the grid that the labels reach."""

    def read(self, box: Box) -> Array:
        """A code for each pixel. Pixels with one code have one class."""

    def channels(self, codes: Array) -> Array:
        """Each code's position in the scheme, or NODATA where unlabelled."""

    def touching(self, box: Box, codes: Array) -> Array | None:
        """Where two buildings touch, if that is known."""


@dataclass(frozen=True)
class NoLabels:
    """Channel 0 everywhere, so that only missing imagery is NODATA."""

    box: Box

    def read(self, box: Box) -> Array:
        return np.zeros(box.shape, np.uint8)

    def channels(self, codes: Array) -> Array:
        return codes

    def touching(self, box: Box, codes: Array) -> None:
        return None


def open_labels(sample: Sample, image: Grid, grid: Grid, scheme: Scheme, files: PolygonFiles) -> Labels:
    """`image` is the image's own grid, and `grid` the same extent in the pixels wanted."""
    if sample.labels is None:
        return NoLabels(grid.box)
    if sample.is_xbd:
        return xbd_labels(sample.labels, image, grid, scheme)
    if not sample.has_mask:
        return files.labels_on(sample, grid, scheme)
    mask = open_mask(
        RasterSource(str(sample.labels)),
        image,
        grid,
        scheme,
        paired=sample.paired,
        seams=sample.touching,
        black_and_white=sample.black_and_white,
    )
    if sample.black_and_white and mask.meanings[NODATA] == NODATA:
        _refuse_white_as_unlabelled(mask)
    return mask


def _refuse_white_as_unlabelled(mask: ClassRaster) -> None:
    """Such masks would show nothing but background, on which a blank map scores 1."""
    if len(mask.scheme.classes) == 2:
        raise InputError(
            f"{mask.source}: holds only 0 and 255, and 255 is tagged as nodata. If 255 is the class, "
            "remove the tag."
        )
    with mask.source.opened() as dataset:
        if dataset.nodata != NODATA:
            raise InputError(
                f"{mask.source}: holds only 0 and 255. If 255 is a class, name the two, as in "
                "--classes background,building. If it is unlabelled, tag it as nodata."
            )


def with_masks_checked(samples: Sequence[Sample]) -> list[Sample]:
    """The samples, marked if their masks are all black and white."""
    black_and_white = are_black_and_white(_masks_of(samples))
    return [replace(sample, black_and_white=black_and_white and sample.has_mask) for sample in samples]


def label_scheme(samples: Sequence[Sample], expected: Scheme | None, files: PolygonFiles) -> Scheme:
    """The scheme that the layout or the files name, else the `expected` one, else the values found."""
    if named := samples[0].scheme:
        if named not in built_in_names():
            raise InputError(f"{samples[0].labels}: such folders may hold {named}. Say which with --classes.")
        return load_scheme(named)
    if masks := _masks_of(samples):
        return scheme_in(masks[0]) or expected or _scheme_of_masks(masks, samples[0].black_and_white)
    paths = sorted({sample.labels for sample in samples if sample.labels})
    return _scheme_of_shapes(paths, expected, files)


def _masks_of(samples: Sequence[Sample]) -> list[RasterSource]:
    return list(map(RasterSource, sorted({str(sample.labels) for sample in samples if sample.has_mask})))


def _scheme_of_shapes(paths: Sequence[Path], expected: Scheme | None, files: PolygonFiles) -> Scheme:
    values = [files.classes(path) for path in paths]
    if None in values:
        outlines = paths[values.index(None)]
        if expected and (len(expected.classes) == 2 or files.fields(outlines)):
            return expected
        logger.info("%s has no class field, so every outline is taken as a building.", outlines)
        return scheme_from_names(["background", "building"], str(outlines))
    names = {class_key(value) for own in values for value in own or ()}
    usual = expected or load_scheme("xbd")
    meanings = class_meanings(usual)
    if names <= meanings.keys() and (expected or not any(map(str.isdigit, names))):
        return usual
    names -= {"background", *(name for name, channel in meanings.items() if channel == NODATA)}
    found = scheme_from_names(["background", *sorted(names)], str(paths[0]))
    if expected and len(found.grades) < len(names):
        return expected  # a misspelt class is to be refused, not learnt
    by_damage = sorted(found.classes[1:], key=lambda entry: bool(entry.damaged))
    return scheme_from_names(["background", *(entry.name for entry in by_damage)], str(paths[0]))


def _scheme_of_masks(masks: Sequence[RasterSource], black_and_white: bool) -> Scheme:
    if black_and_white:
        raise InputError(
            f"{masks[0]}: the masks hold only 0 and 255. Name the two, as in --classes background,building."
        )
    logger.info("The masks do not name their classes. Give --classes to name them and to get buildings.")
    codes: set[float] = set()
    for mask in masks:
        for found in codes_in(mask):
            codes |= found
            if len(codes) > _MAX_UNNAMED_CLASSES:
                raise InputError(
                    f"{mask}: brings the masks to over {_MAX_UNNAMED_CLASSES} values. Save masks "
                    "without lossy compression or smoothing. For that many classes, give --classes."
                )
        with mask.opened() as dataset:
            codes -= {dataset.nodata or NODATA}
    entries: list[dict[str, Any]] = []
    for code in sorted(codes - {NODATA}):
        if code >= COLOUR_BIT:
            colour = describe_code(code)[-7:]
            entries.append({"name": f"class-{colour[1:]}", "colour": colour})
        else:
            entries.append({"name": f"class-{code:g}", "id": int(code) if code == int(code) else code})
    return Scheme.from_dict({"name": "unnamed", "classes": entries}, str(Path(str(masks[0])).parent))
