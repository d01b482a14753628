"""The stored values that become 0 and 255, judged from the ground alone.

Cloud, snow, sea and fill can be most of a scene. Much of that is flat, as ground is not. The rest is
brighter than ground, over wider spans than a roof.
"""

from collections.abc import Iterable

import numpy as np

from geoseg.arrays import Array

Stretch = tuple[float, float]

_PATCH = 48
_CELL = 8
_DIAGONAL = _CELL + 1  # the step that samples a cell's pixels along it
_PERCENTILES = (0.1, 99.9)
# A patch is flat below this contrast, or in a scene of little contrast, below this share of the usual.
_FLAT_CONTRAST, _FLAT_SHARE = 0.09, 0.5
# Of the patches that are not flat, this share, the darkest, is surely ground.
_SURE_SHARE = 0.15
# Ordinary ground, and the brightest roofs, end this many times the ground's spread above its median.
_ORDINARY_SPREADS, _ROOF_SPREADS, _ROUNDS = 1.5, 4, 8
_LEAST_SPREAD = 0.7  # of the median, for when dark forest or water is all that has been seen
# A scene is cloudy where this share of it is bright and even: its darkest cells are near its brightest.
_CLOUDY_SHARE, _EVEN = 0.1, 0.7


def ground_stretch(samples: Iterable[Array]) -> Stretch:
    """One range for all bands, which keeps the colours.

    Each of the `samples` is (bands, rows, columns) in float32, with NaN where there is no data.
    """
    patches = np.concatenate([_patches(sample) for sample in samples])
    whole = patches[np.isfinite(patches).all(axis=(1, 2, 3))]
    values = _ground(whole) if len(whole) else np.empty(0)
    if not values.size:
        values = patches[np.isfinite(patches)]
    if not values.size:
        return 0.0, 1.0
    if values.min() >= 0 and 32 < values.max() <= 255:
        return 0.0, 255.0  # 8-bit imagery kept in a wider type
    low, high = np.percentile(values, _PERCENTILES).tolist()
    return low, high if high > low else low + max(1.0, abs(low))


def _patches(sample: Array) -> Array:
    padding = [(0, 0), *((0, -size % _PATCH) for size in sample.shape[1:])]
    padded = np.pad(sample, padding, constant_values=np.nan)
    bands, rows, columns = padded.shape
    cut = padded.reshape(bands, rows // _PATCH, _PATCH, columns // _PATCH, _PATCH)
    return cut.transpose(1, 3, 0, 2, 4).reshape(-1, bands, _PATCH, _PATCH)


def _ground(patches: Array) -> Array:
    """The values of those cells of the patches that show ground."""
    count, bands, across = len(patches), patches.shape[1], _PATCH // _CELL
    cells = patches.reshape(count, bands, across, _CELL, across, _CELL).transpose(0, 2, 4, 1, 3, 5)
    cells = cells.reshape(count, across, across, bands, _CELL**2)
    brightness = cells.mean(axis=3, dtype=np.float64)
    means = brightness.mean(axis=3).reshape(count, -1)
    is_varied = _is_varied(means)
    if not is_varied.any():
        return np.empty(0)
    has_fill = (patches == patches.min()).all(axis=1).any(axis=(1, 2))
    if (is_varied & ~has_fill).any():
        is_varied &= ~has_fill
    floors, peaks = means.min(axis=1), brightness.max(axis=(1, 2, 3))

    # Grown from the darkest patches, since a cloud may be the larger part.
    is_clear = is_sure = is_varied & (peaks <= np.quantile(peaks[is_varied], _SURE_SHARE))
    for _ in range(_ROUNDS):
        dark, middle, bright = np.percentile(brightness[is_clear, ..., ::_DIAGONAL], (10, 50, 90))
        spread = max(bright - dark, _LEAST_SPREAD * middle)
        ordinary, ceiling = middle + _ORDINARY_SPREADS * spread, middle + _ROOF_SPREADS * spread
        clouds = floors[(floors > ordinary) & (floors > _EVEN * means.max(axis=1))]
        if len(clouds) >= _CLOUDY_SHARE * count:
            ceiling = min(ceiling, (ordinary + np.median(clouds)) / 2)
        is_clear = is_sure | (is_varied & (floors <= middle + spread / 2) & (peaks <= ceiling))
    # A roof's edge is sharp, while a cloud's lifts a whole cell, or else goes on rising in the next.
    inner = np.s_[is_clear, 1:-1, 1:-1]
    return np.asarray(cells[inner][brightness[inner].min(axis=3) <= middle + spread])


def _is_varied(means: Array) -> Array:
    """For each patch, from the means of its cells, in which noise has evened out."""
    dark, middle, bright = np.percentile(means, (10, 50, 90), axis=1)
    spread = bright - dark
    if not spread.any():
        return np.zeros(len(means), bool)
    black = min(0, np.percentile(dark[spread > 0], 25))
    contrast = spread / (np.abs(middle - black) + spread + np.finfo(float).tiny)
    usual = np.percentile(contrast[spread > 0], 90)
    return np.asarray(contrast > min(_FLAT_CONTRAST, _FLAT_SHARE * usual))
