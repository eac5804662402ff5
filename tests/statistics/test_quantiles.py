"""Quantiles of long rows stay within their rank error, in a state that stays small."""

from functools import reduce

import numpy as np
import pytest

from cubetally.statistics import ragged, sketch
from cubetally.statistics.quantiles import Quantiles
from support.blocks import chunked, combined, finalized

CELLS = 400_000
QS = (0, 0.0005, 0.01, 0.16, 0.5, 0.899, 0.905, 0.95, 0.999, 1)
SAMPLES = {
    "heavy tails": lambda random: random.standard_cauchy(CELLS).astype(np.float32),
    "mostly zeros": lambda random: random.lognormal(0, 3, CELLS) * (random.random(CELLS) < 0.1),
    "rising": lambda random: np.sort(random.normal(size=CELLS)),
    "few values": lambda random: random.geometric(0.05, CELLS).astype(np.uint16),
}


def as_tree(states):
    half = len(states) // 2
    return combined(as_tree(states[:half]), as_tree(states[half:])) if half else states[0]


ORDERS = {
    "chain": lambda states: reduce(combined, states),
    "tree": as_tree,
    "at once": lambda states: combined(*states),
}


def rank_error(values, weights, q, answer):
    below, up_to = (weights[chosen].sum() / weights.sum() for chosen in (values < answer, values <= answer))
    return max(below - q, q - up_to, 0)


@pytest.mark.parametrize(("pieces", "order"), [(1, "at once"), (20, "at once"), (20, "tree"), (200, "chain")])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("sample", SAMPLES)
def test_the_rank_error_is_within_a_thousandth(sample, weighted, pieces, order):
    random = np.random.default_rng(4)
    values = SAMPLES[sample](random)
    weights = random.lognormal(0, 2, CELLS) * np.linspace(0.01, 1, CELLS) if weighted else np.ones(CELLS)
    parts = zip(np.split(values, pieces), np.split(weights, pieces), strict=True)
    state = ORDERS[order]([chunked("quantiles", x, weights=w if weighted else None) for x, w in parts])
    answers = [finalized("quantile", state, q=q)[0] for q in QS]
    assert max(rank_error(values, weights, q, answer) for q, answer in zip(QS, answers, strict=True)) <= 0.001
    assert (answers[0], answers[-1]) == (values.min(), values.max())
    assert state.nbytes <= Quantiles.row_bytes(CELLS)


def test_the_state_stays_small_and_true_through_many_doublings():
    random = np.random.default_rng(5)
    values = random.normal(size=50_000)
    state = chunked("quantiles", values)
    for doubling in range(24):  # each adds a copy, shifted by too little to matter
        shifted = state.arrays() | {"values": state.points[0] + 1e-9 / 2**doubling}
        state = combined(state, Quantiles.from_arrays(shifted))
        assert state.nbytes <= Quantiles.row_bytes(state.cells[0])
    for q in QS:
        assert rank_error(values, np.ones(len(values)), q, finalized("quantile", state, q=q)[0]) <= 0.001


def test_the_median_of_mostly_zeros_is_exactly_zero():
    values = SAMPLES["mostly zeros"](np.random.default_rng(6))
    assert finalized("median", as_tree([chunked("quantiles", part) for part in np.split(values, 8)])) == [0]


def test_a_constant_block_counts_all_its_cells_without_holding_them():
    zeros = chunked("quantiles", np.broadcast_to(0, (1000, 900)), repeats=1000)
    state = combined(zeros, chunked("quantiles", np.arange(1, 101), repeats=1_000_000))
    assert zeros.nbytes < 100
    assert [finalized("quantile", state, q=q) for q in (0.89, 0.9505)] == [[0], [51]]


@pytest.mark.parametrize(("cells", "exact"), [(sketch.WHOLE_POINTS, False), (100_000, True)])
def test_short_rows_and_exact_ones_are_numpys(cells, exact):
    values = np.random.default_rng(7).normal(size=cells)
    state = as_tree([chunked("quantiles", part, exact=exact) for part in np.split(values, 4)])
    assert [finalized("quantile", state, q=q)[0] for q in QS] == np.quantile(values, QS).tolist()


def test_a_percentile_of_each_cell_of_a_grid():
    random = np.random.default_rng(8)
    values = random.normal(size=(60, 90, 100)).astype(np.float32)
    values[random.random(values.shape) < 0.1] = np.nan
    state = combined(*(chunked("quantiles", part, axes=(0,)) for part in np.split(values, 3)))
    wanted = np.nanquantile(values[:, ::9].astype(float), 0.95, axis=0)
    assert np.array_equal(np.reshape(finalized("quantile", state, q=0.95), (90, 100))[::9], wanted)
    assert state.nbytes <= values.nbytes + 17 * 9000


def test_a_row_is_thinned_alike_whatever_its_neighbours_hold():
    random = np.random.default_rng(9)
    first, second = random.normal(size=(2, 2, 20_000))
    first[1, 9_000:] = second[1, 9_000:] = np.nan
    together = combined(*(chunked("quantiles", part, axes=(1,)) for part in (first, second)))
    alone = combined(*(chunked("quantiles", part[1]) for part in (first, second)))
    assert all(map(np.array_equal, together.take(slice(1, 2)).points, alone.points))


def test_infinite_values_sort_to_the_ends():
    state = chunked("quantiles", [-np.inf, 1, 2, np.inf, np.inf])
    assert [finalized("quantile", state, q=q)[0] for q in (0, 0.1, 0.5, 0.6, 0.9)] == [-np.inf] * 2 + [2] + [np.inf] * 2


@pytest.mark.parametrize(("count", "longest"), [(50, 9), (40_000, 9), (20, 9_000)])
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_stretches_are_gathered_alike_by_each_route(count, longest, dtype):
    random = np.random.default_rng(10)
    source = np.arange(10_000).astype(dtype)
    starts, lengths = random.integers(0, 1000, count), random.integers(0, longest, count)
    wanted = np.concatenate([source[start : start + length] for start, length in zip(starts, lengths, strict=True)])
    assert np.array_equal(ragged.gathered([source], starts, lengths)[0], wanted)


def test_a_stretch_out_of_range_never_reaches_the_loop():
    with pytest.raises(IndexError):
        ragged.copy_compiled(np.zeros(4), np.array([2]), np.array([3]), np.zeros(4), np.array([0]))
