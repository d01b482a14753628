"""`predict`: imagery in, a class map, graded buildings and a report out."""

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypedDict, Unpack, overload

import numpy as np

from geoseg import defaults
from geoseg.errors import BatchError, GeosegError, InputError
from geoseg.inference.dask_cluster import Cluster, Scheduler, connected
from geoseg.inference.dask_executor import DaskExecutor
from geoseg.inference.journal import resumable
from geoseg.inference.local import Executor, LocalExecutor
from geoseg.inference.runtimes.devices import check_device, choose_device, open_runtime
from geoseg.models.loading import ModelOptions, Normalisation, load_model
from geoseg.rasters.class_maps import write_class_map
from geoseg.rasters.sources import PathLike, RasterSource, gdal_session
from geoseg.reports.damage_page import Report, write_damage_page
from geoseg.reports.styles import LegendEntry, class_legend
from geoseg.schemes import NODATA, SchemeLike
from geoseg.staging import saved_work, staged
from geoseg.workflows.assessment import Assessment, Wanted
from geoseg.workflows.planning import PlannedMap, as_groups, open_rasters, plan_scenes
from geoseg.workflows.progress import ProgressCallback, reporter
from geoseg.zones.aoi import Aoi, AoiLike
from geoseg.zones.counts import ZoneCounts


@dataclass(frozen=True)
class Prediction:
    """One scene's results. Resolutions are metres per pixel on the ground, or None if unknown.

    `buildings` is the GeoPackage. With footprints, `unmatched` counts the detected buildings that match none.
    """

    raster: str
    class_map: Path
    legend: list[LegendEntry]
    buildings: Path | None
    report: Path
    exports: list[Path]
    counts: dict[str, int]
    unmatched: dict[str, int] | None
    zones: dict[str, ZoneCounts]
    model: str
    model_limits: str | None
    device: str
    precision: str
    input_gsd: float | None
    assessed_gsd: float | None
    nodata_share: float
    stretch: tuple[float, float] | None
    seconds: float


class _Options(TypedDict, total=False):
    model: PathLike
    gsd: float | None
    bands: Sequence[int] | None
    aoi: AoiLike | None
    mosaic: bool
    footprints: PathLike | None
    zones: PathLike | None
    zone_id: str | None
    export: str | Sequence[str]
    date: str | None
    device: str
    precision: str
    scheduler: Scheduler
    min_area: float
    split: bool
    align: bool
    overwrite: bool
    classes: SchemeLike | None
    model_gsd: float | Literal["native"] | None
    normalise: Normalisation | None
    window: int | None
    progress: ProgressCallback | None


@overload
def predict(rasters: PathLike, output: PathLike = ..., **options: Unpack[_Options]) -> Prediction: ...
@overload
def predict(
    rasters: list[str] | list[Path] | list[PathLike] | tuple[PathLike, ...],
    output: PathLike = ...,
    **options: Unpack[_Options],
) -> list[Prediction]: ...
def predict(
    rasters: PathLike | Sequence[PathLike],
    output: PathLike = ".",
    *,
    model: PathLike = defaults.MODEL,
    gsd: float | None = None,
    bands: Sequence[int] | None = None,
    aoi: AoiLike | None = None,
    mosaic: bool = False,
    footprints: PathLike | None = None,
    zones: PathLike | None = None,
    zone_id: str | None = None,
    export: str | Sequence[str] = (),
    date: str | None = None,
    device: str = "auto",
    precision: str = "auto",
    scheduler: Scheduler = None,
    min_area: float = defaults.MIN_AREA_M2,
    split: bool = True,
    align: bool = True,
    overwrite: bool = False,
    classes: SchemeLike | None = None,
    model_gsd: float | Literal["native"] | None = None,
    normalise: Normalisation | None = None,
    window: int | None = None,
    progress: ProgressCallback | None = None,
) -> Prediction | list[Prediction]:
    """Write `NAME_classes.tif`, `NAME_damage.gpkg` and `NAME_report.html` for each raster into `output`.

    The keywords are the options of `geoseg predict`. One path or URL gives one `Prediction`, and a
    list gives a list. If some of a list fail, the rest are finished before `BatchError` is raised.
    """
    single = isinstance(rasters, str | os.PathLike)
    paths = [rasters] if isinstance(rasters, str | os.PathLike) else rasters
    sources = [RasterSource(os.fspath(path)) for path in paths]
    loaded = load_model(model, ModelOptions(classes, model_gsd, normalise, window))
    check_device(device, precision, loaded)
    if Path(output).is_file():
        raise InputError(f"-o {output}: is a file, and predict writes into a folder")
    wanted, area = (
        Wanted.of(footprints, zones, zone_id, min_area, split, align, export),
        None if aoi is None else Aoi.of(aoi),
    )
    inputs = [*wanted.inputs, *(Path(source.location) for source in sources if not source.is_remote)]
    inputs += [Path(aoi)] if isinstance(aoi, str | os.PathLike) else []

    results: list[Prediction] = []
    with gdal_session(), connected(scheduler) as cluster:
        opened, failures = open_rasters(sources, loaded, bands, gsd)
        # A mosaic without one of its rasters would have a silent hole.
        groups = as_groups(opened, mosaic) if opened and not (mosaic and failures) else []
        scenes, refused = plan_scenes(groups, inputs, Path(output), loaded, wanted, area, overwrite)
        failures += refused
        if scenes:
            executor = _executor(scenes, cluster, device, precision)
        done, total = 0, sum(scene.job.plan.window_count for scene in scenes)
        for scene in scenes:

            def show(windows: int, stage: str, scene: PlannedMap = scene, before: int = done) -> None:
                reporter(progress)(
                    scene.job.imagery.source.stem + f", {stage}" * bool(stage), before + windows, total
                )

            try:
                results.append(_predict_scene(scene, executor, wanted, date, overwrite, show))
            except GeosegError as error:
                failures.append((str(scene.job.imagery.source), error))
            done += scene.job.plan.window_count
    if failures:
        raise failures[0][1] if single else BatchError(results, failures)
    return results[0] if single else results


