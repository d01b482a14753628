"""`vectorize`: graded building polygons from an existing class map."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from geoseg.arrays import Array, Box
from geoseg.buildings.assembly import Assembly
from geoseg.buildings.description import Description, Link, ResultFiles
from geoseg.buildings.detection.pieces import Piece, find_pieces
from geoseg.buildings.footprints.scores import Cells
from geoseg.buildings.record import Record
from geoseg.errors import InputError
from geoseg.rasters.class_maps import read_channels, stored_scheme
from geoseg.rasters.grid import require_pixel_size, usable_grid
from geoseg.rasters.sources import Dataset, PathLike, RasterSource, gdal_session, local_files
from geoseg.schemes import NODATA, Scheme, SchemeLike, load_scheme
from geoseg.staging import file_ids
from geoseg.workflows import keywords_of
from geoseg.workflows.delivery import Delivery, DeliveryOptions
from geoseg.workflows.progress import reporter
from geoseg.workflows.report import Report, write_report

BLOCK_SIZE = 2048


@dataclass(frozen=True, repr=False)
class Vectorization(Report):
    """It has no page, so `report` is None."""

    buildings: Path
    class_map: str


@dataclass(frozen=True, kw_only=True)
class VectorizeOptions(DeliveryOptions):
    classes: SchemeLike | None = None
    gsd: float | None = None


@keywords_of(VectorizeOptions)
def vectorize(class_map: PathLike, output: PathLike | None = None, **keywords: Any) -> Vectorization:
    """Write the buildings of a class map to the GeoPackage `output`, each graded by its commonest class.

    The keywords are the options of `geoseg vectorize`. `output` defaults to `NAME_damage.gpkg`.
    """
    options, source = VectorizeOptions(**keywords), RasterSource(os.fspath(class_map))
    name, show = str(source), reporter(options.progress)
    files = ResultFiles(
        Path(f"{source.stem.removesuffix('_classes')}_damage.gpkg" if output is None else output)
    )
    if files.record.suffix.lower() != ".gpkg":
        raise InputError(f"-o {files.record}: must name a .gpkg file")
    with gdal_session(), source.opened() as dataset:
        scheme = _scheme(dataset, name, options.classes)
        grid = usable_grid(dataset, name, options.gsd)
        require_pixel_size(grid, name)
        options.check_grid(grid, name)
        delivery = Delivery.plan(files, [], scheme, options, file_ids(local_files(dataset)))
        blocks, done = list(grid.box.tiles(BLOCK_SIZE, BLOCK_SIZE)), 0
        with delivery.drafting() as drafts:
            assembly = Assembly(drafts.record, grid, scheme, options)
            with assembly.collecting(lambda stage: show(stage, done, len(blocks))) as add:
                for done, block in enumerate(blocks, 1):
                    with source.reading():
                        channels = read_channels(dataset, name, block, scheme)
                    add(block, *_found(channels, block, scheme, assembly))
                    show(source.stem, done, len(blocks))
            description = Description(
                scheme,
                grid,
                class_map=Link.to(source, files.record.parent),
                input_gsd=grid.gsd(),
                footprints=tuple(path.name for path in options.footprint_files),
                model=dataset.tags().get("GEOSEG_MODEL"),
            )
            record = Record.create(drafts.record, description)
            delivery.carry_reviews(record)
            report = write_report(record, options, drafts, files, None, with_page=False)
    return Vectorization(**vars(report), class_map=name)


def _scheme(dataset: Dataset, name: str, classes: SchemeLike | None) -> Scheme:
    if dataset.count != 1:
        raise InputError(
            f"{name}: has {dataset.count} bands, and a class map has one. For imagery, use predict."
        )
    scheme = stored_scheme(dataset, name) if classes is None else load_scheme(classes)
    if scheme is None:
        raise InputError(
            f"{name}: does not say what its values mean. Give --classes: xbd (0 background, 1 no-damage up "
            "to 4 destroyed), names in order such as background,building, or a .toml scheme."
        )
    if not scheme.grades:
        raise InputError(
            f"{name}: none of its classes is a building. Mark some in a scheme given by --classes."
        )
    return scheme


def _found(
    channels: Array, block: Box, scheme: Scheme, assembly: Assembly
) -> tuple[list[Piece], Cells | None]:
    grades, evidence = np.array(scheme.grade_channels, np.uint8)[:, None], assembly.scores
    is_building = np.logical_or.reduce([channels == grade for grade in grades])
    pieces = find_pieces(
        is_building, block, lambda rows, columns: channels[rows, columns] == grades, assembly.splitter
    )
    if evidence is None:
        return pieces, None
    return pieces, evidence.sample(
        block, channels != NODATA, lambda part: (channels[part] == grades[:, None]).astype(np.float32)
    )
