"""Confusion counts. They add across tiles, and every accuracy figure is derived from their sum."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geoseg.arrays import Array


@dataclass(frozen=True, eq=False)
class Confusion:
    """`counts[t, p]` pixels are truly of channel t and predicted as channel p."""

    counts: Array

    @classmethod
    def empty(cls, classes: int) -> "Confusion":
        return cls(np.zeros((classes, classes), np.int64))

    @classmethod
    def of(cls, truth: Array, predicted: Array, classes: int) -> "Confusion":
        """Count the pixels that have a class in both maps."""
        known = (truth < classes) & (predicted < classes)
        pairs = truth[known].astype(np.intp) * classes + predicted[known]
        return cls(np.bincount(pairs, minlength=classes**2).reshape(classes, classes))

    def __add__(self, other: "Confusion") -> "Confusion":
        return Confusion(self.counts + other.counts)

    def iou(self, channels: Sequence[int]) -> float | None:
        """IoU of `channels` taken as one class, or None if neither map has it."""
        hits, both = self._hits_and_sizes(channels)
        return hits / (both - hits) if both else None

    def f1(self, channels: Sequence[int]) -> float | None:
        hits, both = self._hits_and_sizes(channels)
        return 2 * hits / both if both else None

    def class_ious(self) -> list[float | None]:
        return [self.iou([channel]) for channel in range(len(self.counts))]

    def miou(self) -> float | None:
        """The mean over the classes that either map has, background included."""
        present = [iou for iou in self.class_ious() if iou is not None]
        return sum(present) / len(present) if present else None

    def _hits_and_sizes(self, channels: Sequence[int]) -> tuple[int, int]:
        chosen = list(channels)
        hits = self.counts[np.ix_(chosen, chosen)].sum()
        return int(hits), int(self.counts[chosen].sum() + self.counts[:, chosen].sum())
