"""Everything that decides the results of a scene's blocks."""

import hashlib
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import shapely

from geoseg.arrays import Array, Box
from geoseg.buildings.detection.splitting import Splitter
from geoseg.buildings.footprints.scores import ScoreRaster
from geoseg.inference.plan import Plan
from geoseg.models.model import Model
from geoseg.rasters.grid import Grid
from geoseg.rasters.imagery import Imagery
from geoseg.vectors.placement import outline
from geoseg.version import __version__


@dataclass(frozen=True, eq=False)
class Job:
    """`grid` is the model's, and `within` the area of interest in its pixels. It holds no open file."""

    imagery: Imagery
    grid: Grid
    plan: Plan
    model: Model
    within: Array | None
    splitter: Splitter | None = None
    evidence: ScoreRaster | None = None

    def fingerprint(self, *more: object) -> bytes:
        """Changes with the imagery, the model or any option that a block depends on."""
        area = None if self.within is None else shapely.to_wkb(self.within).tolist()
        buildings = self.splitter, self.evidence and self.evidence.step
        model = replace(self.model, name="", weights=None, graph=None, int8=None), self.model.digest
        blocks = self.grid.box, self.plan.rows, self.plan.columns, self.plan.windows_per_side
        facts = __version__, self.imagery.identity(), model, blocks, area, buildings, more
        return hashlib.sha256(repr(facts).encode()).digest()


def plan_windows(imagery: Imagery, grid: Grid, model: Model, within: Array | None) -> Plan:
    """The scene's windows, without those that are known to be empty or unwanted before reading."""
    plan = Plan.of(grid, model)
    wanted, source = np.zeros(plan.window_counts, bool), imagery.grid.box
    area = None if within is None else shapely.GeometryCollection(list(within))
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
