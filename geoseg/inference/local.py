"""Running blocks on this computer's threads."""

from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from functools import partial
from typing import Protocol

from geoseg.inference.blocks import predict_block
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

    def run(self, job: Job, after: Index) -> Generator[bytes]:
        """The packed results of the blocks after an index, in reading order."""


class LocalExecutor:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self.engine = runtime, runtime.engine

    def run(self, job: Job, after: Index) -> Generator[bytes]:
        return run_blocks(job, self._runtime, job.plan.blocks(after), lambda index: index > after)


def run_blocks(
    job: Job, runtime: Runtime, blocks: Iterable[Block], includes: Callable[[Index], bool]
) -> Generator[bytes]:
    """Each packed result in turn, computed a bounded way ahead. `includes` tells which are in `blocks`."""
    dates = 2 if job.before and job.model.takes_before else 1
    threads = runtime.prepare(job.plan.window_shape, job.plan.window_count, dates)
    handover = Handover(job.plan, job.model.output_channels, includes)
    with ExitStack() as stack:
        reader = stack.enter_context(closing(job.imagery.reader()))
        before_reader = stack.enter_context(closing(job.before.reader())) if job.before else None
        scorer = WindowScorer(job, runtime, reader, before_reader)

        def packed(block: Block) -> bytes:
            return predict_block(block, scorer, handover).packed()

        yield from in_order((partial(packed, block) for block in blocks), threads, _BLOCKS_AHEAD_PER_THREAD)
