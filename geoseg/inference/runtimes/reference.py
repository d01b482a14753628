"""Checking an engine against float32 on the CPU, since some hardware gives wrong scores and no error."""

import hashlib
import math
from contextlib import suppress

import numpy as np

from geoseg.arrays import Array
from geoseg.errors import GeosegError
from geoseg.inference.runtimes.cpu import CpuRuntime
from geoseg.inference.runtimes.interface import Runtime
from geoseg.models.cache import cache_folder, store
from geoseg.models.model import Model
from geoseg.version import __version__

_SIDE = 256
# Of the scores' spread over the window. The bundled models are off by 0.06 in int8, and noise by over 1.
_MOST_ERROR = 0.3
# What a model that sees nothing in the window may still be off by, for the size of its scores.
_ROUNDING = 0.05


def fault_of(runtime: Runtime, model: Model) -> str | None:
    """What is wrong with the runtime's scores for one window, if anything. A verdict on them is cached."""
    facts = __version__, model.digest, runtime.engine, runtime.hardware()
    path = cache_folder() / f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:32]}.verdict"
    with suppress(OSError):
        return path.read_text(encoding="utf-8") or None
    window = reference_window(model)
    expected = _scores(CpuRuntime(model, "float32"), window, model)
    try:
        found = _scores(runtime, window, model)
    except (RuntimeError, GeosegError) as error:
        # Not cached: another program may only be holding the GPU's memory.
        return f"fails ({str(error).strip().splitlines()[0]})"
    spread = math.sqrt(expected.var(axis=(1, 2)).mean()) + _ROUNDING * np.abs(expected).mean()
    with np.errstate(all="ignore"):
        is_close = np.sqrt(np.mean((found - expected) ** 2)) <= _MOST_ERROR * spread
    fault = "" if is_close else "gives wrong scores"
    with suppress(OSError):
        store(path, fault.encode())
    return fault or None


def _scores(runtime: Runtime, window: Array, model: Model) -> Array:
    runtime.prepare(window.shape[1:], 1, dates=len(window) // len(model.bands))
    (scores,) = (scores.copy() for scores in runtime.run([window]))
    return scores


def reference_window(model: Model) -> Array:
    """Roofs of many colours on grainy ground. Both dates, if the model takes two."""
    shape = model.window if model.fixed_window else (_SIDE, _SIDE)
    random, bands = np.random.default_rng(0), len(model.bands)
    window = random.normal(90, 6, (bands, *shape))
    for top in range(8, shape[0], 48):
        for left in range(8, shape[1], 48):
            colour = random.uniform(30, 110) + random.uniform(-15, 15, (bands, 1, 1))
            window[:, top + 4 : top + 28, left + 4 : left + 32] -= 50  # its shadow
            window[:, top : top + 24, left : left + 28] = 90 + colour
    pixels = window.clip(0, 255).astype(np.uint8)
    return np.concatenate([pixels, pixels]) if model.takes_before else pixels
