"""From what was measured over a building to its grade, its confidence and its other fields."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from geoseg.arrays import Array
from geoseg.buildings.ground import GROUND_MEASURES
from geoseg.schemes import NOT_ASSESSED, Scheme

CHECK_BELOW = 0.6
MIN_VISIBLE = 0.5
MAX_CONFIDENCE = 0.99
# Mean scores for any building, under which the model has found no roof, and no clear one.
_ROOF, _CLEAR_ROOF = 0.03, 0.3
# A building has edges, so one that stands is never this bare.
_ALL_BARE = 0.9
# What thick haze adds to the score that a roof needs, and the share of the confidence that it takes away.
_ROOF_IN_HAZE, _DOUBT_IN_HAZE = 0.8, 0.5
_CONFIDENCE_WITHOUT_ROOF = 0.5
# Rubble looks like ground, so models score it low inside a footprint.
_DESTROYED_WEIGHT = 3.0

# The weights of `calibration_terms` for "detected" and "given" buildings. With PAIR after the kind, they
# are for those graded from two dates.
Calibration = Mapping[str, Sequence[float]]
PAIR = "-pair"

# Filled in by whatever reports on the record or regrades it.
LATER_FIELDS = ("review_order", "regraded_damage", "zone")


@dataclass(frozen=True)
class Evidence:
    """Means over each building's pixels, from 0 to 1. `scores` and `votes` are (buildings, grades).

    `votes` choose the grade. `roof` is the score for any building in the after image alone, and `compared`
    the share that has a before image. The rest is from `describe_ground`.
    """

    scores: Array
    votes: Array
    haze: Array
    bare: Array
    hidden: Array
    roof: Array
    compared: Array

    @staticmethod
    def measures(scores: Array, votes: Array, ground: Array, two_dates: Sequence[Array] = ()) -> list[Array]:
        """A row of each pixel's values for each thing to average. `two_dates` is `roof` and `compared`."""
        return [*scores, *votes, *GROUND_MEASURES.take(ground, axis=1), *two_dates]

    @staticmethod
    def measure_count(grades: int, compares: bool) -> int:
        return 2 * grades + len(GROUND_MEASURES) + (2 if compares else 0)

    @classmethod
    def of(cls, means: Array, grades: int) -> Evidence:
        """From the means (buildings, measures) of `measures`."""
        scores, votes, rest = np.split(means, [grades, 2 * grades], axis=1)
        haze, bare, hidden, *two_dates = rest.T
        roof, compared = two_dates or (scores.sum(axis=1), np.zeros(len(means)))
        return cls(scores, votes, haze, bare, hidden, roof, compared)

    @property
    def is_compared(self) -> Array:
        return self.compared > 0.5

    @property
    def is_obscured(self) -> Array:
        """The imagery shows cloud, smoke or canopy, and the model makes out no roof through it."""
        return (self.hidden > 0.5) & (self.roof < _ROOF + _ROOF_IN_HAZE * self.haze)

    @property
    def is_gone(self) -> Array:
        """Bare ground or water is all that the imagery shows."""
        return (self.bare > _ALL_BARE) & (self.roof < _CLEAR_ROOF)


