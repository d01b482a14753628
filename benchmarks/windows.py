"""Speed, F1 and seams on a mosaic, for each window size and margin."""

import json
import shutil
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import geoseg
from benchmarks.common import confusion, f1_scores, parser, read, write_mosaic
from geoseg.inference.plan import Axis
from geoseg.models.loading import load_model


def seam_ratio(classes: np.ndarray, axis: Axis) -> float:
    """How often classes change where a ramp starts, is half-way or ends, against everywhere."""
    changes = (classes[1:] != classes[:-1]).mean(axis=1) + (classes[:, 1:] != classes[:, :-1]).mean(axis=0)
    borders = np.add.outer(axis.cuts[1:-1], [0, axis.ramp // 2, axis.ramp]) - 1
    return float(changes[borders].mean() / changes.mean())


def with_windows(model: str, folder: Path, window: int, margin: int) -> Path:
    shutil.copytree(load_model(model).weights.parent, folder, dirs_exist_ok=True)
    description = json.loads((folder / "model.json").read_text()) | {"window": window, "margin": margin}
    (folder / "model.json").write_text(json.dumps(description))
    return folder


def main() -> None:
    args = parser(__doc__).parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        mosaic = folder / "mosaic.tif"
        truth = write_mosaic(args.tiles, mosaic)
        for window, margin in product((544, 800, 1056), (0, 16)):
            model = with_windows(args.model, folder / "model", window, margin)
            result = geoseg.predict(
                mosaic, folder, model=model, device="cpu", precision="float32", overwrite=True
            )
            axis = Axis.plan(len(truth), window, 2 * margin, False, load_model(model).stride)
            seams = seam_ratio(read(result.class_map)[0], axis)
            f1 = f1_scores(confusion(truth, result.class_map))
            print(f"window {window}, margin {margin}: {result.seconds:.1f} s, seams {seams:.2f}, F1 {f1}")


if __name__ == "__main__":
    main()
