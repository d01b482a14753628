"""The one unit of work: a block of imagery in, its class pixels and building pieces out."""

from collections.abc import Iterable
from compression import zstd
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import shapely
from safetensors import numpy as tensors

from geoseg.arrays import Array, Box
from geoseg.buildings.findings import BlockView, Findings
from geoseg.inference.comparing import probabilities
from geoseg.inference.job import Job
from geoseg.inference.plan import Block, Plan
from geoseg.inference.regrid import class_strips, pixel_scores
from geoseg.inference.stitching import Handover, Stitched, gather_patches, stitch
from geoseg.inference.windows import WindowScorer
from geoseg.schemes import NODATA
from geoseg.vectors.placement import burn

# Probabilities are kept to one part in this many.
_STEPS = 1024
_STRIP_ROWS = 32
_CHECKED: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}


class ClassRuns(NamedTuple):
    """Class ids over `box` of the input's grid, run-length coded: at 2 cm a block is 150 megapixels."""

    box: Box
    ids: Array
    lengths: Array

    def pixels(self) -> Array:
        return np.repeat(self.ids, self.lengths).reshape(self.box.shape)


@dataclass(frozen=True)
class BlockResult:
    """`box` is what the block decides. `packed_probabilities` are there if the job keeps them."""

    block: Block
    box: Box
    classes: list[ClassRuns] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)
    packed_probabilities: bytes = b""

    def probabilities(self) -> Array:
        """(classes, rows, columns) over `box` of the model's grid. NaN is nodata."""
        steps = np.frombuffer(zstd.decompress(self.packed_probabilities), np.uint16)
        values = np.where(steps > _STEPS, np.nan, steps / np.float32(_STEPS))
        return values.reshape(-1, *self.box.shape)

    def packed(self) -> bytes:
        """As it leaves a worker, and as the journal keeps it."""
        arrays = {
            "index": np.array(self.block.index),
            "class boxes": np.array([runs.box for runs in self.classes], np.int64),
            "probabilities": np.frombuffer(self.packed_probabilities, np.uint8),
        }
        for number, runs in enumerate(self.classes):
            arrays |= {f"class ids {number}": runs.ids, f"class lengths {number}": runs.lengths}
        arrays |= self.findings.to_arrays()
        content = tensors.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
        return zstd.compress(content, options=_CHECKED)

    @classmethod
    def unpacked(cls, packed: bytes, plan: Plan) -> BlockResult:
        arrays: dict[str, Array] = tensors.load(zstd.decompress(packed))
        row, column = arrays["index"].tolist()
        block = plan.block((row, column))
        classes = [
            ClassRuns(Box(*box), ids=arrays[f"class ids {number}"], lengths=arrays[f"class lengths {number}"])
            for number, box in enumerate(arrays["class boxes"].tolist())
        ]
        findings, probabilities = Findings.from_arrays(arrays), arrays["probabilities"].tobytes()
        return cls(block, plan.decided(block), classes, findings, probabilities)


def predict_block(block: Block, scorer: WindowScorer, handover: Handover) -> BlockResult:
    job, patches = scorer.job, gather_patches(block, scorer, handover)
    box, scene = job.plan.decided(block), job.grid.box
    if not patches:
        return BlockResult(block, box)
    stitched = stitch(block.extent, patches, job.model, scorer.runtime.engine.precision)
    del patches
    view = _view_of(stitched, box, scene)
    strips: Iterable[tuple[Box, Array]] = [(box, view.channels)]
    if (source := job.imagery.grid.box) != scene:
        strips = (
            (strip, _only_where(scorer.reader.read_valid(strip), channels))
            for strip, channels in class_strips(stitched, job.plan.decided(block, source), scene, source)
        )
    packed = _packed_probabilities(stitched, box, job) if job.keeps_probabilities else b""
    return BlockResult(block, box, _class_runs(strips, job), job.finder.find(view), packed)


def _view_of(stitched: Stitched, box: Box, scene: Box) -> BlockView:
    down, right, stride = box.top - stitched.box.top, box.left - stitched.box.left, stitched.model.stride
    marks = {name: plane[box.within(stitched.box)] for name, plane in stitched.marks.items()}
    channels = np.concatenate([strip for _, strip in class_strips(stitched, box, scene, scene)])

    def probabilities_at(rows: Array, columns: Array) -> Array:
        """Of each pixel's cell, which is near enough for a mean over a building."""
        scores = stitched.scores_at((rows + down) // stride, (columns + right) // stride)
        return probabilities(scores, stitched.model)

    def roofs_at(rows: Array, columns: Array) -> Array:
        return np.asarray(marks["roofs"][rows, columns] / np.float32(255))

    return BlockView(
        box=box,
        channels=_only_where(marks["valid"], channels),
        probabilities_at=probabilities_at,
        ground=marks["ground"],
        compared=marks.get("compared"),
        roofs_at=roofs_at if "roofs" in marks else None,
    )


def _class_runs(strips: Iterable[tuple[Box, Array]], job: Job) -> list[ClassRuns]:
    scheme, source, within = job.model.scheme, job.imagery.grid, job.within
    ids = np.full(NODATA + 1, NODATA, np.uint8)
    ids[: len(scheme.ids)] = scheme.ids
    if within is not None:
        scale = source.width / job.grid.width, source.height / job.grid.height
        within = shapely.transform(within, lambda points: points * scale)
    runs = []
    for box, channels in strips:
        if within is not None:
            channels = _only_where(burn(within, box), channels)
        flat = channels.ravel()
        starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
        runs.append(ClassRuns(box, ids[flat[starts]], np.diff(starts, append=flat.size).astype(np.int32)))
    return runs


def _only_where(valid: Array | None, channels: Array) -> Array:
    return channels if valid is None or valid.all() else np.where(valid, channels, np.uint8(NODATA))


def _packed_probabilities(stitched: Stitched, box: Box, job: Job) -> bytes:
    steps = np.empty((len(stitched.scores), *box.shape), np.uint16)
    for strip in box.tiles(_STRIP_ROWS, box.shape[1]):
        own = probabilities(pixel_scores(stitched, strip, job.grid.box), job.model)
        steps[strip.within(box)] = own.clip(0, 1) * _STEPS + 0.5
    valid = stitched.marks["valid"][box.within(stitched.box)]
    if job.within is not None:
        valid = valid & (burn(job.within, box) > 0)
    steps[:, ~valid] = _STEPS + 1
    return zstd.compress(steps.tobytes(), 1)
