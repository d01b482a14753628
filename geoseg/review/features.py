"""What each building looks like, as a few hundred numbers from the encoder of a model's own graph.

The encoder sees a small chip around each building, so the cost does not depend on the ground between them.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import shapely

from geoseg.arrays import Array, Box
from geoseg.errors import InputError
from geoseg.inference.runtimes.compiling import core, read_graph, suits_bfloat16
from geoseg.inference.runtimes.quiet_openvino import ops, ov
from geoseg.models.model import Model
from geoseg.rasters.grid import Grid
from geoseg.rasters.imagery import ImageryReader
from geoseg.rasters.resample import fill_missing, read_resampled
from geoseg.threads import in_order
from geoseg.zones.membership import centres_of

_CHIP = 96
_STRIDES = (4, 8, 16)
_MASK = _CHIP // _STRIDES[0]
_KEPT_PER_MAP = 48
_BATCH = 8
_READ_SIDE = 512
_READERS = 2


class _Chip(NamedTuple):
    """`pixels` has an entry for each date, which is None where that date has no data."""

    building: int
    pixels: list[Array | None]
    mask: Array


class Encoder:
    def __init__(self, model: Model) -> None:
        floats = "bf16" if suits_bfloat16(model) else "f32"
        settings = {"INFERENCE_PRECISION_HINT": floats, "ENABLE_CPU_PINNING": False}
        try:
            network = core().compile_model(_encoder_graph(model), "CPU", settings)
        except RuntimeError as error:
            raise InputError(f"the model '{model.name}' cannot run on chips of {_CHIP} px") from error
        self.model = model
        self._request = network.create_infer_request()
        self._mean, self._std = (
            255 * np.array(values, np.float32)[:, None, None] for values in (model.mean, model.std)
        )
        # Random directions keep distances, and need no pass over the data.
        random = np.random.default_rng(0)
        channels = [output.shape[1] for output in network.outputs]
        self._directions = [
            np.linalg.qr(random.normal(size=(count, min(count, _KEPT_PER_MAP))))[0] for count in channels
        ]

    def describe(
        self, outlines: Array, dates: Sequence[ImageryReader], grid: Grid
    ) -> Iterator[tuple[list[int], Array]]:
        """Batches of indexes into `outlines`, which are in the pixels of `grid`, and their features.

        `dates` are the after image and any before image, which adds what has changed. Buildings that the
        after image does not show are left out.
        """
        reads = (partial(_read_chips, group, outlines, dates, grid) for group in _neighbours(outlines))
        chips = chain.from_iterable(in_order(reads, _READERS))
        while batch := list(islice(chips, _BATCH)):
            after, *earlier = (self._features(batch, date) for date in range(len(dates)))
            changes = [np.nan_to_num(after - before) for before in earlier]
            yield [chip.building for chip in batch], np.hstack([after, *changes])

    def _features(self, chips: Sequence[_Chip], date: int) -> Array:
        """Each map's mean over the building and over the whole chip. NaN where the date has no data."""
        inputs = self._request.get_input_tensor().data
        for number, chip in enumerate(chips):
            pixels = chip.pixels[date]
            inputs[number] = 0 if pixels is None else (pixels - self._mean) / self._std
        masks = np.stack([chip.mask for chip in chips])
        outputs = self._request.infer(share_outputs=True).to_tuple()
        parts = []
        for maps, directions in zip(outputs, self._directions, strict=True):
            means = maps[: len(chips)].reshape(len(chips), len(directions), -1) @ _weights(
                masks, maps.shape[2]
            )
            # The root keeps a few large activations from drowning the rest.
            roots = np.sign(means) * np.sqrt(np.abs(means))
            parts.append((roots.swapaxes(1, 2) @ directions).reshape(len(chips), -1))
        is_missing = np.array([[chip.pixels[date] is None] for chip in chips])
        return np.where(is_missing, np.nan, np.hstack(parts))


