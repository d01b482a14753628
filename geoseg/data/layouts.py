"""Finding images and their labels in the ways that people and public data sets lay them out."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from geoseg.data.labels import with_masks_checked
from geoseg.data.samples import TABLE, Sample, described, find_table, plain_name, split_of
from geoseg.errors import InputError
from geoseg.vectors.files import VECTOR_SUFFIXES, VectorFile, VectorLike

logger = logging.getLogger(__name__)

RASTER_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".jp2", ".vrt", ".img", ".bmp", ".webp")


def find_samples(data: Path, labels: VectorLike | None = None) -> list[Sample]:
    """The samples under `data`, or its rasters with one shared `labels` file."""
    if labels is not None:
        file = VectorFile.of(labels, "labels")
        path = _require(Path(file)) if file.frame is None else Path(file)
        images = [sample for sample in find_images(data) if sample.image.resolve() != path.resolve()]
        samples = [replace(sample, labels=path, paired=False) for sample in images]
    elif not _require(data).is_dir():
        raise InputError(f"{data}: is one file, so give its labels with --labels")
    else:
        samples = data_set(data)
    if not samples:
        raise InputError(
            f"{data}: found no labelled images. Give a folder with images/ and masks/ (or train/ and val/ "
            "that hold those), a public data set as distributed, or rasters with --labels."
        )
    return with_masks_checked(samples)


def find_images(data: Path) -> list[Sample]:
    """A raster, a folder's rasters, or a data set's images. No label file is looked for."""
    if not _require(data).is_dir():
        return [Sample(data, None)]
    samples = data_set(data, labelled=False)
    if not samples:
        loose = [Sample(image, None) for image in files_in(data, only="imagery").values()]
        samples = described(loose, find_table(data), whole=(data / TABLE).is_file())
    if not samples:
        raise InputError(f"{data}: holds no rasters")
    return samples


def data_set(data: Path, labelled: bool = True, table: Path | None = None) -> list[Sample]:
    """The samples of a folder in a known layout, or none. `table` stands in for its own."""
    # A data set may be called test-site or train-yard. Only a bare name says that it is one split of another.
    name = data.resolve().name
    split = split_of(name) if name.isalnum() or name.lower().startswith("segmentation-") else None
    found = _samples_below(data, split)
    samples = described(found, table or find_table(data), whole=not table and (data / TABLE).is_file())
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
    paths = sorted(
        path for path in folder.iterdir() if path.is_dir() and not path.name.startswith((".", "__"))
    )
    return {path.name.lower(): path for path in paths}


def _samples_below(folder: Path, split: str | None) -> list[Sample]:
    """Those of the folder itself, and of the folders in it that are named for a split or a group."""
    samples = [replace(sample, split=sample.split or split) for sample in _samples_in(folder)]
    folders = _folders(folder)
    for group in "urban", "rural":
        found = _samples_below(folders.pop(group), split) if group in folders else []
        samples += [replace(sample, attributes={"group": group}) for sample in found]
    for name, part in folders.items():
        if split_of(name) and not name.endswith("-img"):
            found = _samples_below(part, split_of(name))
            if not found and any(part.iterdir()):
                logger.warning("%s is left out, as it has no folder called images.", part)
            samples += found
        elif inner := _data_set_in(part):
            logger.warning("%s is left out, as its name does not say if it is train, val or test.", inner)
    return samples


def _data_set_in(folder: Path) -> Path | None:
    """`folder` or one in it, if that has both images and labels."""
    for candidate in folder, *_folders(folder).values():
        names = " ".join(_folders(candidate))
        if re.search("images|-org-img", names) and re.search("masks|label", names):
            return candidate
    return None


def _samples_in(folder: Path) -> list[Sample]:
    folders = _folders(folder)
    if "images_png" in folders:
        samples = _pairs(folders["images_png"], folders.get("masks_png"))
        return [replace(sample, gsd=0.3, scheme="loveda") for sample in samples]
    if originals := [name for name in folders if name.endswith("-org-img")]:
        # The same folders hold four different sets of classes.
        return [
            replace(sample, split=split_of(name), scheme="rescuenet-2021, rescuenet-2023, hrud or floodnet")
            for name in originals
            for sample in _pairs(folders[name], folders.get(name.replace("-org-img", "-label-img")))
        ]
    if "images" not in folders:
        return []
    if "masks" in folders and "labels" in folders:
        logger.warning("%s is left out, as the labels are read from %s.", folders["labels"], folders["masks"])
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
    if spare := [path for name, path in masks.items() if name not in found]:
        logger.warning("%s has no image of the same name. Masks left out: %d.", spare[0], len(spare))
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
    """Labels may be missing for a before image, for a whole test split, and where the table says so."""
    labelled = [sample for sample in samples if sample.labels]
    befores = {sample.before for sample in labelled}
    bare = [sample for sample in samples if not sample.labels and sample.image not in befores]
    test_is_blind = not any(sample.split == "test" for sample in labelled)
    for sample in bare:
        is_listed = sample.attributes.get("labelled", "").lower() in ("false", "no", "0")
        if not is_listed and not (sample.split == "test" and test_is_blind):
            raise InputError(
                f"{sample.image}: has no mask of the same name. If it is meant to have none, "
                f"write false in the column labelled of {TABLE}."
            )
    if bare:
        logger.info("Left out %d images that have no labels, such as %s.", len(bare), bare[0].image)
    return labelled
