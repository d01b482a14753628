"""95% limits for a total over strata, each sampled without replacement.

A limit is the farthest total that a test against the sample does not reject. The test takes the strata's
most likely shares under that total, so a stratum in which nothing was found still widens the interval.
"""

import numpy as np

from geoseg.arrays import Array

_CHI_SQUARED_95 = 3.8415
# Counts move in whole reviews, which makes coverage dip for some totals. Part of a review evens it out.
_CONTINUITY = 0.25
# The range that is searched for the logarithm of the Lagrange multiplier.
_LOG_PULLS = (-20.0, 10.0)
_BISECTIONS = 20
_TINY = 1e-12


def upper_limit(buildings: Array, sampled: Array, hits: Array, least: Array, most: Array) -> Array:
    """The most hits that each row's buildings plausibly hold. The strata are the last axis.

    `hits` of the `sampled` buildings were hits. A stratum is known to hold from `least` to `most`.
    """
    limits: Array = most.sum(axis=-1).astype(float)
    rows = ((sampled > 0) & (least < most)).any(axis=-1)
    limits[rows] = _tested_limit(buildings[rows], sampled[rows], hits[rows], least[rows], most[rows])
    return limits


def _tested_limit(buildings: Array, sampled: Array, hits: Array, least: Array, most: Array) -> Array:
    sizes = np.maximum(buildings, 1)
    ceiling = np.minimum(most / sizes, 1)  # projected counts are floats, and may round above
    found = np.where(sampled > 0, hits / np.maximum(sampled, 1), 1).clip(least / sizes, ceiling)
    # The size of a sample with replacement that would be as precise.
    effective = np.maximum(sampled * (sizes - 1) / np.maximum(sizes - sampled, 1), 1)
    low, high = (np.full((len(found), 1), end) for end in _LOG_PULLS)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        # The most likely shares under a larger total: the Lagrange condition is a quadratic in each.
        pull = np.exp(middle) * sizes / effective
        shares = ((pull - 1 + np.sqrt((pull - 1) ** 2 + 4 * pull * found)) / (2 * pull)).clip(found, ceiling)
        is_rejected = _statistic(found, shares, effective)[:, None] > _CHI_SQUARED_95
        low, high = np.where(is_rejected, low, middle), np.where(is_rejected, middle, high)
    is_open = (sampled > 0) & (shares < ceiling)
    step = ((buildings - sampled) * is_open).sum(axis=1) / np.maximum((sampled * is_open).sum(axis=1), 1)
    return np.asarray(np.minimum((shares * buildings).sum(axis=1) + _CONTINUITY * step, most.sum(axis=1)))


def _statistic(found: Array, shares: Array, effective: Array) -> Array:
    """The lesser of Pearson's and the likelihood ratio: on rare hits, each is too strict on one side."""
    shares = np.minimum(np.maximum(shares, _TINY), 1 - _TINY)
    pearson = (found - shares) ** 2 / (shares * (1 - shares))
    ratio = found * np.log(found / shares + _TINY) + (1 - found) * np.log((1 - found) / (1 - shares) + _TINY)
    return np.asarray(np.minimum(np.vecdot(effective, pearson), 2 * np.vecdot(effective, ratio)))