def _encoder_graph(model: Model) -> Any:
    """The pixels, and what the last convolution at each stride takes, on the way down to the coarsest."""
    graph = read_graph(model, model.window)
    (pixels,) = graph.get_parameters()
    inputs = [
        node.input_value(0)
        for node in graph.get_ordered_ops()
        if node.get_type_name() in ("Convolution", "GroupConvolution")
    ]
    # A map of one pixel is a channel's attention, not a picture.
    maps = [each for each in inputs if each.partial_shape.is_static and each.shape[-1] > 1]
    strides = [round(model.window[1] / each.shape[-1]) for each in maps]
    way_down = len(strides) - int(np.argmax(strides[::-1] or [0]))
    last = dict(zip(strides[:way_down], maps, strict=False))
    cell = [_STRIDES[0]] * 2
    colours = ops.avg_pool(pixels, cell, [0, 0], [0, 0], cell, exclude_pad=True).output(0)
    outputs = [colours, *(last[stride] for stride in _STRIDES if stride in last)]
    encoder = ov.Model([ops.result(output) for output in outputs], [pixels])
    encoder.reshape([_BATCH, len(model.bands), _CHIP, _CHIP])
    return encoder


def _weights(masks: Array, side: int) -> Array:
    """For maps of `side` cells, each cell's weight in the building's mean and in the chip's."""
    merge = np.eye(side, dtype=np.float32)[np.arange(_MASK) * side // _MASK]
    inside = (merge.T @ masks @ merge).reshape(len(masks), -1)
    weights = np.stack([inside, np.ones_like(inside)], axis=2)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _neighbours(outlines: Array) -> list[Array]:
    """Groups of buildings that one read covers, row by row."""
    centres = centres_of(outlines)
    placed = np.flatnonzero(np.isfinite(centres).all(axis=1))
    squares = centres[placed] // _READ_SIDE
    order = np.lexsort(squares.T)
    starts = np.flatnonzero(np.diff(squares[order], axis=0).any(axis=1)) + 1
    return np.split(placed[order], starts) if placed.size else []


def _read_chips(buildings: Array, outlines: Array, dates: Sequence[ImageryReader], grid: Grid) -> list[_Chip]:
    corners = centres_of(outlines[buildings]).round().astype(int) - _CHIP // 2
    boxes = [Box(top, left, top + _CHIP, left + _CHIP) for left, top in corners.tolist()]
    (left, top), (right, bottom) = corners.min(axis=0).tolist(), (corners.max(axis=0) + _CHIP).tolist()
    cuts = [_cut(reader, grid, Box(top, left, bottom, right), boxes) for reader in dates]
    return [
        _Chip(building, pixels, _mask(outlines[building], box))
        for building, box, *pixels in zip(buildings.tolist(), boxes, *cuts, strict=True)
        if pixels[0] is not None
    ]


def _cut(reader: ImageryReader, grid: Grid, area: Box, boxes: Sequence[Box]) -> list[Array | None]:
    """The pixels of the `boxes`, which lie in `area` and may reach beyond the imagery."""
    pixels, valid = np.zeros((reader.imagery.channels, *area.shape), np.uint8), np.zeros(area.shape, bool)
    if inside := area.overlap(grid.box):
        pixels[inside.within(area)], coverage = read_resampled(reader, grid, inside)
        valid[inside.within(area)] = True if coverage is None else coverage > 0
    parts = [box.within(area) for box in boxes]
    return [fill_missing(pixels[part], valid[part]) if valid[part].any() else None for part in parts]


def _mask(outline: shapely.Geometry, box: Box) -> Array:
    """Which cells of the chip the building covers. One that covers none has the middle cell."""
    steps = (np.arange(_MASK) + 0.5) * _STRIDES[0]
    mask = shapely.contains_xy(outline, box.left + steps, box.top + steps[:, None]).astype(np.float32)
    mask[_MASK // 2, _MASK // 2] += 1e-3
    return np.asarray(mask)
