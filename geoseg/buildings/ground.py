"""What the imagery itself says about the ground, whatever a model makes of it: haze, and what covers it.

Both go into one byte a pixel: the darkest value nearby in the high bits, and the cover in the low two.
"""

import numpy as np

from geoseg.arrays import Array, enlarged

_OTHER, _BARE, HIDDEN = range(3)
_COVER_BITS = 0b11
_SAMPLE_M, _COVER_SAMPLES, _HAZE_SAMPLES = 1.0, 4, 48
# In clear air, shadows keep the darkest value near a building under the first. At the second, little shows.
_CLEAR, _OPAQUE = 60, 150
# Muddy water is about as pale as smoke, but not grey.
_GREY_VEIL, _ANY_VEIL, _MAX_GREY_CHROMA = 92, 120, 0.2
_WHITE = 190
_MIN_GREENNESS, _BRIGHTEST_CANOPY = 0.12, 85
# Standard deviations of brightness: leaves are rougher than water, and bare ground is smoother than debris.
_LEAFY, _ROUGHEST_BARE = 3.0, 9.0

_CODES = np.arange(256)
# By a pixel's byte: its haze from 0 to 1, whether it is bare ground or water, and whether it is hidden.
GROUND_MEASURES = np.array(
    [
        (((_CODES & ~_COVER_BITS) - _CLEAR) / (_OPAQUE - _CLEAR)).clip(0, 1),
        _CODES & _COVER_BITS == _BARE,
        _CODES & _COVER_BITS == HIDDEN,
    ],
    np.float32,
)


def describe_ground(pixels: Array, pixel_m: float, with_cover: bool) -> Array:
    """A byte for each pixel of a window of 8-bit imagery (bands, rows, columns)."""
    step = max(1, round(_SAMPLE_M / pixel_m))
    samples = pixels[:3, ::step, ::step]
    darkest = _squares(samples.min(axis=0), _HAZE_SAMPLES).min(axis=(-3, -1))
    codes, side = darkest & ~np.uint8(_COVER_BITS), _HAZE_SAMPLES
    if with_cover:
        squares = _squares(samples, _COVER_SAMPLES).astype(np.float32)
        darkest = enlarged(codes, _HAZE_SAMPLES // _COVER_SAMPLES, squares.shape[1::2])
        codes, side = darkest | _cover(squares, darkest), _COVER_SAMPLES
    return enlarged(codes, side * step, pixels.shape[1:])


def _cover(squares: Array, darkest: Array) -> Array:
    colours, roughness = squares.mean(axis=-3).mean(axis=-1), squares.mean(axis=0).std(axis=(-3, -1))
    brightness, palest = colours.mean(axis=0), colours.min(axis=0)
    is_grey = colours.max(axis=0) - palest <= _MAX_GREY_CHROMA * brightness
    is_plain = roughness <= _ROUGHEST_BARE
    is_hidden = (darkest >= np.where(is_grey, _GREY_VEIL, _ANY_VEIL)) | (is_plain & (palest >= _WHITE))
    if len(colours) == 3:
        red, green, blue = colours
        is_green = green - np.maximum(red, blue) >= _MIN_GREENNESS * brightness
        is_hidden |= is_green & (brightness <= _BRIGHTEST_CANOPY) & (roughness >= _LEAFY)
    # Haze smooths everything.
    is_bare = is_plain & ~(is_grey & (darkest > _CLEAR))
    return np.select([is_hidden, is_bare], [HIDDEN, _BARE], _OTHER).astype(np.uint8)


def _squares(values: Array, side: int) -> Array:
    """The last two axes as (rows of squares, side, columns of squares, side)."""
    *bands, height, width = values.shape
    padding = [(0, 0)] * len(bands) + [(0, -height % side), (0, -width % side)]
    return np.pad(values, padding, mode="reflect").reshape(*bands, -(-height // side), side, -1, side)
