"""The one unit of work: a block of imagery in, its class pixels and building pieces out."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import shapely

from geoseg.arrays import Array, Box
from geoseg.buildings.findings import BlockView, Findings
from geoseg.inference.job import Job
from geoseg.inference.plan import Block
from geoseg.inference.regrid import class_strips
from geoseg.inference.stitching import Handover, Stitched, gather_patches, stitch
from geoseg.inference.windows import WindowScorer
from geoseg.schemes import NODATA
from geoseg.vectors.placement import burn


class ClassRuns(NamedTuple):
    """Class ids over `box` of the input's grid, run-length coded: at 2 cm a block is 150 megapixels."""

    box: Box
    ids: Array
    lengths: Array

    def pixels(self) -> Array:
        return np.repeat(self.ids, self.lengths).reshape(self.box.shape)


@dataclass(frozen=True)
class BlockResult:
    block: Block
    classes: list[ClassRuns] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)


def predict_block(block: Block, job: Job, scorer: WindowScorer, handover: Handover) -> BlockResult:
    model, patches = job.model, gather_patches(block, scorer, handover)
    if not patches:
        return BlockResult(block)
    stitched = stitch(block.extent, patches, scorer.runtime, model)
    del patches
    box = block.box
    own, down, right = box.within(stitched.box), box.top - stitched.box.top, box.left - stitched.box.left
    valid, winners = stitched.valid[own], stitched.winners[own]
    view = BlockView(
        box,
        winners if valid.all() else np.where(valid, winners, np.uint8(NODATA)),
        lambda rows, columns: stitched.probabilities_at(rows + down, columns + right),
        stitched.ground[own],
    )
    return BlockResult(block, _class_runs(stitched, box, scorer, job.within), job.finder.find(view))


def _class_runs(
    stitched: Stitched, block: Box, scorer: WindowScorer, within: Array | None
) -> list[ClassRuns]:
    scheme, source = stitched.model.scheme, scorer.reader.imagery.grid
    ids = np.full(NODATA + 1, NODATA, np.uint8)
    ids[: len(scheme.ids)] = scheme.ids
    if within is not None:
        scale = source.width / scorer.grid.width, source.height / scorer.grid.height
        within = shapely.transform(within, lambda points: points * scale)
    runs = []
    for box, channels in class_strips(stitched, block, scorer.grid.box, source.box):
        has_data = (
            stitched.valid[box.within(stitched.box)]
            if source.box == scorer.grid.box
            else scorer.reader.read_valid(box)
        )
        for valid in has_data, None if within is None else burn(within, box):
            channels = (
                channels if valid is None or valid.all() else np.where(valid, channels, np.uint8(NODATA))
            )
        flat = channels.ravel()
        starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
        runs.append(ClassRuns(box, ids[flat[starts]], np.diff(starts, append=flat.size).astype(np.int32)))
    return runs
