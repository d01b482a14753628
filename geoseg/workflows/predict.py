"""`predict`: map, then report."""

import logging
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, overload

from geoseg.buildings.description import ResultFiles
from geoseg.buildings.record import Record
from geoseg.errors import BatchError, InputError, as_path
from geoseg.inference.dask_cluster import Cluster, connected
from geoseg.inference.local import Executor
from geoseg.rasters.imagery import with_thumbnail
from geoseg.rasters.sources import (
    PathLike,
    RasterLike,
    RasterSource,
    gdal_session,
    is_several,
    raster_sources,
)
from geoseg.rasters.thumbnail import Thumbnail, thumbnail_step
from geoseg.reports.counting import recount
from geoseg.reports.styles import LegendEntry, class_legend
from geoseg.staging import FileId, discard_saved_work, file_ids, saved_work
from geoseg.workflows import keywords_of
from geoseg.workflows.delivery import Delivery, DeliveryOptions
from geoseg.workflows.mapping import (
    Failures,
    MapOptions,
    PlannedMap,
    Run,
    choose_executor,
    noting,
    plan_maps,
    request_digest,
    write_map,
)
from geoseg.workflows.progress import reporter
from geoseg.workflows.report import Report, write_report

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PredictOptions(MapOptions, DeliveryOptions):
    """The keywords of `predict`."""


@dataclass(frozen=True, repr=False)
class Prediction(Report):
    """One scene's results. Resolutions are metres per pixel on the ground, or None if unknown.

    `before_shift_m` is the move east and north that fits the `before` imagery onto the raster. A scene is
    `skipped` if an earlier run of the same batch finished it.
    """

    raster: str
    before: list[str]
    before_shift_m: tuple[float, float] | None
    report: Path
    class_map: Path
    scores: Path | None
    legend: list[LegendEntry]
    device: str
    precision: str
    input_gsd: float | None
    assessed_gsd: float | None
    nodata_share: float
    stretch: tuple[float, float] | None
    seconds: float
    skipped: bool


@overload
def predict(
    rasters: list[str] | list[Path] | list[PathLike] | tuple[PathLike, ...],
    output: PathLike = ...,
    **keywords: Any,
) -> list[Prediction]: ...
@overload
def predict(rasters: RasterLike, output: PathLike = ..., **keywords: Any) -> Prediction: ...
@keywords_of(PredictOptions)
def predict(
    rasters: RasterLike | Sequence[RasterLike], output: PathLike = ".", **keywords: Any
) -> Prediction | list[Prediction]:
    """Write `NAME_classes.tif`, `NAME_damage.gpkg` and `NAME_report.html` for each raster into `output`.

    The keywords are the options of `geoseg predict`. A path, a URL or an open rasterio dataset gives one
    `Prediction`. A list or a folder gives a list, and if some of it fail, the rest are finished before
    `BatchError` is raised.
    """
    options, folder = PredictOptions(**keywords), as_path(output, "-o")
    if folder.is_file():
        raise InputError(f"-o {output}: is a file, and predict writes into a folder")
    with gdal_session(), connected(options.scheduler) as cluster:
        sources = _without_own_outputs(raster_sources(rasters))
        planned, failures = plan_maps(sources, options)
        results = _predict_all(planned, folder, options, cluster, failures)
    is_batch = is_several(rasters) or (isinstance(rasters, str | os.PathLike) and Path(rasters).is_dir())
    if failures:
        raise BatchError(results, failures) if is_batch else failures[0][1]
    return results if is_batch else results[0]


def _without_own_outputs(sources: list[RasterSource]) -> list[RasterSource]:
    """`*.tif` finds them on a second run. If there is nothing else, they are left to be refused."""
    own = {
        source for source in sources if len(sources) > 1 and not source.is_remote and source.is_own_output()
    }
    if not own or len(own) == len(sources):
        return sources
    logger.info("Passing over geoseg's own outputs: %s.", ", ".join(sorted(source.name for source in own)))
    return [source for source in sources if source not in own]


