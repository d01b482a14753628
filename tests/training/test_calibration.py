import numpy as np
import pytest

from geoseg.buildings.grading import calibration_terms
from geoseg.models.model import Model
from geoseg.training.calibration import calibrate
from geoseg.training.validation import windows
from tests.helpers import XBD, painted, village, write_raster
from tests.training_data import colour_network, corpus_of


def test_confidence_is_how_often_a_grade_is_right():
    shown = village(600, 600)
    truth = shown.copy()
    # The upper half of the buildings that look destroyed are not.
    truth[:300][shown[:300] == 4] = 1
    for split in "train", "val":
        write_raster(f"data/{split}/images/a.tif", painted(shown))
        write_raster(f"data/{split}/masks/a.tif", truth)
    model = Model("a", XBD, ("r", "g", "b"), (0,) * 3, (1,) * 3, 0.5, (640, 640), 0)
    network = colour_network(sharpness=100)
    weights = calibrate(network, model, windows(model, corpus_of("data", {"classes": "xbd"}).validation))
    assert weights.keys() == {"detected", "given"}
    for own in weights.values():
        whole, destroyed = 1 / (1 + np.exp(-calibration_terms(np.eye(4)[[0, 3]]) @ own))
        assert whole > 0.95 and destroyed == pytest.approx(0.5, abs=0.06)
