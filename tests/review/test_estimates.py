from dataclasses import replace

import numpy as np
import pytest

from geoseg.buildings.record import NO_BUILDING, UNASSESSED
from geoseg.review.estimates import Estimate, Reviews
from geoseg.review.limits import upper_limit
from geoseg.review.queue import review_order
from geoseg.schemes import load_scheme

XBD = load_scheme("xbd")


class Town:
    """2,000 buildings, more of them damaged in the east, and a model that is right for a share of them."""

    def __init__(self, skill=0.8, count=2000):
        random = np.random.default_rng(1)
        self.places = random.random((count, 2))
        is_damaged = random.random(count) < 0.6 * self.places[:, 0]
        self.truth = np.where(is_damaged, random.choice([1, 2, 3], count, p=[0.02, 0.28, 0.7]), 0)
        guesses = random.choice([0, 2, 3, UNASSESSED], count, p=[0.7, 0.1, 0.1, 0.1])
        self.model = np.where(random.random(count) < skill, self.truth, guesses)
        self.damaged = is_damaged.sum()

    def reviews(self, count, seed=0, also=False, skipped=False, answers=None):
        order = review_order(self.model, self.places, seed)
        reviewed = ((order <= count) & ~np.asarray(skipped)) | also
        grades = np.where(reviewed, self.truth if answers is None else answers, self.model)
        return Reviews(XBD, self.model, grades, reviewed, order)


def covers(estimate, total):
    return estimate.interval[0] <= total <= estimate.interval[1]


def width(estimate):
    return estimate.interval[1] - estimate.interval[0]


def test_one_stratum_has_wilsons_limit_and_a_quarter_of_a_review():
    limit = upper_limit(*(np.array([[value]]) for value in (10**7, 100, 10, 10, 10**7 - 90)))
    assert limit / 10**7 == pytest.approx(0.17437 + 0.0025, abs=1e-4)


@pytest.mark.parametrize("skill", [0, 0.8])
def test_totals_are_unbiased_and_covered_however_good_the_model_is(skill):
    town = Town(skill)
    runs = [town.reviews(40, seed).overall() for seed in range(100)]
    totals = [run.damaged.total for run in runs]
    assert abs(np.mean(totals) - town.damaged) < 3 * np.std(totals) / 10
    assert sum(covers(run.damaged, town.damaged) for run in runs) >= 92
    assert sum(covers(run.grades["minor-damage"], (town.truth == 1).sum()) for run in runs) >= 92


def test_a_good_model_narrows_the_interval():
    good, poor = (Town(skill).reviews(200).overall().damaged for skill in (0.9, 0))
    assert width(good) < 0.7 * width(poor)


def test_too_few_reviews_give_no_estimate():
    reviews = Town().reviews(19)
    assert reviews.overall() is reviews.more_to_halve() is None
    assert reviews.by_area(np.zeros(1, int), np.zeros(1, int), 1) is None


def test_the_grades_of_unreviewed_buildings_do_not_enter():
    reviews = Town().reviews(60)
    assert (
        replace(reviews, grades=np.where(reviews.reviewed, reviews.grades, 3)).overall() == reviews.overall()
    )


def test_buildings_picked_for_their_damage_are_no_sample():
    town = Town(0.3)
    picked = (town.truth > 0) & (town.places[:, 1] < 0.4)
    assert town.reviews(0, also=picked).overall() is None
    plain = [town.reviews(100, seed).overall().damaged for seed in range(20)]
    mixed = [town.reviews(100, seed, also=picked).overall().damaged for seed in range(20)]
    assert np.mean([e.total for e in mixed]) == pytest.approx(np.mean([e.total for e in plain]), rel=0.02)
    assert town.reviews(30, also=town.truth > 0).overall().damaged.interval[0] >= town.damaged


def test_a_grade_that_was_reviewed_whole_is_known_exactly():
    town = Town(0.5)
    accuracy = town.reviews(30, also=town.model > 0).overall().accuracy
    wrong = ((town.model > 0) & (town.truth == 0)).sum()
    assert accuracy.wrongly_flagged == Estimate(wrong, (wrong, wrong))


