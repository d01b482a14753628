"""`regrade`: learn from a record's reviews, grade its other buildings again, and report."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from geoseg import defaults
from geoseg.buildings.record import Record
from geoseg.errors import InputError
from geoseg.models.loading import load_model
from geoseg.models.model import Model
from geoseg.rasters.grid import Grid
from geoseg.rasters.imagery import Imagery, open_image
from geoseg.rasters.mosaic import Mosaic
from geoseg.rasters.resample import grid_at
from geoseg.rasters.sources import PathLike, RasterLike, RasterSource, gdal_session, raster_sources
from geoseg.review.learning import Lessons
from geoseg.review.regrading import Regrading, has_features, regrade_record, store_features
from geoseg.workflows.mapping import reopen_imagery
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
    if not sources and (gsd or bands):
        raise InputError("--gsd and --bands describe --imagery, so give that too")
    with gdal_session():
        opened = Record.open(Path(record))
        if not opened.scheme.grades:
            raise InputError(f"{record}: its classes have no buildings, so there is nothing to grade")
        must_look = sources or model or not has_features(opened)
        if must_look and Lessons.of(opened.scheme, opened.buildings()).allow_a_trial:
            encoder = _encoder(opened, model)
            dates, grid = (
                _open(sources, encoder.model, bands, gsd) if sources else _reopen(opened, encoder.model)
            )
            if dates:
                store_features(
                    opened, encoder, dates, grid, partial(reporter(progress), "Looking at buildings")
                )
        regrading = regrade_record(opened)
    return Regraded(**vars(report(record)), regrading=regrading)


def _encoder(record: Record, wanted: PathLike | None) -> "Encoder":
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
    sources: Sequence[RasterSource], model: Model, bands: Sequence[int] | None, gsd: float | None
) -> tuple[list[Imagery], Grid]:
    images = [open_image(source, model.bands, bands, gsd) for source in sources]
    after = Mosaic.of(images) if images[1:] else images[0]
    return [after], grid_at(after.grid, model.gsd, str(after.source))


def _reopen(record: Record, model: Model) -> tuple[list[Imagery], Grid]:
    """The record's own imagery, after first. There is none if it is gone."""
    after = reopen_imagery(record)
    if after is None:
        names = ", ".join(link.name for link in record.description.imagery[:3])
        logger.warning(
            "%s, so regrade cannot look at the buildings. Give the imagery with --imagery.",
            f"The imagery ({names}) is gone or has changed"
            if names
            else "The record does not name its imagery",
        )
        return [], record.grid
    if after.channels != len(model.bands):
        raise InputError(
            f"{record.path}: was mapped from {after.channels} bands, and the model '{model.name}' takes "
            f"{len(model.bands)}. Give the model that mapped it with --model."
        )
    return [after], record.grid
