"""Fine-tune on three tiles of an event that the model has never seen, and score its other tiles."""

import argparse
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas

import geoseg
from benchmarks.common import f1_over

# From ImageNet weights, since the bundled models have seen every event.
BASE = {"classes": "xbd", "model_gsd": 0.47, "steps": 1500, "crop": 224, "validations": 2, "holdout": 0.03}
BOTH = ["no-damage", "destroyed"]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, help="a folder with train/, tiles.csv and buildings.gpkg")
    arguments.add_argument("base", type=Path, help="the model without the event; trained if it is not there")
    arguments.add_argument("--event", default="santa-rosa-wildfire")
    args = arguments.parse_args()
    buildings = geopandas.read_file(args.data / "buildings.gpkg")
    buildings = buildings[buildings.tile.str.startswith(args.event)]
    tiles = buildings[buildings.split == "train"].groupby("tile").damage
    # As an analyst would choose: small jobs that show both standing and destroyed buildings.
    chosen = [
        name
        for name, grades in tiles
        if len(grades) <= 40 and grades.value_counts().reindex(BOTH).ge(2).all()
    ][:3]
    others = [
        path for path in sorted(args.data.glob(f"*/images/{args.event}*_post.tif")) if path.stem not in chosen
    ]
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if not args.base.exists():
            shutil.copytree(
                args.data / "train", folder / "rest", ignore=shutil.ignore_patterns(f"{args.event}*")
            )
            shutil.copy(args.data / "tiles.csv", folder / "rest")
            geoseg.train(folder / "rest", args.base, settings=BASE)
        for kind in "images", "labels":
            (folder / "new" / kind).mkdir(parents=True)
        for name in chosen:
            shutil.copy(args.data / f"train/images/{name}.tif", folder / "new/images")
            buildings[buildings.tile == name].to_file(folder / f"new/labels/{name}.gpkg")
        result = geoseg.train(folder / "new", folder / "tuned", recipe="finetune", init=args.base)
        print(f"{buildings.tile.isin(chosen).sum()} buildings on {chosen}: {result}")
        for name, model in ("before", args.base), ("after", folder / "tuned"):
            print(f"{name}, F1 on {len(others)} other tiles: {f1_over(others, model, folder / name)}")


if __name__ == "__main__":
    main()
