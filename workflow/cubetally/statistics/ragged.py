"""Ragged arrays: rows of different lengths, stored end to end.

Row i is `points[offsets[i] : offsets[i + 1]]`. A stretch is any range of adjacent points.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from cubetally.statistics import compilation

BATCH = 2**17  # points handled at a time, which bounds the temporaries
LONG_STRETCH = 1024  # points that are worth a turn of a Python loop


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Where each row of these lengths starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each number of each range, end to end: which range it is of, and the number."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) + (starts - offsets_of(lengths)[:-1])[owners]


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable argsort of 32-bit integers. Sorting them with their indices packed in is several times faster."""
    bits = len(keys).bit_length()
    packed = keys.astype(np.int64)
    packed <<= bits
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def order_by(rows: np.ndarray) -> np.ndarray:
    """The indices that sort `rows` stably, without those whose row is -1."""
    return stable_order(rows)[np.count_nonzero(rows < 0) :]


def gathered(arrays: Sequence[np.ndarray], starts: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """From each array, the given stretches, end to end."""
    offsets = offsets_of(lengths)
    results = [np.empty(offsets[-1], array.dtype) for array in arrays]
    for array, gathering in zip(arrays, results, strict=True):
        copy_stretches(array, starts, lengths, gathering, offsets[:-1])
    return results


def copy_stretches(
    source: np.ndarray, starts: np.ndarray, lengths: np.ndarray, target: np.ndarray, places: np.ndarray
) -> None:
    """Copies stretch i of the source to `target[places[i]:]`, in the way that suits their number and length."""
    total = int(lengths.sum())
    if len(lengths) * LONG_STRETCH <= total:
        for start, length, place in zip(starts.tolist(), lengths.tolist(), places.tolist(), strict=True):
            target[place : place + length] = source[start : start + length]
    elif total >= BATCH:
        copy_compiled(source, starts, lengths, target, places)
    else:
        within = np.arange(total) - np.repeat(offsets_of(lengths)[:-1], lengths)
        target[np.repeat(places, lengths) + within] = source[np.repeat(starts, lengths) + within]


def equal_length_batches(offsets: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray | slice]]:
    """Batches of equally long rows that are not empty: the rows, and an index of their points."""
    lengths = np.diff(offsets)
    order = order_by(np.where(lengths > 0, lengths, -1))
    changes = np.flatnonzero(np.diff(lengths[order], prepend=-1, append=-1))
    for first, last in pairwise(changes.tolist()):
        length = int(lengths[order[first]])
        step = max(BATCH // length, 1)
        for start in range(first, last, step):
            rows = order[start : min(start + step, last)]
            begin, end = offsets[rows[0]], offsets[rows[-1] + 1]
            adjacent = end - begin == len(rows) * length
            yield rows, slice(begin, end) if adjacent else offsets[rows, None] + np.arange(length)


def copy_compiled(
    source: np.ndarray, starts: np.ndarray, lengths: np.ndarray, target: np.ndarray, places: np.ndarray
) -> None:
    """As `copy_stretches`, in a compiled loop. The target must be contiguous."""
    for array, firsts in ((source, starts), (target, places)):
        if firsts.min() < 0 or (firsts + lengths).max() > len(array):  # the loop has no bounds checks
            raise IndexError("a stretch lies outside its array")
    bits = f"u{target.itemsize}"  # one kernel serves all the types of a size
    source = np.require(source, target.dtype, ("C", "A")).view(bits)
    indexes = (np.require(each, np.int64, ("C", "A")) for each in (starts, lengths, places))
    compilation.call(_copy_loop, (), source, target.view(bits), len(starts), *indexes)


def _copy_loop() -> Callable:
    def loop(source, target, count, starts, lengths, places):  # type: ignore[no-untyped-def]
        for stretch in range(count):
            start, place = starts[stretch], places[stretch]
            for at in range(lengths[stretch]):
                target[place + at] = source[start + at]

    return loop