def _executor(scenes: Sequence[PlannedMap], cluster: Cluster | None, device: str, precision: str) -> Executor:
    model = scenes[0].job.model
    if cluster:
        return DaskExecutor(cluster, model, device, precision)
    pixels = sum(scene.job.plan.window_count * math.prod(scene.job.plan.window_shape) for scene in scenes)
    return LocalExecutor(open_runtime(model, choose_device(device, model, pixels), precision))


def _predict_scene(
    scene: PlannedMap,
    executor: Executor,
    wanted: Wanted,
    date: str | None,
    overwrite: bool,
    show: Callable[[int, str], None],
) -> Prediction:
    started, job = time.perf_counter(), scene.job
    imagery, grid, model, engine = job.imagery, job.grid, job.model, executor.engine
    tags = {"GEOSEG_MODEL": model.name} | ({"GEOSEG_ASSESSED_GSD": str(grid.gsd())} if grid.gsd() else {})
    windows = valid_pixels = 0
    show(windows, "")
    with staged(scene.outputs, overwrite) as drafts:
        class_map, page, *exports = drafts[: -1 if scene.layers else None]
        assessment = Assessment(wanted, drafts[-1], grid, model.scheme, model.calibration)
        plan = replace(job.plan, windows_per_side=engine.windows_per_side)
        job = replace(job, plan=plan, splitter=assessment.splitter, evidence=assessment.evidence)
        backdrop = np.full((imagery.channels, *assessment.census.dots.shape), 255, np.uint8)
        with ExitStack() as stack:
            add = stack.enter_context(assessment.collecting(job.within, lambda stage: show(windows, stage)))
            write_classes = stack.enter_context(write_class_map(class_map, imagery.grid, model.scheme, tags))
            for result in stack.enter_context(closing(resumable(job, executor, saved_work(page)))):
                for runs in result.classes:
                    write_classes(runs.box, runs.pixels())
                    valid_pixels += int(runs.lengths[runs.ids != NODATA].sum())
                for box, pixels in result.previews:
                    backdrop[:, box.top : box.bottom, box.left : box.right] = pixels
                add(result.block.box, result.pieces, result.cells)
                windows += len(result.block.windows)
                show(windows, "")
        zones = assessment.finish(RasterSource(str(class_map)), imagery.grid, exports)
        unmatched = assessment.unmatched.counts if assessment.unmatched else None
        report = Report(
            imagery=imagery,
            names=[member.source.name for member in scene.members],
            date=date or ", ".join(sorted({member.date for member in scene.members if member.date})),
            grid=grid,
            model=model,
            backdrop=backdrop,
            class_map=class_map,
            census=assessment.census,
            footprints=Path(wanted.footprints.file).name if wanted.footprints else None,
            unmatched=unmatched,
            zones=zones,
            zone_shapes=assessment.zone_shapes or {},
        )
        write_damage_page(page, report)
    return Prediction(
        raster=str(imagery.source),
        class_map=scene.class_map,
        legend=class_legend(model.scheme),
        buildings=scene.layers[-1] if scene.layers else None,
        report=scene.report,
        exports=scene.layers[:-1],
        counts=assessment.census.counts,
        unmatched=unmatched,
        zones=zones,
        model=model.name,
        model_limits=model.card.limits,
        device=engine.device,
        precision=engine.precision,
        input_gsd=imagery.grid.gsd(),
        assessed_gsd=grid.gsd(),
        nodata_share=1 - valid_pixels / (imagery.grid.height * imagery.grid.width),
        stretch=imagery.stretch,
        seconds=round(time.perf_counter() - started, 2),
    )
