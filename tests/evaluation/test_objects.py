import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import geoseg
from geoseg.evaluation import tally
from tests.audit_data import evaluated, write_map, write_zones
from tests.helpers import village
from tests.training_data import write_polygons


def figures(scores):
    errors = scores.buildings
    return errors.damaged, errors.missed, errors.flagged_wrongly, errors.count_error


def test_each_kind_of_error_is_counted_in_its_zone():
    truth, predicted = village(), village()
    predicted[8:22, 36:56] = 0  # not found
    predicted[38:52, 36:56] = 1  # graded as undamaged
    predicted[66:84, 34:58] = 255  # under a cloud
    predicted[98:112, 36:56] = 2  # another grade, but damaged: not missed
    predicted[8:22, 126:146] = 3  # an undamaged house flagged
    predicted[23:35, 180:195] = 4  # a house invented
    predicted[60:62, 180:182] = 4  # a speck
    truth[85:96, 180:200], predicted[86:95, 182:198] = 255, 4  # on unlabelled ground
    halves = write_zones([shapely.box(0, 0, 100, 150), shapely.box(100, 0, 200, 150)], name=["west", "east"])
    result = evaluated(predicted, truth, zones=halves)
    assert figures(result.zones["west"]) == (5, 3, 0, -3)
    assert figures(result.zones["east"]) == (10, 0, 2, 2)
    assert figures(result.overall) == (15, 3, 2, -1)


def test_polygons_keep_touching_buildings_apart():
    terrace = [(10 + 20 * n, 10, 30 + 20 * n, 30) for n in range(4)]
    truth = write_polygons(
        "truth.gpkg", terrace, damage=["destroyed", "major-damage", "destroyed", "no-damage"]
    )
    predicted = np.zeros((60, 120))
    predicted[10:30, 10:90] = 4
    assert figures(geoseg.evaluate(write_map("map.tif", predicted), truth).overall) == (3, 0, 1, -2)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(3, 40))
def test_buildings_are_those_of_vectorize_however_strips_cut_them(seed, strip_rows):
    random = np.random.default_rng(seed)
    found, grade = ndimage.gaussian_filter(random.normal(size=(2, 70, 90)), (0, 2, 2))
    classes = (found > 0.03) * np.where(grade > 0, 4, 1)
    counts = geoseg.vectorize(write_map("a.tif", classes), min_area=0, split=False, overwrite=True).counts
    whole = evaluated(np.roll(classes, 3, 1), classes, min_area=4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tally, "_STRIP_ROWS", strip_rows)
        patch.setattr(tally, "_STRIP_PIXELS", strip_rows * 25)
        assert figures(evaluated(classes, classes, min_area=0).overall) == (counts["destroyed"], 0, 0, 0)
        assert evaluated(np.roll(classes, 3, 1), classes, min_area=4).overall == whole.overall
