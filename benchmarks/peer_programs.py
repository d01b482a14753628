"""The other tools as their users run them: `peer_programs.py TOOL RASTER MODEL OUTPUT WINDOW OVERLAP DEVICE`.

It runs in an environment of theirs. All but GeoDeep take TorchScript from raw pixel values to logits.
"""

import sys
from pathlib import Path

CLASSES = 5


def geodeep(raster, model, output, *_):
    import geodeep
    import geodeep.segmentation

    geodeep.segmentation.save_mask_to_raster(raster, geodeep.segment(raster, model), output)


def geoai(raster, model, output, window, overlap, device):
    import torch
    from geoai.inference import predict_geotiff

    steps = {"preprocess_fn": lambda pixels: pixels, "postprocess_fn": lambda scores: scores.argmax(0)}
    with torch.autocast(device, enabled=device == "cuda"):
        predict_geotiff(
            torch.jit.load(model, device),
            raster,
            output,
            window,
            overlap,
            16 if device == "cuda" else 4,
            num_classes=CLASSES,
            output_dtype="uint8",
            output_nodata=255,
            device=device,
            verbose=False,
            **steps,
        )


def geo_inference(raster, model, output, window, _overlap, device):
    from geo_inference.geo_inference import GeoInference

    folder = Path(output).parent
    tool = GeoInference(model, str(folder), device="gpu" if device == "cuda" else "cpu", num_classes=CLASSES)
    (folder / tool(raster, patch_size=window)).replace(output)


def monai(raster, model, output, window, overlap, device):
    import rasterio
    import torch
    from monai.inferers import sliding_window_inference

    network = torch.jit.load(model, device)
    with rasterio.open(raster) as source:
        pixels, profile = torch.from_numpy(source.read()[None]), source.profile | {"count": 1}
    with torch.no_grad(), torch.autocast(device, enabled=device == "cuda"):
        scores = sliding_window_inference(
            pixels.to(device).float(), window, 16 if device == "cuda" else 2, network, overlap / window
        )
    with rasterio.open(output, "w", **profile) as target:
        target.write(scores.argmax(1).byte().cpu().numpy())


if __name__ == "__main__":
    tool, raster, model, output, window, overlap, device = sys.argv[1:]
    globals()[tool](raster, model, output, int(window), int(overlap), device)
