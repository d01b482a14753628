"""Fitting a model's confidence in each building's grade to how often it is right on validation ground."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy import optimize

from geoseg.arrays import Array, Box
from geoseg.buildings.findings import Detected, find_buildings
from geoseg.buildings.grading import PAIR, best_grades, calibration_terms, footprint_scores
from geoseg.data.patches import Patch
from geoseg.data.scenes import Scene
from geoseg.models.model import Model
from geoseg.schemes import NODATA
from geoseg.training.validation import Windows, logits_of
from geoseg.vectors.placement import burn

MIN_BUILDINGS = 100
_MAX_BUILDINGS = 20_000


def calibrate(network: torch.nn.Module, model: Model, patches: Windows) -> dict[str, list[float]]:
    """Weights for `calibration_terms`, per kind of building that the patches have enough of."""
    scores: dict[str, list[Array]] = defaultdict(list)
    rights: dict[str, list[bool]] = defaultdict(list)
    for scene, patch in patches if model.scheme.grades else ():
        if len(rights["given"]) > _MAX_BUILDINGS:
            break
        views = {"": replace(patch, before=None)}
        if model.takes_before and patch.before is not None:
            views[PAIR] = patch
        for ending, view in views.items():
            probabilities = logits_of(network, model, view).softmax(0).cpu().numpy()
            for kind, own, right in _graded_buildings(scene, patch, probabilities):
                scores[kind + ending].extend(own)
                rights[kind + ending].extend(right)
    return {
        kind: fit_weights(np.array(own), np.array(rights[kind]))
        for kind, own in scores.items()
        if len(own) >= MIN_BUILDINGS
    }


def _graded_buildings(scene: Scene, patch: Patch, probabilities: Array) -> Iterator[tuple[str, Array, Array]]:
    """Batches of one kind of building: their scores, and whether each one's grade is right."""
    scheme, box = scene.scheme, Box(0, 0, *patch.mask.shape)

    def buildings(channels: Array, split: bool) -> Iterator[Detected]:
        return find_buildings(
            lambda part: channels[part.within(box)],
            scene.grid.part(box),
            scheme,
            split=split,
            square=False,
            probabilities=lambda part: probabilities[part.within(box)],
        )

    found = np.where(patch.mask == NODATA, NODATA, probabilities.argmax(axis=0)).astype(np.uint8)
    for batch in buildings(found, split=True):
        # Right means that most of it is a building of that grade.
        owners = burn(batch.outlines, box).ravel()
        wanted = np.array([NODATA, *np.array(scheme.grade_channels)[batch.grades]])
        hits = np.bincount(owners, np.where(patch.mask.ravel() == wanted[owners], 1, -1), len(wanted))
        yield "detected", batch.scores, hits[1:] >= 0
    for batch in buildings(np.where(patch.gaps, NODATA, patch.mask), split=False):
        scores = footprint_scores(batch.scores, scheme)
        yield "given", scores, best_grades(scores) == batch.grades


def fit_weights(scores: Array, right: Array) -> list[float]:
    """Logistic regression, with a weak pull towards zero for grades that were rarely seen."""
    terms = calibration_terms(scores)

    def loss(weights: Array) -> tuple[float, Array]:
        odds = terms @ weights
        slope = terms.T @ (1 / (1 + np.exp(-odds)) - right) + weights
        return float((np.logaddexp(0, odds) - right * odds).sum() + weights @ weights / 2), slope

    return list(optimize.minimize(loss, np.zeros(terms.shape[1]), jac=True).x.round(4).tolist())
