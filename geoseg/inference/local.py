"""Running a scene's blocks on this computer's threads."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import partial

from geoseg.inference.blocks import BlockResult, Extras, predict_block
from geoseg.inference.handover import Handover
from geoseg.inference.plan import Plan
from geoseg.inference.runtime import Runtime
from geoseg.inference.windows import WindowScorer
from geoseg.io.grid import Grid
from geoseg.io.imagery import Picture
from geoseg.models.model import Model
from geoseg.threads import in_order

# Enough to keep the network busy while the caller writes a row of buildings.
_BLOCKS_AHEAD_PER_THREAD = 4


def run_blocks(
    imagery: Picture, grid: Grid, plan: Plan, model: Model, runtime: Runtime, extras: Extras
) -> Generator[BlockResult, None, None]:
    """Each block's result in reading order, computed a bounded way ahead of the caller."""
    plan = replace(plan, windows_per_side=runtime.windows_per_side)
    threads = runtime.prepare(plan.window_shape, plan.window_count)
    handover = Handover(plan, model.output_channels)
    with closing(imagery.reader()) as reader:
        scorer = WindowScorer(reader, grid, plan, runtime, extras.within)
        tasks = (partial(predict_block, block, scorer, model, handover, extras) for block in plan.blocks())
        yield from in_order(tasks, threads, _BLOCKS_AHEAD_PER_THREAD)
