"""Totals with 95% intervals, from the reviews of a sample that is stratified by the model's grade.

Only the model's own grades and people's answers enter. What `regrade` wrote does not, so learning from the
sample cannot bias an estimate.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from geoseg.arrays import Array
from geoseg.buildings.record import NO_BUILDING, UNASSESSED, Buildings
from geoseg.review.limits import upper_limit
from geoseg.review.queue import reached
from geoseg.schemes import Scheme

MIN_SAMPLE = 20


@dataclass(frozen=True)
class Estimate:
    total: int
    interval: tuple[int, int]


@dataclass(frozen=True)
class Share:
    share: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Accuracy:
    """How the model's own grades compare with what a review of every building would find.

    `same_grade` is of the buildings that the model graded. `missed` buildings are damaged and were not
    called so, and `wrongly_flagged` ones the reverse. They are None where the scheme has no damage.
    """

    same_grade: Share | None
    missed: Estimate | None
    wrongly_flagged: Estimate | None


@dataclass(frozen=True)
class Estimates:
    """What a review of every building in an area would count, from the `sampled` ones in it.

    Buildings that a person `cannot_tell` are in no grade's total, but in the upper end of each interval.
    Without a sampled building, the totals only apply the whole survey's rates, and `accuracy` is None.
    """

    sampled: int
    skipped: int
    damaged: Estimate | None
    grades: dict[str, Estimate]
    cannot_tell: Estimate
    accuracy: Accuracy | None

    def totals(self) -> dict[str, dict[str, Any]]:
        """Each grade's estimate, and that of all damaged buildings, as plain data."""
        named = self.grades | ({"damaged": self.damaged} if self.damaged else {})
        return {name: asdict(estimate) for name, estimate in named.items()}


@dataclass(frozen=True)
class _Tally:
    """Counts by (area, model's grade). Those of reviews have a third axis, the answer.

    A question is a flag for each (model's grade, answer), and asks how many buildings have a flagged pair.
    Results for a stack of them are (area, question, model's grade), or summed over the last.
    """

    buildings: Array
    skipped: Array
    sample: Array
    known: Array

    def lower_limits(self, questions: Array) -> Array:
        """What the upper limit on all other buildings leaves."""
        return np.asarray(self.buildings.sum(axis=1, keepdims=True) - self._most(~questions))

    def upper_limits(self, questions: Array) -> Array:
        """A building that a person cannot tell may have any grade."""
        possible = questions.copy()
        possible[..., UNASSESSED] = questions.any(axis=2)
        return self._most(possible)

    def bounds(self, questions: Array) -> tuple[Array, Array]:
        """The fewest and the most that there can be, whatever the unreviewed buildings are."""
        found, unreviewed = _hits(self.known, questions), (self.buildings - self.known.sum(axis=2))[:, None]
        return found + unreviewed * questions.all(axis=2), found + unreviewed * questions.any(axis=2)

    def _most(self, questions: Array) -> Array:
        # People skip the hard ones, so the others say nothing about them.
        hits = _hits(self.sample, questions) + self.skipped[:, None]
        sampled = self.sample.sum(axis=2) + self.skipped
        counts = np.broadcast_arrays(self.buildings[:, None], sampled[:, None], hits, *self.bounds(questions))
        # Rounded up, but not for the last digits of a float.
        return np.asarray(np.ceil(upper_limit(*counts) - 1e-6))


def _hits(reviews: Array, questions: Array) -> Array:
    return np.asarray(np.einsum("zma,qma->zqm", reviews, questions))


