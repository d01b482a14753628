"""Reading part of a strip decodes all of it, so what is made from wide strips is kept for the neighbours."""

import threading
from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from geoseg.arrays import Array, Box
from geoseg.threads import FEW_THREADS, in_order

# How many of a file's pixels to decode at a time.
STRIP_PIXELS = 2**23
_MOST_BYTES = 96 * 2**20


class RowCache:
    """Arrays of full rows, made `height` rows at a time. Some formats can only be decoded `in_turn`."""

    def __init__(self, in_turn: bool) -> None:
        self._in_turn = in_turn
        self._kept: dict[tuple[Hashable, int], Array] = {}
        self._turn = threading.Lock()

    def cut(self, kind: Hashable, make: Callable[[int], Array], height: int, box: Box) -> Array:
        """`make(top)` gives the rows of one `kind` from `top`, in its last two axes."""
        tops = range(box.top - box.top % height, box.bottom, height)
        with self._turn:
            missing = [top for top in tops if (kind, top) not in self._kept]
            tasks = [partial(make, top) for top in missing]
            made = (task() for task in tasks) if self._in_turn else in_order(tasks, FEW_THREADS)
            self._kept |= {(kind, top): rows for top, rows in zip(missing, made, strict=True)}
            parts = [self._kept[kind, top][..., box.left : box.right] for top in tops]
            while sum(rows.nbytes for rows in self._kept.values()) > _MOST_BYTES:
                del self._kept[next(iter(self._kept))]
        return np.concatenate(parts, axis=-2)[..., box.top - tops[0] : box.bottom - tops[0], :]
