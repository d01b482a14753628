"""Opening rasters from disk or a URL, with errors that name the file."""

import logging
import os
import re
import shutil
import tempfile
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit
from xml.etree.ElementTree import fromstring

import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio._io import DatasetReaderBase
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from geoseg.errors import InputError
from geoseg.threads import abandonable

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
Dataset = Any
# A path, a URL or an open rasterio dataset.
RasterLike = PathLike | DatasetReaderBase
GDAL_ERRORS = (RasterioError, CPLE_BaseError)
VERSION_TAG = "GEOSEG_VERSION"

_IMAGE_SUFFIXES = (".tif", ".tiff", ".jp2", ".jpg", ".jpeg", ".png", ".webp", ".img", ".ntf", ".vrt")
_CACHE_BYTES = 256 * 2**20
_NETWORK = re.compile(r"\b(https?|ftp|s3|gs|az|oss)://|/vsi(curl|s3|gs|az|adls|oss|swift|webhdfs)")
_SECRETS = re.compile(r"\?[^\s']+|(?<=://)[^/@\s]*@")
# The name that rasterio makes up for a dataset in memory, or none.
_UNNAMED = re.compile(r"^([0-9a-f-]{36})?$")
_READ_OPTIONS = {
    # Otherwise a truncated JPEG reads as grey.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",
}
_REMOTE_OPTIONS = {
    # Sidecars are asked for by name, since a listing may be huge or forbidden.
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
    # For a server that says it is busy. GDAL does not retry one that stalls or hangs up.
    "GDAL_HTTP_MAX_RETRY": "3",
    "GDAL_HTTP_RETRY_DELAY": "1",
    "GDAL_HTTP_CONNECTTIMEOUT": "15",
    "GDAL_HTTP_LOW_SPEED_TIME": "10",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "200",
}
_PAUSES_S = (0.5, 2, 5)
_REFUSAL = re.compile(r"HTTP response code: 40[0-4]|AccessDenied|NoSuch|AWS_|does not exist")
# GDAL only warns of these. It then reads a broken JPEG tile as grey, and goes on without a sidecar.
_FAULT = re.compile(
    r"JPEGLib:.*(premature end|bad Huffman)[\w ]*|HTTP response code on \S+: (0|5\d\d)", re.IGNORECASE
)


class _UnreadableError(InputError):
    """GDAL failed, which with a server may pass."""


