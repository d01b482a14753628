"""The bundled networks alone, in float32, as `predict` runs them on a CPU."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.common import verdict
from geoseg import defaults
from geoseg.inference.cpu_runtime import CpuRuntime
from geoseg.models.loading import bundled_names, load_model


def megapixels_per_second(name: str) -> float:
    model = load_model(name)
    runtime, window = (
        CpuRuntime(model),
        np.random.default_rng(0).integers(0, 256, (3, *model.window), np.uint8),
    )
    count = round(30e6 / window[0].size)
    with ThreadPoolExecutor(runtime.prepare(model.window, count)) as pool:
        for windows in 4, count:  # the first round warms up
            started = time.perf_counter()
            list(pool.map(lambda _: len(list(runtime.run([window]))), range(windows)))
    return count * window[0].size / 1e6 / (time.perf_counter() - started)


if __name__ == "__main__":
    speeds = {name: round(megapixels_per_second(name), 1) for name in bundled_names()}
    ratio = speeds[defaults.MODEL] / speeds["damage-baseline"]
    sys.exit(
        not verdict(f"1.5x the baseline's throughput: {ratio:.2f}x, from Mpx/s of {speeds}", ratio >= 1.5)
    )
