"""What the benchmarks share: the real tiles, scoring, and timing a whole process."""

import argparse
import itertools
import os
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import rasterio
from affine import Affine

import geoseg
from geoseg import defaults
from geoseg.evaluation.confusion import Confusion
from geoseg.schemes import load_scheme

GEOSEG = str(Path(sysconfig.get_path("scripts")) / "geoseg")
XBD = load_scheme("xbd")
_SHIFT = 333


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("tiles", type=Path, help="a folder of images/*.tif and masks/* with xBD's classes")
    arguments.add_argument("--model", default=defaults.MODEL)
    return arguments


def mask_of(image: Path) -> Path:
    return next(image.parent.with_name("masks").glob(f"{image.stem}.*"))


def tile_pairs(folder: Path) -> list[tuple[Path, Path]]:
    return [(image, mask_of(image)) for image in sorted((folder / "images").glob("*.tif"))]


def read(path: Path) -> np.ndarray:
    with rasterio.open(path) as dataset:
        return dataset.read()


def write(path: Path, pixels: np.ndarray, crs: object, transform: Affine, **more: object) -> Path:
    count, height, width = pixels.shape
    layout = {"tiled": True, "compress": "deflate", "zlevel": 1, "num_threads": "all_cpus"}
    with rasterio.open(
        path, "w", "GTiff", width, height, count, crs, transform, pixels.dtype, **layout, **more
    ) as dataset:
        dataset.write(pixels)
    return path


def write_mosaic(folder: Path, path: Path, tiles_per_side: int = 6) -> np.ndarray:
    """Lay the tiles side by side at 0.47 m, repeating them as needed. Returns the mosaic's truth."""
    pairs = list(itertools.islice(itertools.cycle(tile_pairs(folder)), tiles_per_side**2))
    rows = [pairs[start : start + tiles_per_side] for start in range(0, len(pairs), tiles_per_side)]
    pixels, truth = (np.block([[read(pair[kind]) for pair in row] for row in rows]) for kind in (0, 1))
    # Otherwise windows laid out without overlap would each see exactly one tile, as in no real scene.
    pixels, truth = (np.roll(values, (_SHIFT, _SHIFT), axis=(1, 2)) for values in (pixels, truth))
    write(path, pixels, "EPSG:32616", Affine(0.47, 0, 600_000, 0, -0.47, 3_340_000))
    return truth[0]


def confusion(truth: np.ndarray, class_map: Path) -> Confusion:
    return Confusion.of(truth, read(class_map)[0], len(XBD.classes))


def f1_scores(counts: Confusion) -> dict[str, float]:
    groups = {"building": XBD.grade_channels} | {
        XBD.names[channel]: [channel] for channel in XBD.grade_channels
    }
    return {name: round(counts.f1(channels) or 0, 4) for name, channels in groups.items()}


def f1_over(images: Sequence[Path], model: str | Path, output: Path) -> dict[str, float]:
    """Predict into `output`, and pool the counts against each image's mask."""
    counts = Confusion.empty(len(XBD.classes))
    for image, result in zip(images, geoseg.predict(list(images), output, model=model), strict=True):
        counts += confusion(read(mask_of(image))[0], result.class_map)
    return f1_scores(counts)


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: int
    cpu_seconds: float


def timed(*command: object) -> Run:
    """Wall time, peak resident memory and CPU time of one process."""
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    started, peak, earlier = time.perf_counter(), 0, _children_cpu_seconds()
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=environment)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"failed: {command}")
    return Run(time.perf_counter() - started, peak // 2**20, _children_cpu_seconds() - earlier)


def _children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def verdict(what: str, met: bool) -> bool:
    print(f"{'met   ' if met else 'MISSED'} {what}")
    return met
