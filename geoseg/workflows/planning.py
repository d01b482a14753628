"""Checking all that can be checked about a call's rasters before the long work."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from geoseg.errors import GeosegError, InputError
from geoseg.inference.job import Job, plan_windows
from geoseg.models.model import Model
from geoseg.rasters.imagery import ImageFile, Imagery, open_image
from geoseg.rasters.mosaic import Mosaic
from geoseg.rasters.resample import grid_at
from geoseg.rasters.sources import RasterSource
from geoseg.staging import check_outputs, file_ids
from geoseg.workflows.assessment import Wanted
from geoseg.zones.aoi import Aoi

Failures = list[tuple[str, GeosegError]]


@dataclass(frozen=True)
class PlannedMap:
    job: Job
    members: Sequence[ImageFile]
    class_map: Path
    report: Path
    layers: list[Path]

    @property
    def outputs(self) -> list[Path]:
        return [self.class_map, self.report, *self.layers]


def open_rasters(
    sources: Sequence[RasterSource], model: Model, bands: Sequence[int] | None, gsd: float | None
) -> tuple[list[ImageFile], Failures]:
    opened, failures = [], Failures()
    for source in sources:
        try:
            imagery = open_image(source, model.bands, bands, gsd)
            grid_at(imagery.grid, model.gsd, str(source))
            opened.append(imagery)
        except GeosegError as error:
            failures.append((str(source), error))
    return opened, failures


def plan_scenes(
    groups: Sequence[tuple[Imagery, Sequence[ImageFile]]],
    inputs: Sequence[Path],
    folder: Path,
    model: Model,
    wanted: Wanted,
    aoi: Aoi | None,
    overwrite: bool,
) -> tuple[list[PlannedMap], Failures]:
    """Each group is what to map, with the rasters that it is made of."""
    protected = file_ids([*inputs, *(path for imagery, _ in groups for path in imagery.files)])
    scenes: dict[str, PlannedMap] = {}
    failures = Failures()
    for imagery, members in groups:
        name, stem = str(imagery.source), imagery.source.stem
        try:
            # Folded, since most Windows and macOS disks ignore letter case.
            if twin := scenes.get(stem.casefold()):
                raise InputError(
                    f"{name}: its outputs would have the same names as those of {twin.job.imagery.source}. "
                    "Run it on its own with another -o."
                )
            grid = grid_at(imagery.grid, model.gsd, name)
            within = aoi.on(grid, name) if aoi else None
            layers = wanted.files(folder / f"{stem}_damage.gpkg", model.scheme, grid, name)
            files = folder / f"{stem}_classes.tif", folder / f"{stem}_report.html"
            job = Job(imagery, grid, plan_windows(imagery, grid, model, within), model, within)
            scene = PlannedMap(job, members, *files, layers)
            check_outputs(scene.outputs, protected, overwrite)
            scenes[stem.casefold()] = scene
        except GeosegError as error:
            failures.append((name, error))
    return list(scenes.values()), failures


def as_groups(opened: Sequence[ImageFile], mosaic: bool) -> list[tuple[Imagery, Sequence[ImageFile]]]:
    return [(Mosaic.of(opened), opened)] if mosaic else [(imagery, [imagery]) for imagery in opened]
