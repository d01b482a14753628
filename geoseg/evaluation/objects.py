"""Errors per building.

A map's buildings are those of `vectorize --no-split`, found here without tracing their outlines.
Truth given as polygons keeps its own buildings.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from geoseg.arrays import Array, Box, expand
from geoseg.connectivity import components, neighbours
from geoseg.schemes import Scheme
from geoseg.vectors.placement import polygon_runs


def covered(shapes: Array, box: Box) -> Array:
    """The (start, stop) of each run of `box` whose pixel centres lie in the shapes."""
    _, rows, lefts, rights = polygon_runs(shapes, box).moved(-box.top, -box.left)
    return np.column_stack([rows * box.shape[1] + lefts, rows * box.shape[1] + rights])


def runs_within(spans: Array, starts: Array) -> Array:
    """The indexes of the runs that start within `spans`."""
    first, last = np.searchsorted(starts, spans).T
    return expand(first, last)[1]


def sum_by(weights: Array, *keys: Array) -> Array:
    """Rows of each distinct combination of keys, followed by its total weight."""
    if not len(weights):
        return np.empty((0, len(keys) + 1), np.int64)
    order = np.lexsort(keys[::-1])
    rows = np.stack([key[order] for key in keys], axis=1).astype(np.int64)
    firsts = np.flatnonzero(np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)])
    return np.column_stack([rows[firsts], np.add.reduceat(weights[order], firsts)])


COLUMNS = ("damaged", "missed", "flagged", "flagged_wrongly")


class Pieces(NamedTuple):
    """The buildings of one map, as far as a strip holds them.

    `parts` has rows of (piece, unit, channel, whether the other map has data, pixels), and `borders`
    has (piece, start, stop) for the runs that may go on in another strip.
    """

    parts: Array
    borders: Array


class Fragments(NamedTuple):
    """`overlaps` has rows of (true piece, predicted piece, pixels)."""

    truth: Pieces
    predicted: Pieces
    overlaps: Array


class _Buildings(NamedTuple):
    pieces: Array
    of_piece: Array
    sizes: Array
    units: Array
    counted: Array
    damaged: Array


def find_fragments(
    runs: tuple[Array, Array, Array, Array],
    truth: Array,
    predicted: Array,
    owners: Array | None,
    width: int,
    scheme: Scheme,
    min_pixels: float,
) -> Fragments:
    """`runs` gives each run's position in the whole map, length, whether it is on the border, and unit."""
    is_building = np.array([entry.building for entry in scheme.classes] + [False])

    def pieces(channels: Array, other: Array, given: Array | None) -> tuple[Array, Pieces]:
        own = np.flatnonzero(is_building[channels])
        starts, lengths, on_border, units = (column[own] for column in runs)
        if given is None:
            numbers = components(len(own), *neighbours(starts, starts + lengths, width))
            # Specks go at once, so that a noisy map does not fill the memory.
            kept = ((np.bincount(numbers, lengths) >= min_pixels) | (np.bincount(numbers, on_border) > 0))[
                numbers
            ]
            # Named by a position, which no other strip has.
            names = np.zeros(len(own), np.int64)
            names[numbers] = starts
            names = names[numbers]
        else:
            names, kept, on_border = given[own], np.ones(len(own), bool), np.zeros(len(own), bool)
        of_run = np.full(len(channels), -1)
        of_run[own[kept]] = names[kept]
        keys = names, units, channels[own], other[own] < len(scheme.classes)
        borders = np.column_stack([names, starts, starts + lengths])[on_border]
        return of_run, Pieces(sum_by(lengths[kept], *(key[kept] for key in keys)), borders)

    (in_truth, true_pieces), (in_map, map_pieces) = (
        pieces(truth, predicted, owners),
        pieces(predicted, truth, None),
    )
    both = np.flatnonzero((in_truth >= 0) & (in_map >= 0))
    return Fragments(true_pieces, map_pieces, sum_by(runs[1][both], in_truth[both], in_map[both]))


def building_errors(
    strips: Sequence[Fragments], places: Array, width: int, scheme: Scheme, min_pixels: float
) -> Array:
    """COLUMNS for each unit. Units with the same `places` lie in the same zones."""
    truth = _join([strip.truth for strip in strips], places, width, scheme, min_pixels, False)
    mapped = _join([strip.predicted for strip in strips], places, width, scheme, min_pixels, True)
    true_pieces, map_pieces, pixels = np.concatenate([strip.overlaps for strip in strips]).T
    sides = (truth, true_pieces), (mapped, map_pieces)
    true, found, pixels = sum_by(
        pixels, *(side.of_piece[np.searchsorted(side.pieces, ids)] for side, ids in sides)
    ).T
    matches = (
        truth.counted[true]
        & mapped.damaged[found]
        & (2 * pixels >= np.minimum(truth.sizes[true], mapped.sizes[found]))
    )
    is_flagged = np.isin(np.arange(len(truth.sizes)), true[matches])
    is_real = np.isin(np.arange(len(mapped.sizes)), found[matches])

    def per_unit(side: _Buildings, chosen: Array) -> Array:
        return np.bincount(side.units[side.counted & chosen], minlength=len(places))

    wrong = per_unit(truth, ~truth.damaged & is_flagged) + per_unit(mapped, mapped.damaged & ~is_real)
    missed = per_unit(truth, truth.damaged & ~is_flagged)
    return np.column_stack([per_unit(truth, truth.damaged), missed, per_unit(mapped, mapped.damaged), wrong])


def _join(
    strips: Sequence[Pieces], places: Array, width: int, scheme: Scheme, min_pixels: float, needs_truth: bool
) -> _Buildings:
    names, units, channels, other_known, pixels = np.concatenate([strip.parts for strip in strips]).T
    borders = np.concatenate([strip.borders for strip in strips])
    border_names, starts, stops = borders[np.argsort(borders[:, 1])].T
    pieces, piece_of_part = np.unique(names, return_inverse=True)
    links = (np.searchsorted(pieces, border_names[side]) for side in neighbours(starts, stops, width))
    of_piece = components(len(pieces), *links)
    buildings = of_piece[piece_of_part]
    sizes = np.bincount(buildings, pixels)
    at_home = places[units] == _commonest(buildings, places[units], pixels)[buildings]
    is_damaged = np.array([bool(entry.damaged) for entry in scheme.classes])
    damaged = is_damaged[_commonest(buildings, channels, pixels)]
    large = sizes >= min_pixels
    # Nobody knows whether a building on unlabelled ground is right.
    counted = large & (2 * np.bincount(buildings, pixels * other_known) >= sizes) if needs_truth else large
    homes = _commonest(buildings[at_home], units[at_home], pixels[at_home])
    return _Buildings(pieces, of_piece, sizes, homes, counted, damaged & large)


def _commonest(buildings: Array, values: Array, pixels: Array) -> Array:
    """Each building's value with the most pixels; of equals, the highest."""
    buildings, values, pixels = sum_by(pixels, buildings, values).T
    order = np.lexsort((values, pixels, buildings))
    return np.asarray(values[order][np.diff(buildings[order], append=-1) != 0])
