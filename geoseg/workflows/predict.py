"""`predict`: map, then report."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

from geoseg.buildings.description import ResultFiles
from geoseg.errors import BatchError, GeosegError, InputError
from geoseg.inference.dask_cluster import connected
from geoseg.inference.local import Executor
from geoseg.rasters.sources import PathLike, RasterSource, gdal_session
from geoseg.reports.styles import LegendEntry, class_legend
from geoseg.staging import discard_saved_work, file_ids, saved_work
from geoseg.workflows import keywords_of
from geoseg.workflows.delivery import Delivery, DeliveryOptions
from geoseg.workflows.mapping import Failures, MapOptions, PlannedMap, choose_executor, plan_maps, write_map
from geoseg.workflows.progress import reporter
from geoseg.workflows.report import Report, write_report


@dataclass(frozen=True, kw_only=True)
class PredictOptions(MapOptions, DeliveryOptions):
    """The keywords of `predict`."""


@dataclass(frozen=True, repr=False)
class Prediction(Report):
    """One scene's results. Resolutions are metres per pixel on the ground, or None if unknown."""

    raster: str
    report: Path
    class_map: Path
    legend: list[LegendEntry]
    device: str
    precision: str
    input_gsd: float | None
    assessed_gsd: float | None
    nodata_share: float
    stretch: tuple[float, float] | None
    seconds: float


@overload
def predict(rasters: PathLike, output: PathLike = ..., **keywords: Any) -> Prediction: ...
@overload
def predict(
    rasters: list[str] | list[Path] | list[PathLike] | tuple[PathLike, ...],
    output: PathLike = ...,
    **keywords: Any,
) -> list[Prediction]: ...
@keywords_of(PredictOptions)
def predict(
    rasters: PathLike | Sequence[PathLike], output: PathLike = ".", **keywords: Any
) -> Prediction | list[Prediction]:
    """Write `NAME_classes.tif`, `NAME_damage.gpkg` and `NAME_report.html` for each raster into `output`.

    The keywords are the options of `geoseg predict`. One path or URL gives one `Prediction`, and a
    list gives a list. If some of a list fail, the rest are finished before `BatchError` is raised.
    """
    options, single = PredictOptions(**keywords), isinstance(rasters, str | os.PathLike)
    paths = [rasters] if isinstance(rasters, str | os.PathLike) else rasters
    sources = [RasterSource(os.fspath(path)) for path in paths]
    if Path(output).is_file():
        raise InputError(f"-o {output}: is a file, and predict writes into a folder")
    inputs = [Path(source.location) for source in sources if not source.is_remote]
    inputs += [Path(options.aoi)] if isinstance(options.aoi, str | os.PathLike) else []
    results: list[Prediction] = []
    with gdal_session(), connected(options.scheduler) as cluster:
        planned, failures = plan_maps(sources, options)
        inputs += [path for each in planned for member in each.members for path in member.files]
        deliveries = _deliveries(planned, Path(output), options, inputs, failures)
        if deliveries:
            executor = choose_executor([each for each, _ in deliveries], options, cluster)
        done, total = 0, sum(each.job.plan.window_count for each, _ in deliveries)
        for each, delivery in deliveries:

            def show(windows: int, stage: str, name: str = each.source.stem, before: int = done) -> None:
                reporter(options.progress)(f"{name}, {stage}" if stage else name, before + windows, total)

            try:
                results.append(_predict_one(each, delivery, executor, options, show))
            except GeosegError as error:
                failures.append((str(each.source), error))
            done += each.job.plan.window_count
    if failures:
        raise failures[0][1] if single else BatchError(results, failures)
    return results[0] if single else results


def _deliveries(
    planned: Sequence[PlannedMap],
    folder: Path,
    options: PredictOptions,
    inputs: Sequence[Path],
    failures: Failures,
) -> list[tuple[PlannedMap, Delivery]]:
    """The maps whose outputs may be written. The others join the `failures`."""
    by_name: dict[str, tuple[PlannedMap, Delivery]] = {}
    protected = file_ids(inputs)
    for each in planned:
        # Folded, since most Windows and macOS disks ignore letter case.
        name, files = each.source.stem.casefold(), ResultFiles.named(folder, each.source.stem)
        try:
            if name in by_name:
                raise InputError(
                    f"{each.source}: its outputs would have the same names as those of "
                    f"{by_name[name][0].source}. Run it on its own with another -o."
                )
            options.check_grid(each.job.grid, str(each.source))
            delivery = Delivery.plan(
                files, [files.class_map, files.page], each.job.model.scheme, options, protected
            )
            by_name[name] = each, delivery
        except GeosegError as error:
            failures.append((str(each.source), error))
    return list(by_name.values())


def _predict_one(
    planned: PlannedMap,
    delivery: Delivery,
    executor: Executor,
    options: PredictOptions,
    show: Callable[[int, str], None],
) -> Prediction:
    started, job, files = time.perf_counter(), planned.job, delivery.files
    with delivery.drafting() as drafts:
        journal = saved_work(drafts.record)
        mapped = write_map(planned, executor, options, drafts, files.record.parent, journal, show)
        delivery.carry_reviews(mapped.record)
        report = write_report(mapped.record, options, drafts, files, job.imagery)
    discard_saved_work(journal)
    return Prediction(
        **vars(report),
        raster=str(planned.source),
        class_map=files.class_map,
        legend=class_legend(job.model.scheme),
        device=executor.engine.device,
        precision=executor.engine.precision,
        input_gsd=job.imagery.grid.gsd(),
        assessed_gsd=job.grid.gsd(),
        nodata_share=mapped.nodata_share,
        stretch=job.imagery.stretch,
        seconds=round(time.perf_counter() - started, 2),
    )
