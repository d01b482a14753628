"""Everything that decides the results of a scene's blocks."""

import hashlib
from contextlib import closing
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from geoseg.arrays import Array, Box
from geoseg.buildings.assembly import with_margin
from geoseg.buildings.findings import Finder
from geoseg.inference.plan import Plan
from geoseg.models.model import Model
from geoseg.rasters.grid import Grid
from geoseg.rasters.imagery import ImageFile, Imagery
from geoseg.rasters.sources import RasterSource
from geoseg.vectors.placement import outline
from geoseg.version import __version__


@dataclass(frozen=True, eq=False)
class Job:
    """`grid` is the model's, and `within` the area of interest in its pixels.

    `before` is registered onto `imagery`. A job holds no open file.
    """

    imagery: Imagery
    grid: Grid
    plan: Plan
    model: Model
    within: Array | None
    finder: Finder
    before: Imagery | None = None
    keeps_probabilities: bool = False

    @property
    def images(self) -> tuple[ImageFile, ...]:
        """Of both dates."""
        return self.imagery.members + (self.before.members if self.before else ())

    def fingerprint(self, *more: object) -> bytes:
        """Changes with any field. A block sees nothing but its job, so no option can be left out."""
        return hashlib.sha256(repr((__version__, _identity(self), more)).encode()).digest()


def _identity(value: Any) -> object:
    """A value whose `repr` says all that matters about `value`, but not where its files lie."""
    if isinstance(value, Path):
        return None
    if isinstance(value, Model):
        return value.digest, replace(value, name="", weights=None, graph=None, int8=None)
    if isinstance(value, RasterSource):
        return str(value) if value.is_remote else None
    if isinstance(value, dict):
        return [(_identity(key), _identity(item)) for key, item in value.items()]
    if isinstance(value, tuple):
        return [_identity(item) for item in value if not isinstance(item, Path)]
    if isinstance(value, np.ndarray):
        return shapely.to_wkb(value).tolist() if value.dtype == object else (value.shape, value.tobytes())
    if is_dataclass(value):
        return [_identity(getattr(value, field.name)) for field in fields(value) if field.compare]
    return value


def plan_windows(imagery: Imagery, grid: Grid, model: Model, within: Array | None) -> Plan:
    """The scene's windows, without those that are known to be empty or unwanted before reading."""
    plan = Plan.of(grid, model)
    wanted, source = np.zeros(plan.window_counts, bool), imagery.grid.box
    area = None if within is None else shapely.GeometryCollection(list(with_margin(within, grid)))
    shapely.prepare(area)
    with closing(imagery.reader()) as reader:

        def is_wanted(span: Box) -> bool:
            span = span.grown(2)  # with the pixels that interpolation reaches
            scaled = (
                edge * size // own
                for edge, size, own in zip(span, source.shape * 2, grid.box.shape * 2, strict=True)
            )
            reached = Box(*scaled).grown(1).overlap(source)
            return bool(
                reached and reader.touches(reached) and (area is None or area.intersects(outline(span)))
            )

        for row, flags in enumerate(wanted):
            if is_wanted(plan.span((row, 0))._replace(right=grid.width)):
                flags[:] = [is_wanted(plan.span((row, column))) for column in range(len(flags))]
    return replace(plan, wanted=wanted)
