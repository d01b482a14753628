"""The one unit of work: a block of imagery in, its class pixels and building pieces out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from geoseg.arrays import Array, Box
from geoseg.buildings.pieces import Piece, find_pieces
from geoseg.inference.handover import Handover
from geoseg.inference.plan import Block
from geoseg.inference.regrid import class_strips
from geoseg.inference.stitching import Stitched, gather_patches, stitch
from geoseg.inference.windows import WindowScorer
from geoseg.models.model import Model
from geoseg.schemes import NODATA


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
    classes: list[ClassRuns]
    pieces: list[Piece]


def predict_block(block: Block, scorer: WindowScorer, model: Model, handover: Handover | None) -> BlockResult:
    patches = gather_patches(block, scorer, handover)
    if not patches:
        return BlockResult(block, [], [])
    stitched = stitch(block.extent, patches, scorer.runtime, model)
    del patches
    reader = scorer.reader
    ids = np.full(NODATA + 1, NODATA, np.uint8)
    ids[: len(model.scheme.ids)] = model.scheme.ids
    classes = []
    for box, channels in class_strips(stitched, block.box, scorer.grid.box, reader.imagery.grid.box):
        valid = reader.read_valid(box)
        flat = (channels if valid is None else np.where(valid, channels, np.uint8(NODATA))).ravel()
        starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
        classes.append(ClassRuns(box, ids[flat[starts]], np.diff(starts, append=flat.size).astype(np.int32)))
    return BlockResult(block, classes, _pieces(stitched, block.box))


def _pieces(stitched: Stitched, box: Box) -> list[Piece]:
    grades = stitched.model.scheme.grade_channels
    own = box.within(stitched.box)
    is_building = np.zeros(box.shape, bool)
    for channel in grades:
        is_building |= stitched.winners[own] == channel

    def grade_scores(rows: Array, columns: Array) -> Array:
        scores = stitched.probabilities_at(
            rows + box.top - stitched.box.top, columns + box.left - stitched.box.left
        )
        return scores[grades]

    return find_pieces(is_building & stitched.valid[own], box, grade_scores)
