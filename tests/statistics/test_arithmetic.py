"""Cases that plain sums get wrong, in blocks small enough for NumPy and large enough for the kernels."""

import numpy as np
import pytest

from cubetally.errors import UserError
from cubetally.statistics.kernels import FEWEST_CELLS
from support.blocks import chunked, combined, finalized

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=[1000, FEWEST_CELLS + 1000])
def cells(request):
    return request.param


@pytest.mark.parametrize("value", [np.uint16(2**16 - 1), np.uint64(2**64 - 1), np.int64(-(2**63))])
def test_integer_sums_never_wrap(cells, value):
    state = chunked("sums", np.full(cells, value), repeats=2**40)
    assert finalized("sum", combined(state, state)) == [int(value) * cells * 2**41]


def test_float32_is_summed_in_float64(cells):
    data = np.ones(cells, np.float32)
    data[0] = 2**30
    assert finalized("sum", chunked("sums", data)) == [2**30 + cells - 1]


def test_integers_of_different_types_combine_exactly():
    parts = np.uint64([2**64 - 1]), np.int8([-1]), np.int64([2**53 + 1])
    assert finalized("sum", combined(*(chunked("sums", part) for part in parts))) == [2**64 + 2**53 - 1]
    extremes = combined(*(chunked("extremes", part) for part in parts))
    assert finalized("min", extremes) + finalized("max", extremes) == [-1, 2**64 - 1]


def test_a_large_offset_costs_the_variance_few_digits(cells):
    x, y = np.random.default_rng(0).integers(0, 64, (2, 2, cells)) / 8
    y += x
    moments = combined(*(chunked("moments", part + 1e9) for part in x))
    comoments = combined(*(chunked("comoments", a + 1e9, b - 1e9) for a, b in zip(y, x, strict=True)))
    assert finalized("var", moments) == pytest.approx([x.var()], rel=1e-7)
    assert finalized("slope", comoments) == pytest.approx([np.polyfit(x.ravel(), y.ravel(), 1)[0]], rel=1e-7)


def test_equal_values_have_no_variance_and_no_correlation(cells):
    weights, other = np.random.default_rng(1).random((2, cells))
    constant = np.full(cells, 273.15)
    moments = chunked("moments", constant, weights=weights)
    comoments = chunked("comoments", other, constant, weights=weights)
    assert finalized("std", combined(moments, moments, moments)) == [0]
    assert [finalized(name, combined(comoments, comoments))[0] for name in ("cov", "corr", "slope")] == [0, None, None]


def test_weights_of_zero_give_a_sum_but_no_mean(cells):
    state = chunked("sums", np.ones(cells, np.float32), weights=np.zeros(cells))
    assert finalized("sum", state) + finalized("mean", state) == [0, None]


@pytest.mark.parametrize("weight", [-1, np.inf])
@pytest.mark.parametrize("state", ["sums", "moments", "quantiles"])
def test_a_bad_weight_is_refused_unless_its_cell_is_left_out(state, weight):
    weights = np.array([1.0, weight])
    with pytest.raises(UserError, match=f"has the weight {weight}"):
        chunked(state, [5.0, 6.0], weights=weights)
    name, wanted = {"sums": ("mean", 5), "moments": ("var", 0), "quantiles": ("median", 5)}[state]
    assert finalized(name, chunked(state, [5.0, np.nan], weights=weights)) == [wanted]
    assert finalized(name, chunked(state, [5.0, 6.0], weights=weights, keep=np.array([True, False]))) == [wanted]
