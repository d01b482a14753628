"""Learning from reviews to grade the other buildings, and checking that this does better than the model.

The classifier is a multinomial logistic regression that starts from the model's scores. Its penalty keeps it
there until the reviews say otherwise.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax

from geoseg.arrays import Array
from geoseg.buildings.record import NO_BUILDING, UNASSESSED, Buildings
from geoseg.review.estimates import MIN_SAMPLE, Reviews, damaged_flags
from geoseg.schemes import Scheme

_MOST_LESSONS = 1500
_LANDMARKS = 128
_FOLDS = 5
# How far each kind of term is expected to move the log-odds. The larger, the less it is penalised.
_LOOK = 3.0
_PLACE = 1.5
_SCORES = 0.3
_MODEL_GRADE = 0.5
_EVERYWHERE = 1.5
_PICKED = 5.0
# Beside what the damaged grades have in common, so that a rare one learns from the others.
_OWN_GRADE = 0.7
# Before any review: what each grade's share gains, what the two other answers get, and what "cannot tell"
# gets where the model could not either.
_ANY_GRADE, _NO_GRADE, _STILL_UNSEEN = 0.05, 0.005, 0.5
# A classifier this small misses more damage than it invents, so a little under even odds is enough.
_DAMAGED_FROM = 0.4
_TOP_CONFIDENCE = 0.99
# The classifier must win on this share of resampled reviews.
_RESAMPLES, _WINS_NEEDED = 400, 0.8
# Where damage is rare, a sample may hold none, and calling nothing damaged would look as good. With no gain
# in F1, the model is overruled on damage only if the share with the right grade rises by this much.
_GAIN_TO_OVERRULE = 0.1


@dataclass(frozen=True)
class Clues:
    """What is known of some buildings without a review. Whatever is missing is NaN."""

    features: Array
    shares: Array
    confidence: Array
    model_grades: Array
    places: Array


@dataclass(frozen=True)
class Lessons:
    """The `buildings` to learn from, their `answers`, and how many buildings each stands for.

    The weight is 0 for a building that a person picked, which stands for no others.
    """

    buildings: Array
    answers: Array
    weights: Array

    @classmethod
    def of(cls, scheme: Scheme, buildings: Buildings) -> Lessons:
        """The sample first, then the other grades that a person set."""
        reviews = Reviews.of(scheme, buildings)
        is_sampled = reviews.reached & reviews.reviewed
        known = np.flatnonzero(buildings.edited & (reviews.order > 0))
        chosen = known[np.lexsort([reviews.order[known], ~is_sampled[known]])][:_MOST_LESSONS]
        strata = reviews.model_grades - UNASSESSED
        sizes = np.bincount(strata[reviews.order > 0])
        sampled = np.bincount(strata[chosen], is_sampled[chosen], len(sizes))
        weights = (sizes / np.maximum(sampled, 1))[strata[chosen]]
        return cls(chosen, reviews.grades[chosen], np.where(is_sampled[chosen], weights, 0))

    @property
    def allow_a_trial(self) -> bool:
        """Only a sample can show that grades are better for the other buildings too."""
        return bool(np.count_nonzero(self.weights[self.answers != UNASSESSED]) >= MIN_SAMPLE)


@dataclass(frozen=True)
class Skill:
    """F1 for damaged, which is None if the scheme has no damage, and the share with the right grade."""

    damaged_f1: float | None
    same_grade: float


@dataclass(frozen=True)
class Trial:
    """The model's grades and the classifier's, on sampled reviews that the classifier had not seen."""

    model: Skill
    classifier: Skill
    classifier_is_better: bool


class Classifier:
    def __init__(self, clues: Clues, lessons: Lessons, scheme: Scheme) -> None:
        """`clues` are those of the lessons' buildings."""
        self._is_damaged = damaged_flags(scheme)
        self._terms = _Terms(clues)
        terms, start = self._terms.of(clues), _start(clues)
        self._weights = self._fit(terms, start, lessons, np.ones(len(terms), bool))
        folds = np.arange(len(terms)) % _FOLDS
        held_out = np.empty_like(start)
        for fold in range(_FOLDS):
            held_out[folds == fold] = terms[folds == fold] @ self._fit(terms, start, lessons, folds != fold)

        def trial(keeps_side: bool) -> Trial:
            grades, _ = self._decide(start + held_out, clues.model_grades, keeps_side)
            gain_on_tie = 0 if keeps_side else _GAIN_TO_OVERRULE
            return _trial(clues.model_grades, grades, lessons, self._is_damaged, gain_on_tie)

        # One that finds damage no better than the model does may still tell its grades apart better.
        free, bound = trial(keeps_side=False), trial(keeps_side=True)
        self._keeps_side = bound.classifier_is_better and not free.classifier_is_better
        self.trial = bound if self._keeps_side else free

    def grade(self, clues: Clues) -> tuple[Array, Array]:
        """Each building's grade and the chance that it is right, which is NaN where it stays unassessed."""
        log_odds = _start(clues) + self._terms.of(clues) @ self._weights
        return self._decide(log_odds, clues.model_grades, self._keeps_side)

    def _fit(self, terms: Array, start: Array, lessons: Lessons, rows: Array) -> Array:
        # Picked buildings get odds of their own, so they teach what damage looks like, not how common it is.
        terms = np.column_stack([terms, _PICKED * (lessons.weights == 0)])[rows]
        each_answer = np.eye(len(self._is_damaged))
        mixing = np.vstack([self._is_damaged, _OWN_GRADE * each_answer])
        start, wanted = start[rows], each_answer[lessons.answers[rows]]

        def loss_and_slope(flat: Array) -> tuple[float, Array]:
            logs = log_softmax(start + terms @ (flat.reshape(-1, len(mixing)) @ mixing), axis=1)
            slope = terms.T @ ((np.exp(logs) - wanted) @ mixing.T)
            return flat @ flat / 2 - (wanted * logs).sum(), flat + slope.ravel()

        zeros = np.zeros(terms.shape[1] * len(mixing))
        best = minimize(loss_and_slope, zeros, jac=True, method="L-BFGS-B", tol=1e-5).x
        return np.asarray(best.reshape(-1, len(mixing))[:-1] @ mixing)

    def _decide(self, log_odds: Array, model_grades: Array, keeps_side: bool) -> tuple[Array, Array]:
        """Damaged or not comes first, as the chance of damage is split over several grades.

        With `keeps_side`, the model decides that. Only a person removes a building, or takes its grade away.
        """
        chances = softmax(log_odds, axis=1)
        if keeps_side:
            is_damaged, is_unseen = self._is_damaged[model_grades], model_grades == UNASSESSED
        else:
            is_damaged = chances @ self._is_damaged >= _DAMAGED_FROM * (1 - chances[:, UNASSESSED])
            is_unseen = (model_grades == UNASSESSED) & (chances[:, UNASSESSED] >= 0.5)
        is_on_that_side = is_damaged[:, None] == self._is_damaged[:NO_BUILDING]
        grades = (chances[:, :NO_BUILDING] + is_on_that_side).argmax(axis=1)
        confidence = chances[np.arange(len(grades)), grades].clip(max=_TOP_CONFIDENCE)
        return np.where(is_unseen, UNASSESSED, grades), np.where(is_unseen, np.nan, confidence)


