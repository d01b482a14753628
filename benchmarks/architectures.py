"""Train every architecture on an equal budget, then print their IoU, size and speed as a table."""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import geoseg
from benchmarks.common import XBD, write_mosaic
from geoseg.models.architectures.registry import load_network
from geoseg.models.loading import load_model

# The last weights are kept, so the validation tiles choose nothing.
BUDGET = {"steps": 800, "batch_size": 8, "crop": 224, "model_gsd": 0.47, "validations": 2, "keep": "last"}
ROWS = {
    "rednet": {"arch": "rednet", "encoder": "resnet18"},
    "rednet-no-attention": {"arch": "rednet", "encoder": "resnet18", "arch_options": {"attention": False}},
    "unet": {"arch": "unet", "encoder": "resnet18"},
    "deeplabv3plus": {"arch": "deeplabv3plus", "encoder": "resnet18"},
    "pspnet": {"arch": "pspnet", "encoder": "resnet18"},
    "enet": {"arch": "enet"},
    "swift": {"arch": "swift"},
}


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, help="a folder with train/ and val/, in xBD's classes")
    arguments.add_argument(
        "models", type=Path, help="where the models go; finished ones are not trained again"
    )
    args = arguments.parse_args()
    for name, settings in ROWS.items():
        if not (args.models / name).exists():
            geoseg.train(args.data, args.models / name, classes="xbd", settings=BUDGET | settings)
    print("| Network |", " | ".join(XBD.names), "| mIoU | Parameters | Mpx/s |")
    with TemporaryDirectory() as scratch:
        mosaic = Path(scratch, "mosaic.tif")
        megapixels = write_mosaic(args.data / "val", mosaic, tiles_per_side=3).size / 1e6
        for name in ROWS:
            folder = args.models / name
            scores = json.loads((folder / "model.json").read_text())["card"]["scores"]
            figures = [f"{scores[key]:.2f}" for key in [*(f"IoU {name}" for name in XBD.names), "mIoU"]]
            size = sum(weights.numel() for weights in load_network(load_model(folder)).parameters())
            seconds = geoseg.predict(
                mosaic, scratch, model=folder, device="cpu", precision="float32", overwrite=True
            ).seconds
            print(f"| {name} |", " | ".join(figures), f"| {size / 1e6:.2f} M | {megapixels / seconds:.1f} |")


if __name__ == "__main__":
    main()