@dataclass(frozen=True)
class RasterSource:
    """A raster's path or URL. `str()` gives a form without credentials, for messages and tags."""

    location: str = field(repr=False)

    @classmethod
    def of(cls, raster: object, option: str = "the raster") -> RasterSource:
        """From a `RasterLike`. The copy of a dataset that has no file lasts as long as the result."""
        if isinstance(raster, RasterSource):
            return raster
        if isinstance(raster, str | os.PathLike):
            return cls(os.fspath(raster))
        if not isinstance(raster, DatasetReaderBase):
            kind = type(raster).__name__
            raise InputError(f"{option} must be a path, a URL or an open rasterio dataset, not a {kind}")
        named = cls(getattr(raster, "src_dataset", raster).name)
        if raster.closed:
            raise InputError(f"{named}: the dataset is closed. Give it while it is open, or give its path.")
        return named if named._opens_as(raster) else named._copy_of(raster)

    def _opens_as(self, dataset: Dataset) -> bool:
        """Every thread and process opens the raster for itself."""
        if not isinstance(dataset, rasterio.DatasetReader) or dataset.options or "/vsimem/" in dataset.name:
            return False
        try:
            with self.opened() as again:
                return (again.shape, again.transform) == (dataset.shape, dataset.transform)
        except InputError:
            return False

    def _copy_of(self, dataset: Dataset) -> RasterSource:
        folder = Path(tempfile.mkdtemp(prefix="geoseg-"))
        copy = RasterSource(str(folder / f"{_UNNAMED.sub('raster', self.stem)}.tif"))
        weakref.finalize(copy, shutil.rmtree, folder, ignore_errors=True)
        with _allow_no_georeferencing(), self.reading():
            layout = {"tiled": True, "compress": "zstd", "zstd_level": 1, "bigtiff": "if_safer"}
            rasterio.shutil.copy(dataset, copy.location, driver="GTiff", **layout)
        return copy

    @property
    def is_remote(self) -> bool:
        return "://" in self.location or self.location.startswith("/vsi")

    @property
    def is_on_network(self) -> bool:
        return bool(_NETWORK.search(self.location))

    @property
    def name(self) -> str:
        if self.is_remote:
            return PurePosixPath(unquote(urlsplit(str(self)).path).replace("\\", "/")).name
        return Path(self.location).name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    def __str__(self) -> str:
        return self.redact(self.location)

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process has another current folder.
        is_file = not self.is_remote and Path(self.location).exists()
        return RasterSource, (str(Path(self.location).absolute()) if is_file else self.location,)

    def redact(self, text: str) -> str:
        return _SECRETS.sub("", text) if self.is_remote else text

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Set GDAL up for this source on this thread, and turn its failures into InputError."""
        options, faults = _READ_OPTIONS, list[str]()
        if self.is_remote:
            options = options | _REMOTE_OPTIONS
            for name in "_base", "_env", "_err", "_io", "env":
                logging.getLogger(f"rasterio.{name}").addFilter(_without_secrets)
        watching = _faults.set(faults)
        try:
            with rasterio.Env(**{key: value for key, value in options.items() if key not in os.environ}):
                yield
            if faults:
                raise RasterioError(faults[0])
        except GDAL_ERRORS as error:
            reason = self.redact(str(error.__cause__ or error))
            # Not chained: GDAL's own message holds the whole URL.
            raise _UnreadableError(f"{self}: cannot be read as a raster: {reason}") from None
        finally:
            _faults.reset(watching)

    def attempt[Result](self, work: Callable[[], Result]) -> Result:
        """Do `work` inside `reading()`. With a server, it is retried, and yields to Ctrl-C."""

        def once() -> Result:
            with self.reading():
                return work()

        if not self.is_on_network:
            return once()
        for pause in *_PAUSES_S, None:
            try:
                return abandonable(once)
            except _UnreadableError as error:
                if _REFUSAL.search(str(error)):
                    raise
                reason = str(error).removeprefix(f"{self}: ")
            if pause:
                logger.info("Trying %s again.", self)
                abandonable(partial(time.sleep, pause))
                self.forget()
                if sidecar := re.search(r"response code on \S*(/\S+):", reason):
                    RasterSource(self.location.rpartition("/")[0] + sidecar[1]).forget()
        raise InputError(
            f"{self}: the server stalled, hung up or sent a damaged file, {len(_PAUSES_S) + 1} times "
            f"in a row. What came {reason}"
        )

    def forget(self) -> None:
        """Drop what GDAL remembers of a file on a server, which it does on closing an uncached one."""

        def open_and_close() -> None:
            with suppress(InputError), self.reading(), rasterio.Env(CPL_VSIL_CURL_NON_CACHED="/vsi"):
                self.open_alone().close()

        if self.is_on_network:
            abandonable(open_and_close)

    def open_alone(self) -> Dataset:
        """Without its sidecars. Call it inside `reading()`."""
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"):
            return self.open()

    def open(self, overview: int | None = None) -> Dataset:
        """Open the raster, or one of its overviews. Call it inside `reading()`."""
        options = {} if overview is None else {"overview_level": overview}
        return rasterio.open(self.location, sharing=False, **options)

    @contextmanager
    def opened(self) -> Iterator[Dataset]:
        with _allow_no_georeferencing(), self.reading(), self.open() as dataset:
            if not dataset.count:
                raise InputError(f"{self}: has no raster bands of its own; export the layer as a GeoTIFF")
            yield dataset

    def is_own_output(self) -> bool:
        """Whether geoseg wrote it. A file that cannot be read is left for `open_image` to report."""
        try:
            with self.opened() as dataset:
                return VERSION_TAG in dataset.tags()
        except InputError:
            return False


def is_several(rasters: object) -> bool:
    return isinstance(rasters, list | tuple | set | Iterator)


def raster_sources(rasters: object, option: str = "the imagery") -> list[RasterSource]:
    """Of one `RasterLike` or a list of them. A folder stands for the images in it."""
    given: Any = rasters if is_several(rasters) else [rasters]
    sources = []
    for source in (RasterSource.of(raster, option) for raster in given):
        sources += _images_in(source) if Path(source.location).is_dir() else [source]
    return sources


def _images_in(folder: RasterSource) -> list[RasterSource]:
    """Hidden files and geoseg's own outputs are passed over."""
    paths = sorted(Path(folder.location).iterdir())
    named = [path for path in paths if path.suffix.lower() in _IMAGE_SUFFIXES and path.name[0] != "."]
    images = [source for path in named if not (source := RasterSource(str(path))).is_own_output()]
    if images:
        return images
    try:
        with folder.opened():  # some formats are folders
            return [folder]
    except InputError:
        raise InputError(f"{folder}: holds no images ({', '.join(_IMAGE_SUFFIXES)})") from None


