import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cubetally.cf.dataset import VariableMeta
from cubetally.cf.levels import locate, unify
from cubetally.errors import UserError
from cubetally.expressions.values import Values

WIDE, NARROW, WHOLE = VariableMeta("float"), VariableMeta("float", is_float32=True), VariableMeta("integer")
EAST = VariableMeta("float", "degrees_east", axis="lon")
STEPS = st.lists(st.integers(-900, 900), min_size=1, max_size=12, unique=True).map(sorted)


def spelt(steps, how):
    """Tenths, as different programs arrive at them."""
    exact = np.array(steps) / 10
    single = exact.astype("f4").astype("f8")
    return {"exact": (exact, WIDE), "sum": (-90 + 0.1 * (np.array(steps) + 900), WIDE), "single": (single, NARROW)}[how]


@given(st.lists(st.tuples(STEPS, st.sampled_from(["exact", "sum", "single"])), min_size=1, max_size=4))
def test_rounding_makes_no_new_level(files):
    files = [([*steps, 901], how) for steps, how in files]
    levels, _, places = unify([spelt(*file) for file in files], "x")
    expected = sorted({step for steps, _ in files for step in steps})
    assert levels == pytest.approx(np.array(expected) / 10, rel=1e-7, abs=1e-12)
    assert [found.tolist() for found in places] == [[expected.index(step) for step in steps] for steps, _ in files]


@given(STEPS, STEPS, st.sampled_from(["exact", "sum", "single"]), st.sampled_from(["exact", "sum", "single"]))
def test_values_are_found_whatever_their_rounding(wanted, offered, how, other):
    offered = [901, *reversed(offered)]
    values, meta = spelt(wanted, how)
    found = locate(Values(values), meta, *spelt(offered, other))
    assert found.tolist() == [offered.index(step) if step in offered else -1 for step in wanted]


def test_the_higher_precision_is_shown():
    assert unify([spelt([101], "single"), spelt([101], "exact")], "x")[0].tolist() == [10.1]


def test_merging_in_two_steps_gives_the_same_levels():
    first = unify([spelt([1, 2], "single"), spelt([2], "exact")], "x")
    assert unify([first[:2], spelt([1], "exact")], "x")[0].tolist() == [0.1, 0.2]


def test_close_values_of_double_precision_stay_apart():
    days = np.array([2451545.01, 2451545.02])
    assert unify([(days[:1], WIDE), (days[1:], WIDE)], "day")[0].tolist() == days.tolist()
    assert locate(Values(days), WIDE, days[1:], WIDE).tolist() == [-1, 0]


def test_longitudes_in_two_conventions():
    levels, _, places = unify([(np.array([-10.0, 10]), EAST), (np.array([10.0, 350]), EAST)], "lon")
    assert levels.tolist() == [10, 350] and [found.tolist() for found in places] == [[1, 0], [0, 1]]
    assert unify([(np.array([-10.0]), EAST), (np.array([10.0]), EAST)], "lon")[0].tolist() == [-10, 10]


def test_large_integers_stay_exact():
    signed, unsigned = np.array([2**62 + 1]), np.array([2**62, 2**63 + 1], "u8")
    assert unify([(signed, WHOLE), (unsigned, WHOLE)], "id")[0].tolist() == [2**62, 2**62 + 1, 2**63 + 1]
    assert locate(Values(signed), WHOLE, unsigned, WHOLE).tolist() == [-1]


@pytest.mark.parametrize(
    ("other", "words"),
    [((np.array(["a"]), VariableMeta("text")), "text"), ((np.ones(1), VariableMeta("float", "Pa")), "Pa")],
)
def test_what_cannot_be_one_key(other, words):
    with pytest.raises(UserError, match=words):
        unify([(np.ones(1), VariableMeta("float", "hPa")), other], "level")
