"""Damage drawn onto whole roofs.

Only a few sensors and places show real damage, so a network can tell the grade from the look of the
imagery. Drawing every grade onto every kind of roof takes that shortcut away.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum
from functools import cache

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from geoseg.arrays import Array
from geoseg.data.patches import Patch
from geoseg.schemes import Scheme

_TEXTURE_SIDE, _SHARD_NUMBERS = 512, 4096
# How many pixels debris reaches beyond a roof.
_SPILL = 4
# Colours relative to the bright parts of the patch.
_TIMBER, _PALE, _DARK = (1.05, 0.82, 0.6), (1.3, 1.28, 1.2), (0.22, 0.21, 0.2)
_CONCRETE, _TARPAULIN, _RUST = (0.85, 0.82, 0.76), (0.3, 0.6, 1.3), (0.72, 0.45, 0.35)
_SOIL, _LEAVES = (0.75, 0.66, 0.54), (0.3, 0.4, 0.28)


class _Look(IntEnum):
    """What takes the place of the roof."""

    RUBBLE = 0
    BOARDS = 1
    HOLE = 2
    TARPAULIN = 3
    FLOOR = 4
    GROUND = 5


# From the worst grade down: the least and most of a roof that is lost, and the odds of each look.
_LEVELS = (
    ((0.9, 1.2), (10, 0.5, 0, 0, 4, 5)),
    ((0.3, 0.7), (5, 3, 2, 0.2, 2, 0)),
    ((0.07, 0.22), (3, 4, 2, 1, 1, 0)),
)


def undamaged_channel(scheme: Scheme) -> int | None:
    """The grade of a whole building, if the scheme has a background and grades both whole and damaged."""
    kinds = [entry.damaged for entry in scheme.classes]
    return kinds.index(False) if scheme.background is not None and {True, False} <= set(kinds) else None


def draw_damage(patch: Patch, scheme: Scheme, random: np.random.Generator) -> tuple[Patch, Array]:
    """The patch with some whole buildings damaged, and where they were swept away without a trace.

    That is drawn only where a before image can show that they stood.
    """
    roofs, count = ndimage.label((patch.mask == undamaged_channel(scheme)) & (patch.gaps == 0))
    if not count:
        return patch, np.zeros(roofs.shape, bool)
    damaged = [channel for channel, entry in enumerate(scheme.classes) if entry.damaged]
    channels = np.array(damaged[::-1][: len(_LEVELS)], np.uint8)
    levels = random.choice(len(channels), count + 1, p=random.dirichlet([1.2] * len(channels)))
    is_hit = random.random(count + 1) < random.uniform(0.2, 1)
    is_hit[0] = False
    shares, odds = (np.array(column)[levels] for column in zip(*_LEVELS, strict=True))
    lost = random.uniform(shares[:, 0], shares[:, 1]) * is_hit
    if patch.before is None:
        odds[:, _Look.GROUND] = 0
    looks = np.argmax(odds / random.exponential(size=odds.shape), axis=1)

    image = _wrecked(patch, roofs, lost, looks, scheme, random)
    mask = np.where(is_hit[roofs], channels[levels][roofs], patch.mask)
    return replace(patch, image=image, mask=mask), (is_hit & (looks == _Look.GROUND))[roofs]


def draw_rust(patch: Patch, scheme: Scheme, random: np.random.Generator) -> Patch:
    """Rusty and patched sheets on both dates, which are no damage although they look like it."""
    roofs, count = ndimage.label(patch.mask == undamaged_channel(scheme))
    rusted = random.uniform(-0.5, 1, count + 1)
    rusted[0] = 0
    sheets = _cut(_shards(10), roofs.shape, random)
    where = random.random(_SHARD_NUMBERS)[sheets] < rusted[roofs]
    tints = random.uniform(0.6, 1.3, (_SHARD_NUMBERS, 1))[sheets[where]]

    def rust(image: Array) -> Array:
        colours = tints * _palette(image, _RUST)
        return _painted(image, where, 0.65 * colours + 0.35 * image[:, where].T, 1.1)

    return _on_both_dates(patch, rust)


def draw_rows(patch: Patch, scheme: Scheme, random: np.random.Generator) -> Patch:
    """A field of crops in rows on both dates, which is no roof although it is as straight and as ribbed."""
    rows, columns = np.indices(patch.mask.shape, np.float32)
    middle = complex(*random.uniform(0, 1, 2) * patch.mask.shape)
    places = (rows + 1j * columns - middle) * np.exp(1j * random.uniform(0, np.pi))
    length, width = random.uniform(0.15, 0.7, 2) * len(patch.mask)
    is_clear = ndimage.minimum_filter(patch.mask == scheme.background, 2 * _SPILL + 1)
    where = is_clear & (np.abs(places.real) < length) & (np.abs(places.imag) < width)
    leafiness = np.sin(places.real[where] * 2 * np.pi / random.uniform(3, 9)) * random.uniform(0.2, 0.6)
    leafiness += random.uniform(0.3, 0.7) + random.normal(0, 0.1, leafiness.shape)
    tints = random.uniform(0.6, 1.4, (2, 1)) * random.uniform(0.9, 1.1, (2, len(patch.image)))

    def plant(image: Array) -> Array:
        soil, leaves = tints * [_palette(image, _SOIL), _palette(image, _LEAVES)]
        colours = soil + leafiness.clip(0, 1)[:, None] * (leaves - soil)
        return _painted(image, where, 0.85 * colours + 0.15 * image[:, where].T, 0.5)

    return _on_both_dates(patch, plant)


def _on_both_dates(patch: Patch, paint: Callable[[Array], Array]) -> Patch:
    before = None if patch.before is None else paint(patch.before)
    return replace(patch, image=paint(patch.image), before=before)


def _wrecked(
    patch: Patch, roofs: Array, lost: Array, looks: Array, scheme: Scheme, random: np.random.Generator
) -> Array:
    """The image, with the share `lost` of each roof replaced by its look, and debris around."""
    image, shape = patch.image, roofs.shape
    is_open = patch.mask == scheme.background
    shards = _cut(_shards(random.choice([3, 4, 6])), shape, random)
    # Roofs tear either in whole sheets or raggedly.
    sheets = random.random(_SHARD_NUMBERS, np.float32)[_cut(_shards(10), shape, random)]
    tearing = sheets if random.random() < 0.4 else _cut(_blotches(random.choice([2, 3])), shape, random)
    is_loose = random.random(_SHARD_NUMBERS, np.float32)[shards]

    # A building that falls takes its eaves and its shadow with it, and scatters debris further.
    fallen = ndimage.maximum_filter(np.where(lost[roofs] > 0.8, roofs, 0), 5)
    owners = np.where(is_open, fallen, roofs)
    near = ndimage.maximum_filter(np.where(lost[roofs] > 0.3, roofs, 0), 2 * _SPILL + 1)
    is_torn = tearing < lost[owners]
    # Litter lies between whole houses too, so it must not give the grade away.
    litter = random.uniform(-0.1, 0.25) * (_cut(_blotches(12), shape, random) > 0.6)
    is_debris = is_open & ~is_torn & (is_loose < np.where(near > 0, random.uniform(0, 0.5), litter))
    where = is_torn | is_debris

    owner, shard = np.where(is_torn, owners, near)[where], shards[where]
    look = np.where(is_torn[where], looks[owner], _Look.RUBBLE)
    look[(is_loose[where] < random.uniform(0, 0.3)) & (look != _Look.TARPAULIN)] = _Look.RUBBLE
    pixels = image[:, where].T
    timber, pale, dark, concrete, tarpaulin = (
        _palette(image, colour) for colour in (_TIMBER, _PALE, _DARK, _CONCRETE, _TARPAULIN)
    )
    ground = _ground(image, is_open, where, random)
    materials = np.stack(np.broadcast_arrays(pixels, ground, timber, pale, dark, concrete))
    material = random.choice(len(materials), _SHARD_NUMBERS, p=random.dirichlet([2] * len(materials)))
    rubble = materials[material[shard], np.arange(len(shard))]
    # The walls that still stand shade one side of the floor.
    shaded = np.roll(roofs, tuple(random.choice([-3, -2, 2, 3], 2)), (0, 1))[where] != owner
    floor = np.where(shaded[:, None] & ~is_open[where, None], dark, (concrete + ground) / 2)
    colours = np.choose(look[:, None], [rubble, timber, dark, tarpaulin, floor, ground])
    roughness = np.select([look == _Look.RUBBLE, look == _Look.GROUND], [0.25, 0], 0.1)
    colours *= (1 + roughness * random.normal(size=_SHARD_NUMBERS)[shard])[:, None]
    return _painted(image, where, colours, random.uniform(0.45, 0.95))


def _ground(image: Array, is_open: Array, where: Array, random: np.random.Generator) -> Array:
    """For each pixel of `where`, open ground from nearby."""
    rows, columns = np.nonzero(where)
    found = np.tile(image[:, ::8, ::8].mean(axis=(1, 2)), (len(rows), 1))
    for down, across in random.integers(-70, 70, (4, 2)):
        source = (rows + down) % where.shape[0], (columns + across) % where.shape[1]
        found = np.where(is_open[source][:, None], image[:, *source].T, found)
    return found


def _palette(image: Array, colour: tuple[float, float, float]) -> Array:
    """A colour in the image's light. Imagery that is not RGB gets its brightness in every band."""
    light = max(90.0, float(np.percentile(image[:, ::16, ::16], 93)))
    return np.full(len(image), np.multiply(light, colour if len(image) == len(colour) else np.mean(colour)))


