"""Totals with 95% intervals, from the reviews of a sample that is stratified by the model's grade.

Only the model's own grades and people's answers enter. What `regrade` wrote does not, so learning from the
sample cannot bias an estimate.
"""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from geoseg.arrays import Array
from geoseg.review.limits import upper_limit
from geoseg.review.queue import reached
from geoseg.schemes import Scheme

MIN_SAMPLE = 20
# Grades are indexes into a scheme's grades, or one of these, which index the end of an axis of answers.
UNASSESSED, NO_BUILDING = -1, -2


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
    """Counts by (area, model's grade). Those of reviews have a third axis, the answer."""

    buildings: Array
    skipped: Array
    sample: Array
    known: Array

    def interval(self, counted: Array) -> tuple[Array, Array]:
        """Per area, the limits on how many buildings have a (model's grade, answer) that is `counted`.

        The lower limit is what the upper limit on all other buildings leaves.
        """
        possible = counted.copy()
        possible[:, UNASSESSED] = counted.any(axis=1)
        fewest = self.buildings.sum(axis=1) - self._most(~counted)
        # Rounded outward, but not for the last digits of a float.
        return np.floor(fewest + 1e-6), np.ceil(self._most(possible) - 1e-6)

    def bounds(self, counted: Array) -> tuple[Array, Array]:
        """The fewest and the most that can be `counted`, whatever the unreviewed buildings are."""
        found, unreviewed = (self.known * counted).sum(axis=2), self.buildings - self.known.sum(axis=2)
        return found + unreviewed * counted.all(axis=1), found + unreviewed * counted.any(axis=1)

    def _most(self, counted: Array) -> Array:
        # People skip the hard ones, so the others say nothing about them.
        hits = (self.sample * counted).sum(axis=2) + self.skipped
        sampled = self.sample.sum(axis=2) + self.skipped
        return upper_limit(self.buildings, sampled, hits, *self.bounds(counted))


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

    def overall(self) -> Estimates | None:
        """None while too few are reviewed."""
        return self._estimates(self._whole)[0] if self._is_enough else None

    def by_area(self, areas: Array, members: Array, count: int) -> list[Estimates] | None:
        """For `count` zones or groups, which may overlap. Building `members[i]` lies in `areas[i]`."""
        return self._estimates(self._tally(areas, members, count)) if self._is_enough else None

    def more_to_halve(self) -> int | None:
        """About how many more reviews would halve the interval of the damaged total, or of the widest grade.

        None if there is no interval to halve, or if the buildings that nobody can tell keep it wide.
        """
        if not self._is_enough:
            return None
        whole = self._whole
        sampled = np.maximum(whole.sample.sum(axis=2), 1)
        waiting = whole.buildings - whole.skipped - whole.known.sum(axis=2)
        # Each row is the survey after more reviews with the same mix of answers; the first is today's.
        growth = np.append(0, np.geomspace(0.01, whole.buildings.sum(), 400))[:, None]
        added = np.minimum(growth * sampled, waiting)
        answers = added[..., None] * self._answer_rates
        buildings = np.broadcast_to(whole.buildings, added.shape)
        later = _Tally(buildings, whole.skipped, whole.sample + answers, whole.known + answers)
        headline = [self._damaged] if self._damaged.any() else self._each_grade
        widths = np.max([np.diff(later.interval(counted), axis=0)[0] for counted in headline], axis=0)
        is_halved = widths <= widths[0] / 2
        return int(np.ceil(added[is_halved.argmax()].sum())) if widths[0] and is_halved.any() else None

    @cached_property
    def _reached(self) -> Array:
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

    @property
    def _shape(self) -> tuple[int, int]:
        """How many strata and answers there are."""
        return len(self.scheme.grades) + 1, len(self.scheme.grades) + 2

    def _answers(self, *answers: int) -> Array:
        counted = np.zeros(self._shape, bool)
        counted[:, list(answers)] = True
        return counted

    @property
    def _damaged(self) -> Array:
        return self._answers(*(n for n, grade in enumerate(self.scheme.grades) if grade.damaged))

    @property
    def _each_grade(self) -> list[Array]:
        return [self._answers(grade) for grade in range(len(self.scheme.grades))]

    @cached_property
    def _answer_rates(self) -> Array:
        """Per stratum, each answer's share. A stratum without one takes those of all reviews."""
        sample = self._whole.sample[0]
        answers = np.where(sample.any(axis=1, keepdims=True), sample, self._whole.known[0].sum(axis=0))
        return np.asarray(answers / answers.sum(axis=1, keepdims=True))

    def _tally(self, areas: Array, members: Array, count: int) -> _Tally:
        strata, answers = self._shape
        cells = areas.astype(np.int64) * strata + self.model_grades[members] % strata
        answer_cells = cells * answers + self.grades[members] % answers
        is_reviewed, is_reached = self.reviewed[members], self._reached[members]

        def counts(keys: Array, *shape: int) -> Array:
            return np.bincount(keys, minlength=int(np.prod(shape))).reshape(shape)

        return _Tally(
            buildings=counts(cells[is_reviewed | (self.order[members] > 0)], count, strata),
            skipped=counts(cells[is_reached & ~is_reviewed], count, strata),
            sample=counts(answer_cells[is_reached & is_reviewed], count, strata, answers),
            known=counts(answer_cells[is_reviewed], count, strata, answers),
        )

    def _estimate(self, tally: _Tally, counted: Array) -> list[Estimate]:
        """Each stratum's rate, corrected by the weighted errors in the area, so that areas add up."""
        whole = self._whole
        rates = (self._answer_rates * counted).sum(axis=1)
        weights = whole.buildings / np.maximum(whole.sample.sum(axis=2), 1)
        errors = (tally.sample * counted).sum(axis=2) - tally.sample.sum(axis=2) * rates
        # Reviews outside the sample only bound a total: they may have been picked for their damage.
        totals = (tally.buildings * rates + weights * errors).clip(*tally.bounds(counted)).sum(axis=1)
        low, high = tally.interval(counted)
        high = high.clip(low, whole.interval(counted)[1].clip(low))
        columns = np.column_stack([totals.round().clip(low, high), low, high]).astype(int).tolist()
        return [Estimate(total, (fewest, most)) for total, fewest, most in columns]

    def _estimates(self, tally: _Tally) -> list[Estimates]:
        names = [grade.name for grade in self.scheme.grades]
        grades = zip(*(self._estimate(tally, counted) for counted in self._each_grade), strict=True)
        damaged = self._estimate(tally, self._damaged) if self._damaged.any() else None
        cannot_tell = self._estimate(tally, self._answers(UNASSESSED))
        sampled, skipped = tally.sample.sum(axis=(1, 2)).tolist(), tally.skipped.sum(axis=1).tolist()
        accuracy = self._accuracy(tally)
        return [
            Estimates(
                sampled=sampled[area],
                skipped=skipped[area],
                damaged=damaged[area] if damaged else None,
                grades=dict(zip(names, area_grades, strict=True)),
                cannot_tell=cannot_tell[area],
                accuracy=accuracy.get(area),
            )
            for area, area_grades in enumerate(grades)
        ]

    def _accuracy(self, tally: _Tally) -> dict[int, Accuracy]:
        """Of the areas that hold a part of the sample."""
        agreeing = np.eye(*self._shape, dtype=bool)
        agreeing[UNASSESSED] = False
        same, graded = self._estimate(tally, agreeing), tally.buildings[:, :UNASSESSED].sum(axis=1).tolist()
        areas = np.flatnonzero(tally.sample.any(axis=(1, 2))).tolist()
        found = {area: Accuracy(_share(same[area], graded[area]), None, None) for area in areas}
        if not self._damaged.any():
            return found
        is_flagged = np.array([[bool(grade.damaged)] for grade in self.scheme.grades] + [[False]])
        missed = self._estimate(tally, self._damaged & ~is_flagged)
        wrong = self._estimate(tally, ~self._damaged & ~self._answers(UNASSESSED) & is_flagged)
        return {
            area: replace(found[area], missed=missed[area], wrongly_flagged=wrong[area]) for area in areas
        }


def _share(part: Estimate, whole: int) -> Share | None:
    if not whole:
        return None
    low, high = part.interval
    return Share(round(part.total / whole, 4), (round(low / whole, 4), round(high / whole, 4)))
