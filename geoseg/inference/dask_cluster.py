"""Running tasks on a Dask cluster, a bounded way ahead of their consumer."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from geoseg.errors import GeosegError, InputError
from geoseg.rasters.sources import gdal_session
from geoseg.version import __version__

Result = TypeVar("Result")
# A scheduler's address, or a dask.distributed.Client.
Scheduler = Any

_CONNECTING_S, _PATIENCE_S = 10, 60


@dataclass(frozen=True)
class Cluster:
    client: Any

    @property
    def threads(self) -> dict[str, int]:
        """How many tasks each worker runs at once, by its address."""
        return dict(self.client.nthreads())

    def in_order(
        self, function: Callable[[Any, Any], Result], shared: object, items: Iterable[object]
    ) -> Generator[Result, None, None]:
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


def _call(function: Callable[[Any, Any], Result], shared: object, item: _Parcel) -> Result | GeosegError:
    try:
        with gdal_session():
            return function(shared, item.open())
    except GeosegError as error:
        # A bare copy: the causes may hold a URL's secrets, and GDAL's do not unpickle.
        return type(error)(str(error))


def _raised(result: Result | GeosegError) -> Result:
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