def _painted(image: Array, where: Array, colours: Array, blur: float) -> Array:
    """The image with `colours` at `where`, as soft as a lens would make them."""
    change = np.zeros(image.shape, np.float32)
    change[:, where] = colours.clip(0, 255).T - image[:, where]
    softened = ndimage.gaussian_filter(change, (0, blur, blur), truncate=2.5)
    return np.asarray((image + softened + 0.5).clip(0, 255).astype(np.uint8))


@cache
def _shards(length: int) -> Array:
    """Numbered planks and sheets of about this length, dropped on each other at any angle."""
    random, count = np.random.default_rng(length), 3 * _TEXTURE_SIDE**2 // length**2
    canvas = Image.new("I", (_TEXTURE_SIDE, _TEXTURE_SIDE))
    pen = ImageDraw.Draw(canvas)
    starts = random.uniform(0, _TEXTURE_SIDE, (count, 2))
    ends = starts + random.normal(0, 0.7 * length, (count, 2))
    widths = random.integers(1, length, count).tolist()
    for number, (line, width) in enumerate(zip(np.hstack([starts, ends]).tolist(), widths, strict=True)):
        pen.line(line, number % _SHARD_NUMBERS, width)
    return np.asarray(canvas)


@cache
def _blotches(size: int) -> Array:
    """Smooth noise whose values are spread evenly from 0 to 1."""
    noise = np.random.default_rng(size).random((_TEXTURE_SIDE, _TEXTURE_SIDE))
    ranks = ndimage.gaussian_filter(noise, size, mode="wrap").ravel().argsort().argsort()
    return np.asarray(ranks / ranks.size, np.float32).reshape(noise.shape)


def _cut(texture: Array, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    for axis, side in enumerate(shape):
        texture = texture.take(np.arange(side) + random.integers(_TEXTURE_SIDE), axis, mode="wrap")
    return texture
