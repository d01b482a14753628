"""`regrade`: learn from a record's reviews, grade its other buildings again, and report."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from geoseg import defaults
from geoseg.buildings.description import Link
from geoseg.buildings.record import Record
from geoseg.errors import InputError, as_path
from geoseg.models.loading import load_model
from geoseg.models.model import Model
from geoseg.rasters.grid import Grid
from geoseg.rasters.imagery import Imagery, ImageryOptions
from geoseg.rasters.mosaic import Mosaic
from geoseg.rasters.resample import grid_at
from geoseg.rasters.sources import PathLike, RasterLike, RasterSource, gdal_session, raster_sources
from geoseg.review.learning import Lessons
from geoseg.review.regrading import Regrading, has_features, regrade_record, store_features
from geoseg.workflows.mapping import reopen_before, reopen_imagery
from geoseg.workflows.progress import ProgressCallback, reporter
from geoseg.workflows.report import Report, report

if TYPE_CHECKING:
    from geoseg.review.features import Encoder

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Regraded(Report):
    regrading: Regrading


def regrade(
    record: PathLike,
    *,
    imagery: RasterLike | Sequence[RasterLike] | None = None,
    model: PathLike | None = None,
    gsd: float | None = None,
    bands: Sequence[int] | None = None,
    progress: ProgressCallback | None = None,
) -> Regraded:
    """Learn from the reviews in `NAME_damage.gpkg`, grade its other buildings again, and report.

    The model's grades stay unless cross-validation shows that the new ones are better. The first round looks
    at every building, and the record keeps what it saw. Giving `imagery` or a `model` makes it look again.
    """
    sources = [] if imagery is None else raster_sources(imagery, "--imagery")
    reading = {name: value for name, value in {"gsd": gsd, "bands": bands}.items() if value is not None}
    if reading and not sources:
        raise InputError("--gsd and --bands describe --imagery, so give that too")
    with gdal_session():
        opened = Record.open(as_path(record, "the record"))
        if not opened.scheme.grades:
            raise InputError(f"{record}: its classes have no buildings, so there is nothing to grade")
        must_look = sources or model or not has_features(opened)
        if must_look and Lessons.of(opened.scheme, opened.buildings()).allow_a_trial:
            encoder = _encoder(opened, model)
            if sources:
                dates, grid = _open(sources, encoder.model, opened.description.options | reading)
            else:
                dates, grid = _reopen(opened, encoder.model), opened.grid
            if dates:
                show = partial(reporter(progress), "Looking at buildings")
                store_features(opened, encoder, dates, grid, show)
        regrading = regrade_record(opened)
    return Regraded(**vars(report(record)), regrading=regrading)


def _encoder(record: Record, wanted: PathLike | None) -> Encoder:
    """Any model's encoder will do, since the classifier is fitted to it."""
    from geoseg.review.features import Encoder  # later rounds need no OpenVINO

    link = record.description.model_link
    if link and not wanted:
        try:
            return Encoder(load_model(link.find(record.path.parent) or link.location))
        except InputError:
            logger.warning(
                "The model %s is gone or unusable, so '%s' looks at the buildings. --model gives another.",
                link.location,
                defaults.MODEL,
            )
    return Encoder(load_model(wanted or defaults.MODEL))


def _open(
    sources: Sequence[RasterSource], model: Model, options: Mapping[str, Any]
) -> tuple[list[Imagery], Grid]:
    reading = ImageryOptions.among({**options, "model_bands": model.bands})
    images = [reading.open_after(source) for source in sources]
    after = Mosaic.of(images) if images[1:] else images[0]
    return [after], grid_at(after.grid, model.gsd, str(after.source))


def _reopen(record: Record, model: Model) -> list[Imagery]:
    """What is left of the record's own imagery, after first."""
    after, description = reopen_imagery(record), record.description
    if after is None:
        cause = _gone(description.imagery) if description.imagery else "The record does not name its imagery"
        logger.warning("%s, so regrade cannot look at the buildings. Give the imagery with --imagery.", cause)
        return []
    if after.channels != len(model.bands):
        raise InputError(
            f"{record.path}: was mapped from {after.channels} bands, and the model '{model.name}' takes "
            f"{len(model.bands)}. Give the model that mapped it with --model."
        )
    before = reopen_before(record, after)
    if description.before and before is None:
        logger.warning("%s, so regrade looks at the after image alone.", _gone(description.before))
    return [after, before] if before else [after]


def _gone(links: Sequence[Link]) -> str:
    return f"The imagery ({links[0].name}{' and others' if links[1:] else ''}) is gone or has changed"