@dataclass(frozen=True)
class Grader:
    """Where the classes come from a class map and not from a model, `calibration` is None."""

    scheme: Scheme
    calibration: Calibration | None

    @property
    def field_types(self) -> dict[str, str]:
        return (
            {"building_id": "int", "damage": "str", "damaged": "bool", "confidence": "float"}
            | {"check_first": "bool", "reviewed": "bool", "model_damage": "str", "model_confidence": "float"}
            | {"unassessed_because": "str", "graded_from": "str"}
            | dict.fromkeys(["area_m2", *share_fields(self.scheme)], "float")
        )

    def columns(self, means: Array, visible: Array | None = None) -> dict[str, list[Any]]:
        """All fields but the id and the area. Given footprints have the share of each that is `visible`."""
        grades, is_given = self.scheme.grades, visible is not None
        evidence = Evidence.of(means, len(grades))
        if is_given and self.calibration is not None:
            scores, votes = (footprint_scores(own, self.scheme) for own in (evidence.scores, evidence.votes))
            evidence = replace(evidence, scores=scores, votes=votes)
        # Only a building that is known to have stood can be hidden or gone.
        has_stood = evidence.is_compared | is_given
        is_unseen = np.zeros(len(means), bool) if visible is None else visible < MIN_VISIBLE
        is_obscured = has_stood & evidence.is_obscured & ~is_unseen
        is_assessed = ~(is_unseen | is_obscured)
        is_overruled = has_stood & evidence.is_gone & (best_grades(evidence.votes) < len(grades) - 1)
        is_overruled &= bool(grades[-1].damaged)
        votes = np.where(is_overruled[:, None], np.eye(len(grades))[-1], evidence.votes)
        indexes = np.where(is_assessed, best_grades(votes), -1)
        shares = np.where(is_assessed[:, None], shares_of(votes), np.nan)
        confidence = np.where(is_assessed, self._confidence(evidence, is_given, is_overruled), np.nan)
        damage = _chosen([*(grade.name for grade in grades), NOT_ASSESSED], indexes)
        reasons = np.select([is_unseen, is_obscured], [0, 1], -1)
        dates = np.where(is_assessed & (self.calibration is not None), evidence.is_compared, -1)
        return {
            "damage": damage,
            "damaged": _chosen([*(grade.damaged for grade in grades), None], indexes),
            "confidence": nullable(confidence, 4),
            "check_first": (is_obscured | (confidence < CHECK_BELOW)).tolist(),
            "reviewed": [False] * len(means),
            "model_damage": damage,
            "model_confidence": nullable(confidence, 4),
            "unassessed_because": _chosen(["no-imagery", "obscured", None], reasons),
            "graded_from": _chosen(["after", "before-and-after", None], dates),
        } | {name: nullable(own, 4) for name, own in zip(share_fields(self.scheme), shares.T, strict=True)}

    def _confidence(self, evidence: Evidence, is_given: bool, is_overruled: Array) -> Array:
        scores, kind = evidence.scores, "given" if is_given else "detected"
        if self.calibration is None:
            return np.full(len(scores), np.nan)
        # Uncalibrated, it is the best score. A given footprint is known to be a building.
        confidence = (shares_of(scores) if is_given else scores).max(axis=1)
        for key, own in (kind, slice(None)), (kind + PAIR, evidence.is_compared):
            if weights := self.calibration.get(key):
                confidence[own] = 1 / (1 + np.exp(-calibration_terms(scores[own]) @ weights))
        is_doubtful = is_overruled | (scores.sum(axis=1) < _ROOF)
        ceiling = np.where(is_doubtful, _CONFIDENCE_WITHOUT_ROOF, MAX_CONFIDENCE)
        return np.asarray(np.minimum(confidence, ceiling) * (1 - _DOUBT_IN_HAZE * evidence.haze))


def share_fields(scheme: Scheme) -> list[str]:
    """One field name per grade, made distinct by class id where names alone would clash."""
    names = ["share_" + re.sub(r"\W+", "_", grade.name.lower()).strip("_") for grade in scheme.grades]
    if len(set(names)) == len(names):
        return names
    return [f"{name}_{grade.id}" for name, grade in zip(names, scheme.grades, strict=True)]


def nullable(values: Array, digits: int) -> list[float | None]:
    return list(np.where(np.isnan(values), np.array(None), values.astype(float).round(digits)).tolist())


def shares_of(scores: Array) -> Array:
    return np.asarray(scores / np.maximum(scores.sum(axis=1, keepdims=True), 1e-12))


def _chosen(choices: list[Any], indexes: Array) -> list[Any]:
    return list(np.array(choices, object)[indexes].tolist())


def footprint_scores(scores: Array, scheme: Scheme) -> Array:
    """A model's mean scores (footprints, grades) as they are graded and calibrated. Their sum stays."""
    weighted = scores * [_DESTROYED_WEIGHT if grade.name == "destroyed" else 1 for grade in scheme.grades]
    return np.asarray(shares_of(weighted) * scores.sum(axis=1, keepdims=True))


def best_grades(scores: Array) -> Array:
    """A tie goes to the worse grade."""
    return np.asarray(scores.shape[1] - 1 - scores[:, ::-1].argmax(axis=1))


def calibration_terms(scores: Array) -> Array:
    """The log-odds of the best grade among the grades and of any building, and which grade is best."""
    odds = np.column_stack([shares_of(scores).max(axis=1), scores.sum(axis=1)]).clip(1e-3, 1 - 1e-3)
    return np.hstack([np.log(odds / (1 - odds)), np.eye(scores.shape[1])[best_grades(scores)]])
