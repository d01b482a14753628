import numpy as np
import pytest

from geoseg.buildings.record import NO_BUILDING, UNASSESSED
from geoseg.review.learning import Classifier, Clues, Lessons
from geoseg.schemes import load_scheme

XBD, COUNT = load_scheme("xbd"), 600


def clues_of(looks, model_grades, grades=4, rows=slice(None)):
    """Features that show `looks` through noise, and a model that is sure of its grades."""
    random = np.random.default_rng(0)
    features = looks[:, None] * np.ones(12) + random.normal(size=(COUNT, 12))
    shares = np.where(model_grades[:, None] < 0, np.nan, np.eye(grades)[model_grades])
    return Clues(
        features[rows],
        shares[rows],
        shares.max(axis=1)[rows],
        model_grades[rows],
        random.random((COUNT, 2))[rows],
    )


def learn(looks, model_grades, answers, sampled=100, picked=(), scheme=XBD):
    rows = np.array([*range(sampled), *picked])
    lessons = Lessons(rows, answers[rows], (rows < sampled).astype(float))
    classifier = Classifier(clues_of(looks, model_grades, len(scheme.grades), rows), lessons, scheme)
    return classifier.trial, *classifier.grade(clues_of(looks, model_grades, len(scheme.grades)))


def some(share, seed=1):
    return np.random.default_rng(seed).random(COUNT) < share


@pytest.mark.parametrize("seed", range(4))
def test_features_that_say_nothing_do_not_beat_a_fair_model(seed):
    truth = 3 * some(0.3, seed)
    trial, _, _ = learn(np.zeros(COUNT), np.where(some(0.1, 9), 3 - truth, truth), truth)
    assert not trial.classifier_is_better


def test_a_grade_that_the_model_always_confuses_is_mended():
    trial, grades, _ = learn(np.zeros(COUNT), 1 * some(0.4), 2 * some(0.4))
    assert trial.classifier_is_better
    assert (grades == 2 * some(0.4)).all()


def test_grades_are_mended_even_if_damage_is_found_no_better():
    is_flagged = some(0.4)
    is_damaged = is_flagged ^ some(0.1, 2)
    trial, grades, _ = learn(0.2 * is_damaged, 1 * is_flagged, 2 * is_damaged)
    assert trial.classifier_is_better
    assert (grades == 2 * is_flagged).all()


@pytest.mark.parametrize(("false_alarms", "is_overruled"), [(0.05, False), (0.3, True)])
def test_a_sample_without_damage_overrules_only_many_false_alarms(false_alarms, is_overruled):
    is_flagged = some(false_alarms)
    trial, grades, _ = learn(3.0 * is_flagged, 3 * is_flagged, np.zeros(COUNT, int))
    assert (trial.classifier_is_better and not grades.any()) == is_overruled


def test_picked_buildings_do_not_make_damage_look_common():
    is_damaged = some(0.15)
    picked = 100 + np.flatnonzero(is_damaged[100:])
    _, grades, _ = learn(0.4 * is_damaged, np.zeros(COUNT, int), 3 * is_damaged, picked=picked)
    assert (grades > 0).mean() < 0.2


def test_clouded_buildings_stay_unassessed_and_clear_ones_get_a_grade():
    is_unassessed, is_clouded = some(0.4), some(0.2)
    truth = np.where(is_clouded, UNASSESSED, 3 * is_unassessed)
    _, grades, confidence = learn(3.0 * is_clouded, -1 * is_unassessed, truth)
    assert (grades == truth).all()
    assert (np.isnan(confidence) == is_clouded).all()


def test_false_buildings_lose_confidence_and_are_not_removed():
    is_false, scheme = some(0.3), load_scheme("background,building")
    trial, grades, confidence = learn(
        3.0 * is_false, np.zeros(COUNT, int), NO_BUILDING * is_false, scheme=scheme
    )
    assert trial.model.damaged_f1 is None
    assert not grades.any()
    assert confidence[is_false].mean() < 0.5 < confidence[~is_false].min()
    assert confidence.max() <= 0.99
