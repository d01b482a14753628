"""Outputs that appear complete or not at all."""

import shutil
import sqlite3
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from geoseg.errors import InputError, OutputError
from geoseg.rasters.sources import GDAL_ERRORS

# Left from an earlier file of the same name, these would be read as part of the new one.
_SIDECARS = (".aux.xml", ".ovr", "-wal", "-shm", "-journal")


FileId = tuple[int, int]


def file_ids(paths: Sequence[Path]) -> set[FileId]:
    """Identities that hold through links and letter case, for the paths that exist."""
    statuses = [path.stat() for path in paths if path.exists()]
    return {(status.st_dev, status.st_ino) for status in statuses}


def check_outputs(outputs: Sequence[Path], inputs: Collection[FileId], overwrite: bool) -> None:
    """Refuse outputs that would replace an input (see `file_ids`), or any file without `overwrite`."""
    for path in outputs:
        if any(identity in inputs for identity in file_ids([path])):
            raise InputError(f"{path} is an input, and inputs are never overwritten. Choose another -o.")
        if path.is_dir():
            raise InputError(f"{path} is a folder. Choose another -o.")
        if path.exists() and not overwrite:
            raise InputError(f"{path} already exists. Give --overwrite to replace it, or another -o.")
        if path.exists() and _is_in_use(path):
            raise OutputError(
                f"{path} is open in another program, such as QGIS. Close it there, or choose another -o."
            )


def _is_in_use(path: Path) -> bool:
    """Windows cannot rename an open file. Elsewhere it can, and edits to an open GeoPackage would be lost."""
    try:
        if sys.platform == "win32":
            path.rename(path)
        elif path.suffix.lower() == ".gpkg":
            with closing(sqlite3.connect(path, timeout=0)) as database:
                database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
    except (PermissionError, sqlite3.Error) as error:
        return isinstance(error, PermissionError) or error.sqlite_errorname.startswith("SQLITE_BUSY")
    return False


@contextmanager
def work_folder(output: Path, suffix: str = "") -> Iterator[Path]:
    """Yield an empty scratch folder, inside a locked work folder beside `output`.

    The scratch folder is always removed, and the work folder too unless something else was put in it.
    """
    work = output.with_name(f"{output.name.removesuffix(suffix)}.geoseg-work")
    scratch, lock = work / "scratch", FileLock(work / "lock", blocking=False)
    try:
        work.mkdir(parents=True, exist_ok=True)
        lock.acquire()
        try:
            shutil.rmtree(scratch, ignore_errors=True)  # left by a killed run
            scratch.mkdir()
            yield scratch
        except Exception as error:
            # The libraries report a full disk in many ways, some of them as a file that cannot be read.
            if _is_full(work):
                raise OutputError(f"cannot write {output}: the disk is full") from error
            raise
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            lock.release()
            with suppress(OSError):
                Path(lock.lock_file).unlink(missing_ok=True)
                work.rmdir()
    except Timeout as error:
        raise OutputError(f"another geoseg run is writing {output}") from error
    except (OSError, *GDAL_ERRORS) as error:
        raise OutputError(f"cannot write {output}: {error.__cause__ or error}") from error


def _is_full(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < 2**20


@contextmanager
def drafting(
    main: Path, outputs: Sequence[Path], overwrite: bool, stale: Sequence[Path] = ()
) -> Iterator[Path]:
    """Yield a folder for drafts of the `outputs`, under their own names. On success they move into place.

    The work folder is named after `main`, and the `stale` files are removed along with the old outputs.
    """
    with work_folder(main, main.suffix) as scratch:
        yield scratch
        # Another run may have finished since the caller checked.
        check_outputs([*outputs, *stale], (), overwrite)
        publish([scratch / path.name for path in outputs], outputs, scratch, stale=stale)


def saved_work(draft: Path) -> Path:
    """A place for what must outlast a failure."""
    return draft.parent.with_name("blocks")


def discard_saved_work(path: Path) -> None:
    with suppress(OSError):
        path.unlink(missing_ok=True)
        path.parent.rmdir()


def publish(
    drafts: Sequence[Path],
    outputs: Sequence[Path],
    scratch: Path,
    optional: Collection[str] = (),
    stale: Sequence[Path] = (),
) -> None:
    """Move old files aside and new ones in, undoing it all if any move fails.

    An output whose name is `optional` is only removed if its draft was not written.
    """
    replaced = scratch / "replaced"
    replaced.mkdir()
    earlier = [
        path.with_name(path.name + suffix) for path in (*outputs, *stale) for suffix in ("", *_SIDECARS)
    ]
    moves = [(path, replaced / path.name) for path in earlier if path.exists()]
    pairs = zip(drafts, outputs, strict=True)
    moves += [(draft, path) for draft, path in pairs if path.name not in optional or draft.exists()]
    done = []
    try:
        for origin, target in moves:
            origin.replace(target)
            done.append((origin, target))
    except BaseException:
        for origin, target in reversed(done):
            target.replace(origin)
        raise
