"""Fitting a model's confidence in each building's grade to how often it is right on validation ground."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage, optimize

from geoseg.arrays import Array
from geoseg.buildings.grading import best_grades, calibration_terms
from geoseg.data.scenes import Scene
from geoseg.defaults import MIN_AREA_M2
from geoseg.models.model import Model
from geoseg.training.validation import logits_of, windows

MIN_BUILDINGS = 100
_MAX_BUILDINGS = 20_000


def calibrate(network: torch.nn.Module, model: Model, scenes: Sequence[Scene]) -> dict[str, list[float]]:
    """Weights for `calibration_terms`, per kind of building that the scenes have enough of."""
    grades = np.array(model.scheme.grade_channels)
    found: dict[str, list[tuple[Array, Array]]] = {"detected": [], "given": []}
    min_pixels = MIN_AREA_M2 / (model.gsd or 0.5) ** 2
    for _, planes in windows(model, scenes) if grades.size else ():
        logits = logits_of(network, model, planes)
        scores, truth = logits.softmax(0).cpu().numpy(), planes.mask
        masks = {
            "detected": np.isin(scores.argmax(0), grades),
            "given": np.isin(truth, grades) & (planes.gaps == 0),
        }
        for kind, mask in masks.items():
            labels, count = ndimage.label(mask & (truth < len(scores)))
            owners, inside = labels[labels > 0] - 1, labels > 0
            sizes = np.bincount(owners, minlength=count)
            means = np.column_stack(
                [np.bincount(owners, plane[inside], count) / sizes for plane in scores[grades]]
            )
            # Right means that most of it is a building of that grade.
            hits = np.bincount(owners, truth[inside] == grades[best_grades(means)][owners], count)
            kept = sizes >= min_pixels
            found[kind].append((means[kept], (2 * hits >= sizes)[kept]))
        if sum(len(right) for _, right in found["given"]) > _MAX_BUILDINGS:
            break
    pooled = {
        kind: list(map(np.concatenate, zip(*parts, strict=True))) for kind, parts in found.items() if parts
    }
    return {
        kind: fit_weights(means, right)
        for kind, (means, right) in pooled.items()
        if len(right) >= MIN_BUILDINGS
    }


def fit_weights(scores: Array, right: Array) -> list[float]:
    """Logistic regression, with a weak pull towards zero for grades that were rarely seen."""
    terms = calibration_terms(scores)

    def loss(weights: Array) -> tuple[float, Array]:
        odds = terms @ weights
        slope = terms.T @ (1 / (1 + np.exp(-odds)) - right) + weights
        return float((np.logaddexp(0, odds) - right * odds).sum() + weights @ weights / 2), slope

    return list(optimize.minimize(loss, np.zeros(terms.shape[1]), jac=True).x.round(4).tolist())
