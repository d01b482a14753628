"""Finding images and their labels in the ways that people and public data sets lay them out."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from geoseg.data.samples import SPLITS, TABLE, Sample, described, find_table, plain_name
from geoseg.errors import InputError
from geoseg.vectors.files import VECTOR_SUFFIXES

logger = logging.getLogger(__name__)

RASTER_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".jp2", ".vrt", ".img", ".bmp", ".webp")


def find_samples(data: Path, labels: Path | None = None) -> list[Sample]:
    """The samples under `data`, or its rasters with one shared `labels` file."""
    if labels:
        _require(labels)
        images = [sample for sample in find_images(data) if not sample.image.samefile(labels)]
        samples = [replace(sample, labels=labels, paired=False) for sample in images]
    elif not _require(data).is_dir():
        raise InputError(f"{data}: is one file, so give its labels with --labels")
    else:
        samples = data_set(data)
    if not samples:
        raise InputError(
            f"{data}: found no labelled images. Give a folder with images/ and masks/ (or train/ and val/ "
            "that hold those), a public data set as distributed, or rasters with --labels."
        )
    return samples


def find_images(data: Path) -> list[Sample]:
    """A raster, a folder's rasters, or a data set's images. No label file is looked for."""
    if not _require(data).is_dir():
        return [Sample(data, None)]
    loose = [Sample(image, None) for image in files_in(data, only="imagery").values()]
    samples = data_set(data, labelled=False) or described(loose, find_table(data))
    if not samples:
        raise InputError(f"{data}: holds no rasters")
    return samples


def data_set(data: Path, labelled: bool = True) -> list[Sample]:
    """The samples of a folder in a known layout, or none."""
    splits = [(folder, SPLITS.get(name)) for name, folder in _folders(data).items() if name in SPLITS]
    splits = splits or [(data, SPLITS.get(data.resolve().name.lower()))]
    found = [replace(sample, split=split) for folder, split in splits for sample in _samples_in(folder)]
    samples = described(found, find_table(data))
    if labelled:
        return _labelled(samples)
    return [replace(sample, labels=None, touching=None) for sample in samples]


def files_in(folder: Path, suffixes: tuple[str, ...] = RASTER_SUFFIXES, only: str = "") -> dict[str, Path]:
    """Files by their plain name, without the hidden ones that macOS leaves.

    Class maps are often written beside their imagery: `only` may be "imagery" or "classes".
    """
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        kind = path.stem.removeprefix(plain_name(path)).lstrip("_") or "imagery"
        wanted = path.suffix.lower() in suffixes and not path.name.startswith(".") and only in ("", kind)
        if wanted and found.setdefault(plain_name(path), path) != path:
            raise InputError(f"{path}: has the same name as {found[plain_name(path)].name}; keep one of them")
    return found


def _require(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    return path


def _folders(folder: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_dir()}


def _samples_in(folder: Path) -> list[Sample]:
    folders = _folders(folder)
    if "images_png" in folders:
        samples = _pairs(folders["images_png"], folders.get("masks_png"))
        return [replace(sample, gsd=0.3, scheme="loveda") for sample in samples]
    if settings := [name for name in ("urban", "rural") if name in folders]:
        found = {name: _samples_in(folders[name]) for name in settings}
        return [replace(sample, attributes={"group": name}) for name in settings for sample in found[name]]
    if originals := next((name for name in folders if name.endswith("-org-img")), None):
        samples = _pairs(folders[originals], folders.get(originals.replace("-org-img", "-label-img")))
        # The same folders hold four different sets of classes.
        return [
            replace(sample, scheme="rescuenet-2021, rescuenet-2023, hrud or floodnet") for sample in samples
        ]
    if "images" not in folders:
        return []
    samples = _pairs(folders["images"], folders.get("masks") or folders.get("labels"), folders.get("before"))
    if all(sample.is_xbd if sample.labels else sample.name.endswith("_disaster") for sample in samples):
        return [
            replace(sample, gsd=0.5, scheme="xbd", attributes={"event": sample.name.partition("_")[0]})
            for sample in samples
            if sample.name.endswith("_post_disaster")
        ]
    touching = files_in(folders["touching"]) if "touching" in folders else {}
    return [replace(sample, touching=touching.get(sample.name)) for sample in samples]


def _pairs(images: Path, labels: Path | None, before: Path | None = None) -> list[Sample]:
    found = files_in(images)
    masks = files_in(labels, RASTER_SUFFIXES + VECTOR_SUFFIXES) if labels else {}
    earlier = files_in(before) if before else {}
    return [
        Sample(image, masks.get(name), before=earlier.get(name) or _twin(name, found | earlier))
        for name, image in found.items()
    ]


def _twin(name: str, images: Mapping[str, Path]) -> Path | None:
    """The image that has `_pre` where this one has `_post`."""
    twin = re.sub(r"_post(?=_|$)", "_pre", name)
    return images.get(twin) if twin != name else None


def _labelled(samples: list[Sample]) -> list[Sample]:
    """An image may lack labels only if it is another's before image, or the table says so."""
    befores = {sample.before for sample in samples if sample.labels}
    bare = [sample for sample in samples if not sample.labels and sample.image not in befores]
    for sample in bare:
        if sample.attributes.get("labelled", "").lower() not in ("false", "no", "0"):
            raise InputError(
                f"{sample.image}: has no mask of the same name. If it is meant to have none, "
                f"write false in the column labelled of {TABLE}."
            )
    if bare:
        logger.info("Left out %d images that %s lists as not labelled.", len(bare), TABLE)
    return [sample for sample in samples if sample.labels]
