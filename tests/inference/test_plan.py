import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from geoseg.inference.plan import Axis, Plan

STRIDES = st.sampled_from([1, 2])


@st.composite
def axes(draw, stride, largest=3000):
    window = 32 * draw(st.integers(1, 16))
    ramp = 2 * draw(st.integers(0, window // 8))
    size = draw(st.integers(1, largest))
    axis = Axis.plan(size, window, ramp, draw(st.booleans()), stride)
    assert axis.window <= window
    return axis


@settings(max_examples=300)
@given(STRIDES.flatmap(axes))
def test_weights_sum_to_one_within_what_each_window_reads(axis):
    total = np.zeros(-(-axis.cuts[-1] // axis.stride))
    for index in range(len(axis.starts)):
        (start, stop), (first, last) = axis.span(index), axis.reads(index)
        assert 0 <= first <= start < stop <= last <= axis.cuts[-1]
        assert first % axis.stride == start % axis.stride == 0
        start, stop = start // axis.stride, -(-stop // axis.stride)
        weights = np.ones(stop - start)
        for part, ramp in axis.ramps(index):
            weights[part] *= ramp
        total[start:stop] += weights
    assert np.allclose(total, 1)


@given(STRIDES.flatmap(lambda stride: st.tuples(axes(stride, 500), axes(stride, 500))), st.integers(1, 4))
def test_blocks_share_out_every_pixel_and_window_once(both, side):
    plan = Plan(*both, side)
    decided = np.zeros(plan.scene.shape, int)
    for block in plan.blocks():
        decided[plan.decided(block).within(plan.scene)] += 1
    windows = [window for block in plan.blocks() for window in block.windows]
    assert (decided == 1).all()
    assert len(windows) == len(set(windows)) == plan.window_count
