"""Finished blocks on disk, so that a run that was stopped goes on where it was."""

import logging
import struct
from collections.abc import Generator, Iterator, Sequence
from compression.zstd import ZstdError
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

from geoseg.errors import InputError
from geoseg.inference.blocks import BlockResult
from geoseg.inference.job import Job
from geoseg.inference.local import Executor
from geoseg.inference.plan import START, Plan
from geoseg.rasters.imagery import ImageFile

logger = logging.getLogger(__name__)

_LENGTH = struct.Struct("<I")
_MOST_WATCHED_FILES = 16


def resumable(job: Job, executor: Executor, path: Path) -> Generator[BlockResult]:
    """All results in reading order: first those saved at `path` for this very job, then new ones."""
    fingerprint, last = job.fingerprint(executor.engine), START
    with _opened(path, len(fingerprint)) as file:
        if file.read(len(fingerprint)) == fingerprint:
            logger.info("Going on from the saved blocks of %s.", job.imagery.source)
            for result in _saved(file, job.plan):
                yield result
                last = result.block.index
        else:
            file.truncate(0)
            file.write(fingerprint)
        with closing(_from_unchanged_imagery(executor.run(job, last), job)) as results:
            for packed in results:
                file.write(_LENGTH.pack(len(packed)) + packed)
                file.flush()
                yield BlockResult.unpacked(packed, job.plan)


def _from_unchanged_imagery(results: Generator[bytes], job: Job) -> Generator[bytes]:
    """A raster that is rewritten meanwhile would give a map that is half of each."""
    # Asking a server, or about thousands of files, is left for the end.
    watched = [image for image in job.images if image.stamps]
    if sum(len(image.stamps) for image in watched) > _MOST_WATCHED_FILES:
        watched = []
    with closing(results):
        try:
            for result in results:
                _check_unchanged(watched)
                yield result
        except InputError:
            _check_unchanged(watched)  # the likelier cause of a failed read
            raise
    _check_unchanged(job.images)


def _check_unchanged(images: Sequence[ImageFile]) -> None:
    for image in images:
        image.check_unchanged()


@contextmanager
def _opened(path: Path, header: int) -> Iterator[BinaryIO]:
    try:
        with path.open("a+b") as file:
            file.seek(0)
            yield file
    finally:
        if path.exists() and path.stat().st_size <= header:
            path.unlink()


def _saved(file: BinaryIO, plan: Plan) -> Iterator[BlockResult]:
    """The whole ones. A result that a kill or a full disk cut short is removed, with all after it."""
    while True:
        start = file.tell()
        try:
            result = BlockResult.unpacked(file.read(_LENGTH.unpack(file.read(_LENGTH.size))[0]), plan)
        except struct.error, ZstdError:
            file.truncate(start)
            return
        yield result
