"""Calibrating a model's graph for 8-bit integers, and checking that it loses next to nothing."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save

from geoseg.arrays import Array
from geoseg.data.patches import Patch
from geoseg.data.scenes import Scene
from geoseg.errors import GeosegError
from geoseg.evaluation.confusion import Confusion
from geoseg.inference.runtimes.compiling import read_graph
from geoseg.inference.runtimes.cpu import CpuRuntime
from geoseg.inference.runtimes.int8 import measure_ranges
from geoseg.inference.runtimes.reference import reference_window
from geoseg.models.architectures.layers import normalise
from geoseg.models.folder import INT8_FILE, read_folder
from geoseg.models.model import Model
from geoseg.schemes import NODATA
from geoseg.training.corpus import Corpus, Show
from geoseg.training.validation import reported, windows

logger = logging.getLogger(__name__)

MAX_MEAN_LOSS, MAX_CLASS_LOSS = 0.005, 0.02
# Guards the models whose F1 is too low, or whose labels are too few, to show a loss.
MIN_AGREEMENT = 0.98
_CALIBRATION_WINDOWS, _CHECKED_WINDOWS = 64, 200


def add_int8(
    folder: Path, corpus: Corpus, show: Show, pixels: float = math.inf, ranges: Path | None = None
) -> None:
    """Write the ranges into a model folder, unless they fail on the validation ground.

    Measuring and checking each take at most so many `pixels`. Given `ranges` have passed on more ground
    than that, so a rare class's F1, which is mostly chance on a few windows, is not held against them.
    """
    model, path = read_folder(folder), folder / INT8_FILE

    def sample(scenes: Sequence[Scene], most: int, stage: str) -> Iterator[Patch]:
        """Whole windows, drawn evenly from all the scenes."""
        most = math.ceil(min(most, pixels / math.prod(model.window)))
        patches = (
            patch for _, patch in windows(replace(model, fixed_window=True), scenes) if patch.is_labelled
        )
        return reported(patches, most, partial(show, stage))

    try:
        seen = sample(corpus.train, _CALIBRATION_WINDOWS, "Measuring for int8")
        path.write_bytes(ranges.read_bytes() if ranges else save(_ranges(model, seen)))
        checked = sample(corpus.validation, _CHECKED_WINDOWS // model.dates, "Checking int8")
        fault = _fault(replace(model, int8=path), checked, by_f1=ranges is None)
    # An unusual encoder must not cost a finished run its model.
    except (GeosegError, RuntimeError) as error:
        fault = f"it does not run ({str(error).strip().splitlines()[-1]})"
    if fault:
        logger.info("int8 is left out, as %s. CPUs will run the model in floating point.", fault)
        path.unlink(missing_ok=True)


def _ranges(model: Model, patches: Iterable[Patch]) -> dict[str, Array]:
    # The ranges of a few tiles are too narrow for other imagery, such as the window that checks each engine.
    reference = np.split(reference_window(replace(model, fixed_window=True)), model.dates)
    batches = (
        tuple(normalise(torch.from_numpy(image[None]) / 255, model).contiguous().numpy() for image in dates)
        for dates in chain((_dates(model, patch) for patch in patches), [reference])
    )
    return measure_ranges(read_graph(model, model.window, model.dates), batches)


def _dates(model: Model, patch: Patch) -> list[Array]:
    """The graph's inputs. Where there is no before image, the after image stands in."""
    return [patch.image, patch.image if patch.before is None else patch.before][: model.dates]


def _fault(model: Model, patches: Iterable[Patch], by_f1: bool) -> str | None:
    classes = len(model.scheme.classes)
    exact, rounded = CpuRuntime(model, "float32"), CpuRuntime(model, "int8")
    for runtime in exact, rounded:
        runtime.prepare(model.window, 1, model.dates)

    def maps(runtime: CpuRuntime, patch: Patch) -> Array:
        """A class for each cell, from each head."""
        (found,) = (
            scores.reshape(-1, classes, *scores.shape[1:]).argmax(axis=1)
            for scores in runtime.run([np.concatenate(_dates(model, patch))])
        )
        return np.asarray(found)

    # The heads are pooled, since one file of ranges serves both.
    in_float = in_int8 = between = Confusion.empty(classes)
    for patch in patches:
        truth = patch.mask[:: model.stride, :: model.stride]
        for float_map, int8_map in zip(maps(exact, patch), maps(rounded, patch), strict=True):
            in_float += Confusion.of(truth, float_map, classes)
            in_int8 += Confusion.of(truth, int8_map, classes)
            between += Confusion.of(np.where(truth < classes, float_map, NODATA), int8_map, classes)
    losses = {
        name: (in_float.f1([channel]) or 0) - (in_int8.f1([channel]) or 0)
        for channel, name in enumerate(model.scheme.names)
    }
    logger.debug("F1 lost in int8: %s", losses)
    worst = max(losses, key=losses.__getitem__)
    if by_f1 and losses[worst] > MAX_CLASS_LOSS:
        return f"it lowers the F1 of {worst} by {losses[worst]:.3f}"
    if by_f1 and (mean := np.mean(list(losses.values()))) > MAX_MEAN_LOSS:
        return f"it lowers the mean F1 by {mean:.3f}"
    agreement = between.counts.trace() / between.counts.sum()
    return None if agreement >= MIN_AGREEMENT else f"it changes {1 - agreement:.1%} of the pixels"
