"""Running blocks on a Dask cluster. A task is a square of them, which a worker runs as a laptop would."""

import math
import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from urllib.parse import urlsplit

from geoseg.inference.blocks import BlockResult
from geoseg.inference.dask_cluster import Cluster
from geoseg.inference.job import Job
from geoseg.inference.local import run_blocks
from geoseg.inference.plan import Block, Index
from geoseg.inference.runtimes.devices import open_runtime
from geoseg.inference.runtimes.interface import Engine, Runtime
from geoseg.models.model import Model

# The windows along a square's top and left are run twice, so larger squares waste less.
_MOST_WINDOWS_PER_SIDE, _TASKS_PER_THREAD = 16, 4

_loading = threading.Lock()
# The last runtime that each worker of this process opened, with what it was opened for.
_loaded: dict[str, tuple[object, Runtime]] = {}


@dataclass(frozen=True)
class _Setup:
    """A model with its files' content, since workers may lack them. `ranks` number each host's workers."""

    model: Model
    files: dict[str, bytes]
    device: str
    precision: str
    ranks: dict[str, int]

    def runtime(self) -> Runtime:
        from distributed import get_worker

        worker, key = get_worker(), (repr(self.model), self.model.digest, self.device, self.precision)
        with _loading:
            wanted = _loaded.get(worker.address)
            if wanted is None or wanted[0] != key:
                folder, paths = Path(worker.local_directory, "geoseg", self.model.digest), {}
                folder.mkdir(parents=True, exist_ok=True)
                for role, content in self.files.items():
                    paths[role] = folder / f"{role}{self.model.files[role].suffix}"
                    paths[role].write_bytes(content)
                model = replace(self.model, **paths)  # type: ignore[arg-type]
                rank = self.ranks.get(worker.address, 0)
                wanted = _loaded[worker.address] = (
                    key,
                    open_runtime(model, self.device, self.precision, rank=rank),
                )
        return wanted[1]


class DaskExecutor:
    def __init__(self, cluster: Cluster, model: Model, device: str, precision: str) -> None:
        hosts = groupby(sorted(cluster.threads), key=lambda address: urlsplit(address).hostname)
        ranks = {address: rank for _, addresses in hosts for rank, address in enumerate(addresses)}
        files = {role: path.read_bytes() for role, path in model.files.items()}
        model.digest  # noqa: B018 (worked out here, where the files are)
        self._cluster, self._setup = cluster, _Setup(model, files, device, precision, ranks)

    @cached_property
    def engine(self) -> Engine:
        (engine,) = self._cluster.in_order(_engine, self._setup, [None])
        return engine

    def run(self, job: Job, after: Index) -> Generator[BlockResult, None, None]:
        tasks = _TASKS_PER_THREAD * max(1, sum(self._cluster.threads.values()))
        windows = min(_MOST_WINDOWS_PER_SIDE, math.sqrt(job.plan.window_count / tasks))
        side = max(1, round(windows / job.plan.windows_per_side))
        with closing(
            self._cluster.in_order(_run_square, (self._setup, job), _squares(job, after, side))
        ) as done:
            for _, band in groupby(done, key=lambda results: results[0].block.index[0] // side):
                yield from sorted(
                    (result for results in band for result in results), key=lambda r: r.block.index
                )


def _squares(job: Job, after: Index, side: int) -> Iterator[list[Block]]:
    for _, band in groupby(job.plan.blocks(after), key=lambda block: block.index[0] // side):
        by_column = sorted(band, key=lambda block: block.index[1] // side)
        yield from (
            list(square) for _, square in groupby(by_column, key=lambda block: block.index[1] // side)
        )


def _engine(setup: _Setup, _: None) -> Engine:
    return setup.runtime().engine


def _run_square(shared: tuple[_Setup, Job], blocks: list[Block]) -> list[BlockResult]:
    (setup, job), indexes = shared, {block.index for block in blocks}
    return list(run_blocks(job, setup.runtime(), blocks, indexes.__contains__))
