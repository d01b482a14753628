"""Passing the scores along a block's trailing borders to the blocks that need them."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future

from geoseg.inference.plan import Block, Index, Plan
from geoseg.inference.windows import Patch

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
        self._across_rows = plan.columns.cuts[-1] * (plan.rows.ramp + 1) * channels * 4 <= max_bytes
        self._slots: dict[tuple[Index, Index], Future[list[Patch]]] = {}

    def give(self, block: Block, score: Callable[[Sequence[Index]], list[Patch]]) -> list[Patch]:
        """Score a block's own windows, and leave their borders, or the failure, for later blocks."""
        slots = {later: self._slot(block, later) for later in self._plan.neighbours(block, 1)}
        waiting = {later: slot for later, slot in slots.items() if slot}
        try:
            patches = score(block.windows)
            borders = [
                [patch.cut(box) for patch in patches if (box := patch.box.overlap(later.extent))]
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
