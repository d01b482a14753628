"""Mapping: imagery in, a class map and the record's buildings out. `predict` and audits of a model use it."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from geoseg import defaults
from geoseg.buildings.assembly import Assembly, BuildingOptions
from geoseg.buildings.description import Description, Link, ResultFiles
from geoseg.buildings.findings import Finder
from geoseg.buildings.record import Record
from geoseg.errors import GeosegError
from geoseg.inference.dask_cluster import Cluster, Scheduler
from geoseg.inference.dask_executor import DaskExecutor
from geoseg.inference.job import Job, plan_windows
from geoseg.inference.journal import resumable
from geoseg.inference.local import Executor, LocalExecutor
from geoseg.inference.runtimes.devices import check_device, choose_device, open_runtime
from geoseg.models.loading import ModelOptions, Normalisation, load_model
from geoseg.models.model import Model
from geoseg.rasters.class_maps import write_class_map
from geoseg.rasters.imagery import ImageFile, Imagery, open_image
from geoseg.rasters.mosaic import Mosaic
from geoseg.rasters.resample import grid_at
from geoseg.rasters.sources import PathLike, RasterSource
from geoseg.schemes import NODATA, SchemeLike
from geoseg.zones.aoi import Aoi, AoiLike

Failures = list[tuple[str, GeosegError]]


@dataclass(frozen=True, kw_only=True)
class MapOptions(BuildingOptions):
    """All that decides a class map and its buildings."""

    model: PathLike = defaults.MODEL
    gsd: float | None = None
    bands: Sequence[int] | None = None
    aoi: AoiLike | None = None
    mosaic: bool = False
    device: str = "auto"
    precision: str = "auto"
    scheduler: Scheduler = None
    classes: SchemeLike | None = None
    model_gsd: float | Literal["native"] | None = None
    normalise: Normalisation | None = None
    window: int | None = None

    @cached_property
    def loaded_model(self) -> Model:
        model = load_model(
            self.model, ModelOptions(self.classes, self.model_gsd, self.normalise, self.window)
        )
        check_device(self.device, self.precision, model)
        return model

    @cached_property
    def area(self) -> Aoi | None:
        return None if self.aoi is None else Aoi.of(self.aoi)


@dataclass(frozen=True)
class PlannedMap:
    """One raster or mosaic, checked as far as it can be before the long work."""

    job: Job
    members: Sequence[ImageFile]

    @property
    def source(self) -> RasterSource:
        return self.job.imagery.source


@dataclass(frozen=True)
class FinishedMap:
    record: Record
    nodata_share: float


def plan_maps(sources: Sequence[RasterSource], options: MapOptions) -> tuple[list[PlannedMap], Failures]:
    model, area = options.loaded_model, options.area
    opened, planned, failures = [], [], Failures()
    for source in sources:
        try:
            image = open_image(source, model.bands, options.bands, options.gsd)
            grid_at(image.grid, model.gsd, str(source))
            opened.append(image)
        except GeosegError as error:
            failures.append((str(source), error))
    groups: list[tuple[Imagery, Sequence[ImageFile]]] = [(image, [image]) for image in opened]
    if options.mosaic:
        # A mosaic without one of its rasters would have a silent hole.
        groups = [(Mosaic.of(opened), opened)] if opened and not failures else []
    for imagery, members in groups:
        try:
            grid = grid_at(imagery.grid, model.gsd, str(imagery.source))
            within = area.on(grid, str(imagery.source)) if area else None
            job = Job(
                imagery,
                grid,
                plan_windows(imagery, grid, model, within),
                model,
                within,
                Finder(grid, model.scheme),
            )
            planned.append(PlannedMap(job, members))
        except GeosegError as error:
            failures.append((str(imagery.source), error))
    return planned, failures


def choose_executor(planned: Sequence[PlannedMap], options: MapOptions, cluster: Cluster | None) -> Executor:
    model = options.loaded_model
    if cluster:
        return DaskExecutor(cluster, model, options.device, options.precision)
    pixels = sum(each.job.plan.window_count * math.prod(each.job.plan.window_shape) for each in planned)
    return LocalExecutor(open_runtime(model, choose_device(options.device, model, pixels), options.precision))


def write_map(
    planned: PlannedMap,
    executor: Executor,
    options: MapOptions,
    drafts: ResultFiles,
    folder: Path,
    journal: Path,
    show: Callable[[int, str], None],
) -> FinishedMap:
    """Write the class map and the record of `drafts`, whose place will be `folder`.

    `show` gets the number of windows done, and the stage.
    """
    job = planned.job
    imagery, grid, model = job.imagery, job.grid, job.model
    assembly = Assembly(drafts.record, grid, model.scheme, options, model.calibration, job.within)
    plan = replace(job.plan, windows_per_side=executor.engine.windows_per_side)
    job = replace(job, plan=plan, finder=assembly.finder)
    tags = {"GEOSEG_MODEL": model.name} | ({"GEOSEG_ASSESSED_GSD": str(grid.gsd())} if grid.gsd() else {})
    windows = valid_pixels = 0
    show(windows, "")
    with ExitStack() as stack:
        add = stack.enter_context(assembly.collecting(lambda stage: show(windows, stage)))
        write_classes = stack.enter_context(
            write_class_map(drafts.class_map, imagery.grid, model.scheme, tags)
        )
        for result in stack.enter_context(closing(resumable(job, executor, journal))):
            for runs in result.classes:
                write_classes(runs.box, runs.pixels())
                valid_pixels += int(runs.lengths[runs.ids != NODATA].sum())
            add(result.block.box, result.findings)
            windows += len(result.block.windows)
            show(windows, "")
    record = Record.create(drafts.record, _description(planned, options, drafts, folder))
    return FinishedMap(record, 1 - valid_pixels / math.prod(imagery.grid.box.shape))


def reopen_imagery(record: Record) -> Imagery | None:
    """The imagery that a record was made from, read in the same way. None if it is gone or has changed."""
    said = record.description.options
    try:
        sources = map(RasterSource, record.locate(record.description.imagery))
        images = [open_image(source, said["model_bands"], said["bands"], said["gsd"]) for source in sources]
        imagery = (Mosaic.of(images) if said["mosaic"] else images[0]) if images else None
    except GeosegError:
        return None
    return imagery if imagery and imagery.grid.resized(*record.grid.box.shape) == record.grid else None


def _description(planned: PlannedMap, options: MapOptions, drafts: ResultFiles, folder: Path) -> Description:
    job, model = planned.job, planned.job.model
    values = {field.name: getattr(options, field.name) for field in fields(MapOptions)}
    plain = {name: value for name, value in values.items() if isinstance(value, int | float | None)}
    return Description(
        scheme=model.scheme,
        grid=job.grid,
        class_map=Link(drafts.class_map.name),
        imagery=tuple(Link.to(member.source, folder) for member in planned.members),
        input_gsd=job.imagery.grid.gsd(),
        footprints=options.footprint_names,
        model=model.name,
        model_link=Link.to(RasterSource(os.fspath(options.model)), folder),
        card=model.card,
        calibrated=bool(model.calibration),
        options=plain | {"bands": options.bands and list(options.bands), "model_bands": model.bands},
        date=", ".join(sorted({member.date for member in planned.members if member.date})) or None,
    )