class _Terms:
    """The regression's inputs, on scales that the reviewed buildings set. No answer enters them."""

    def __init__(self, reviewed: Clues) -> None:
        features = reviewed.features[~np.isnan(reviewed.features).any(axis=1)].astype(float)
        self._mean_features, spread = features.mean(axis=0), features.std(axis=0)
        self._spread = spread + 0.05 * spread.sum() / max(1, len(spread)) + 1e-3
        self._mean_scores = _log_scores(reviewed).mean(axis=0)
        # Damage comes in patches. These terms span a smooth surface over the ground (the Nyström method).
        self._landmarks = reviewed.places[:_LANDMARKS]
        distances = cdist(self._landmarks, self._landmarks)
        self._reach = 3 * np.median(np.sort(distances, axis=1)[:, :2].max(axis=1)) + 1e-6
        sizes, directions = np.linalg.eigh(np.exp(-distances / self._reach))
        self._whitening = directions / np.sqrt(sizes.clip(min=1e-3))

    def of(self, clues: Clues) -> Array:
        look = np.nan_to_num((clues.features - self._mean_features) / self._spread).clip(-5, 5)
        nearness = np.exp(-cdist(clues.places, self._landmarks) / self._reach)
        return np.hstack(
            [
                _LOOK / np.sqrt(max(1, look.shape[1])) * look,
                _PLACE * nearness @ self._whitening,
                _SCORES * (_log_scores(clues) - self._mean_scores),
                _MODEL_GRADE * _is_grade(clues),
                np.full((len(look), 1), _EVERYWHERE),
            ]
        )


def _log_scores(clues: Clues) -> Array:
    """The shares, and the model's doubt in a column of its grade: a detected building's shares hide that."""
    count = clues.shares.shape[1]
    doubt = np.log(1.01 - np.nan_to_num(clues.confidence))[:, None] * _is_grade(clues)
    return np.hstack([np.log(np.nan_to_num(clues.shares, nan=1 / count) + 1e-3), doubt])


def _is_grade(clues: Clues) -> Array:
    return np.asarray(np.eye(clues.shares.shape[1] + 1)[clues.model_grades])


def _start(clues: Clues) -> Array:
    """The log-odds of each answer before any review."""
    chances = np.full((len(clues.shares), clues.shares.shape[1] + 2), _NO_GRADE)
    is_unseen = clues.model_grades == UNASSESSED
    chances[:, :NO_BUILDING] = np.where(is_unseen[:, None], 0, np.nan_to_num(clues.shares)) + _ANY_GRADE
    chances[is_unseen, UNASSESSED] = _STILL_UNSEEN
    return np.log(chances)


def _trial(
    model_grades: Array, grades: Array, lessons: Lessons, is_damaged: Array, gain_on_tie: float
) -> Trial:
    # The first row is the sample itself, and the others are bootstrap resamples of it.
    draws = np.random.default_rng(0).poisson(size=(1 + _RESAMPLES, len(grades)))
    draws[0] = 1
    weights = draws * np.where(lessons.answers == UNASSESSED, 0, lessons.weights)

    def scores(given: Array) -> tuple[Array, Array]:
        flagged, damaged = is_damaged[given], is_damaged[lessons.answers]
        f1 = 2 * weights @ (flagged & damaged) / (weights @ flagged + weights @ damaged).clip(min=1e-9)
        return f1, weights @ (given == lessons.answers) / weights.sum(axis=1).clip(min=1e-9)

    def skill(f1: Array, same: Array) -> Skill:
        return Skill(round(float(f1[0]), 4) if is_damaged.any() else None, round(float(same[0]), 4))

    (old_f1, old_same), (new_f1, new_same) = scores(model_grades), scores(grades)
    needed = np.where(new_f1 == old_f1, gain_on_tie, 0)
    wins = (new_f1 >= old_f1) & (new_f1 + new_same > old_f1 + old_same + needed)
    is_better = bool(wins[0] and wins[1:].mean() >= _WINS_NEEDED)
    return Trial(skill(old_f1, old_same), skill(new_f1, new_same), is_better)
