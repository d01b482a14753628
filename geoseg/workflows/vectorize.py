"""`vectorize`: graded building polygons from an existing class map."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geoseg import defaults
from geoseg.arrays import Array, Box
from geoseg.buildings.detection.pieces import Piece, find_pieces
from geoseg.buildings.footprints.scores import Cells
from geoseg.errors import InputError
from geoseg.rasters.class_maps import read_channels, stored_scheme
from geoseg.rasters.grid import require_pixel_size, usable_grid
from geoseg.rasters.sources import Dataset, PathLike, RasterSource, gdal_session, local_files
from geoseg.schemes import NODATA, Scheme, SchemeLike, load_scheme
from geoseg.staging import check_outputs, file_ids, staged
from geoseg.workflows.assessment import Assessment, Wanted
from geoseg.workflows.progress import ProgressCallback, reporter
from geoseg.zones.counts import ZoneCounts

BLOCK_SIZE = 2048


@dataclass(frozen=True)
class Vectorization:
    """The fields are as in `Prediction`."""

    class_map: str
    buildings: Path
    exports: list[Path]
    counts: dict[str, int]
    unmatched: dict[str, int] | None
    zones: dict[str, ZoneCounts]


def vectorize(
    class_map: PathLike,
    output: PathLike | None = None,
    *,
    footprints: PathLike | None = None,
    zones: PathLike | None = None,
    zone_id: str | None = None,
    export: str | Sequence[str] = (),
    classes: SchemeLike | None = None,
    gsd: float | None = None,
    min_area: float = defaults.MIN_AREA_M2,
    split: bool = True,
    align: bool = True,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> Vectorization:
    """Write the buildings of a class map to the GeoPackage `output`, each graded by its commonest class.

    The keywords are the options of `geoseg vectorize`. `output` defaults to `NAME_damage.gpkg`.
    """
    source = RasterSource(os.fspath(class_map))
    name = str(source)
    path = Path(f"{source.stem.removesuffix('_classes')}_damage.gpkg" if output is None else output)
    if path.suffix.lower() != ".gpkg":
        raise InputError(f"-o {path}: must name a .gpkg file")
    wanted, show = Wanted.of(footprints, zones, zone_id, min_area, split, align, export), reporter(progress)
    with gdal_session(), source.opened() as dataset:
        scheme = _scheme(dataset, name, classes)
        grid = usable_grid(dataset, name, gsd)
        require_pixel_size(grid, name)
        outputs = wanted.files(path, scheme, grid, name)
        check_outputs(outputs, file_ids([*local_files(dataset), *wanted.inputs]), overwrite)
        blocks, done = list(grid.box.tiles(BLOCK_SIZE, BLOCK_SIZE)), 0
        with staged(outputs, overwrite) as (*exports, package):
            assessment = Assessment(wanted, package, grid, scheme, None)
            with assessment.collecting(None, lambda stage: show(stage, done, len(blocks))) as add:
                for done, block in enumerate(blocks, 1):
                    with source.reading():
                        channels = read_channels(dataset, name, block, scheme)
                    add(block, *_found(channels, block, scheme, assessment))
                    show(source.stem, done, len(blocks))
            counted = assessment.finish(source, grid, exports)
    unmatched = assessment.unmatched.counts if assessment.unmatched else None
    return Vectorization(name, path, outputs[:-1], assessment.census.counts, unmatched, counted)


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
    channels: Array, block: Box, scheme: Scheme, assessment: Assessment
) -> tuple[list[Piece], Cells | None]:
    grades, evidence = np.array(scheme.grade_channels, np.uint8)[:, None], assessment.evidence
    is_building = np.logical_or.reduce([channels == grade for grade in grades])
    pieces = find_pieces(
        is_building, block, lambda rows, columns: channels[rows, columns] == grades, assessment.splitter
    )
    if evidence is None:
        return pieces, None
    return pieces, evidence.sample(
        block, channels != NODATA, lambda part: (channels[part] == grades[:, None]).astype(np.float32)
    )
