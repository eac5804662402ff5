import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cubetally.cf.dataset import VariableMeta
from cubetally.config.specs import Range
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.query.groupers.bins import bin_codes, bin_levels
from cubetally.query.selection import extent, matches
from support.datasets import dataset_of
from support.workspace import LONGITUDE, days_since

DATES = ([0, 333.9, 334, 364.99, 365], days_since())  # either side of December 2001


def sample(stored, attrs=None):
    variable = dataset_of(c=("c", stored, attrs)).variables["c"]
    return variable.read(), variable.meta


@pytest.mark.parametrize(
    "coordinate, condition, kept",
    [
        (([3, 2, 1, 0],), [Range(1, 2)], [1, 2]),
        (([3, 2, 1, 0],), [3, Range(None, 0.5)], [0, 3]),
        (([1, -1], {"_FillValue": -1}), [Range(None, 5)], [0]),
        ((np.array([0, 255], "u1"),), [Range(-5, 1000)], [0, 1]),
        (([2**62, 2**62 + 1],), [str(2**62 + 1)], [1]),
        (([4e8, 4.7e8, np.nan],), [Range("470e6", None)], [1]),
        ((np.array([0.1, 0.2, 0.3], "f4"),), [Range(0.2, 0.3)], [1, 2]),
        ((np.array([10, 20, 30], "i2"), {"scale_factor": np.float32(0.01)}), [Range(0.2, 0.3)], [1, 2]),
        (([10, 20, 30, 35], {"scale_factor": 0.01}), [0.35], [3]),
        (([0.0, 10, 180, 350], LONGITUDE), [Range(-10, 10)], [0, 1, 3]),
        (([-170, 0, 170, 180], LONGITUDE), [Range(170, -170)], [0, 2, 3]),
        (([-170.0, 0, 170], LONGITUDE), [Range(190, 240)], [0]),
        (([0.0, 200, np.nan], LONGITUDE), [Range(-180, 180)], [0, 1]),
        ((np.array([359.8, 359.9], "f4"), LONGITUDE), [-0.1], [1]),
        (DATES, [Range("2001-12", "2001-12")], [2, 3]),
        (DATES, [Range(None, 2001)], [0, 1, 2, 3]),
        (DATES, ["2001-12-31", "2001-01-01T00"], [0, 3]),
        (DATES, [Range("2002-01-01T01:00+01:00", None)], [4]),
        (([58, 59, 60], days_since(calendar="360_day")), ["2001-02-30"], [1]),
        ((["a", "01", "b"],), ["b", 1], [1, 2]),
        ((["DJF", "JJA"],), ["jja"], [1]),
    ],
)
def test_selections(coordinate, condition, kept):
    assert np.flatnonzero(matches(*sample(*coordinate), tuple(condition), "select.c")).tolist() == kept


@pytest.mark.parametrize(
    "coordinate, item, said",
    [
        (([1],), Range(2, 1), "greater than max"),
        (([1],), "high", "not a number"),
        (([1.0], LONGITUDE), Range(0, None), "both min and max"),
        (DATES, "2001-13", "not a time"),
        ((["a"],), Range("a", "b"), "text"),
    ],
)
def test_bad_selections(coordinate, item, said):
    with pytest.raises(UserError, match=rf"select\.c.*{said}"):
        matches(*sample(*coordinate), (item,), "select.c")


def test_extents():
    assert extent([sample([3.5, np.nan], {"units": "Hz"}), sample([1.0], {"units": "Hz"})]) == "1 to 3.5 Hz"
    assert extent([sample(*DATES)]) == "2001-01-01T00:00:00 to 2002-01-01T00:00:00"
    assert extent([sample(["b", "a"])]) == "a, b"
    assert extent([sample([np.nan])]) == "no values"


@given(
    st.sampled_from(["f4", "f8", "i2", "u1"]),
    st.lists(st.integers(-400, 400), min_size=2, max_size=90, unique=True).map(sorted)
    | st.integers(2, 150).map(lambda count: list(range(-30, 3 * count - 30, 3))),
    st.sampled_from([50, 3000]),
)
def test_bins_agree_with_numpy(dtype, tenths, size):
    edges = np.array(tenths) / 10
    data = (np.random.default_rng(size).integers(0 if dtype == "u1" else -450, 450, size) / 10).astype(dtype)
    if data.dtype.kind == "f":
        data[:3] = np.nan, np.inf, -np.inf
    limits = edges.astype("f4") if dtype == "f4" else edges
    expected = np.where(data == limits[-1], len(edges) - 2, np.digitize(data, limits) - 1)
    expected[expected == len(edges) - 1] = -1
    np.testing.assert_array_equal(bin_codes(*sample(data), edges.tolist(), "edges"), expected)


@pytest.mark.parametrize(
    "coordinate, edges, codes",
    [
        (([0.0, 179, 180, 359], LONGITUDE), [-180, 0, 180], [1, 1, 0, 0]),
        (([-170, 10, 170], LONGITUDE), [160, 180, 200], [1, -1, 0]),
        (DATES, ["2001-06", "2001-12", 2002], [-1, 0, 1, 1, 1]),
        (([1, -1], {"_FillValue": -1}), [-np.inf, 0, np.inf], [1, -1]),
        (([np.inf, np.nan],), [0, np.inf], [0, -1]),
    ],
)
def test_bins_of_longitudes_times_and_missing_values(coordinate, edges, codes):
    assert bin_codes(*sample(*coordinate), edges, "edges").tolist() == codes


def test_bin_levels_and_bad_edges():
    assert bin_levels([0, "1e3"], VariableMeta("float"), "edges").dtype == np.int64
    assert bin_levels([0, 0.5], VariableMeta("integer"), "edges").tolist() == [0, 0.5]
    for meta, edges in (
        (VariableMeta("text"), [0, 1]),
        (VariableMeta("float"), [1, 1]),
        (VariableMeta("float", axis="lon"), [0, 361]),
    ):
        with pytest.raises(UserError, match="edges: "):
            bin_codes(Values(np.zeros(1)), meta, edges, "edges")
