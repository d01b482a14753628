"""Running blocks and other tasks on a Dask cluster, a bounded way ahead of their consumer."""

import math
import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np

from geoseg.arrays import Box
from geoseg.errors import GeosegError, InputError
from geoseg.inference.job import Job
from geoseg.inference.local import run_blocks
from geoseg.inference.plan import Block, Index
from geoseg.inference.runtimes.devices import open_runtime
from geoseg.inference.runtimes.interface import Engine, Runtime
from geoseg.models.model import Model
from geoseg.rasters.imagery import with_thumbnail
from geoseg.rasters.sources import gdal_session
from geoseg.rasters.thumbnail import Thumbnail, thumbnail_step
from geoseg.version import __version__

# A scheduler's address, or a dask.distributed.Client.
Scheduler = Any

_CONNECTING_S, _PATIENCE_S = 10, 60
# The windows along a square's top and left are run twice, so larger squares waste less.
_MOST_WINDOWS_PER_SIDE, _TASKS_PER_THREAD = 16, 4

_loading = threading.Lock()
# The last runtime that each worker of this process opened, with what it was opened for.
_loaded: dict[str, tuple[object, Runtime]] = {}


@dataclass(frozen=True)
class Cluster:
    client: Any

    @property
    def threads(self) -> dict[str, int]:
        """How many tasks each worker runs at once, by its address."""
        return dict(self.client.nthreads())

    def in_order[Result](
        self, function: Callable[[Any, Any], Result], shared: object, items: Iterable[object]
    ) -> Generator[Result]:
        """`function(shared, item)` for each item. Each worker gets `shared` once."""
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        pending: deque[Any] = deque()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # A task and not scattered data, so that Dask can make it again when a worker dies.
            common = self.client.submit(_Parcel.open, _Parcel(shared), pure=False)
        try:
            for item in items:
                pending.append(self.client.submit(_call, function, common, _Parcel(item), pure=False))
                if len(pending) > 2 * max(1, sum(self.threads.values())):
                    yield _raised(pending.popleft().result())
            while pending:
                yield _raised(pending.popleft().result())
        except (KilledWorker, FutureCancelledError, ConnectionError) as error:
            raise GeosegError(f"the Dask cluster failed: {str(error).strip().splitlines()[0]}") from error
        # Dask cancels the tasks whose futures are dropped.
        finally:
            pending.clear()


class _Parcel:
    """Keeps Dask from looking into a value for futures and tasks."""

    def __init__(self, content: object) -> None:
        self._content = content

    def open(self) -> object:
        return self._content


def _call[Result](
    function: Callable[[Any, Any], Result], shared: object, item: _Parcel
) -> Result | GeosegError:
    try:
        with gdal_session():
            return function(shared, item.open())
    except GeosegError as error:
        # A bare copy: the causes may hold a URL's secrets, and GDAL's do not unpickle.
        return type(error)(str(error))


def _raised[Result](result: Result | GeosegError) -> Result:
    if isinstance(result, GeosegError):
        raise result
    return result


@contextmanager
def connected(scheduler: Scheduler) -> Iterator[Cluster | None]:
    """None stands for this computer. A client that was given stays open."""
    if scheduler is None:
        yield None
    elif not isinstance(scheduler, str | os.PathLike):
        yield _checked(scheduler)
    else:
        from distributed import Client  # slow to import

        try:
            client = Client(os.fspath(scheduler), timeout=_CONNECTING_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"--scheduler {scheduler}: no Dask scheduler answers there: {error}") from error
        with client:
            yield _checked(client)


def _checked(client: Any) -> Cluster:
    try:
        client.wait_for_workers(1, _PATIENCE_S)
    except TimeoutError as error:
        raise GeosegError(f"the Dask scheduler had no worker for {_PATIENCE_S} s") from error

    # Nested, so that it is sent whole and runs where geoseg is missing.
    def version() -> str:
        from importlib import import_module, util

        return str(import_module("geoseg").__version__) if util.find_spec("geoseg") else "none"

    for worker, theirs in client.run(version, on_error="ignore").items():
        if theirs != __version__:
            raise InputError(f"the Dask worker {worker} needs geoseg {__version__}, and has {theirs}")
    return Cluster(client)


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
    """A task is a square of blocks, which a worker runs as a laptop would."""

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

    def run(self, job: Job, after: Index) -> Generator[bytes]:
        tasks = _TASKS_PER_THREAD * max(1, sum(self._cluster.threads.values()))
        windows = min(_MOST_WINDOWS_PER_SIDE, math.sqrt(job.plan.window_count / tasks))
        side = max(1, round(windows / job.plan.windows_per_side))
        shared = self._setup, replace(job, imagery=with_thumbnail(job.imagery, None))
        with closing(self._cluster.in_order(_run_square, shared, _squares(job, after, side))) as done:
            for _, band in groupby(done, key=lambda square: min(square.results)[0] // side):
                results: dict[Index, bytes] = {}
                for square in band:
                    results |= square.results
                    if thumbnail := job.imagery.members[0].thumbnail:
                        thumbnail.take_in(square.thumbnail)
                yield from (results[index] for index in sorted(results))


class _Square(NamedTuple):
    """With what the worker saw of the imagery, so that the report need not read it all again."""

    results: dict[Index, bytes]
    thumbnail: Thumbnail


def _squares(job: Job, after: Index, side: int) -> Iterator[list[Block]]:
    for _, band in groupby(job.plan.blocks(after), key=lambda block: block.index[0] // side):
        by_column = sorted(band, key=lambda block: block.index[1] // side)
        yield from (
            list(square) for _, square in groupby(by_column, key=lambda block: block.index[1] // side)
        )


def _engine(setup: _Setup, _: None) -> Engine:
    return setup.runtime().engine


def _run_square(shared: tuple[_Setup, Job], blocks: list[Block]) -> _Square:
    (setup, job), indexes = shared, [block.index for block in blocks]
    boxes = np.array([job.plan.decided(block, job.imagery.grid.box) for block in blocks])
    around = Box(*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist())
    thumbnail = Thumbnail(around, thumbnail_step(job.imagery.grid.box), job.imagery.channels)
    job = replace(job, imagery=with_thumbnail(job.imagery, thumbnail))
    results = run_blocks(job, setup.runtime(), blocks, set(indexes).__contains__)
    return _Square(dict(zip(indexes, results, strict=True)), thumbnail)