def _predict_all(
    planned: Sequence[PlannedMap],
    folder: Path,
    options: PredictOptions,
    cluster: Cluster | None,
    failures: Failures,
) -> list[Prediction]:
    """The maps that cannot be delivered join the `failures`."""
    results: dict[PlannedMap, Prediction] = {}
    deliveries: dict[PlannedMap, Delivery] = {}
    names: dict[str, RasterSource] = {}
    protected = _input_ids(planned, options)
    may_skip = len(planned) + len(failures) > 1 and not options.overwrite
    for each in planned:
        with noting(failures, each.source):
            # Folded, since most Windows and macOS disks ignore letter case.
            twin = names.setdefault(each.source.stem.casefold(), each.source)
            if twin is not each.source:
                raise InputError(
                    f"{each.source}: its outputs would have the same names as those of {twin}. "
                    "Run it on its own with another -o."
                )
            files = ResultFiles.named(folder, each.source.stem)
            if may_skip and (finished := _finished_earlier(each, files, options)):
                results[each] = finished
                continue
            options.check_grid(each.job.grid, str(each.source))
            outputs = _own_outputs(files, options)
            deliveries[each] = Delivery.plan(files, outputs, each.job.model.scheme, options, protected)

    if deliveries:
        executor = choose_executor(list(deliveries), options, cluster)
    done, total = 0, sum(each.job.plan.window_count for each in deliveries)
    for each, delivery in deliveries.items():

        def show(windows: int, stage: str, name: str = each.source.stem, earlier: int = done) -> None:
            reporter(options.progress)(f"{name}, {stage}" if stage else name, earlier + windows, total)

        with noting(failures, each.source):
            results[each] = _predict_one(each, delivery, executor, options, show)
        done += each.job.plan.window_count
    return [results[each] for each in planned if each in results]


def _input_ids(planned: Sequence[PlannedMap], options: PredictOptions) -> set[FileId]:
    paths = [path for each in planned for image in each.job.images for path in image.files]
    if isinstance(options.aoi, str | os.PathLike):
        paths.append(Path(options.aoi))
    return file_ids(paths)


def _own_outputs(files: ResultFiles, options: PredictOptions) -> list[Path]:
    return [files.class_map, files.page, files.scores] if options.scores else [files.class_map, files.page]


def _predict_one(
    planned: PlannedMap,
    delivery: Delivery,
    executor: Executor,
    options: PredictOptions,
    show: Callable[[int, str], None],
) -> Prediction:
    imagery = planned.job.imagery
    thumbnail = Thumbnail(imagery.grid.box, thumbnail_step(imagery.grid.box), imagery.channels)
    planned = replace(planned, job=replace(planned.job, imagery=with_thumbnail(imagery, thumbnail)))
    started, job, files = time.perf_counter(), planned.job, delivery.files
    with delivery.drafting() as drafts:
        journal = saved_work(drafts.record)
        mapped = write_map(planned, executor, options, drafts, files.record.parent, journal, show)
        delivery.carry_reviews(mapped.record)
        report = write_report(mapped.record, options, drafts, files, job.imagery, job.before)
    discard_saved_work(journal)
    return _prediction(planned, report, files, mapped.run, time.perf_counter() - started)


def _finished_earlier(planned: PlannedMap, files: ResultFiles, options: PredictOptions) -> Prediction | None:
    """The result that is there, if it is whole and was made from the same inputs with the same options."""
    record = Record.find(files.record)
    run = record and Run.of(record)
    if not (record and run and run.request and run.request == request_digest(planned, options)):
        return None
    exports = list(files.exports(record.layers, options.formats).values())
    if not all(path.exists() for path in (*_own_outputs(files, options), *exports)):
        return None
    logger.info("%s was finished earlier, so it is skipped.", planned.source)
    # Counting writes to a record, and this one is to stay as it is.
    with TemporaryDirectory() as scratch:
        copy = Path(scratch, files.record.name)
        with closing(sqlite3.connect(files.record)) as original, closing(sqlite3.connect(copy)) as database:
            original.backup(database)
        totals = recount(replace(record, path=copy), None).totals
    report = Report(
        **vars(totals),
        buildings=files.record,
        report=files.page,
        exports=exports,
        model=record.description.model,
        model_limits=record.description.card.limits,
    )
    return _prediction(planned, report, files, run, None)


def _prediction(
    planned: PlannedMap, report: Report, files: ResultFiles, run: Run, seconds: float | None
) -> Prediction:
    job = planned.job
    return Prediction(
        **vars(report),
        raster=str(planned.source),
        before=[str(image.source) for image in planned.before_images],
        before_shift_m=planned.registration.shift_m,
        class_map=files.class_map,
        scores=files.scores if job.keeps_probabilities else None,
        legend=class_legend(job.model.scheme),
        device=run.device,
        precision=run.precision,
        input_gsd=job.imagery.grid.gsd(),
        assessed_gsd=job.grid.gsd(),
        nodata_share=run.nodata_share,
        stretch=job.imagery.stretch,
        seconds=round(seconds or 0.0, 2),
        skipped=seconds is None,
    )
