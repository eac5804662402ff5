"""Cuts a query's cells into blocks, which are read at once, and a block into parts, which are reduced at once.

A block is a box of whole chunks. Along each axis, its selected positions form one or more segments, such as the days of
each month. A part is one segment of each axis.
"""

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
    """All the dimensions of a query, and their division into blocks."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    block: tuple[int, ...]  # the shape of a block, which is smaller at the far edges

    @classmethod
    def over(cls, sizes: dict[str, int], variables: Sequence[Variable], block_cells: int) -> "BlockGrid":
        """The grid for these variables, with blocks of about `block_cells`.

        A large chunk is a block by itself. Smaller ones are gathered, along the last dimensions first.
        """
        shape = tuple(sizes.values())
        block = [1] * len(shape)
        sources = dict.fromkeys(source for variable in variables for source in variable.sources())
        for variable in sorted(sources, key=lambda variable: -prod(variable.shape)):
            is_first = prod(block) == 1
            if variable.stored is None or not (is_first or prod(variable.shape) > block_cells):
                continue
            chunks = dict(zip(variable.dims, variable.stored.array.chunks, strict=True))
            wider = [min(max(length, chunks.get(dim, 1)), sizes[dim]) for dim, length in zip(sizes, block, strict=True)]
            # Where variables are chunked differently, a block that covers both saves decoding chunks again and again.
            if is_first or prod(wider) <= max(prod(block), 4 * block_cells):
                block = [max(length, 1) for length in wider]
        for axis in reversed(range(len(shape))):
            block[axis] = max(min(block[axis] * max(block_cells // prod(block), 1), shape[axis]), 1)
        return cls(tuple(sizes), shape, tuple(block))

    @property
    def counts(self) -> tuple[int, ...]:
        """The number of blocks along each axis."""
        return tuple(-(-size // length) for size, length in zip(self.shape, self.block, strict=True))

    def span(self, axis: int, at: int) -> slice:
        """The positions of block number `at` along one axis."""
        return slice(at * self.block[axis], min((at + 1) * self.block[axis], self.shape[axis]))

    def box(self, index: Sequence[int]) -> Box:
        """The cells of the block at this index."""
        return tuple(self.span(axis, at) for axis, at in enumerate(index))

    def spread(self, values: Values, dims: tuple[str, ...]) -> Values:
        """The values on the grid's axes, with length 1 along those that they lack. 0-d values lack them all."""
        dims = dims if values.data.ndim else ()
        if dims == self.dims:
            return values
        order = [dims.index(dim) for dim in self.dims if dim in dims]
        index = tuple(slice(None) if dim in dims else np.newaxis for dim in self.dims)
        return values.rearranged(lambda array: np.asarray(array).transpose(order)[index])

    def with_axes(self, array: np.ndarray) -> np.ndarray:
        """A scalar as an array with length 1 along each of the grid's axes. Any other array as it is."""
        return array if np.ndim(array) else np.reshape(array, (1,) * len(self.dims))


def cut(array: np.ndarray, indexers: Sequence[slice | np.ndarray]) -> np.ndarray:
    """The array with each axis indexed on its own, except those of length 1, which broadcast."""
    spans = tuple(
        indexer if length > 1 and isinstance(indexer, slice) else slice(None)
        for indexer, length in zip(indexers, array.shape, strict=True)
    )
    part = array[spans]
    for axis, indexer in enumerate(indexers):
        if array.shape[axis] > 1 and not isinstance(indexer, slice):
            part = part.take(indexer, axis)
    return part


def any_per_step(selected: np.ndarray, step: int) -> np.ndarray:
    """For each run of `step` positions, whether any is selected."""
    return np.logical_or.reduceat(selected, np.arange(0, len(selected), step)) if len(selected) else selected


def outer(selected: Sequence[np.ndarray]) -> np.ndarray:
    """An array with an axis for each vector, which is True where all of them are."""
    result = np.ones((), bool)
    for along in selected:
        result = result[..., np.newaxis] & along
    return result


@dataclass(frozen=True, eq=False)
class Segment:
    """Some of the selected positions along one axis of a block."""

    within: slice | np.ndarray  # positions in the block
    overall: slice | np.ndarray  # the same, in the whole axis
    length: int
    has_one_key: bool  # all its positions have the same keys, so the axis can be reduced away
    key_id: Hashable  # equal for segments with the same keys in the same order


Part = tuple[Segment, ...]  # the cells of a block that lie in one segment of each axis


def segments(
    span: slice, selected: np.ndarray, codes: Sequence[np.ndarray], most_groups: int, longest: int
) -> list[Segment]:
    """The segments of a block's `span` along an axis, whose keys have the given `codes`.

    Positions are split by key if that gives at most `most_groups`. No segment is longer than `longest`.
    """
    positions = np.flatnonzero(selected[span])
    if not len(positions):
        return []
    key_codes = [along[span] for along in codes]
    parts = [positions]
    if key_codes and most_groups > 1 and len(positions) > 1:
        groups, count, _ = number_rows([along[positions] for along in key_codes], [int(c.max()) + 1 for c in key_codes])
        if count <= min(most_groups, len(positions) // 2):
            parts = [positions[groups == group] for group in range(count)]
    return [
        _segment(span.start, part[at : at + longest], key_codes)
        for part in parts
        for at in range(0, len(part), longest)
    ]


def _segment(start: int, positions: np.ndarray, key_codes: Sequence[np.ndarray]) -> Segment:
    first, last = int(positions[0]), int(positions[-1])
    codes = [along[positions] for along in key_codes]
    has_one_key = all((along == along[0]).all() for along in codes)
    key_id = b"".join((along[:1] if has_one_key else along).tobytes() for along in codes)
    if last - first + 1 > len(positions):
        return Segment(positions, positions + start, len(positions), has_one_key, key_id)
    return Segment(slice(first, last + 1), slice(start + first, start + last + 1), len(positions), has_one_key, key_id)
