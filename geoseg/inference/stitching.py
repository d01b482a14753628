"""Blending the windows' scores over one block."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from geoseg.arrays import Array, Box
from geoseg.errors import GeosegError
from geoseg.inference.plan import Block, Index, Plan
from geoseg.inference.windows import Patch, WindowScorer
from geoseg.models.model import Model

MAX_BYTES = 384 * 2**20


class Handover:
    """Saves running a window again for its neighbours. Results are the same without it.

    The blocks that it `includes` must start in reading order, since each waits for those before it.
    A scene too wide for its row of borders to fit in `max_bytes` hands scores over only within rows.
    """

    def __init__(
        self, plan: Plan, channels: int, includes: Callable[[Index], bool], max_bytes: int = MAX_BYTES
    ) -> None:
        self._plan, self._includes = plan, includes
        cells = plan.scene.right * (plan.rows.ramp + plan.stride) / plan.stride**2
        self._across_rows = cells * channels * 4 <= max_bytes
        self._slots: dict[tuple[Index, Index], Future[list[Patch]]] = {}

    def give(self, block: Block, score: Callable[[Sequence[Index]], list[Patch]]) -> list[Patch]:
        """Score a block's own windows, and leave their borders, or the failure, for later blocks."""
        slots = {later: self._slot(block, later) for later in self._plan.neighbours(block, 1)}
        waiting = {later: slot for later, slot in slots.items() if slot}
        stride = self._plan.stride
        try:
            patches = score(block.windows)
            borders = [
                [patch.cut(box, stride) for patch in patches if (box := patch.box.overlap(later.extent))]
                for later in waiting
            ]
        except BaseException as error:
            for slot in waiting.values():
                slot.set_exception(error)
            raise
        for slot, border in zip(waiting.values(), borders, strict=True):
            slot.set_result(border)
        return patches

    def take(self, earlier: Block, block: Block) -> list[Patch] | None:
        """What `earlier` left for `block`, or None if it leaves nothing."""
        slot = self._slot(earlier, block)
        if slot is None:
            return None
        patches = slot.result()
        del self._slots[earlier.index, block.index]
        return patches

    def _slot(self, earlier: Block, later: Block) -> Future[list[Patch]] | None:
        if earlier.index[0] != later.index[0] and not self._across_rows:
            return None
        if not (self._includes(earlier.index) and self._includes(later.index)):
            return None
        return self._slots.setdefault((earlier.index, later.index), Future())


@dataclass(frozen=True)
class Stitched:
    """For each cell of `box` its blended scores and best channel, and for each pixel the patches' `marks`."""

    box: Box
    winners: Array
    marks: dict[str, Array]
    scores: Array
    model: Model

    def scores_at(self, rows: Array, columns: Array) -> Array:
        """Scores (channels, n) of cells in this block's arrays."""
        positions = rows * self.scores.shape[2] + columns
        return np.asarray(self.scores.reshape(len(self.scores), -1).take(positions, axis=1))


def gather_patches(block: Block, scorer: WindowScorer, handover: Handover) -> list[Patch]:
    """The patches of every window that reaches into the block."""
    plan, patches = scorer.job.plan, handover.give(block, scorer.score)
    for earlier in plan.neighbours(block, -1):
        given = handover.take(earlier, block)
        patches += scorer.score(plan.windows_reaching(earlier, block)) if given is None else given
    return patches


def stitch(box: Box, patches: list[Patch], model: Model, precision: str) -> Stitched:
    """The result is right within `box`, and may reach beyond it. The patches are used up."""
    # Always in the same order, so that rounding does not depend on the block size.
    patches = sorted(patches, key=lambda patch: patch.window, reverse=True)
    if model.threshold is None and patches[0].box.overlap(box) == box:
        whole = patches.pop(0)
        box, scores, marks = whole.box, whole.scores, whole.marks
    else:
        scores = np.zeros((len(model.scheme.classes), *box.sampled(model.stride)[0].shape), np.float32)
        scores[0] = model.threshold or 0
        marks = {name: np.zeros(box.shape, plane.dtype) for name, plane in patches[0].marks.items()}
    for patch in patches:
        if shared := patch.box.overlap(box):
            here, there = shared.within(box, model.stride), shared.within(patch.box, model.stride)
            scores[-model.output_channels :][here] += patch.scores[there]
            here, there = shared.within(box), shared.within(patch.box)
            for name, plane in marks.items():
                np.maximum(plane[here], patch.marks[name][there], out=plane[here])
    winners, best = best_channels(scores)
    if not np.isfinite(best).all():
        advice = "" if precision == "float32" else " It may overflow: try --precision float32."
        raise GeosegError(f"the model '{model.name}' gave scores that are not numbers.{advice}")
    return Stitched(box, winners, marks, scores, model)


def best_channels(scores: Array) -> tuple[Array, Array]:
    """The first best channel and its score. Several times faster than np.argmax, which would transpose."""
    best, winners = scores[0].copy(), np.zeros(scores.shape[1:], np.uint8)
    for channel in range(1, len(scores)):
        np.maximum(winners, (scores[channel] > best) * np.uint8(channel), out=winners)
        np.maximum(best, scores[channel], out=best)
    return winners, best
