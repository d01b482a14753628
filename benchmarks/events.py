"""Each event's labelled tiles as one scene, with the labels' outlines as its footprints."""

import csv
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import geopandas
import numpy as np
import shapely
from affine import Affine
from PIL import Image
from rasterio import features

from benchmarks.common import XBD, mask_of, write

_GSD, _SIDE, _CRS = 0.47, 1120, "EPSG:32616"
_SMALLEST_M2 = 10


@dataclass(frozen=True)
class Event:
    """`footprints` has each building's grade, as an index, in the field `truth`."""

    name: str
    after: Path
    before: Path
    footprints: Path


def write_events(data: Path, folder: Path) -> list[Event]:
    """From the folders of images/ and masks/ under `data`. Scenes that are in `folder` are kept."""
    tiles = defaultdict(list)
    for part in "damage/train", "damage/val", "more", "unseen":
        for mask in sorted((data / part / "masks").glob("*_post.*")):
            tiles[mask.stem.split("_")[0]] += (data / part / "images").glob(f"{mask.stem}.*")
    with (data / "damage" / "tiles.csv").open(encoding="utf-8") as file:
        scales = {row["name"]: float(row["gsd_m"]) for row in csv.DictReader(file)}
    events = []
    for name, images in sorted(tiles.items()):
        event = Event(name, *(folder / f"{name}{end}" for end in (".tif", "_before.tif", "_footprints.gpkg")))
        if not event.footprints.exists():
            _write(event, images, scales)
        events.append(event)
    return events


def _write(event: Event, images: list[Path], scales: dict[str, float]) -> None:
    columns = math.ceil(math.sqrt(len(images)))
    shape = math.ceil(len(images) / columns) * _SIDE, columns * _SIDE
    after, before = np.zeros((2, 3, *shape), np.uint8)
    transform = Affine(_GSD, 0, 600_000, 0, -_GSD, 3_340_000)
    outlines, grades = [], []
    for number, image in enumerate(images):
        top, left = number // columns * _SIDE, number % columns * _SIDE
        mask = np.asarray(Image.open(mask_of(image)))
        side = round(len(mask) * scales.get(image.stem, _GSD) / _GSD)
        for scene, path in (after, image), (before, _before_of(image)):
            if path:
                pixels = Image.open(path).convert("RGB").resize((side, side), Image.Resampling.BICUBIC)
                # Zero is the scene's nodata.
                scene[:, top : top + side, left : left + side] = np.asarray(pixels).transpose(2, 0, 1).clip(1)
        placed = transform * Affine.translation(left, top) * Affine.scale(side / len(mask))
        is_building = np.isin(mask, [grade.id for grade in XBD.grades])
        for outline, value in features.shapes(mask, is_building, transform=placed):
            outlines.append(shapely.geometry.shape(outline))
            grades.append(int(value) - 1)
    write(event.after, after, _CRS, transform, nodata=0)
    write(event.before, before, _CRS, transform, nodata=0)
    frame = geopandas.GeoDataFrame({"truth": grades}, geometry=outlines, crs=_CRS)
    frame[frame.area >= _SMALLEST_M2].to_file(event.footprints)


def _before_of(image: Path) -> Path | None:
    stem = image.stem.removesuffix("_post")
    beside = image.parent.glob(f"{stem}_pre.*")
    return next(beside, None) or next(image.parent.with_name("before").glob(f"{stem}_*"), None)
