"""From a building's mean scores to its grade, its confidence and its other fields."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from geoseg.arrays import Array
from geoseg.schemes import NOT_ASSESSED, Scheme

CHECK_BELOW = 0.6
MIN_VISIBLE = 0.5
# Mean building score that a footprint needs. Rubble scores low, but so does a cloud, so calling a
# building undamaged takes more.
MIN_EVIDENCE_DAMAGED, MIN_EVIDENCE_UNDAMAGED = 0.005, 0.03

# Per kind of building, "detected" or "given": the weights of `calibration_terms`.
Calibration = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Grades:
    """Per building: an index into the scheme's grades, or -1 if not assessed. NaN stands for null."""

    scheme: Scheme
    indexes: Array
    confidence: Array
    shares: Array

    def columns(self) -> dict[str, list[Any]]:
        grades, assessed = self.scheme.grades, self.indexes >= 0
        names, damaged = [grade.name for grade in grades], [grade.damaged for grade in grades]
        damage = np.array([*names, NOT_ASSESSED], object)[self.indexes].tolist()
        return {
            "damage": damage,
            "model_damage": damage,
            "damaged": np.array([*damaged, None], object)[self.indexes].tolist(),
            "confidence": nullable(self.confidence, 4),
            "check_first": (~assessed | (self.confidence < CHECK_BELOW)).tolist(),
            "reviewed": [False] * len(assessed),
        } | {
            field: nullable(shares, 4)
            for field, shares in zip(share_fields(self.scheme), self.shares.T, strict=True)
        }


def field_types(scheme: Scheme) -> dict[str, str]:
    fields = {"building_id": "int", "damage": "str", "damaged": "bool", "confidence": "float"}
    return (
        fields
        | {"check_first": "bool", "reviewed": "bool", "model_damage": "str"}
        | dict.fromkeys(["area_m2", *share_fields(scheme)], "float")
    )


# Filled in by whatever reports on the record or regrades it.
LATER_FIELDS = ("review_order", "regraded_damage", "unassessed_because", "zone")


def share_fields(scheme: Scheme) -> list[str]:
    """One field name per grade, made distinct by class id where names alone would clash."""
    names = ["share_" + re.sub(r"\W+", "_", grade.name.lower()).strip("_") for grade in scheme.grades]
    if len(set(names)) == len(names):
        return names
    return [f"{name}_{grade.id}" for name, grade in zip(names, scheme.grades, strict=True)]


def nullable(values: Array, digits: int) -> list[float | None]:
    return list(np.where(np.isnan(values), np.array(None), values.astype(float).round(digits)).tolist())


def grade(
    scores: Array, scheme: Scheme, calibration: Calibration | None, visible: Array | None = None
) -> Grades:
    """`scores` is (buildings, grades). Given footprints have the share of each that is `visible`.

    Without scores from a model, `calibration` is None and there is no confidence.
    """
    winners, evidence = best_grades(scores), scores.sum(axis=1)
    shares = scores / np.maximum(evidence, 1e-12)[:, None]
    if calibration is None:
        confidence = np.full(len(scores), np.nan)
    elif weights := calibration.get("detected" if visible is None else "given"):
        confidence = 1 / (1 + np.exp(-calibration_terms(scores) @ weights))
    else:
        confidence = (scores if visible is None else shares).max(axis=1, initial=0)
    if visible is None:
        return Grades(scheme, winners, confidence, shares)
    unknown = (visible < MIN_VISIBLE) | ~has_evidence(scores, scheme)
    shares[unknown] = confidence[unknown] = np.nan
    return Grades(scheme, np.where(unknown, -1, winners), confidence, shares)


def best_grades(scores: Array) -> Array:
    """A tie goes to the worse grade."""
    return np.asarray(scores.shape[1] - 1 - scores[:, ::-1].argmax(axis=1))


def has_evidence(scores: Array, scheme: Scheme) -> Array:
    needed = np.array(
        [MIN_EVIDENCE_DAMAGED if grade.damaged else MIN_EVIDENCE_UNDAMAGED for grade in scheme.grades]
    )
    return np.asarray(scores.sum(axis=1) >= needed[best_grades(scores)])


def calibration_terms(scores: Array) -> Array:
    """The log-odds of the best grade among the grades and of any building, and which grade is best."""
    evidence = scores.sum(axis=1)
    odds = np.column_stack([scores.max(axis=1) / np.maximum(evidence, 1e-12), evidence]).clip(1e-3, 1 - 1e-3)
    return np.hstack([np.log(odds / (1 - odds)), np.eye(scores.shape[1])[best_grades(scores)]])
