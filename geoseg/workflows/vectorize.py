"""`vectorize`: graded building polygons from an existing class map."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geoseg import defaults
from geoseg.arrays import Array, Box
from geoseg.buildings.layer import check_min_area, write_buildings
from geoseg.buildings.pieces import Piece, find_pieces
from geoseg.errors import InputError
from geoseg.io.classmaps import read_channels, stored_scheme
from geoseg.io.grid import require_pixel_size, usable_grid
from geoseg.io.rasters import Dataset, PathLike, RasterSource, gdal_session, local_files
from geoseg.io.staging import check_outputs, file_ids, staged
from geoseg.schemes import Scheme, SchemeLike, load_scheme
from geoseg.workflows.progress import Progress, ProgressCallback

BLOCK_SIZE = 2048


@dataclass(frozen=True)
class Vectorization:
    class_map: str
    buildings: Path
    counts: dict[str, int]


def vectorize(
    class_map: PathLike,
    output: PathLike | None = None,
    *,
    classes: SchemeLike | None = None,
    gsd: float | None = None,
    min_area: float = defaults.MIN_AREA_M2,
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
    check_min_area(min_area)
    with gdal_session(), source.opened() as dataset:
        scheme = _scheme(dataset, name, classes)
        grid = usable_grid(dataset, name, gsd)
        require_pixel_size(grid, name)
        check_outputs([path], file_ids(local_files(dataset)), overwrite)
        blocks = list(grid.box.tiles(BLOCK_SIZE, BLOCK_SIZE))
        with (
            staged([path], overwrite) as (draft,),
            write_buildings(draft, grid, scheme, min_area, False) as layer,
        ):
            for done, block in enumerate(blocks, 1):
                with source.reading():
                    channels = read_channels(dataset, name, block, scheme)
                layer.add(block, _pieces(channels, block, scheme))
                if progress:
                    progress(Progress(name, done, len(blocks)))
    return Vectorization(name, path, layer.counts)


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


def _pieces(channels: Array, block: Box, scheme: Scheme) -> list[Piece]:
    grades = np.array(scheme.grade_channels, np.uint8)
    is_building = np.logical_or.reduce([channels == grade for grade in grades])
    return find_pieces(is_building, block, lambda rows, columns: channels[rows, columns] == grades[:, None])
