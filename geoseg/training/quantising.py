"""Calibrating a model's graph for 8-bit integers, and checking that it loses next to nothing."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save

from geoseg.arrays import Array
from geoseg.data.scenes import Scene
from geoseg.errors import GeosegError
from geoseg.evaluation.confusion import Confusion
from geoseg.inference.runtimes.compiling import read_graph
from geoseg.inference.runtimes.cpu import CpuRuntime
from geoseg.inference.runtimes.int8 import measure_ranges
from geoseg.models.architectures.layers import normalise
from geoseg.models.folder import INT8_FILE, read_folder
from geoseg.models.model import Model
from geoseg.training.corpus import Corpus
from geoseg.training.validation import labelled_patches

logger = logging.getLogger(__name__)

MAX_MEAN_LOSS, MAX_CLASS_LOSS = 0.005, 0.02
# Guards the models whose F1 is too low, or whose labels are too few, to show a loss.
MIN_AGREEMENT = 0.98
_CALIBRATION_WINDOWS, _CHECKED_WINDOWS = 64, 200


def add_int8(folder: Path, corpus: Corpus) -> None:
    """Write the ranges into a model folder, unless they fail on the validation ground."""
    model, path = read_folder(folder), folder / INT8_FILE
    pixels = (
        torch.from_numpy(planes[None, :-2]) / 255
        for planes in _windows(model, corpus.train, _CALIBRATION_WINDOWS)
    )
    batches = (normalise(batch, model).contiguous().numpy() for batch in pixels)
    try:
        path.write_bytes(save(measure_ranges(read_graph(model, model.window), batches)))
        fault = _fault(replace(model, int8=path), corpus.validation)
    # An unusual encoder must not cost a finished run its model.
    except (GeosegError, RuntimeError) as error:
        fault = f"it does not run ({str(error).strip().splitlines()[-1]})"
    if fault:
        logger.info("int8 is left out, as %s. CPUs will run the model in floating point.", fault)
        path.unlink(missing_ok=True)


def _windows(model: Model, scenes: Sequence[Scene], most: int) -> Iterator[Array]:
    """Whole windows, drawn evenly from all the scenes."""
    return (
        planes
        for _, planes in islice(labelled_patches(replace(model, fixed_window=True), scenes, None), most)
    )


def _fault(model: Model, scenes: Sequence[Scene]) -> str | None:
    classes, runtimes = len(model.scheme.classes), [CpuRuntime(model, "float32"), CpuRuntime(model)]
    for runtime in runtimes:
        runtime.prepare(model.window, 1)
    counts, agreements = [Confusion.empty(classes)] * 2, []
    for planes in _windows(model, scenes, _CHECKED_WINDOWS):
        maps = [runtime.argmax(scores)[0] for runtime in runtimes for scores in runtime.run([planes[:-2]])]
        counts = [
            total + Confusion.of(planes[-2], found, classes)
            for total, found in zip(counts, maps, strict=True)
        ]
        agreements.append(np.mean((maps[0] == maps[1])[planes[-2] < classes]))
    scores = {
        name: [total.f1([channel]) or 0 for total in counts]
        for channel, name in enumerate(model.scheme.names)
    }
    losses = {name: exact - rounded for name, (exact, rounded) in scores.items()}
    logger.debug("F1 in float32 and int8: %s", scores)
    worst = max(losses, key=losses.__getitem__)
    if losses[worst] > MAX_CLASS_LOSS:
        return f"it lowers the F1 of {worst} by {losses[worst]:.3f}"
    if (mean := np.mean(list(losses.values()))) > MAX_MEAN_LOSS:
        return f"it lowers the mean F1 by {mean:.3f}"
    return (
        None
        if np.mean(agreements) >= MIN_AGREEMENT
        else f"it changes {1 - np.mean(agreements):.1%} of the pixels"
    )
