"""Finding images and their labels in the ways that people and public data sets lay them out."""

import csv
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from geoseg.errors import InputError

RASTER_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".jp2", ".vrt", ".img", ".bmp", ".webp")
VECTOR_SUFFIXES = (".gpkg", ".geojson", ".json", ".shp", ".fgb", ".kml", ".zip")
_SPLITS = {
    "train": "train",
    "training": "train",
    "tier3": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
}
_MASK_SUFFIXES = ("", "_lab", "_mask", "_label")
_TABLE = "tiles.csv"


@dataclass(frozen=True)
class Sample:
    """An image and its labels. `paired` labels were made for this image and cover all of it."""

    image: Path
    labels: Path
    paired: bool = True
    split: str | None = None
    gsd: float | None = None
    scheme: str | None = None
    touching: Path | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_xbd(self) -> bool:
        return self.labels.name.endswith("_disaster.json")


def find_samples(data: Path, labels: Path | None) -> list[Sample]:
    """The samples under `data`, or its rasters with one shared `labels` file."""
    for path in filter(None, (data, labels)):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
    if labels:
        images = _files(data, RASTER_SUFFIXES).values() if data.is_dir() else [data]
        samples = [Sample(image, labels, paired=False) for image in images if not image.samefile(labels)]
    elif not data.is_dir():
        raise InputError(f"{data}: is one file, so give its labels with --labels")
    else:
        splits = [(folder, _SPLITS.get(name)) for name, folder in _folders(data).items() if name in _SPLITS]
        splits = splits or [(data, _SPLITS.get(data.resolve().name.lower()))]
        samples = [replace(sample, split=split) for folder, split in splits for sample in _samples_in(folder)]
    if not samples:
        raise InputError(
            f"{data}: found no labelled images. Give a folder with images/ and masks/ (or train/ and val/ "
            "that hold those), a public data set as distributed, or rasters with --labels."
        )
    return _with_table(samples, data)


def _folders(folder: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_dir()}


def _files(folder: Path, suffixes: tuple[str, ...]) -> dict[str, Path]:
    """Files by stem, without the hidden ones that macOS leaves."""
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        wanted = path.suffix.lower() in suffixes and not path.name.startswith(".")
        if wanted and found.setdefault(path.stem, path) != path:
            raise InputError(f"{path}: has the same name as {found[path.stem].name}; keep one of them")
    return found


def _samples_in(folder: Path) -> list[Sample]:
    folders = _folders(folder)
    if "images_png" in folders:
        samples = _pairs(folders["images_png"], folders.get("masks_png", folder / "masks_png"))
        return [replace(sample, gsd=0.3, scheme="loveda") for sample in samples]
    if settings := [name for name in ("urban", "rural") if name in folders]:
        return [
            replace(s, attributes={"group": name}) for name in settings for s in _samples_in(folders[name])
        ]
    if originals := next((path for name, path in folders.items() if name.endswith("-org-img")), None):
        samples = _pairs(originals, originals.with_name(originals.name[: -len("org-img")] + "label-img"))
        # The same folders hold four different sets of classes.
        return [
            replace(sample, scheme="rescuenet-2021, rescuenet-2023, hrud or floodnet") for sample in samples
        ]
    if "images" not in folders:
        return []
    samples = _pairs(folders["images"], folders.get("masks") or folders.get("labels", folder / "masks"))
    if samples and all(sample.is_xbd for sample in samples):
        return [
            replace(sample, gsd=0.5, scheme="xbd", attributes={"event": sample.image.stem.partition("_")[0]})
            for sample in samples
            if sample.image.stem.endswith("_post_disaster")
        ]
    touching = _files(folders["touching"], RASTER_SUFFIXES) if "touching" in folders else {}
    return [replace(sample, touching=touching.get(sample.image.stem)) for sample in samples]


def _pairs(images: Path, labels: Path) -> list[Sample]:
    masks = _files(labels, RASTER_SUFFIXES + VECTOR_SUFFIXES) if labels.is_dir() else {}
    samples = []
    for stem, image in _files(images, RASTER_SUFFIXES).items():
        mask = next((masks[stem + suffix] for suffix in _MASK_SUFFIXES if stem + suffix in masks), None)
        if mask is None:
            raise InputError(f"{image}: has no mask of the same name in {labels}")
        samples.append(Sample(image, mask))
    return samples


def _with_table(samples: list[Sample], data: Path) -> list[Sample]:
    """Add what `tiles.csv`, in `data` or beside a split's folder, says of each image."""
    places = [data, data.resolve().parent] if data.name.lower() in _SPLITS else [data]
    path = next((place / _TABLE for place in places if (place / _TABLE).is_file()), None)
    if path is None:
        return samples
    rows = _read_table(path)
    described = []
    for sample in samples:
        line, row = rows.get(sample.image.stem) or rows.get(sample.image.name) or (0, {})
        gsd = sample.gsd
        if text := row.get("gsd_m"):
            try:
                gsd = float(text)
            except ValueError:
                gsd = math.nan
            if not 0 < gsd < math.inf:
                raise InputError(
                    f"{path}, line {line}: gsd_m is '{text}'; write metres per pixel, such as 0.5"
                )
        # A tile that the table keeps for validation or testing is never trained on.
        listed = row.get("split", "").lower()
        if sample.split is None and listed == "test":
            continue
        split = sample.split or _SPLITS.get(listed)
        described.append(replace(sample, gsd=gsd, split=split, attributes={**sample.attributes, **row}))
    return described


def _read_table(path: Path) -> dict[str, tuple[int, dict[str, str]]]:
    """Each row's line number and cells, by its `name`."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError as error:
        raise InputError(f"{path}: save it as CSV UTF-8 ({error})") from error
    for delimiter in ",;\t":
        rows = [
            [cell.strip() for cell in row]
            for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        ]
        for start, row in enumerate(rows):
            if "name" in (header := [cell.lower() for cell in row]):
                records = (dict(zip(header, cells, strict=False)) for cells in rows[start + 1 :])
                return {cells.get("name", ""): (line, cells) for line, cells in enumerate(records, start + 2)}
    raise InputError(f"{path}: has no column called name")