def _without_secrets(record: logging.LogRecord) -> bool:
    """GDAL's warnings, such as those about retries, hold the whole URL."""
    record.msg, record.args = _SECRETS.sub("", record.getMessage()), None
    return True


class _FaultWatcher(logging.LoggerAdapter[logging.Logger]):
    """Takes the place of rasterio's loggers. Unlike a filter, it hears GDAL however logging is set up."""

    def log(self, level: int, msg: object, *args: object, **keywords: Any) -> None:
        faults = _faults.get()
        if level >= logging.WARNING and faults is not None and (fault := _FAULT.search(f"{msg} {args}")):
            faults.append(fault[0])
        super().log(level, msg, *args, **keywords)


_faults: ContextVar[list[str] | None] = ContextVar("faults", default=None)
for _module in rasterio._err, rasterio._env:
    _module.log = _FaultWatcher(_module.log)


def _allow_no_georeferencing() -> AbstractContextManager[None]:
    """Silence rasterio's warning; geoseg asks for the scale itself. Not for worker threads."""
    return warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)


@contextmanager
def gdal_session() -> Iterator[None]:
    """Process-wide settings for the length of a workflow."""
    # GDAL's default cache is a share of the computer's memory, and a large scene would fill it.
    options = {} if "GDAL_CACHEMAX" in os.environ else {"GDAL_CACHEMAX": _CACHE_BYTES}
    with _allow_no_georeferencing(), rasterio.Env(**options):
        yield


def local_files(dataset: Dataset) -> tuple[Path, ...]:
    """The files a raster is made of, with sidecars and a VRT's sources."""
    return tuple(Path(name) for name in dataset.files if not name.startswith("/vsi"))


def check_whole(source: RasterSource, dataset: Dataset) -> None:
    """Refuse a VRT with a missing source, and a GeoTIFF that was cut short."""
    if dataset.driver == "GTiff":
        dataset.read(
            dataset.count, window=((dataset.height - 1, dataset.height), (dataset.width - 1, dataset.width))
        )
    elif dataset.driver == "VRT" and not source.is_remote:
        for element in fromstring(dataset.tags(ns="xml:VRT")["xml:VRT"]).iter("SourceFilename"):
            name = element.text or ""
            # Others are URLs, archives or parts of files, which only GDAL can find.
            if ":" not in name[2:] and not name.startswith("/vsi"):
                path = (
                    Path(source.location).resolve().parent / name
                    if element.get("relativeToVRT") == "1"
                    else Path(name)
                )
                if not path.exists():
                    raise InputError(f"{source}: its source {path} is missing")
