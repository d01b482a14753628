"""Mapping: imagery in, a class map and the record's buildings out. `predict` and audits of a model use it."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from geoseg import defaults
from geoseg.buildings.assembly import Assembly, BuildingOptions
from geoseg.buildings.description import Description, Link, ResultFiles
from geoseg.buildings.findings import Finder
from geoseg.buildings.record import Record
from geoseg.errors import GeosegError
from geoseg.inference.comparing import BORNE_SHIFT_M, check_comparable
from geoseg.inference.dask_cluster import Cluster, DaskExecutor, Scheduler
from geoseg.inference.job import Job, plan_windows
from geoseg.inference.journal import resumable
from geoseg.inference.local import Executor, LocalExecutor
from geoseg.inference.runtimes.devices import check_device, open_runtime
from geoseg.models.loading import ModelOptions, Normalisation, load_model
from geoseg.models.model import Model
from geoseg.rasters.before import Registration, before_images_on, moved_onto, register
from geoseg.rasters.class_maps import write_class_map, write_probabilities
from geoseg.rasters.grid import require_place_on_earth
from geoseg.rasters.imagery import ImageFile, Imagery, ImageryOptions, Stamp
from geoseg.rasters.mosaic import Mosaic
from geoseg.rasters.resample import grid_at
from geoseg.rasters.sources import PathLike, RasterLike, RasterSource, raster_sources
from geoseg.schemes import NODATA, Scheme, SchemeLike
from geoseg.zones.aoi import Aoi, AoiLike

Failures = list[tuple[str, GeosegError]]

# These are in the job's fingerprint already, or have no bearing on the result.
_NOT_IN_REQUEST = ("model", "before", "scheduler", "overwrite", "progress")


@dataclass(frozen=True, kw_only=True)
class MapOptions(BuildingOptions):
    """All that decides a class map and its buildings."""

    model: PathLike = defaults.MODEL
    gsd: float | None = None
    bands: Sequence[int] | None = None
    nodata: float | None = None
    crs: str | None = None
    before: RasterLike | Sequence[RasterLike] | None = None
    before_bands: Sequence[int] | None = None
    scores: bool = False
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
        if self.before_sources:
            check_comparable(model)
        return model

    @cached_property
    def before_sources(self) -> list[RasterSource]:
        return [] if self.before is None else raster_sources(self.before, "--before")

    @cached_property
    def reading(self) -> ImageryOptions:
        model = self.loaded_model
        bands = model.band_numbers if self.bands is None else self.bands
        return ImageryOptions(
            model_bands=model.bands,
            bands=bands,
            before_bands=self.before_bands,
            gsd=self.gsd,
            nodata=self.nodata,
            crs=None if self.crs is None else str(self.crs),
        )

    @cached_property
    def area(self) -> Aoi | None:
        return None if self.aoi is None else Aoi.of(self.aoi)


@dataclass(frozen=True, eq=False)
class PlannedMap:
    """One raster or mosaic, checked as far as it can be before the long work."""

    job: Job
    registration: Registration = field(default_factory=Registration)

    @property
    def source(self) -> RasterSource:
        return self.job.imagery.source

    @property
    def before_images(self) -> tuple[ImageFile, ...]:
        return self.job.before.members if self.job.before else ()


@dataclass(frozen=True)
class Run:
    """How a map came about. Its record keeps this among the options. `request` is from `request_digest`."""

    request: str | None
    device: str
    precision: str
    nodata_share: float

    @classmethod
    def of(cls, record: Record) -> Run | None:
        stored = record.description.options.get("run")
        return cls(**stored) if stored else None


@dataclass(frozen=True)
class FinishedMap:
    record: Record
    run: Run


@contextmanager
def noting(failures: Failures, source: RasterSource) -> Iterator[None]:
    """Add an error to the `failures`, so that the other rasters go on."""
    try:
        yield
    except GeosegError as error:
        failures.append((str(source), error))


def plan_maps(sources: Sequence[RasterSource], options: MapOptions) -> tuple[list[PlannedMap], Failures]:
    model, area = options.loaded_model, options.area
    opened: list[ImageFile] = []
    failures = Failures()
    for source in sources:
        with noting(failures, source):
            image = options.reading.open_after(source)
            grid_at(image.grid, model.gsd, str(source))
            opened.append(image)
    scenes: Sequence[Imagery] = opened
    if options.mosaic:
        # A mosaic without one of its rasters would have a silent hole.
        scenes = [Mosaic.of(opened)] if opened and not failures else []

    planned = []
    befores: dict[tuple[str, ...], list[ImageFile]] = {}
    for imagery in scenes:
        first = imagery.members[0]
        if first.layout not in befores:
            befores[first.layout] = [
                options.reading.open_before(each, first) for each in options.before_sources
            ]
        with noting(failures, imagery.source):
            grid = grid_at(imagery.grid, model.gsd, str(imagery.source))
            if any(layer.crs and layer.crs != grid.crs for layer in options.footprint_layers):
                require_place_on_earth(grid, str(imagery.source), "take footprints in another CRS")
            within = area.on(grid, str(imagery.source)) if area else None
            plan = plan_windows(imagery, grid, model, within)
            finder = Finder(grid, model.scheme)
            job = Job(imagery, grid, plan, model, within, finder, keeps_probabilities=options.scores)
            planned.append(
                _with_before(job, befores[first.layout]) if options.before_sources else PlannedMap(job)
            )
    return planned, failures


def _with_before(job: Job, candidates: Sequence[ImageFile]) -> PlannedMap:
    images = before_images_on(job.imagery, candidates)
    for image in images:
        if image.grid.pixel_size_m():
            grid_at(image.grid, job.model.gsd, str(image.source))
    registration = register(job.imagery, job.grid, images, BORNE_SHIFT_M if job.model.takes_before else 0)
    before = moved_onto(job.imagery, job.grid, images, registration.shifts)
    return PlannedMap(replace(job, before=before), registration)


def request_digest(planned: PlannedMap, options: MapOptions) -> str | None:
    """The same for the same inputs and options. None if one of them lives only in memory."""

    def identity(value: object) -> object:
        if isinstance(value, str | os.PathLike):
            return repr(value), Stamp.of(Path(value)) if Path(value).suffix else None
        if isinstance(value, list | tuple):
            return [identity(item) for item in value]
        if isinstance(value, int | float | Scheme | None):
            return value
        raise TypeError

    names = [option.name for option in fields(options) if option.name not in _NOT_IN_REQUEST]
    try:
        return planned.job.fingerprint({name: identity(getattr(options, name)) for name in names}).hex()
    except TypeError:
        return None


def choose_executor(planned: Sequence[PlannedMap], options: MapOptions, cluster: Cluster | None) -> Executor:
    model = options.loaded_model
    if cluster:
        return DaskExecutor(cluster, model, options.device, options.precision)
    pixels = sum(each.job.plan.window_count * math.prod(each.job.plan.window_shape) for each in planned)
    return LocalExecutor(open_runtime(model, options.device, options.precision, pixels))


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
    assembly = Assembly(
        drafts.record,
        grid,
        model.scheme,
        options,
        model.calibration,
        job.within,
        compares=job.before is not None,
    )
    plan = job.plan.in_blocks(len(model.scheme.classes), executor.engine.windows_per_side)
    job = replace(job, plan=plan, finder=assembly.finder)
    tags = {"GEOSEG_MODEL": model.name} | ({"GEOSEG_ASSESSED_GSD": str(grid.gsd())} if grid.gsd() else {})
    windows = valid_pixels = 0
    show(windows, "")
    with ExitStack() as stack:
        add = stack.enter_context(assembly.collecting(lambda stage: show(windows, stage)))
        write_classes = stack.enter_context(
            write_class_map(drafts.class_map, imagery.grid, model.scheme, tags)
        )
        if job.keeps_probabilities:
            write_scores = stack.enter_context(write_probabilities(drafts.scores, grid, model.scheme, tags))
        for result in stack.enter_context(closing(resumable(job, executor, journal))):
            for runs in result.classes:
                write_classes(runs.box, runs.pixels())
                valid_pixels += int(runs.lengths[runs.ids != NODATA].sum())
            if result.packed_probabilities:
                write_scores(result.box, result.probabilities())
            add(result.box, result.findings)
            windows += len(result.block.windows)
            show(windows, "")
    run = Run(
        request=request_digest(planned, options),
        device=executor.engine.device,
        precision=executor.engine.precision,
        nodata_share=1 - valid_pixels / math.prod(imagery.grid.box.shape),
    )
    return FinishedMap(Record.create(drafts.record, _description(planned, options, run, drafts, folder)), run)


def reopen_imagery(record: Record) -> Imagery | None:
    """The imagery that a record was made from, read in the same way. None if it is gone or has changed."""
    said = record.description.options
    sources = [RasterSource(location) for location in record.locate(record.description.imagery)]
    if not sources:
        return None
    try:
        images = [ImageryOptions.among(said).open_after(source) for source in sources]
        imagery = Mosaic.of(images) if said["mosaic"] else images[0]
    except GeosegError:
        return None
    return imagery if imagery.grid.resized(*record.grid.box.shape) == record.grid else None


def reopen_before(record: Record, after: Imagery | None) -> Imagery | None:
    """The before imagery as it was registered onto `after`, from `reopen_imagery`. None if either is gone."""
    said = record.description.options
    sources = [RasterSource(location) for location in record.locate(record.description.before)]
    if not (after and sources and len(sources) == len(said["before_shifts"])):
        return None
    try:
        opened = [ImageryOptions.among(said).open_before(source, after.members[0]) for source in sources]
        images = before_images_on(after, opened)
    except GeosegError:
        return None
    if len(images) != len(sources):
        return None
    return moved_onto(after, record.grid, images, said["before_shifts"])


def _description(
    planned: PlannedMap, options: MapOptions, run: Run, drafts: ResultFiles, folder: Path
) -> Description:
    job, model = planned.job, planned.job.model
    values = {option.name: getattr(options, option.name) for option in fields(MapOptions)}
    plain = {name: value for name, value in values.items() if isinstance(value, int | float | None)}
    outcome = {"before_shifts": planned.registration.shifts, "run": asdict(run)}
    return Description(
        scheme=model.scheme,
        grid=job.grid,
        class_map=Link(drafts.class_map.name),
        imagery=tuple(Link.to(image.source, folder) for image in job.imagery.members),
        before=tuple(Link.to(image.source, folder) for image in planned.before_images),
        before_shift_m=planned.registration.shift_m,
        input_gsd=job.imagery.grid.gsd(),
        footprints=options.footprint_names,
        model=model.name,
        model_link=Link.to(RasterSource(os.fspath(options.model)), folder),
        card=model.card,
        calibrated=bool(model.calibration),
        options=plain | asdict(options.reading) | outcome,
        date=_dates(job.imagery.members),
        before_date=_dates(planned.before_images),
    )


def _dates(images: Sequence[ImageFile]) -> str | None:
    return ", ".join(sorted({image.date for image in images if image.date})) or None
