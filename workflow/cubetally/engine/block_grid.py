"""Cuts a query's cells into blocks of whole chunks, and a block into the segments that are reduced together."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from cubetally.cf.dataset import Variable
from cubetally.expressions.values import Values
from cubetally.io.source import Box
from cubetally.query.rows import number_rows


@dataclass(frozen=True)
class BlockGrid:
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    block: tuple[int, ...]

    @classmethod
    def over(cls, sizes: dict[str, int], variables: Sequence[Variable], block_cells: int) -> "BlockGrid":
        """A large chunk is a block by itself. Smaller ones are gathered, along the last dimensions first."""
        shape = tuple(sizes.values())
        block = [1] * len(shape)
        for variable in sorted(variables, key=lambda variable: -prod(variable.shape)):
            is_first = prod(block) == 1
            if variable.stored is None or not (is_first or prod(variable.shape) > block_cells):
                continue
            chunks = dict(zip(variable.dims, variable.stored.array.chunks, strict=True))
            wider = [min(max(length, chunks.get(dim, 1)), sizes[dim]) for dim, length in zip(sizes, block, strict=True)]
            # Where fields are chunked differently, a block that covers both saves decoding chunks again and again.
            if is_first or prod(wider) <= max(prod(block), 4 * block_cells):
                block = [max(length, 1) for length in wider]
        for axis in reversed(range(len(shape))):
            block[axis] = max(min(block[axis] * max(block_cells // prod(block), 1), shape[axis]), 1)
        return cls(tuple(sizes), shape, tuple(block))

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(-(-size // length) for size, length in zip(self.shape, self.block, strict=True))

    def span(self, axis: int, at: int) -> slice:
        return slice(at * self.block[axis], min((at + 1) * self.block[axis], self.shape[axis]))

    def box(self, index: Sequence[int]) -> Box:
        return tuple(self.span(axis, at) for axis, at in enumerate(index))

    def spread(self, values: Values, dims: tuple[str, ...]) -> Values:
        """Put values on the grid's axes, with length 1 along those that they lack. 0-d values lack them all."""
        dims = dims if values.data.ndim else ()
        if dims == self.dims:
            return values
        order = [dims.index(dim) for dim in self.dims if dim in dims]
        index = tuple(slice(None) if dim in dims else np.newaxis for dim in self.dims)
        return values.rearranged(lambda array: np.asarray(array).transpose(order)[index])


def cut(array: np.ndarray, indexers: Sequence[slice | np.ndarray]) -> np.ndarray:
    """Index each axis on its own, leaving alone those that broadcast."""
    spans = tuple(
        indexer if length > 1 and isinstance(indexer, slice) else slice(None)
        for indexer, length in zip(indexers, array.shape, strict=True)
    )
    part = array[spans]
    for axis, indexer in enumerate(indexers):
        if array.shape[axis] > 1 and not isinstance(indexer, slice):
            part = part.take(indexer, axis)
    return part


def any_per_step(flags: np.ndarray, step: int) -> np.ndarray:
    return np.logical_or.reduceat(flags, np.arange(0, len(flags), step)) if len(flags) else flags


def outer(flags: Sequence[np.ndarray]) -> np.ndarray:
    """True where the flags of all axes are."""
    result = np.ones((), bool)
    for along in flags:
        result = result[..., np.newaxis] & along
    return result


@dataclass(frozen=True, eq=False)
class Segment:
    within: slice | np.ndarray  # positions in the block
    overall: slice | np.ndarray  # the same, in the whole axis
    length: int
    is_uniform: bool  # the keys along this axis are the same throughout, so it can be reduced densely
    keying: Hashable  # equal for segments whose keys are


def segments(
    span: slice, flags: np.ndarray, codes: Sequence[np.ndarray], most_groups: int, longest: int
) -> list[Segment]:
    """Split by key if that gives few groups; the rest is cut to `longest`."""
    positions = np.flatnonzero(flags[span])
    if not len(positions):
        return []
    keyed = [along[span] for along in codes]
    parts = [positions]
    if keyed and most_groups > 1:
        groups, count, _ = number_rows([along[positions] for along in keyed], [int(c.max()) + 1 for c in keyed])
        if count <= min(most_groups, len(positions) // 2):
            parts = [positions[groups == group] for group in range(count)]
    return [
        _segment(span.start, part[at : at + longest], keyed) for part in parts for at in range(0, len(part), longest)
    ]


def _segment(start: int, positions: np.ndarray, keyed: Sequence[np.ndarray]) -> Segment:
    first, last = int(positions[0]), int(positions[-1])
    codes = [along[positions] for along in keyed]
    is_uniform = all((along == along[0]).all() for along in codes)
    keying = b"".join((along[:1] if is_uniform else along).tobytes() for along in codes)
    if last - first + 1 > len(positions):
        return Segment(positions, positions + start, len(positions), is_uniform, keying)
    return Segment(slice(first, last + 1), slice(start + first, start + last + 1), len(positions), is_uniform, keying)
