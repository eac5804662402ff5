"""Arithmetic on boxes and chunk grids."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from cubetally.storage.source import Box

Shape = tuple[int, ...]
CHUNK_CELLS = 2**20


def whole(shape: Sequence[int]) -> Box:
    return tuple([slice(0, size) for size in shape])


def lengths(box: Box) -> Shape:
    return tuple([span.stop - span.start for span in box])


def counts(shape: Sequence[int], chunks: Sequence[int]) -> Shape:
    return tuple([-(-size // step) for size, step in zip(shape, chunks, strict=True)])


def chunk_box(index: Sequence[int], chunks: Sequence[int], shape: Sequence[int]) -> Box:
    spans = zip(index, chunks, shape, strict=True)
    return tuple([slice(at * step, min((at + 1) * step, size)) for at, step, size in spans])


def overlaps(box: Box, chunks: Sequence[int]) -> Iterator[tuple[Shape, Box, Box]]:
    """For each chunk that meets the box: its index, and their common part within the chunk and within the box."""
    axes = []
    for span, step in zip(box, chunks, strict=True):
        along = []
        for at in range(span.start // step, -(-span.stop // step)) if span.stop > span.start else ():
            low, high = max(at * step, span.start), min((at + 1) * step, span.stop)
            along.append((at, slice(low - at * step, high - at * step), slice(low - span.start, high - span.start)))
        axes.append(along)
    for parts in product(*axes):
        yield tuple(zip(*parts, strict=True)) if parts else ((), (), ())  # type: ignore[misc]


def grown(unit: Sequence[int], shape: Sequence[int], cells: int, fixed: Sequence[int] = ()) -> Shape:
    """A multiple of `unit` with at most `cells`, filled from the last axis, that cuts `shape` about evenly."""
    result = list(unit)
    for axis in reversed(range(len(shape))):
        if axis not in fixed:
            units = max(-(-shape[axis] // unit[axis]), 1)
            pieces = -(-units // max(cells // prod(result), 1))
            result[axis] *= -(-units // pieces)
    return tuple(result)


def shrunk(block: Sequence[int], cells: int, fixed: Sequence[int] = ()) -> Shape:
    """`block` cut evenly, from the first axis on, until it has at most `cells`."""
    result = list(block)
    for axis, length in enumerate(block):
        if axis not in fixed and prod(result) > cells:
            pieces = -(-length // max(cells * length // prod(result), 1))
            result[axis] = -(-length // pieces)
    return tuple(result)


def flat_chunks(shape: Sequence[int]) -> Shape:
    """Pieces in which to read an array that is stored without chunks."""
    return shrunk([max(size, 1) for size in shape], CHUNK_CELLS)
