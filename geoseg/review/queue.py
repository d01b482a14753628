"""The order in which to review buildings, and which reviews form a random sample."""

import numpy as np

from geoseg.arrays import Array

# A grade's part of the queue grows as its count to this power, so rare grades come up a little more often.
_ALLOCATION_POWER = 0.9
# The share of buildings answered by someone who follows the queue, and the most by someone who picks them.
_FOLLOWING, _PICKING = 0.9, 0.6
_REVIEWS_PER_SKIP = 2
_ODDS_TO_GO_ON = 100
_PLACE_BITS = 16


def review_order(model_grades: Array, places: Array, seed: int = 0) -> Array:
    """1, 2, 3, ... for buildings at `places` (x, y), such that the first n are a stratified random sample.

    The strata are the values of `model_grades`. Within one, every building has the same chance of every
    position, and any first few are spread over the ground, and so over any zones that are drawn on it.
    """
    random = np.random.default_rng(seed)
    along_curve = _curve_order(places)
    due = np.empty(len(model_grades))
    for grade in np.unique(model_grades):
        members = along_curve[model_grades[along_curve] == grade]
        turns = np.arange(len(members)) + random.random()
        # Each stratum comes up once at the start: a total is unbiased only if none is left out.
        turns[0] = 0
        due[members[_spread(len(members), random)]] = turns / len(members) ** _ALLOCATION_POWER
    order = np.empty(len(due), np.int64)
    order[np.lexsort([random.random(len(due)), due])] = np.arange(1, len(due) + 1)
    return order


def reached(order: Array, reviewed: Array) -> Array:
    """Which buildings lie in the part of the queue that was worked through, skipped ones included.

    `order` is 0 for a building outside the queue.
    """
    queue = np.flatnonzero(order > 0)
    queue = queue[np.argsort(order[queue], kind="stable")]
    is_reached = np.zeros(len(order), bool)
    is_reached[queue[: _followed_length(reviewed[queue])]] = True
    return is_reached


def _followed_length(is_done: Array) -> int:
    """Up to the first gap, and beyond it only if the reviews there are too dense to have been picked."""
    unbroken = int(np.argmin(np.append(is_done, False)))
    far_end = is_done[len(is_done) * 2 // 3 :]
    picking = min((far_end.sum() + 0.5) / (len(far_end) + 1), _PICKING)
    # Log-odds that the queue is still being followed. Many skips would widen every interval, so they end it.
    for_review = np.log(_FOLLOWING / picking)
    for_gap = min(np.log((1 - _FOLLOWING) / (1 - picking)), -_REVIEWS_PER_SKIP * for_review)
    evidence = np.cumsum(np.where(is_done[unbroken:], for_review, for_gap))
    if evidence.max(initial=0) < np.log(_ODDS_TO_GO_ON):
        return unbroken
    return unbroken + int(evidence.argmax()) + 1


def _curve_order(places: Array) -> Array:
    """The buildings along a Z-order curve, on which neighbours are mostly near each other."""
    if not len(places):
        return np.empty(0, np.int64)
    offsets = places - places.min(axis=0)
    x, y = (offsets / (offsets.max() or 1) * (2**_PLACE_BITS - 1)).astype(np.int64).T
    keys = np.zeros(len(places), np.int64)
    for bit in range(_PLACE_BITS):
        keys |= (x >> bit & 1) << 2 * bit | (y >> bit & 1) << 2 * bit + 1
    return np.argsort(keys, kind="stable")


def _spread(count: int, random: np.random.Generator) -> Array:
    """A random order of a row's places that takes one from each half, then from each quarter, and so on."""
    positions, keys = np.arange(count), np.zeros(count, np.int64)
    levels = (count - 1).bit_length()
    for level in range(levels):
        halves = positions >> (levels - level - 1)
        swapped = random.integers(2, size=2**level)
        keys |= ((halves & 1) ^ swapped[halves >> 1]) << level
    # Unless the count is a power of two, only this turn gives every place the same chance.
    return (np.argsort(keys) + random.integers(count)) % count
