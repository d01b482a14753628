"""Outlines and their figures on disk, by place, so that memory does not grow with their number."""

import sqlite3
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from geoseg.arrays import Array, Box
from geoseg.zones.membership import centres_of


class Entries(NamedTuple):
    numbers: Array
    centres: Array
    wkb: Array
    figures: Array

    def outlines(self) -> Array:
        return np.asarray(shapely.from_wkb(self.wkb))


def is_in(points: Array, box: Box) -> Array:
    return np.asarray(((points >= (box.left, box.top)) & (points < (box.right, box.bottom))).all(axis=1))


class Spool:
    """Outlines are numbered as they come, and filed in the square of side `tile` that holds their centre."""

    def __init__(self, path: Path, tile: int) -> None:
        self.count, self._figures, self._tile = 0, 1, tile
        self._database = sqlite3.connect(path)
        self._database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
            "CREATE TABLE chunks (row, col, numbers, centres, sizes, outlines, figures);"
            "CREATE INDEX places ON chunks (row, col);"
        )

    def add(self, outlines: Array, figures: Array) -> None:
        if not len(outlines):
            return
        centres, stored = centres_of(outlines), shapely.to_wkb(outlines)
        figures = figures.astype(np.float64)
        tiles, owners = np.unique(centres // self._tile, axis=0, return_inverse=True)
        order = np.argsort(owners, kind="stable")
        for (column, row), own in zip(
            tiles.tolist(), np.split(order, np.cumsum(np.bincount(owners))), strict=False
        ):
            sizes = np.array(list(map(len, stored[own])), np.int64)
            parts = [array.tobytes() for array in ((self.count + own).astype(np.int64), centres[own], sizes)]
            parts += b"".join(stored[own]), figures[own].tobytes()
            self._database.execute("INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?, ?)", (row, column, *parts))
        self.count, self._figures = self.count + len(outlines), figures.shape[1]

    def tiles(self) -> set[Box]:
        places = self._database.execute("SELECT DISTINCT row, col FROM chunks")
        return {Box(*(int(edge * self._tile) for edge in (r, c, r + 1, c + 1))) for r, c in places}

    def within(self, box: Box) -> Entries:
        """Those whose centre is in `box`, in the order that they came."""
        query = "SELECT * FROM chunks WHERE row BETWEEN ? AND ? AND col BETWEEN ? AND ?"
        span = [edge // self._tile for edge in (box.top, box.bottom - 1, box.left, box.right - 1)]
        parts = [
            Entries(
                np.empty(0, np.int64), np.empty((0, 2)), np.empty(0, object), np.empty((0, self._figures))
            )
        ]
        for _, _, numbers, places, sizes, stored, figures in self._database.execute(query, span):
            centres, edges = (
                np.frombuffer(places).reshape(-1, 2),
                np.cumsum(np.append(0, np.frombuffer(sizes, np.int64))),
            )
            own = np.flatnonzero(is_in(centres, box))
            outlines = [
                stored[start:stop]
                for start, stop in zip(edges[own].tolist(), edges[own + 1].tolist(), strict=True)
            ]
            rows = np.frombuffer(figures).reshape(len(centres), self._figures)
            parts.append(
                Entries(
                    np.frombuffer(numbers, np.int64)[own], centres[own], np.array(outlines, object), rows[own]
                )
            )
        order = np.argsort(np.concatenate([part.numbers for part in parts]))
        return Entries(*(np.concatenate(column)[order] for column in zip(*parts, strict=True)))

    def close(self) -> None:
        self._database.close()