@dataclass(frozen=True, eq=False)
class Reviews:
    """A record's buildings: the model's grade, the grade that counts, whether a person set it, and the
    `review_order`, which is 0 where it is null. Outside the queue, only reviewed buildings count.
    """

    scheme: Scheme
    model_grades: Array
    grades: Array
    reviewed: Array
    order: Array

    @classmethod
    def of(cls, scheme: Scheme, buildings: Buildings) -> Reviews:
        return cls(
            scheme, buildings.model_grades, buildings.grades, buildings.reviewed, buildings.review_order
        )

    def overall(self) -> Estimates | None:
        """None while too few are reviewed."""
        return self._estimates(self._whole, np.inf)[0] if self._is_enough else None

    def by_area(self, areas: Array, members: Array, count: int) -> list[Estimates] | None:
        """For `count` zones or groups, which may overlap. Building `members[i]` lies in `areas[i]`."""
        if not self._is_enough:
            return None
        most_overall = self._whole.upper_limits(np.stack([*self._questions.values()]))
        return self._estimates(self._tally(areas, members, count), most_overall)

    def more_to_halve(self) -> int | None:
        """About how many more reviews would halve the interval of the damaged total, or of the widest grade.

        None if there is no interval to halve, or if the buildings that nobody can tell keep it wide.
        """
        if not self._is_enough:
            return None
        whole = self._whole
        waiting = whole.buildings - whole.skipped - whole.known.sum(axis=2)
        # Each row is the survey after more reviews with the same mix of answers; the first is today's.
        growth = np.append(0, np.geomspace(0.01, whole.buildings.sum(), 400))[:, None]
        added = np.minimum(growth * np.maximum(whole.sample.sum(axis=2), 1), waiting)
        answers = added[..., None] * self._answer_rates
        later = _Tally(whole.buildings, whole.skipped, whole.sample + answers, whole.known + answers)
        headline = ["damaged"] if "damaged" in self._questions else range(len(self.scheme.grades))
        questions = np.stack([self._questions[key] for key in headline])
        widths = (later.upper_limits(questions) - later.lower_limits(questions)).max(axis=1)
        is_halved = widths <= widths[0] / 2
        return int(np.ceil(added[is_halved.argmax()].sum())) if widths[0] and is_halved.any() else None

    @cached_property
    def reached(self) -> Array:
        return reached(self.order, self.reviewed)

    @cached_property
    def _whole(self) -> _Tally:
        everyone = np.arange(len(self.order))
        return self._tally(np.zeros_like(everyone), everyone, 1)

    @property
    def _is_enough(self) -> bool:
        if not self.reviewed.any():
            return False
        return bool(self._whole.sample.sum() >= MIN_SAMPLE or self.reviewed[self.order > 0].all())

    @cached_property
    def _questions(self) -> dict[int | str, Array]:
        """Each grade's under its index, and the others by name."""
        count = len(self.scheme.grades)
        model, answer = np.meshgrid(
            [*range(count), UNASSESSED], [*range(count), NO_BUILDING, UNASSESSED], indexing="ij"
        )
        questions: dict[int | str, Array] = {grade: answer == grade for grade in range(count)}
        questions["cannot tell"] = answer == UNASSESSED
        questions["same grade"] = (answer == model) & (model != UNASSESSED)
        is_damaged, is_flagged = damaged_flags(self.scheme)[answer], damaged_flags(self.scheme)[model]
        if is_damaged.any():
            questions["damaged"] = is_damaged
            questions["missed"] = is_damaged & ~is_flagged
            questions["wrongly flagged"] = is_flagged & ~is_damaged & (answer != UNASSESSED)
        return questions

    @cached_property
    def _answer_rates(self) -> Array:
        """Per stratum, each answer's share. A stratum without one takes those of all reviews."""
        sample = self._whole.sample[0]
        answers = np.where(sample.any(axis=1, keepdims=True), sample, self._whole.known[0].sum(axis=0))
        return np.asarray(answers / answers.sum(axis=1, keepdims=True))

    def _tally(self, areas: Array, members: Array, count: int) -> _Tally:
        strata, answers = self._questions[0].shape
        cells = areas.astype(np.int64) * strata + self.model_grades[members] % strata
        answer_cells = cells * answers + self.grades[members] % answers
        is_reviewed, is_reached = self.reviewed[members], self.reached[members]

        def counts(keys: Array, *shape: int) -> Array:
            return np.bincount(keys, minlength=int(np.prod(shape))).reshape(shape)

        return _Tally(
            buildings=counts(cells[is_reviewed | (self.order[members] > 0)], count, strata),
            skipped=counts(cells[is_reached & ~is_reviewed], count, strata),
            sample=counts(answer_cells[is_reached & is_reviewed], count, strata, answers),
            known=counts(answer_cells[is_reviewed], count, strata, answers),
        )

    def _totals(self, tally: _Tally, questions: Array) -> Array:
        """Each stratum's rate, corrected by the weighted errors in the area, so that areas add up."""
        rates = _hits(self._answer_rates[None], questions)
        weights = self._whole.buildings / np.maximum(self._whole.sample.sum(axis=2), 1)
        errors = _hits(tally.sample, questions) - tally.sample.sum(axis=2)[:, None] * rates
        totals = tally.buildings[:, None] * rates + weights * errors
        # Reviews outside the sample only bound a total: they may have been picked for their damage.
        return np.asarray(totals.clip(*tally.bounds(questions)).sum(axis=2).round())

    def _estimates(self, tally: _Tally, ceiling: Array | float) -> list[Estimates]:
        questions = np.stack([*self._questions.values()])
        low = tally.lower_limits(questions)
        high = np.minimum(tally.upper_limits(questions), ceiling).clip(low)
        figures = np.stack([self._totals(tally, questions).clip(low, high), low, high], axis=2).astype(int)
        sampled, skipped = tally.sample.sum(axis=(1, 2)).tolist(), tally.skipped.sum(axis=1).tolist()
        graded = tally.buildings[:, :UNASSESSED].sum(axis=1).tolist()

        def of_area(area: int) -> Estimates:
            estimates = [Estimate(total, (fewest, most)) for total, fewest, most in figures[area].tolist()]
            found = dict(zip(self._questions, estimates, strict=True))
            same_grade = _share(found["same grade"], graded[area])
            accuracy = Accuracy(same_grade, found.get("missed"), found.get("wrongly flagged"))
            return Estimates(
                sampled=sampled[area],
                skipped=skipped[area],
                damaged=found.get("damaged"),
                grades={grade.name: found[index] for index, grade in enumerate(self.scheme.grades)},
                cannot_tell=found["cannot tell"],
                accuracy=accuracy if sampled[area] else None,
            )

        return [of_area(area) for area in range(len(figures))]


def damaged_flags(scheme: Scheme) -> Array:
    """Whether each grade counts as damaged, to be indexed by grades."""
    return np.array([*(bool(grade.damaged) for grade in scheme.grades), False, False])


def _share(part: Estimate, whole: int) -> Share | None:
    if not whole:
        return None
    low, high = part.interval
    return Share(round(part.total / whole, 4), (round(low / whole, 4), round(high / whole, 4)))
