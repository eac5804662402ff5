"""Every aggregate equals NumPy's answer on the whole, however the cells are split and combined."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cubetally.statistics.quantiles import METHODS
from cubetally.statistics.registry import STATES, STATISTICS
from cubetally.system.serialization import dumps, loads
from support.blocks import assert_same, cases, expected, finalized

pytestmark = pytest.mark.filterwarnings("error")

UNORDERED = [name for name, statistic in STATISTICS.items() if statistic.state.name != "spells"]  # see tests/along


def split(case, random, depth=3):
    if not depth or not case.cells.shape or random.random() < 0.2:
        return [case]
    axis = int(random.integers(len(case.cells.shape)))
    cut = int(random.integers(case.cells.shape[axis] + 1))
    halves = case.part(axis, slice(cut)), case.part(axis, slice(cut, None))
    return [part for half in halves for part in split(half, random, depth - 1)]


def combined_at_random(kind, states, size, random):
    """Each round takes one to three states, some of them stored and read back, some with their rows shuffled."""
    while True:
        random.shuffle(states)
        chosen, rows = [], []
        for _ in range(min(random.integers(1, 4), len(states))):
            state, order = states.pop(), random.permutation(size) if random.random() < 0.3 else None
            if order is not None:
                state = state.take(order)
            if random.random() < 0.5:
                assert all(array.dtype.kind in "iuf" for array in state.arrays().values())
                state = kind.from_arrays(loads(dumps(state.arrays())))
            chosen.append(state)
            rows.append(order)
        states.append(kind.combine(chosen, rows, size))
        if len(states) == 1:
            return states[0]


@pytest.mark.parametrize("name", UNORDERED)
@settings(max_examples=120)
@given(data=st.data(), seed=st.integers(0, 2**32))
def test_any_split_and_combining_tree_gives_numpys_answer(name, data, seed):
    statistic, random = STATISTICS[name], np.random.default_rng(seed)
    case = data.draw(cases(statistic.signature.operands, statistic.weighted and not statistic.why_not_weighted))
    choices = {"q": [0, 0.1, 0.25, 0.5, 0.95, 1], "ddof": [0, 1] if case.cells.weights is None else [0]}
    choices["method"] = METHODS
    options = {option: random.choice(choices[option]).item() for option, _ in statistic.signature.options}
    states = [part.chunked(statistic.state) for part in split(case, random)] + [statistic.state.empty(case.size)]
    state = combined_at_random(statistic.state, states, case.size, random)
    assert len(state) == case.size
    assert_same(name, finalized(name, state, **options), expected(name, case, **options), case)


@pytest.mark.parametrize("name", UNORDERED)
@given(data=st.data())
def test_combining_joins_and_drops_rows(name, data):
    statistic = STATISTICS[name]
    case = data.draw(cases(statistic.signature.operands, statistic.weighted and not statistic.why_not_weighted))
    state = case.chunked(statistic.state)
    targets = np.random.default_rng(case.size).integers(-1, 3, case.size)
    case.rows, case.size = (targets if case.rows is None else np.append(targets, -1)[case.rows]), 3
    options = {"q": 0.3} if name == "quantile" else {}
    regrouped = statistic.state.combine([state], [targets], 3)
    assert_same(name, finalized(name, regrouped, **options), expected(name, case, **options), case)


def test_every_state_has_its_own_name():
    assert set(STATES.values()) == {statistic.state for statistic in STATISTICS.values()}
