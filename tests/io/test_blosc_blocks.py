"""The compiled reader of Blosc blocks gives what Blosc and NumPy give."""

import numcodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cubetally.io.blosc_blocks import decode_blocks, summarize_blocks
from cubetally.statistics.summaries import SummaryRequest, summarize


def counts(random, dtype):
    """A chunk with empty stretches, short patterns and noise, of values that need one byte or all."""
    shape = (int(random.integers(2, 5)), int(random.integers(150, 400)), int(random.integers(50, 90)), 11)
    values, limits = np.zeros(np.prod(shape), dtype), np.iinfo(dtype)
    for _ in range(random.integers(5)):
        stretch = values[slice(*sorted(random.integers(len(values), size=2)))][:: random.choice([1, 1, 12])]
        low, high = [(0, 2), (0, 255), (limits.min, limits.max), (256, 256)][random.integers(4)]
        noise = random.integers(low, high, random.choice([1, 7, 300, 20_000]), dtype, endpoint=True)
        stretch[:] = np.resize(noise, len(stretch))
    values[random.choice([0, -1], random.integers(3))] = limits.max
    return values.reshape(shape)


def encoded(random, values):
    return numcodecs.Blosc(random.choice(["lz4", "lz4hc"]), 5, blocksize=random.choice([0, 2**14])).encode(values)


@pytest.mark.parametrize("dtype", ["u2", "i4"])
@settings(max_examples=25)
@given(st.integers(0, 2**32))
def test_values_and_summaries(dtype, seed):
    random = np.random.default_rng(seed)
    values = counts(random, dtype)
    payload = encoded(random, values)
    out = np.full_like(values, 77)
    assert decode_blocks(payload, out) == (len(payload) * 8 <= values.nbytes)
    assert np.array_equal(out, values) or len(payload) * 8 > values.nbytes

    first, last = sorted(random.integers(4, size=2).tolist())
    request = SummaryRequest(values.shape, first, last, squares=dtype == "u2", extremes=True)
    along = {"axis": tuple(range(first, last + 1)), "keepdims": True}
    for summary in (summarize_blocks(payload, values.dtype, request), summarize(values, request)):
        assert summary.count * summary.total.size == values.size
        assert np.array_equal(summary.total, values.sum(dtype="i8", **along))
        assert np.array_equal(summary.low, values.min(**along)) and np.array_equal(summary.high, values.max(**along))
        assert dtype != "u2" or np.array_equal(summary.squares, np.square(values, dtype="i8").sum(**along))


@given(st.integers(0, 2**32))
def test_a_damaged_chunk_is_declined_or_read_as_blosc_reads_it(seed):
    random = np.random.default_rng(seed)
    values = counts(random, "u2")
    torn = bytearray(encoded(random, values))
    torn[random.integers(random.choice([64, 600, len(torn)])) % len(torn)] ^= 1 << int(random.integers(8))
    if decode_blocks(bytes(torn), out := np.empty_like(values)):
        assert np.array_equal(out, numcodecs.blosc.decompress(torn, np.empty_like(values)))


@pytest.mark.parametrize(
    "codec", [numcodecs.Blosc("zstd"), numcodecs.Blosc("lz4", shuffle=0), numcodecs.Blosc("lz4", 0)]
)
def test_other_chunks_are_declined(codec):
    values = np.zeros(2**18, "u2")
    assert not decode_blocks(codec.encode(values), values)
    assert (
        summarize_blocks(codec.encode(values), values.dtype, SummaryRequest(values.shape, 0, 0, False, False)) is None
    )
