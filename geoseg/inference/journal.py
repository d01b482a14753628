"""Finished blocks on disk, so that a run that was stopped goes on where it was."""

import logging
import struct
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import zstandard
from safetensors import numpy as tensors

from geoseg.arrays import Array, Box
from geoseg.buildings.findings import Findings
from geoseg.inference.blocks import BlockResult, ClassRuns
from geoseg.inference.job import Job
from geoseg.inference.local import Executor
from geoseg.inference.plan import START, Plan

logger = logging.getLogger(__name__)

_LENGTH = struct.Struct("<I")


def resumable(job: Job, executor: Executor, path: Path) -> Generator[BlockResult, None, None]:
    """All results in reading order: first those saved at `path` for this very job, then new ones."""
    fingerprint, last = job.fingerprint(executor.engine), START
    with _opened(path, len(fingerprint)) as file:
        if file.read(len(fingerprint)) == fingerprint:
            logger.info("Going on from the saved blocks of %s.", job.imagery.source)
            for record in _records(file):
                yield (result := _decoded(record, job.plan))
                last = result.block.index
        else:
            file.truncate(0)
            file.write(fingerprint)
        packer = zstandard.ZstdCompressor(1, write_checksum=True)
        with closing(executor.run(job, last)) as results:
            for result in results:
                packed = packer.compress(_encoded(result))
                file.write(_LENGTH.pack(len(packed)) + packed)
                file.flush()
                yield result


@contextmanager
def _opened(path: Path, header: int) -> Iterator[BinaryIO]:
    try:
        with path.open("a+b") as file:
            file.seek(0)
            yield file
    finally:
        if path.exists() and path.stat().st_size <= header:
            path.unlink()


def _records(file: BinaryIO) -> Iterator[bytes]:
    """The whole ones. A record that a kill or a full disk cut short is removed, with all after it."""
    while True:
        start = file.tell()
        try:
            record = zstandard.decompress(file.read(_LENGTH.unpack(file.read(_LENGTH.size))[0]))
        except (struct.error, zstandard.ZstdError):
            file.truncate(start)
            return
        yield record


def _encoded(result: BlockResult) -> bytes:
    arrays = {"index": np.array(result.block.index)}
    for number, (box, ids, lengths) in enumerate(result.classes):
        arrays |= {f"class box {number}": np.array(box), f"ids {number}": ids, f"lengths {number}": lengths}
    arrays |= result.findings.to_arrays()
    return bytes(tensors.save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


def _decoded(record: bytes, plan: Plan) -> BlockResult:
    arrays: dict[str, Array] = tensors.load(record)

    def boxes(kind: str) -> Iterator[tuple[int, Box]]:
        count = sum(name.startswith(f"{kind} box") for name in arrays)
        return ((number, Box(*arrays[f"{kind} box {number}"].tolist())) for number in range(count))

    row, column = arrays["index"].tolist()
    return BlockResult(
        plan.block((row, column)),
        [ClassRuns(box, arrays[f"ids {n}"], arrays[f"lengths {n}"]) for n, box in boxes("class")],
        Findings.from_arrays(arrays),
    )
