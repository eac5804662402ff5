"""What the engine relies on in every state, and what the config relies on in every statistic."""

import re
from pathlib import Path

import numpy as np
import pytest

from cubetally.statistics.registry import STATES, STATISTICS
from support.blocks import chunked, combined, finalized


def operands_of(state, shape, seed=0):
    if state == "spells":  # a condition, steps that go on from those of the seed before, series, and a least length
        steps, series = np.indices(shape)
        condition = np.random.default_rng(seed).integers(2, size=shape)
        return np.array([condition, steps + seed * shape[0], series, np.full(shape, 2)])
    return np.random.default_rng(seed).normal(280, 9, (STATES[state].operands, *shape)).astype(np.float32)


def content(state):
    return {name: array.tobytes() for name, array in state.arrays().items()}


@pytest.mark.parametrize("shape", [(1, 7), (3, 7), (3, 50_000)])
@pytest.mark.parametrize("state", STATES)
def test_the_buffer_may_be_reused_after_chunk(state, shape):
    operands = operands_of(state, shape)
    summary = chunked(state, *operands, axes=(0,))
    before = content(summary)
    operands[...] = 0
    assert content(summary) == before
    assert summary.nbytes <= shape[1] * summary.row_bytes(shape[0])


@pytest.mark.parametrize("state", STATES)
def test_combining_gives_the_same_bits_in_tiles_and_with_rows_spelled_out(state):
    size = 9_000
    parts = [chunked(state, *operands_of(state, (3, size), seed), axes=(0,)) for seed in range(5)]
    whole = combined(*parts)
    assert content(STATES[state].combine(parts, [np.arange(size)] * 5, size)) == content(whole)
    for tile in (slice(0, 2), slice(2, 8_000)):
        assert content(combined(*(part.take(tile) for part in parts))) == content(whole.take(tile))


@pytest.mark.parametrize("name", STATISTICS)
def test_a_row_without_cells_is_missing_but_for_its_counts(name):
    state = STATISTICS[name].state.combine([], [], 2)
    counts = ("count", "missing", "coverage", "longest_spell", "spells", "spell_steps")
    assert finalized(name, state, q=0.5) == [0 if name in counts else None] * 2


@pytest.mark.parametrize(
    ("name", "options", "weighted", "complaint"),
    [
        ("quantile", {"q": 95}, False, "write 0.95"),
        ("quantile", {"q": -0.1}, False, "between 0 and 1"),
        ("std", {"ddof": 1}, True, "cannot be used with weights"),
        ("var", {"ddof": 0.5}, False, "whole number"),
    ],
)
def test_bad_options_are_explained(name, options, weighted, complaint):
    assert complaint in STATISTICS[name].problem(options, weighted)


def test_good_options_pass():
    assert STATISTICS["quantile"].problem({"q": 1}, True) is None
    assert STATISTICS["std"].problem({"ddof": 0}, True) is None
    assert STATISTICS["std"].problem({"ddof": 1}, False) is None


def test_the_manual_defines_every_statistic():
    manual = (Path(__file__).parents[2] / "docs/statistics.md").read_text()
    assert set(STATISTICS) <= set(re.findall(r"`(\w+)\(", manual))


@pytest.mark.parametrize("first_place", [None, -1, 5])
def test_large_states_of_different_rows_are_put_in_order(first_place):
    values, places = np.arange(20_000), np.random.default_rng(0).permutation(20_000)
    places[0] = places[0] if first_place is None else first_place
    halves = [chunked("sums", half[None], axes=(0,)) for half in np.split(values, 2)]
    expected = np.bincount(places[places >= 0], values[places >= 0], len(values))
    assert np.array_equal(STATES["sums"].combine(halves, np.split(places, 2), len(values)).total, expected)
