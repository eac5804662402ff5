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


@pytest.mark.parametrize(("dtype", "only_sums"), [("u2", False), ("u2", True), ("i4", False), ("i2", True)])
@settings(max_examples=20)
@given(st.integers(0, 2**32))
def test_values_and_summaries(dtype, only_sums, seed):
    random = np.random.default_rng(seed)
    values = counts(random, dtype)
    payload = encoded(random, values)
    out = np.full_like(values, 77)
    assert decode_blocks(payload, out) == (len(payload) * 8 <= values.nbytes)
    assert np.array_equal(out, values) or len(payload) * 8 > values.nbytes

    first, last = sorted(random.integers(4, size=2).tolist())
    start, last_wanted = sorted(random.integers(values.shape[first], size=2).tolist())
    span = range(start, last_wanted + 1) if random.random() < 0.5 else None
    request = SummaryRequest(values.shape, first, last, dtype == "u2" and not only_sums, not only_sums, span)
    wanted = values.take(span, first) if span else values
    along = {"axis": tuple(range(first, last + 1)), "keepdims": True}
    for summary in (summarize_blocks(payload, values.dtype, request), summarize(values, request)):
        assert summary.count * summary.total.size == wanted.size
        assert np.array_equal(summary.total, wanted.sum(dtype="i8", **along))
        if request.extremes:
            assert np.array_equal(summary.low, wanted.min(**along))
            assert np.array_equal(summary.high, wanted.max(**along))
        if request.squares:
            assert np.array_equal(summary.squares, np.square(wanted, dtype="i8").sum(**along))


@pytest.mark.parametrize("value", [2**16 - 1, -(2**15), -1])
def test_sums_of_the_largest_bytes_do_not_wrap(value):
    values = np.full(2**20, value, "u2" if value > 0 else "i2")
    request = SummaryRequest(values.shape, 0, 0, False, False)
    assert summarize_blocks(numcodecs.Blosc("lz4").encode(values), values.dtype, request).total == value * values.size


@given(st.integers(0, 2**32))
def test_a_damaged_chunk_is_declined_or_read_as_blosc_reads_it(seed):
    random = np.random.default_rng(seed)
    values = counts(random, "u2")
    torn = bytearray(encoded(random, values))
    torn[random.integers(-16, random.choice([64, 600, len(torn)])) % len(torn)] ^= 1 << int(random.integers(8))
    if decode_blocks(bytes(torn), out := np.empty_like(values)):
        assert np.array_equal(out, numcodecs.blosc.decompress(torn, np.empty_like(values)))
    if summary := summarize_blocks(bytes(torn), values.dtype, SummaryRequest(values.shape, 0, 3, False, False)):
        assert summary.total == numcodecs.blosc.decompress(torn, np.empty_like(values)).sum()


@pytest.mark.parametrize(
    "codec", [numcodecs.Blosc("zstd"), numcodecs.Blosc("lz4", shuffle=0), numcodecs.Blosc("lz4", 0)]
)
def test_other_chunks_are_declined(codec):
    values = np.zeros(2**18, "u2")
    assert not decode_blocks(codec.encode(values), values)
    assert (
        summarize_blocks(codec.encode(values), values.dtype, SummaryRequest(values.shape, 0, 0, False, False)) is None
    )
