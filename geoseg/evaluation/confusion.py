"""Confusion counts. They add across tiles, and every accuracy figure is derived from their sum."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from geoseg.arrays import Array


@dataclass(frozen=True, eq=False)
class Confusion:
    """`counts[t, p]` pixels are truly of channel t and predicted as channel p."""

    counts: Array

    @classmethod
    def empty(cls, classes: int) -> Confusion:
        return cls(np.zeros((classes, classes), np.int64))

    @classmethod
    def of(cls, truth: Array, predicted: Array, classes: int) -> Confusion:
        """Count the pixels that have a class in both maps."""
        known = (truth < classes) & (predicted < classes)
        pairs = truth[known].astype(np.intp) * classes + predicted[known]
        return cls(np.bincount(pairs, minlength=classes**2).reshape(classes, classes))

    def __add__(self, other: Confusion) -> Confusion:
        return Confusion(self.counts + other.counts)

    def iou(self, channels: Sequence[int]) -> float | None:
        """IoU of `channels` taken as one class, or None if neither map has it."""
        hits, both = self._hits_and_sizes(channels)
        return hits / (both - hits) if both else None

    def f1(self, channels: Sequence[int]) -> float | None:
        hits, both = self._hits_and_sizes(channels)
        return 2 * hits / both if both else None

    def precision(self, channel: int) -> float | None:
        mapped = int(self.counts[:, channel].sum())
        return int(self.counts[channel, channel]) / mapped if mapped else None

    def recall(self, channel: int) -> float | None:
        return Confusion(self.counts.T).precision(channel)

    def without(self, channel: int) -> Confusion:
        """Drop the pixels that either map gives to `channel`, and the channel itself."""
        return Confusion(np.delete(np.delete(self.counts, channel, axis=0), channel, axis=1))

    def class_ious(self) -> list[float | None]:
        return [self.iou([channel]) for channel in range(len(self.counts))]

    def miou(self) -> float | None:
        """The mean over the classes that either map has, background included."""
        present = [iou for iou in self.class_ious() if iou is not None]
        return sum(present) / len(present) if present else None

    def _hits_and_sizes(self, channels: Sequence[int]) -> tuple[int, int]:
        # Plain lists: on so few numbers, NumPy's overhead would be most of the time of an audit's scoring.
        rows = self._rows
        hits = sum(rows[truth][predicted] for truth in channels for predicted in channels)
        return hits, sum(sum(rows[channel]) + sum(row[channel] for row in rows) for channel in channels)

    @cached_property
    def _rows(self) -> list[list[int]]:
        return list(self.counts.tolist())
