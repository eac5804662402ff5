"""The compiled loops give what the general path gives."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cubetally.expressions.values import Values
from cubetally.statistics import compilation, kernels, loop_plan
from cubetally.statistics.cells import Cells
from cubetally.statistics.registry import STATES, STATISTICS
from support.blocks import Case, assert_same, cases, finalized, numbers

pytestmark = pytest.mark.filterwarnings("error")

# Each line costs a compilation or two, so these cover every step and every input once, not every combination.
VARIANTS = [
    ("counts", "f4", ""),
    ("counts", "u2", "mask keep rows"),
    ("extremes", "f4", ""),
    ("extremes", "u8", "mask"),
    ("extremes", "i1", "keep rows"),
    ("argmax", "f4", "keep"),
    ("argmin", "i2", "mask rows"),
    ("sums", "u2", ""),
    ("sums", "i4", "rows"),
    ("sums", "u4", "mask keep"),
    ("sums", "i8", "mask"),
    ("sums", "u8", ""),
    ("sums", ">f4", "rows"),
    ("sums", "f4", "weights"),
    ("sums", "i2", "weights mask keep"),
    ("moments", "f4", ""),
    ("moments", "f8", "weights keep rows"),
    ("comoments", "f8", "weights"),
    ("comoments", "i2", "mask"),
]


def assert_equals_general_path(kind, case):
    with patch.object(kernels, "FEWEST_CELLS", 1):
        compiled = case.chunked(kind)
    with patch.object(kernels, "FEWEST_CELLS", np.inf):
        general = case.chunked(kind)
    layouts = [{name: array.dtype for name, array in state.arrays().items()} for state in (compiled, general)]
    assert layouts[0] == layouts[1]
    for name, statistic in STATISTICS.items():
        if statistic.state is kind:
            assert_same(name, finalized(name, compiled), finalized(name, general), case)


@pytest.fixture(autouse=True)
def fresh_plans():
    yield
    loop_plan.plan_loop.cache_clear()


@pytest.mark.parametrize(("state", "dtype", "extras"), VARIANTS)
@given(data=st.data(), scale=st.sampled_from([1, 2, 4, 16]))
def test_any_layout(state, dtype, extras, data, scale):
    kind = STATES[state]
    case = data.draw(cases(kind.operands, True, [dtype], (1, 2, 3, 5, 8, 11), extras.split()))
    loop_plan.plan_loop.cache_clear()
    shrunk = {"SHORTEST_RUN": 2 * scale, "VECTOR": scale, "WIDEST_PERIOD": 3 * scale}
    with patch.multiple(loop_plan, **shrunk, CELLS_PER_SLOT=2, FEWEST_CELLS_PER_SLOT=scale):
        assert_equals_general_path(kind, case)


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2), (0, 2, 3, 4), (0, 1, 3, 4), (0, 1, 2, 3), (0, 1, 2, 3, 4)])
def test_a_slice_of_an_occupancy_chunk(axes):
    data = np.random.default_rng(0).integers(60_000, 2**16, (3, 40, 252, 2, 6), np.uint16)[:, 3:34]
    total = STATES["sums"].chunk(Cells(data.shape, (Values(data),)), axes, None, 0).total
    assert np.array_equal(total, data.sum(axes, np.int64).ravel())


@pytest.mark.parametrize("axes", [(0,), (0, 2), (1, 2), (2,), (0, 1, 2)])
@pytest.mark.parametrize("state", ["counts", "extremes", "sums", "moments"])
def test_a_climate_block(state, axes):
    data = numbers("f4", (3, 181, 367), np.random.default_rng(1))
    data[:, :3] = np.nan
    area = np.cos(np.linspace(-1.5, 1.5, 181)).reshape(1, -1, 1) if state == "sums" else None
    cells = Cells(data.shape, (Values(data),), area)
    assert_equals_general_path(STATES[state], Case(cells, axes, None, np.prod(cells.positions(axes))))


@pytest.mark.parametrize("state", ["counts", "extremes", "sums", "moments"])
def test_infinities(state):
    data = np.float32([[np.inf, 1, 2], [1, 2, -np.inf], [np.inf, -np.inf, 0], [np.inf] * 3, [np.nan, np.inf, np.nan]])
    assert_equals_general_path(STATES[state], Case(Cells(data.shape, (Values(data),)), (1,), None, 5))


def test_an_unaligned_buffer():
    data = np.zeros(4 * 600 + 1, np.uint8)[1:].view(np.float32).reshape(2, 300)
    data[...] = np.arange(300)
    assert_equals_general_path(STATES["extremes"], Case(Cells(data.shape, (Values(data),)), (0,), None, 300))


@pytest.mark.parametrize("row", [-2, 3])
def test_a_row_out_of_range_never_reaches_the_loop(row):
    data = np.ones(kernels.FEWEST_CELLS, np.float32)
    with pytest.raises(IndexError):
        STATES["sums"].chunk(Cells(data.shape, (Values(data),)), (), np.full(data.shape, row), 3)


def test_only_large_blocks_are_compiled_for():
    large = Cells((kernels.FEWEST_CELLS,), (Values(np.ones(kernels.FEWEST_CELLS, np.uint16)),))
    small = replace(large, shape=(1000,), operands=(Values(np.ones(1000, np.uint16)),))
    constant = replace(large, operands=(Values(np.ones(1, np.uint16)),))
    with patch.object(compilation, "call", wraps=compilation.call) as call:
        for cells, calls in ((small, 0), (constant, 0), (large, 1)):
            assert STATES["sums"].chunk(cells, (0,), None, 1).total.tolist() == list(cells.shape)
            assert call.call_count == calls
