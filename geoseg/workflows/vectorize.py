"""`vectorize`: graded building polygons from an existing class map."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geoseg.buildings.assembly import Assembly
from geoseg.buildings.description import Description, Link, ResultFiles
from geoseg.buildings.findings import BLOCK_SIZE, BlockView
from geoseg.buildings.record import Record
from geoseg.errors import InputError, as_path
from geoseg.rasters.grid import require_pixel_size
from geoseg.rasters.masks import open_class_map
from geoseg.rasters.sources import PathLike, RasterLike, RasterSource, gdal_session, local_files
from geoseg.schemes import SchemeLike, load_scheme
from geoseg.staging import file_ids
from geoseg.workflows import keywords_of
from geoseg.workflows.delivery import Delivery, DeliveryOptions
from geoseg.workflows.progress import reporter
from geoseg.workflows.report import Report, write_report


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
def vectorize(class_map: RasterLike, output: PathLike | None = None, **keywords: Any) -> Vectorization:
    """Write the buildings of a class map to the GeoPackage `output`, each graded by its commonest class.

    `class_map` may be the result of `predict`. The keywords are the options of `geoseg vectorize`.
    `output` defaults to `NAME_damage.gpkg`.
    """
    options = VectorizeOptions(**keywords)
    source = RasterSource.of(getattr(class_map, "class_map", class_map), "class_map")
    name, show = str(source), reporter(options.progress)
    files = ResultFiles.named(Path(), source.stem.removesuffix("_classes"))
    if output is not None:
        files = ResultFiles(as_path(output, "-o"))
    if files.record.suffix.lower() != ".gpkg":
        raise InputError(f"-o {files.record}: must name a .gpkg file")
    with gdal_session():
        classes = open_class_map(
            source, None if options.classes is None else load_scheme(options.classes), options.gsd
        )
        grid, scheme = classes.grid, classes.scheme
        if not scheme.grades:
            raise InputError(
                f"{name}: none of its classes is a building. Mark some in a scheme given by --classes."
            )
        require_pixel_size(grid, name)
        options.check_grid(grid, name)
        with source.opened() as dataset:
            inputs, model = file_ids(local_files(dataset)), dataset.tags().get("GEOSEG_MODEL")
        delivery = Delivery.plan(files, [], scheme, options, inputs)
        done, total = 0, math.prod(math.ceil(side / BLOCK_SIZE) for side in grid.box.shape)
        with delivery.drafting() as drafts:
            assembly = Assembly(drafts.record, grid, scheme, options)
            with assembly.collecting(lambda stage: show(stage, done, total)) as add:
                for box, findings in assembly.finder.scan(
                    lambda box: BlockView(box, classes.read_channels(box))
                ):
                    add(box, findings)
                    done += 1
                    show(source.stem, done, total)
            description = Description(
                scheme,
                grid,
                class_map=Link.to(source, files.record.parent),
                input_gsd=grid.gsd(),
                footprints=options.footprint_names,
                model=model,
            )
            record = Record.create(drafts.record, description)
            delivery.carry_reviews(record)
            report = write_report(record, options, drafts, files, None, with_page=False)
    return Vectorization(**vars(report), class_map=name)
