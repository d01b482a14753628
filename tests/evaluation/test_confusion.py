import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from geoseg.evaluation.confusion import Confusion

MAPS = arrays(np.uint8, (6, 7), elements=st.sampled_from([0, 1, 2, 255]))


@given(MAPS, MAPS)
def test_pooled_counts_give_the_set_definitions(truth, predicted):
    counts = Confusion.of(truth[:2], predicted[:2], 4) + Confusion.of(truth[2:], predicted[2:], 4)
    known = (truth != 255) & (predicted != 255)
    for channels in [0], [1], [1, 2], [3]:
        a, b = np.isin(truth, channels) & known, np.isin(predicted, channels) & known
        present = (a | b).any()
        assert counts.iou(channels) == (pytest.approx((a & b).sum() / (a | b).sum()) if present else None)
        assert counts.f1(channels) == (
            pytest.approx(2 * (a & b).sum() / (a.sum() + b.sum())) if present else None
        )


def test_a_class_in_neither_map_is_left_out_of_the_mean():
    counts = Confusion.of(np.array([0, 0, 1, 1]), np.array([0, 1, 1, 1]), 3)
    assert counts.class_ious() == [1 / 2, 2 / 3, None]
    assert counts.miou() == pytest.approx(7 / 12)
