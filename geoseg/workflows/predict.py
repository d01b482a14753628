"""`predict`: imagery in, a class map and graded buildings out."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict, Unpack, overload

from geoseg import defaults
from geoseg.buildings.layer import check_min_area, write_buildings
from geoseg.errors import BatchError, GeosegError, InputError
from geoseg.inference.devices import check_device, choose_device, open_runtime
from geoseg.inference.local import run_blocks
from geoseg.inference.plan import Plan
from geoseg.inference.runtime import Runtime
from geoseg.io.classmaps import write_class_map
from geoseg.io.grid import Grid
from geoseg.io.imagery import Imagery, open_imagery
from geoseg.io.rasters import PathLike, RasterSource, gdal_session
from geoseg.io.resample import grid_at
from geoseg.io.staging import check_outputs, file_ids, staged
from geoseg.models.loading import ModelOptions, Normalisation, load_model
from geoseg.models.model import Model
from geoseg.schemes import NODATA, SchemeLike
from geoseg.workflows.progress import Progress, ProgressCallback


@dataclass(frozen=True)
class Prediction:
    """One raster's results. Resolutions are metres per pixel on the ground, or None if unknown."""

    raster: str
    class_map: Path
    buildings: Path | None
    counts: dict[str, int]
    model: str
    model_limits: str | None
    device: str
    input_gsd: float | None
    assessed_gsd: float | None
    nodata_share: float
    stretch: tuple[float, float] | None
    seconds: float


class _Options(TypedDict, total=False):
    model: PathLike
    gsd: float | None
    bands: Sequence[int] | None
    device: str
    min_area: float
    overwrite: bool
    classes: SchemeLike | None
    model_gsd: float | Literal["native"] | None
    normalise: Normalisation | None
    window: int | None
    progress: ProgressCallback | None


@dataclass(frozen=True)
class _Scene:
    imagery: Imagery
    grid: Grid
    plan: Plan
    outputs: list[Path]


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
    device: str = "auto",
    min_area: float = defaults.MIN_AREA_M2,
    overwrite: bool = False,
    classes: SchemeLike | None = None,
    model_gsd: float | Literal["native"] | None = None,
    normalise: Normalisation | None = None,
    window: int | None = None,
    progress: ProgressCallback | None = None,
) -> Prediction | list[Prediction]:
    """Write `NAME_classes.tif` and `NAME_damage.gpkg` for each raster into the folder `output`.

    The keywords are the options of `geoseg predict`. One path or URL gives one `Prediction`, and a
    list gives a list. If some of a list fail, the rest are finished before `BatchError` is raised.
    """
    single = isinstance(rasters, str | os.PathLike)
    paths = [rasters] if isinstance(rasters, str | os.PathLike) else rasters
    sources = [RasterSource(os.fspath(path)) for path in paths]
    loaded = load_model(model, ModelOptions(classes, model_gsd, normalise, window))
    check_device(device, loaded)
    check_min_area(min_area)
    if Path(output).is_file():
        raise InputError(f"-o {output}: is a file, and predict writes into a folder")

    results: list[Prediction] = []
    with gdal_session():
        scenes, failures = _plan_scenes(sources, Path(output), loaded, bands, gsd, overwrite)
        if scenes:
            pixels = sum(scene.grid.height * scene.grid.width for scene in scenes)
            runtime = open_runtime(loaded, choose_device(device, loaded, pixels))
        done, total = 0, sum(scene.plan.window_count for scene in scenes)
        for scene in scenes:
            name = str(scene.imagery.source)

            def report(windows: int, name: str = name, before: int = done) -> None:
                if progress:
                    progress(Progress(name, before + windows, total))

            try:
                results.append(_predict_scene(scene, loaded, runtime, min_area, overwrite, report))
            except GeosegError as error:
                failures.append((name, error))
            done += scene.plan.window_count
    if failures:
        raise failures[0][1] if single else BatchError(results, failures)
    return results[0] if single else results


def _plan_scenes(
    sources: Sequence[RasterSource],
    folder: Path,
    model: Model,
    bands: Sequence[int] | None,
    gsd: float | None,
    overwrite: bool,
) -> tuple[list[_Scene], list[tuple[str, GeosegError]]]:
    """Check all that can be checked before the long work."""
    failures: list[tuple[str, GeosegError]] = []
    readable = []
    for source in sources:
        try:
            imagery = open_imagery(source, model.bands, bands, gsd)
            readable.append((imagery, grid_at(imagery.grid, model.gsd, str(source))))
        except GeosegError as error:
            failures.append((str(source), error))
    named = [Path(source.location) for source in sources if not source.is_remote]
    inputs = file_ids(named + [path for imagery, _ in readable for path in imagery.files])
    scenes: dict[str, _Scene] = {}
    for imagery, grid in readable:
        source = imagery.source
        outputs = [folder / f"{source.stem}_classes.tif"]
        if model.scheme.grades:
            outputs.append(folder / f"{source.stem}_damage.gpkg")
        try:
            # Folded, since most Windows and macOS disks ignore letter case.
            if twin := scenes.get(source.stem.casefold()):
                raise InputError(
                    f"{source}: its outputs would have the same names as those of {twin.imagery.source}. "
                    "Run it on its own with another -o."
                )
            check_outputs(outputs, inputs, overwrite)
            scenes[source.stem.casefold()] = _Scene(imagery, grid, Plan.of(grid, model), outputs)
        except GeosegError as error:
            failures.append((str(source), error))
    return list(scenes.values()), failures


def _predict_scene(
    scene: _Scene,
    model: Model,
    runtime: Runtime,
    min_area: float,
    overwrite: bool,
    report: Callable[[int], None],
) -> Prediction:
    started, imagery = time.perf_counter(), scene.imagery
    assessed_gsd = scene.grid.gsd()
    tags = {"GEOSEG_MODEL": model.name}
    if assessed_gsd:
        tags["GEOSEG_ASSESSED_GSD"] = str(assessed_gsd)
    windows = valid_pixels = 0
    report(windows)
    with staged(scene.outputs, overwrite) as drafts, ExitStack() as stack:
        write_classes = stack.enter_context(write_class_map(drafts[0], imagery.grid, model.scheme, tags))
        buildings = None
        if model.scheme.grades:
            buildings = stack.enter_context(
                write_buildings(drafts[1], scene.grid, model.scheme, min_area, True)
            )
        for result in stack.enter_context(
            closing(run_blocks(imagery, scene.grid, scene.plan, model, runtime))
        ):
            for runs in result.classes:
                write_classes(runs.box, runs.pixels())
                valid_pixels += int(runs.lengths[runs.ids != NODATA].sum())
            if buildings:
                buildings.add(result.block.box, result.pieces)
            windows += len(result.block.windows)
            report(windows)
    return Prediction(
        raster=str(imagery.source),
        class_map=scene.outputs[0],
        buildings=scene.outputs[1] if buildings else None,
        counts=buildings.counts if buildings else {},
        model=model.name,
        model_limits=model.card.limits,
        device=runtime.device,
        input_gsd=imagery.grid.gsd(),
        assessed_gsd=assessed_gsd,
        nodata_share=1 - valid_pixels / (imagery.grid.height * imagery.grid.width),
        stretch=imagery.stretch,
        seconds=round(time.perf_counter() - started, 2),
    )
