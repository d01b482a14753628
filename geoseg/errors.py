"""The errors a user can act on."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any


class GeosegError(Exception):
    """A failure whose message names the cause."""


class InputError(GeosegError):
    """A bad call or a bad input file. The message says what to change."""


class OutputError(GeosegError):
    """An output could not be written. Earlier outputs are intact."""


class BatchError(GeosegError):
    """Some rasters of a call failed. The others were finished and are in `results`."""

    def __init__(self, results: Sequence[Any], failures: Sequence[tuple[str, GeosegError]]) -> None:
        super().__init__(results, failures)
        self.results = list(results)
        self.failures = list(failures)

    def __str__(self) -> str:
        return "\n".join(str(error) for _, error in self.failures)


def as_path(given: object, role: str) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{role} must be a path, not a {type(given).__name__}")
    return Path(given)
