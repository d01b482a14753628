"""Reading windows and scoring them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from geoseg.arrays import Array, Box
from geoseg.inference.comparing import DatedScores, compared_scores, roof_scores
from geoseg.inference.job import Job
from geoseg.inference.plan import Index
from geoseg.inference.runtimes.interface import Runtime
from geoseg.rasters.imagery import ImageryReader
from geoseg.rasters.resample import fill_missing, read_resampled


class Patch(NamedTuple):
    """One window's weighted scores for the cells of `box`, and its `marks` for the pixels.

    A pixel keeps its windows' highest marks. These are `valid` (where it has data), and `ground`,
    `compared` and `roofs` as a `BlockView` takes them.
    """

    window: Index
    box: Box
    scores: Array
    marks: dict[str, Array]

    def cut(self, box: Box, stride: int) -> Patch:
        """A copy of the part in `box`, which lets the rest be freed."""
        marks = {name: plane[box.within(self.box)].copy() for name, plane in self.marks.items()}
        return Patch(self.window, box, self.scores[box.within(self.box, stride)].copy(), marks)


class _View(NamedTuple):
    """One date's picture of a window, with no holes, and where it really has data."""

    pixels: Array
    valid: Array


@dataclass(frozen=True)
class WindowScorer:
    job: Job
    runtime: Runtime
    reader: ImageryReader
    before_reader: ImageryReader | None = None

    def score(self, windows: Sequence[Index]) -> list[Patch]:
        """Patches for the windows that have data."""
        views = {window: view for window in windows if (view := self._view(self.reader, window))}
        if self.before_reader:
            return list(self._compared(views, self.before_reader))
        scores = self.runtime.run([view.pixels for view in views.values()])
        return [self._patch(window, views[window], own) for window, own in zip(views, scores, strict=True)]

    def _compared(self, views: dict[Index, _View], before_reader: ImageryReader) -> Iterator[Patch]:
        model = self.job.model
        befores = {window: self._view(before_reader, window) for window in views}
        pairs = [(view.pixels, (befores[window] or view).pixels) for window, view in views.items()]
        for window, pair, scores in zip(views, pairs, self._pair_scores(pairs), strict=True):
            after, before = map(DatedScores, pair, scores, strict=True)
            view, before_view = views[window], befores[window]
            compared = before_view.valid if before_view else np.zeros_like(view.valid)
            roofs = roof_scores(after.scores, model)
            yield self._patch(
                window, view, compared_scores(after, before, compared, model), compared=compared, roofs=roofs
            )

    def _pair_scores(self, pairs: Sequence[tuple[Array, Array]]) -> Iterator[Sequence[Array]]:
        """Each after image's, with the pair head's or, if the model has none, the before image's."""
        if self.job.model.takes_before:
            for scores in self.runtime.run([np.concatenate(pair) for pair in pairs]):
                yield np.split(scores, 2)
        else:
            each = self.runtime.run([pixels for pair in pairs for pixels in pair])
            for after in each:
                yield after.copy(), next(each)

    def _view(self, reader: ImageryReader, window: Index) -> _View | None:
        """None where the window's span has no data. A window that sticks out is filled by mirroring."""
        plan = self.job.plan
        box = plan.reads(window)
        pixels, coverage = read_resampled(reader, self.job.grid, box)
        valid = np.ones(box.shape, bool)
        if coverage is not None:
            if not (coverage[plan.span(window).within(box)] > 0).any():
                return None
            pixels, valid = fill_missing(pixels, coverage > 0), coverage >= 0.5
        if box.shape != plan.window_shape:
            padding = [(0, side - size) for side, size in zip(plan.window_shape, box.shape, strict=True)]
            pixels, valid = (
                np.pad(pixels, [(0, 0), *padding], "symmetric"),
                np.pad(valid, padding, "symmetric"),
            )
        return _View(pixels, valid)

    def _patch(self, window: Index, view: _View, scores: Array, **marks: Array) -> Patch:
        """With empty cells before the span, so that a block can be stitched in place."""
        plan = self.job.plan
        span = plan.span(window)
        box = plan.with_cells_before(span)

        def placed(values: Array, step: int = 1) -> Array:
            planes = np.empty((*values.shape[:-2], *box.sampled(step)[0].shape), values.dtype)
            planes[..., : plan.stride, :] = planes[..., : plan.stride] = 0
            planes[span.within(box, step)] = values[span.within(plan.reads(window), step)]
            return planes

        weighted = placed(scores, plan.stride)
        own = weighted[span.within(box, plan.stride)]
        for rows, weights in plan.rows.ramps(window[0]):
            own[:, rows] *= weights[:, None]
        for columns, weights in plan.columns.ramps(window[1]):
            own[:, :, columns] *= weights
        marks |= {"valid": view.valid, "ground": self.job.finder.describe_ground(view.pixels)}
        return Patch(window, box, weighted, {name: placed(plane) for name, plane in marks.items()})
