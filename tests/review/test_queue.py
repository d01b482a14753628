import numpy as np
import pytest

from geoseg.review.queue import reached, review_order


def town(count, seed=0):
    random = np.random.default_rng(seed)
    return random.choice([0, 1, 3, -1], count, p=[0.85, 0.01, 0.1, 0.04]), random.random((count, 2)) * 900


@pytest.mark.parametrize("count", [0, 1, 2, 7, 1000])
def test_the_order_numbers_every_building_once_and_is_repeatable(count):
    order = review_order(*town(count))
    assert sorted(order) == list(range(1, count + 1))
    assert (order == review_order(*town(count))).all()


def test_buildings_in_one_place_are_ordered_too():
    assert sorted(review_order(np.zeros(5, int), np.ones((5, 2)))) == [1, 2, 3, 4, 5]


def test_every_grade_comes_up_at_the_start():
    grades, places = town(5000)
    assert set(grades[review_order(grades, places) <= 4]) == {0, 1, 3, -1}


def test_buildings_of_one_grade_have_the_same_chance():
    grades, places = np.zeros(11, int), town(11)[1]
    chances = np.mean([review_order(grades, places, seed) <= 3 for seed in range(1500)], axis=0)
    assert chances == pytest.approx(3 / 11, abs=0.04)


def test_the_first_buildings_are_spread_more_evenly_than_by_chance():
    grades, places = town(4000)
    zones = (places[:, 0] // 300 * 3 + places[:, 1] // 300).astype(int)
    counts = [np.bincount(zones[review_order(grades, places, seed) <= 180]) for seed in range(30)]
    assert np.var(counts, axis=0).mean() < 0.4 * 180 * (1 / 9) * (8 / 9)


@pytest.mark.parametrize(
    ("start", "length"),
    [("", 0), ("xxxx", 4), ("xxx.xxxx..x", 8), (".xxxx", 5), ("....xx", 0), ("x" * 199 + ".", 199)],
)
def test_the_sample_passes_over_skips_and_leaves_out_reviews_further_on(start, length):
    reviewed = np.array([mark == "x" for mark in start.ljust(200, ".") + "x"])[::-1]
    order = np.append(np.arange(1, 201), 0)[::-1]
    assert sorted(order[reached(order, reviewed)]) == list(range(1, length + 1))


def test_a_queue_worked_to_its_end_is_reached_whole_despite_skips():
    order = np.arange(1, 301)
    assert reached(order, order % 10 != 3).all()


def test_many_picked_buildings_do_not_pass_for_a_queue_with_skips():
    order, random = np.arange(1, 2001), np.random.default_rng(0)
    lengths = [reached(order, (order <= 30) | (random.random(2000) < 0.6)).sum() for _ in range(200)]
    assert np.mean(lengths) < 33
