"""Speed, F1 and seams on a mosaic, for each window size and margin."""

import json
import shutil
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


def main() -> None:
    args = parser(__doc__).parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        truth = write_mosaic(args.tiles, folder / "mosaic.tif")
        model = shutil.copytree(load_model(args.model).weights.parent, folder / "model")
        description = json.loads((model / "model.json").read_text())
        for window in 384, 512, 768, 1024:
            for margin in 0, 8, 16, 32:
                (model / "model.json").write_text(
                    json.dumps(description | {"window": window, "margin": margin})
                )
                result = geoseg.predict(
                    folder / "mosaic.tif", folder, model=model, device="cpu", overwrite=True
                )
                seams = seam_ratio(
                    read(result.class_map)[0], Axis.plan(len(truth), window, 2 * margin, False)
                )
                f1 = f1_scores(confusion(truth, result.class_map))
                print(f"window {window}, margin {margin}: {result.seconds:.1f} s, seams {seams:.2f}, F1 {f1}")


if __name__ == "__main__":
    main()
