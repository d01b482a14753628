import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from geoseg.inference.plan import Axis, Plan


@st.composite
def axes(draw, largest=3000):
    window = 32 * draw(st.integers(1, 16))
    ramp = 2 * draw(st.integers(0, window // 8))
    size = draw(st.integers(1, largest))
    axis = Axis.plan(size, window, ramp, draw(st.booleans()))
    assert axis.window <= window
    return axis


@settings(max_examples=300)
@given(axes())
def test_weights_sum_to_one_within_what_each_window_reads(axis):
    total = np.zeros(axis.cuts[-1])
    for index in range(len(axis.starts)):
        (start, stop), (first, last) = axis.span(index), axis.reads(index)
        assert 0 <= first <= start < stop <= last <= len(total)
        weights = np.ones(stop - start)
        for part, ramp in axis.ramps(index):
            weights[part] *= ramp
        total[start:stop] += weights
    assert np.allclose(total, 1)


@given(axes(500), axes(500), st.integers(1, 4))
def test_blocks_share_out_every_pixel_and_window_once(rows, columns, side):
    plan = Plan(rows, columns, side)
    decided = np.zeros((rows.cuts[-1], columns.cuts[-1]), int)
    for block in plan.blocks():
        decided[block.box.top : block.box.bottom, block.box.left : block.box.right] += 1
    windows = [window for block in plan.blocks() for window in block.windows]
    assert (decided == 1).all()
    assert len(windows) == len(set(windows)) == plan.window_count
