"""Running a scene's blocks on this computer's threads."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

from geoseg.inference.blocks import BlockResult, predict_block
from geoseg.inference.handover import Handover
from geoseg.inference.plan import Plan
from geoseg.inference.runtime import Runtime
from geoseg.inference.windows import WindowScorer
from geoseg.io.grid import Grid
from geoseg.io.imagery import Imagery, ImageryReader
from geoseg.models.model import Model

# Enough to keep the network busy while the caller writes a row of buildings.
_BLOCKS_AHEAD_PER_THREAD = 4


def run_blocks(
    imagery: Imagery, grid: Grid, plan: Plan, model: Model, runtime: Runtime
) -> Generator[BlockResult, None, None]:
    """Each block's result in reading order, computed a bounded way ahead of the caller."""
    plan = replace(plan, windows_per_side=runtime.windows_per_side)
    threads = runtime.prepare(plan.window_shape, plan.window_count)
    handover = Handover(plan, model.output_channels)
    pending: deque[Future[BlockResult]] = deque()
    with closing(ImageryReader(imagery)) as reader, ThreadPoolExecutor(threads) as pool:
        scorer = WindowScorer(reader, grid, plan, runtime)
        try:
            for block in plan.blocks():
                pending.append(pool.submit(predict_block, block, scorer, model, handover))
                if len(pending) > threads * _BLOCKS_AHEAD_PER_THREAD:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            # Last first: a block that has started must not wait for one that never will.
            for future in reversed(pending):
                future.cancel()
