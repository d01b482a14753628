"""One set of scores from a window's two dates. Buildings are found where they stood."""

from typing import NamedTuple

import numpy as np

from geoseg.arrays import Array, enlarged
from geoseg.errors import InputError
from geoseg.models.model import Model

# Roofs seen from two angles lie up to this far apart, and neither date is the truer. A pair head bears it.
BORNE_SHIFT_M = 7
# Whole buildings are judged on every other pixel.
_STEP = 2
# A roof is new if the after image is sure of it, or finds it likely where the before image is much plainer.
_SURE, _LIKELY, _PLAINER = 0.85, 0.65, 0.33
_MOST_STOOD, _MARGIN = 0.05, 2
_LEAST_PROBABILITY = 1e-12


class DatedScores(NamedTuple):
    """A window's picture at one date, and the scores that go with it."""

    pixels: Array
    scores: Array


def check_comparable(model: Model) -> None:
    if len(model.scheme.grades) < 2 or len(model.scheme.grades) == len(model.scheme.classes):
        raise InputError(
            f"--before needs a model that finds buildings and grades them, and '{model.name}' does not"
        )


def probabilities(scores: Array, model: Model) -> Array:
    """From blended scores or a window's, whose first axis is the classes."""
    if model.outputs_probabilities:
        return scores if model.threshold is None else np.stack([1 - scores[1], scores[1]])
    exponentials = np.exp(scores - scores.max(axis=0))
    return np.asarray(exponentials / exponentials.sum(axis=0))


def roof_scores(scores: Array, model: Model) -> Array:
    """Each pixel's probability of being any building, from 0 to 255."""
    roofs = (_roofs(scores, model) * 255 + 0.5).astype(np.uint8)
    return enlarged(roofs, _STEP, [side * model.stride for side in scores.shape[1:]])


def compared_scores(after: DatedScores, before: DatedScores, has_before: Array, model: Model) -> Array:
    """The scores of `before` are the pair head's or, if the model has none, the before image's own."""
    scores = (
        before.scores if model.takes_before else _graded_where_they_stood(after.scores, before.scores, model)
    )
    is_new = enlarged(_new_roofs(after, before, model), _STEP // model.stride, scores.shape[1:])
    after_alone = is_new | ~has_before[:: model.stride, :: model.stride]
    return np.where(after_alone, after.scores, scores) if after_alone.any() else scores


def _new_roofs(after: DatedScores, before: DatedScores, model: Model) -> Array:
    """Where the after image alone shows a building. Most such roofs are mistakes, so it must be sure."""
    from scipy import ndimage  # slow to import

    stood, roofs = _roofs(before.scores, model) > 0.5, _roofs(after.scores, model)
    owners, count = ndimage.label(roofs > 0.5)
    new = np.zeros(roofs.shape, bool)
    sizes = np.bincount(owners.ravel())
    certainties = np.bincount(owners.ravel(), roofs.ravel()) / sizes.clip(1)
    is_candidate = (certainties >= _LIKELY) & (
        np.bincount(owners[stood], minlength=count + 1) <= _MOST_STOOD * sizes
    )
    for owner, place in enumerate(ndimage.find_objects(owners), 1):
        if is_candidate[owner]:
            around = tuple(slice(max(0, span.start - _MARGIN), span.stop + _MARGIN) for span in place)
            was, now = (
                date.pixels[:, ::_STEP, ::_STEP][:, *around].std(axis=(1, 2)).sum()
                for date in (before, after)
            )
            if certainties[owner] >= _SURE or was < _PLAINER * now:
                new[around] |= ndimage.maximum_filter(owners[around] == owner, 3)
    return np.asarray(new & ~stood)


def _graded_where_they_stood(after: Array, before: Array, model: Model) -> Array:
    """The before image decides what is a building, and the after image ranks the grades."""
    if model.outputs_probabilities:
        after, before = (np.log(scores.clip(_LEAST_PROBABILITY)) for scores in (after, before))
    grades, scores = model.scheme.grade_channels, before.copy()
    ranks = after[grades]
    scores[grades] = ranks + (before[grades].max(axis=0) - ranks.max(axis=0))
    return np.exp(scores) / np.exp(scores).sum(axis=0) if model.outputs_probabilities else scores


def _roofs(scores: Array, model: Model) -> Array:
    step = _STEP // model.stride
    sampled = np.ascontiguousarray(scores[:, ::step, ::step])
    return np.asarray(probabilities(sampled, model)[model.scheme.grade_channels].sum(axis=0).clip(0, 1))
