"""Progress reports."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """`done` of `total` units are finished. `task` names the raster or the stage being worked on.

    `total` covers all rasters of a call. In training, it changes from one stage to the next.
    """

    task: str
    done: int
    total: int


ProgressCallback = Callable[[Progress], None]


def reporter(progress: ProgressCallback | None) -> Callable[[str, int, int], None]:
    """`progress` in the form that the layers below the workflows call."""
    return lambda task, done, total: progress(Progress(task, done, total)) if progress else None
