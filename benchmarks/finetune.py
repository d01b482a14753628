"""Fine-tune on a few labels of an event that the model has never seen, and score its other tiles."""

import argparse
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas

import geoseg
from benchmarks.common import f1_over
from geoseg.vectors.geopackage import open_geopackage

BOTH = ["no-damage", "destroyed"]
REVIEWS = 30


def whole_tiles(
    images: list[Path], buildings: geopandas.GeoDataFrame, folder: Path, base: Path
) -> tuple[list[Path], geoseg.Training | None]:
    """As an analyst would choose: the three smallest jobs that show both standing and destroyed buildings."""
    grades = {image: buildings.damage[buildings.tile == image.stem] for image in images}
    mixed = [image for image in images if grades[image].value_counts().reindex(BOTH).ge(2).all()]
    chosen = sorted(mixed, key=lambda image: len(grades[image]))[:3]
    for kind in "images", "labels":
        (folder / kind).mkdir(parents=True)
    for image in chosen:
        shutil.copy(image, folder / "images")
        buildings[buildings.tile == image.stem].to_file(folder / f"labels/{image.stem}.gpkg")
    return chosen, geoseg.train(folder, folder / "tuned", recipe="finetune", init=base)


def least_sure(
    images: list[Path], buildings: geopandas.GeoDataFrame, folder: Path, base: Path
) -> tuple[list[Path], geoseg.Training | None]:
    """A biased sample: the model's least sure buildings on the most damaged tile, reviewed in its record."""
    damaged = buildings.tile[buildings.damage != "no-damage"].value_counts()
    image = max(images, key=lambda image: damaged.get(image.stem, 0))
    truth = buildings[buildings.tile == image.stem]
    result = geoseg.predict(
        image, folder, model=base, footprints=truth[["geometry"]].assign(true=truth.damage)
    )
    rows = result.read_buildings()
    reviews = rows[rows.true.isin(result.counts)].nsmallest(REVIEWS, "confidence")
    with open_geopackage(result.buildings, editing=True) as record:
        columns = {"damage": reviews.true.tolist(), "reviewed": [True] * len(reviews)}
        record.update("buildings", (reviews.index + 1).tolist(), columns)
    return [image], geoseg.train(
        image, folder / "tuned", labels=result.buildings, recipe="finetune", init=base
    )


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, help="a folder with train/, val/ and buildings.gpkg")
    arguments.add_argument("base", type=Path, help="a model that was trained without the event")
    arguments.add_argument("--event", default="hurricane-michael")
    args = arguments.parse_args()
    buildings = geopandas.read_file(args.data / "buildings.gpkg")
    images, others = (
        sorted(args.data.glob(f"{split}/images/{args.event}*_post.tif")) for split in ("train", "val")
    )
    with TemporaryDirectory() as scratch:
        print(f"before, F1 on {len(others)} other tiles: {f1_over(others, args.base, Path(scratch))}")
        for labelling in whole_tiles, least_sure:
            folder = Path(scratch, labelling.__name__)
            chosen, result = labelling(images, buildings, folder, args.base)
            print(f"{labelling.__name__} of {[image.stem for image in chosen]}: {result}")
            print(f"    after: {f1_over(others, folder / 'tuned', folder / 'maps')}")


if __name__ == "__main__":
    main()
