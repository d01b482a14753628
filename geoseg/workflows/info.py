"""`info`: what a model or a raster is."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geoseg import defaults
from geoseg.buildings.record import Record
from geoseg.errors import InputError
from geoseg.models.foreign import ForeignModel
from geoseg.models.loading import ModelOptions, find_model, load_model, unsaid
from geoseg.models.model import Card, Model
from geoseg.rasters.class_maps import stored_scheme
from geoseg.rasters.grid import Grid
from geoseg.rasters.imagery import open_image
from geoseg.rasters.resample import grid_at
from geoseg.rasters.sources import RasterLike, RasterSource
from geoseg.reports.totals import BuildingCounter, Overall
from geoseg.schemes import meaning_of


@dataclass(frozen=True)
class ModelInfo:
    """None stands for what the model does not say; `needs` lists the options that must then be given."""

    name: str
    architecture: str
    classes: dict[int, str] | None
    building_classes: list[str] | None
    bands: int
    gsd: float | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    window: tuple[int, int] | None
    card: Card
    needs: list[str]


@dataclass(frozen=True)
class RasterInfo:
    """`verdict` says what `predict` would do with the raster under its defaults."""

    raster: str
    driver: str
    width: int
    height: int
    crs: str | None
    pixel_size_m: tuple[float, float] | None
    dtype: str
    bands: list[str]
    nodata: str | None
    overviews: list[int]
    classes: dict[int, str] | None
    verdict: str


@dataclass(frozen=True)
class GradeInfo:
    name: str
    colour: str
    damaged: bool | None
    meaning: str | None


@dataclass(frozen=True)
class RecordInfo(Overall):
    """A result's GeoPackage as it now stands. Imagery that is gone is left out."""

    record: Path
    title: str | None
    date: str | None
    before_date: str | None
    credit: str | None
    model: str | None
    model_limits: str | None
    imagery: list[str]
    before: list[str]
    class_map: str | None
    grades: list[GradeInfo]
    bands: list[int] | None
    crs: str | None
    regrading: dict[str, Any] | None


def info(target: RasterLike = defaults.MODEL) -> ModelInfo | RasterInfo | RecordInfo:
    """Describe a model (a bundled name, a folder or an ONNX file), a raster, or a result's GeoPackage."""
    source = RasterSource.of(target, "info")
    target = source.location
    if not source.is_remote and (record := Record.find(Path(target))):
        return _record_info(record)
    found = None if source.is_remote else find_model(target)
    if found is None:
        return _raster_info(source)
    if isinstance(found, ForeignModel) and (needs := unsaid(found, ModelOptions())):
        mean, std = found.normalisation or (None, None)
        return ModelInfo(
            name=found.name,
            architecture=_architecture(found),
            classes=found.scheme.names_by_id if found.scheme else None,
            building_classes=None,
            bands=found.input_channels,
            gsd=found.gsd,
            mean=mean,
            std=std,
            window=found.window,
            card=Card(),
            needs=needs,
        )
    model = found if isinstance(found, Model) else load_model(target)
    return ModelInfo(
        name=model.name,
        architecture=_architecture(model),
        classes=model.scheme.names_by_id,
        building_classes=[grade.name for grade in model.scheme.grades],
        bands=len(model.bands),
        gsd=model.gsd,
        mean=model.mean,
        std=model.std,
        window=model.window,
        card=model.card,
        needs=[],
    )


def _record_info(record: Record) -> RecordInfo:
    about = record.description
    return RecordInfo(
        **vars(Overall.of(BuildingCounter(record, record.buildings()))),
        record=record.path,
        title=about.title,
        date=about.date,
        before_date=about.before_date,
        credit=about.credit,
        model=about.model,
        model_limits=about.card.limits,
        imagery=record.locate(about.imagery),
        before=record.locate(about.before),
        class_map=record.class_map(),
        bands=about.options.get("bands"),
        crs=record.grid.crs.to_wkt() if record.grid.crs else None,
        regrading=about.regrading,
        grades=[
            GradeInfo(each.name, each.colour, each.damaged, meaning_of(each.name))
            for each in record.scheme.grades
        ],
    )


def _architecture(model: Model | ForeignModel) -> str:
    if model.architecture is None:
        return "ONNX graph"
    encoder = model.architecture.options.get("encoder_name")
    return f"{model.architecture.name} on {encoder}" if encoder else model.architecture.name


def _raster_info(source: RasterSource) -> RasterInfo:
    with source.opened() as dataset:
        grid, scheme = Grid.of(dataset), stored_scheme(dataset, str(source))
        return RasterInfo(
            raster=str(source),
            driver=dataset.driver,
            width=grid.width,
            height=grid.height,
            crs=grid.crs.to_string() if grid.crs else None,
            pixel_size_m=grid.pixel_size_m(),
            dtype=dataset.dtypes[0],
            bands=[tag.name for tag in dataset.colorinterp],
            nodata=None if dataset.nodata is None else f"{dataset.nodata:g}",
            overviews=dataset.overviews(1),
            classes=scheme.names_by_id if scheme else None,
            verdict="a class map, which vectorize takes" if scheme else _verdict(source),
        )


def _verdict(source: RasterSource) -> str:
    model = load_model(defaults.MODEL)
    try:
        imagery = open_image(source, model.bands)
        grid = grid_at(imagery.grid, model.gsd, str(source))
    except InputError as error:
        return "predict would stop: " + str(error).removeprefix(f"{source}: ")
    bands = ",".join(map(str, imagery.bands))
    return f"predict would assess bands {bands} as {grid.width} x {grid.height} px at {grid.gsd():.3g} m"
