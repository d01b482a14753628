import numpy as np
import pytest

from benchmarks.coverage import coverage
from tests.audit_data import evaluated
from tests.helpers import village


@pytest.mark.parametrize("blocks", [15, 60])
def test_95_percent_intervals_cover_about_95_percent(blocks):
    assert coverage(blocks, trials=400) == pytest.approx(
        dict.fromkeys(["class", "miou", "gap", "change"], 0.95), abs=0.035
    )


def test_errors_in_one_place_give_a_wider_interval_than_errors_all_over():
    truth = village(600, 600)
    together, scattered = truth.copy(), truth.copy()
    together[:150] = 0
    scattered[::4] = 0
    widths = [
        np.ptp(evaluated(predicted, truth).overall.miou_interval) for predicted in (together, scattered)
    ]
    assert widths[0] > 5 * widths[1] > 0


def test_little_ground_is_flagged_and_gets_no_interval():
    scores = evaluated(village(), village()).overall
    assert (scores.too_little_data, scores.miou, scores.miou_interval) == (True, 1, None)
