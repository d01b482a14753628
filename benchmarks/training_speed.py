"""Training on a CPU: the cost of a two-step run, and samples per second beside stock TorchGeo."""

import argparse
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import lightning
import rasterio.shutil
import torch
from torchgeo.datasets import RasterDataset, stack_samples
from torchgeo.samplers import RandomGeoSampler
from torchgeo.trainers import SemanticSegmentationTask

import geoseg
from benchmarks.accuracy import at_5_cm
from benchmarks.common import GEOSEG, tile_pairs, timed, verdict
from geoseg.data.datasets import SceneDataset
from geoseg.models.architectures.registry import build_network, new_architecture
from geoseg.training.fitting import precision_on

BATCH, CROP, GSD, WARM_UP, STEPS = 8, 224, 0.47, 4, 16
# The tiny one makes loading matter more, as a GPU would.
NETWORKS = {"tiny": ("swift", "test_resnet"), "swift": ("swift", "mobilenetv3_large_100")}


class Enough(Exception):
    pass


def rate(ticks: list[float]) -> float:
    return BATCH * (STEPS - WARM_UP) / (ticks[STEPS - 1] - ticks[WARM_UP - 1])


def stock(data: Path, network: str, workers: int) -> tuple[float, float]:
    """Samples per second, and the share of the time between steps, spent waiting for the loader."""
    ticks: list[float] = []
    waits: list[float] = []

    class Masks(RasterDataset):
        is_image = False

    class Clock(lightning.Callback):
        def on_train_batch_start(self, *_: Any) -> None:
            waits.append(time.perf_counter() - ticks[-1] if ticks else 0)

        def on_train_batch_end(self, *_: Any) -> None:
            ticks.append(time.perf_counter())

    def collate(samples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = stack_samples(samples)
        return {"image": batch["image"] / 255, "mask": batch["mask"]}

    dataset = RasterDataset(data / "images", res=GSD) & Masks(data / "masks", res=GSD)
    sampler = RandomGeoSampler(dataset, CROP, BATCH * STEPS)
    loader = torch.utils.data.DataLoader(
        dataset,
        BATCH,
        sampler=sampler,
        collate_fn=collate,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
    )
    task = SemanticSegmentationTask(model="fcn", task="multiclass", num_classes=5, ignore_index=255)
    task.model = build_network(new_architecture(*NETWORKS[network], {})).to(memory_format=torch.channels_last)
    options = {
        "accelerator": "cpu",
        "devices": 1,
        "precision": precision_on("cpu", "auto"),
        "barebones": True,
    }
    task.configure_optimizers = lambda: torch.optim.AdamW(task.parameters())
    lightning.Trainer(max_epochs=1, callbacks=[Clock()], **options).fit(task, loader)
    return rate(ticks), sum(waits[WARM_UP:]) / (ticks[-1] - ticks[WARM_UP - 1])


def ours(data: Path, network: str) -> tuple[float, float, float]:
    """Samples per second, the loader's share of a step, and the seconds before the first step."""
    ticks: list[float] = []
    loading: list[float] = []
    started, read = time.perf_counter(), SceneDataset.__getitem__

    def timed_read(dataset: SceneDataset, query: Any) -> dict[str, Any]:
        before = time.perf_counter()
        sample = read(dataset, query)
        loading.append(time.perf_counter() - before)
        return sample

    def clock(progress: geoseg.Progress) -> None:
        if progress.task.startswith("Training") and progress.done:
            ticks.append(time.perf_counter())
        if len(ticks) == STEPS:
            raise Enough

    arch, encoder = NETWORKS[network]
    # The stock trainer has no augmentation, no Dice and no averaged weights.
    plain = {
        "flips": False,
        "scale": (1, 1),
        "colour": 0,
        "dice": 0,
        "average": 0,
        "gap_weight": 0,
        "clip": 0,
    }
    settings = {"arch": arch, "encoder": encoder, "pretrained": False, "crop": CROP, "model_gsd": GSD} | plain
    with patch.object(SceneDataset, "__getitem__", timed_read), suppress(Enough):
        geoseg.train(
            data,
            data / "model",
            classes="xbd",
            batch_size=BATCH,
            device="cpu",
            settings=settings,
            progress=clock,
        )
    return rate(ticks), sum(loading) / len(loading) * rate(ticks), ticks[0] - started


def two_steps(data: Path) -> bool:
    with TemporaryDirectory() as scratch:
        command = [GEOSEG, "train", data, "-o", Path(scratch, "model"), "--steps", "2", "--init", "damage"]
        seconds = timed(*command, "--device", "cpu").cpu_seconds
    return verdict(f"two steps in 30 s of CPU time, whole process: {seconds:.1f} s", seconds <= 30)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, help="a data set with train/ and val/, in xBD's classes")
    arguments.add_argument("--two-steps", action="store_true", help="time only the two-step run")
    args = arguments.parse_args()
    verdicts = [two_steps(args.data)]
    if args.two_steps:
        sys.exit(not all(verdicts))
    pairs = [pair for pair in tile_pairs(args.data / "val") if pair[0].match("*michael*_post.tif")]
    with TemporaryDirectory() as scratch:
        for name, count in ("satellite", len(pairs)), ("drone", 4):
            data = Path(scratch, name)
            for kind in "images", "masks":
                (data / kind).mkdir(parents=True)
            for image, mask in pairs[:count]:
                shutil.copy(mask, data / "masks")
                copy = shutil.copy(image, data / "images")
                if name == "drone":
                    fine = at_5_cm(image, data / "fine.tif")
                    rasterio.shutil.copy(fine, copy, tiled=True, compress="jpeg", photometric="ycbcr")
            for network in NETWORKS:
                speed, share, waited = ours(data, network)
                (alone, waiting), (with_workers, _) = (stock(data, network, workers) for workers in (0, 2))
                ratio = speed / max(alone, with_workers)
                print(
                    f"{name}, {network}: {speed:.1f} per second after {waited:.1f} s, {ratio:.2f}x. Stock: "
                    f"{alone:.1f} with {waiting:.0%} of the time loading, {with_workers:.1f} with two workers"
                )
                if waiting > 0.5:
                    verdicts.append(verdict(f"2x where loading is the limit: {ratio:.2f}x", ratio >= 2))
                verdicts.append(verdict(f"loader under 10% of a step: {share:.1%}", share < 0.1))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
