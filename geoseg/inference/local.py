"""Running blocks on this computer's threads."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial
from typing import Protocol

from geoseg.inference.blocks import BlockResult, predict_block
from geoseg.inference.job import Job
from geoseg.inference.plan import Block, Index
from geoseg.inference.runtimes.interface import Engine, Runtime
from geoseg.inference.stitching import Handover
from geoseg.inference.windows import WindowScorer
from geoseg.threads import in_order

# Enough to keep the network busy while the caller writes a row of buildings.
_BLOCKS_AHEAD_PER_THREAD = 8


class Executor(Protocol):
    @property
    def engine(self) -> Engine: ...

    def run(self, job: Job, after: Index) -> Generator[BlockResult, None, None]:
        """The results of the blocks after an index, in reading order."""


class LocalExecutor:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self.engine = runtime, runtime.engine

    def run(self, job: Job, after: Index) -> Generator[BlockResult, None, None]:
        return run_blocks(job, self._runtime, job.plan.blocks(after), lambda index: index > after)


def run_blocks(
    job: Job, runtime: Runtime, blocks: Iterable[Block], includes: Callable[[Index], bool]
) -> Generator[BlockResult, None, None]:
    """Each result in turn, computed a bounded way ahead. `includes` tells which blocks are in `blocks`."""
    threads = runtime.prepare(job.plan.window_shape, job.plan.window_count)
    handover = Handover(job.plan, job.model.output_channels, includes)
    with closing(job.imagery.reader()) as reader:
        scorer = WindowScorer(reader, job.grid, job.plan, runtime, job.finder.describe_ground)
        tasks = (partial(predict_block, block, job, scorer, handover) for block in blocks)
        yield from in_order(tasks, threads, _BLOCKS_AHEAD_PER_THREAD)
