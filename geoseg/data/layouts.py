"""Finding images and their labels in the ways that people and public data sets lay them out."""

from dataclasses import replace
from pathlib import Path

from geoseg.data.samples import SPLITS, Sample, described, find_table, plain_name
from geoseg.errors import InputError
from geoseg.vectors.files import VECTOR_SUFFIXES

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
    samples = [
        replace(sample, split=split) for folder, split in splits for sample in _samples_in(folder, labelled)
    ]
    return described(samples, find_table(data))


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


def _samples_in(folder: Path, labelled: bool) -> list[Sample]:
    folders = _folders(folder)

    def pairs(images: Path, labels: Path) -> list[Sample]:
        return (
            _pairs(images, labels) if labelled else [Sample(path, None) for path in files_in(images).values()]
        )

    if "images_png" in folders:
        samples = pairs(folders["images_png"], folders.get("masks_png", folder / "masks_png"))
        return [replace(sample, gsd=0.3, scheme="loveda") for sample in samples]
    if settings := [name for name in ("urban", "rural") if name in folders]:
        found = {name: _samples_in(folders[name], labelled) for name in settings}
        return [replace(sample, attributes={"group": name}) for name in settings for sample in found[name]]
    if originals := next((path for name, path in folders.items() if name.endswith("-org-img")), None):
        samples = pairs(originals, originals.with_name(originals.name[: -len("org-img")] + "label-img"))
        # The same folders hold four different sets of classes.
        return [
            replace(sample, scheme="rescuenet-2021, rescuenet-2023, hrud or floodnet") for sample in samples
        ]
    if "images" not in folders:
        return []
    samples = pairs(folders["images"], folders.get("masks") or folders.get("labels", folder / "masks"))
    if all(sample.is_xbd if labelled else sample.name.endswith("_disaster") for sample in samples):
        return [
            replace(sample, gsd=0.5, scheme="xbd", attributes={"event": sample.name.partition("_")[0]})
            for sample in samples
            if sample.name.endswith("_post_disaster")
        ]
    touching = files_in(folders["touching"]) if labelled and "touching" in folders else {}
    return [replace(sample, touching=touching.get(sample.name)) for sample in samples]


def _pairs(images: Path, labels: Path) -> list[Sample]:
    masks = files_in(labels, RASTER_SUFFIXES + VECTOR_SUFFIXES) if labels.is_dir() else {}
    samples = []
    for name, image in files_in(images).items():
        if name not in masks:
            raise InputError(f"{image}: has no mask of the same name in {labels}")
        samples.append(Sample(image, masks[name]))
    return samples
