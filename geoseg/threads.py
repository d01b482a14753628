"""Running tasks on threads, a bounded way ahead of their consumer."""

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from typing import Any

# For reading and counting, where each thread holds a strip or a block in memory.
FEW_THREADS = min(4, os.cpu_count() or 1)
_WAITING_THREADS = 16
# On a thread of `in_order`: set once nobody wants its results.
_unwanted: ContextVar[threading.Event | None] = ContextVar("unwanted", default=None)


def in_order[Result](
    tasks: Iterable[Callable[[], Result]], threads: int, ahead: int = 1
) -> Generator[Result]:
    """Each task's result. They start in order, and up to `ahead` per thread wait their turn."""
    pending: deque[Future[Result]] = deque()
    unwanted = threading.Event()
    with ThreadPoolExecutor(threads, initializer=_unwanted.set, initargs=(unwanted,)) as pool:
        try:
            for task in tasks:
                pending.append(pool.submit(task))
                if len(pending) > threads * ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            # Last first: a task that has started must not wait for one that never will.
            for future in reversed(pending):
                future.cancel()
            unwanted.set()


def abandonable[Result](task: Callable[[], Result]) -> Result:
    """Run a task that may hang outside Python. Ctrl-C, or the end of `in_order`, leaves it behind."""
    unwanted, running = _unwanted.get(), _daemons().apply_async(task)
    while not running.ready():
        if unwanted and unwanted.is_set():
            raise CancelledError
        running.wait(0.2)
    result: Result = running.get()
    return result


@cache
def _daemons() -> Any:
    """Unlike an executor's threads, these do not hold up Python's exit."""
    from multiprocessing.pool import ThreadPool

    pool = ThreadPool(_WAITING_THREADS)
    atexit.register(pool.terminate)
    return pool
