import numpy as np
import pytest

import geoseg
from geoseg.workflows import vectorize as workflow
from tests.helpers import files_here, read_buildings, village, write_raster, write_village


def test_a_class_map_gives_the_buildings_that_predict_did(colour_model, monkeypatch):
    monkeypatch.setattr(workflow, "BLOCK_SIZE", 17)
    predicted = geoseg.predict(write_village(), "first", model=colour_model)
    result = geoseg.vectorize(predicted.class_map)
    again, first = read_buildings(result.buildings), read_buildings(predicted.buildings)
    assert result.buildings.name == "village_damage.gpkg"
    assert again.geom_equals(first).all()
    assert list(again.damage) == list(first.damage)
    assert again.confidence.isna().all()


@pytest.mark.parametrize(
    ("pixels", "options", "cause"),
    [
        (village(), {}, "--classes"),
        (village() * 2, {"classes": "xbd"}, "holds the value 8"),
        (village(), {"classes": "a,b,c,d,e"}, "none of its classes is a building"),
        (np.stack([village()] * 3), {"classes": "xbd"}, "use predict"),
        (village(), {"classes": "xbd", "output": "a.shp"}, r"\.gpkg"),
        (village(), {"classes": "xbd", "min_area": -1}, "--min-area"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(pixels, options, cause):
    with pytest.raises(geoseg.InputError, match=cause):
        geoseg.vectorize(write_raster("a.tif", pixels), **options)
    assert files_here() == ["a.tif"]
