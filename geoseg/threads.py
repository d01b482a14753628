"""Running tasks on threads, a bounded way ahead of their consumer."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")


def in_order(
    tasks: Iterable[Callable[[], Result]], threads: int, ahead: int = 1
) -> Generator[Result, None, None]:
    """Each task's result. They start in order, and up to `ahead` per thread wait their turn."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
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