def test_the_interval_holds_when_only_damaged_buildings_are_skipped_or_cannot_be_told():
    town = Town(0)
    hard = (town.truth > 0) & (town.places[:, 1] < 0.6)
    skipping = town.reviews(300, skipped=hard).overall()
    assert skipping.sampled + skipping.skipped in range(295, 301)
    assert covers(skipping.damaged, town.damaged)
    unsure = town.reviews(300, answers=np.where(hard, UNASSESSED, town.truth)).overall()
    assert covers(unsure.damaged, town.damaged)
    assert covers(unsure.cannot_tell, hard.sum())


@pytest.mark.parametrize("count", [5, 2000])
def test_with_everything_reviewed_the_interval_closes_on_the_count(count):
    town = Town(count=count)
    answers = np.where(town.places[:, 1] < 0.2, NO_BUILDING, town.truth)
    reviews, damaged = town.reviews(count, answers=answers), (answers > 0).sum()
    assert reviews.overall().totals()["damaged"] == {"total": damaged, "interval": (damaged, damaged)}
    assert reviews.overall().grades["no-damage"].total == (answers == 0).sum()
    assert reviews.more_to_halve() is None


def test_buildings_outside_the_queue_count_only_once_reviewed():
    grades, reviewed = np.array([3, 0, 3, UNASSESSED]), np.array([True, True, True, False])
    reviews = Reviews(XBD, np.array([3, 3, -1, -1]), grades, reviewed, np.array([2, 1, 0, 0]))
    assert reviews.overall().damaged == Estimate(2, (2, 2))


def test_a_grade_that_was_never_seen_keeps_an_interval():
    town = Town()
    town.truth[town.truth == 1] = 0
    town.model[town.model == 1] = 0
    minor = town.reviews(100).overall().grades["minor-damage"]
    assert minor.total == minor.interval[0] == 0
    assert minor.interval[1] > 0.03 * 2000


def test_zones_add_up_and_show_where_the_model_fails():
    town = Town(1)
    zones = (town.places[:, 1] > 0.5).astype(int)
    town.model[zones == 1] = 0
    reviews = town.reviews(300)
    seen, blind = reviews.by_area(zones, np.arange(2000), 2)
    assert seen.damaged.total + blind.damaged.total == pytest.approx(
        reviews.overall().damaged.total, rel=0.03
    )
    assert covers(blind.damaged, (town.truth[zones == 1] > 0).sum())
    assert seen.accuracy.missed.interval[0] == 0 < blind.accuracy.missed.interval[0]
    assert seen.accuracy.same_grade.interval[0] > blind.accuracy.same_grade.interval[1]


def test_a_zone_without_reviews_could_hold_anything():
    reviews = Town().reviews(100)
    members = np.flatnonzero(~reviews.reviewed)[:7]
    tiny, empty = reviews.by_area(np.zeros(7, int), members, 2)
    assert (tiny.damaged.interval, tiny.sampled, tiny.accuracy) == ((0, 7), 0, None)
    assert empty.damaged == Estimate(0, (0, 0))


def test_the_promised_reviews_halve_the_interval():
    town = Town(0.5)
    runs = [town.reviews(80, seed) for seed in range(8)]
    later = [town.reviews(80 + run.more_to_halve(), seed) for seed, run in enumerate(runs)]
    before, after = (np.mean([width(run.overall().damaged) for run in group]) for group in (runs, later))
    assert after / before == pytest.approx(0.5, abs=0.05)


def test_a_scheme_without_damage_estimates_its_buildings():
    order = np.arange(1, 201)
    grades = np.where(order % 4, 0, NO_BUILDING)
    reviews = Reviews(load_scheme("background,building"), np.zeros(200, int), grades, order <= 40, order)
    assert list(reviews.overall().totals()) == ["building"]
    assert reviews.overall().grades["building"].total == 150
    assert reviews.more_to_halve() > 40
