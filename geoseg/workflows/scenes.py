"""Checking all that can be checked about a call's rasters before the long work."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from geoseg.errors import GeosegError, InputError
from geoseg.inference.job import Job, plan_windows
from geoseg.io.aoi import Aoi
from geoseg.io.imagery import Imagery, Picture, open_imagery
from geoseg.io.mosaic import Mosaic
from geoseg.io.rasters import RasterSource
from geoseg.io.resample import grid_at
from geoseg.io.staging import check_outputs, file_ids
from geoseg.models.model import Model
from geoseg.workflows.assessment import Wanted

Failures = list[tuple[str, GeosegError]]


@dataclass(frozen=True)
class Scene:
    job: Job
    members: Sequence[Imagery]
    class_map: Path
    report: Path
    layers: list[Path]

    @property
    def outputs(self) -> list[Path]:
        return [self.class_map, self.report, *self.layers]


def open_rasters(
    sources: Sequence[RasterSource], model: Model, bands: Sequence[int] | None, gsd: float | None
) -> tuple[list[Imagery], Failures]:
    opened, failures = [], Failures()
    for source in sources:
        try:
            imagery = open_imagery(source, model.bands, bands, gsd)
            grid_at(imagery.grid, model.gsd, str(source))
            opened.append(imagery)
        except GeosegError as error:
            failures.append((str(source), error))
    return opened, failures


def plan_scenes(
    groups: Sequence[tuple[Picture, Sequence[Imagery]]],
    inputs: Sequence[Path],
    folder: Path,
    model: Model,
    wanted: Wanted,
    aoi: Aoi | None,
    overwrite: bool,
) -> tuple[list[Scene], Failures]:
    """Each group is what to map, with the rasters that it is made of."""
    protected = file_ids([*inputs, *(path for imagery, _ in groups for path in imagery.files)])
    scenes: dict[str, Scene] = {}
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
            scene = Scene(job, members, *files, layers)
            check_outputs(scene.outputs, protected, overwrite)
            scenes[stem.casefold()] = scene
        except GeosegError as error:
            failures.append((name, error))
    return list(scenes.values()), failures


def as_groups(opened: Sequence[Imagery], mosaic: bool) -> list[tuple[Picture, Sequence[Imagery]]]:
    return [(Mosaic.of(opened), opened)] if mosaic else [(imagery, [imagery]) for imagery in opened]
