"""Sets of a file's cells, held as masks along a few dimensions each, so that they stay small."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cubetally.dataset.indexing import spread
from cubetally.expressions.values import Values


@dataclass(frozen=True, eq=False)
class Mask:
    """Flags along some dimensions, which hold alike along all the others."""

    dims: tuple[str, ...]
    flags: np.ndarray  # bool, along `dims`


@dataclass(frozen=True, eq=False)
class Exclusion:
    """Cells to leave out because they are held twice: those flagged by all the masks."""

    masks: tuple[Mask, ...]
    is_copy: bool = False  # the same file supplies them in another place; otherwise another file does


CellSet = tuple[Mask, ...]  # the cells that all the masks flag; with no masks, every cell


def merged(masks: Iterable[Mask]) -> CellSet | None:
    """The cells that all the masks flag, or None if there are none.

    The masks returned share no dimension, and none flags everything. `count` and `along` rely on that.
    """
    apart: list[Mask] = []
    for mask in masks:
        for other in [other for other in apart if set(other.dims) & set(mask.dims)]:
            apart.remove(other)
            dims = tuple(dict.fromkeys((*other.dims, *mask.dims)))
            mask = Mask(dims, on(other, dims) & on(mask, dims))
        if not mask.flags.any():
            return None
        if not mask.flags.all():
            apart.append(mask)
    return tuple(apart)


def on(mask: Mask, dims: tuple[str, ...]) -> np.ndarray:
    """The mask's flags, shaped to broadcast against an array whose axes are `dims`."""
    return spread(Values(np.asarray(mask.flags)), mask.dims, dims).data


def count(cells: CellSet, sizes: dict[str, int]) -> int:
    """How many positions along the dimensions of `sizes` have one of the cells."""
    total, left = 1, dict(sizes)
    for mask in cells:
        others = tuple(axis for axis, dim in enumerate(mask.dims) if left.pop(dim, None) is None)
        total *= int(np.count_nonzero(mask.flags.any(others) if others else mask.flags))
    return total * math.prod(left.values())


def along(cells: CellSet, dim: str) -> np.ndarray | None:
    """Flags the positions along `dim` that have one of the cells. None if all do."""
    for mask in cells:
        if dim in mask.dims:
            return np.asarray(mask.flags.any(tuple(axis for axis, other in enumerate(mask.dims) if other != dim)))
    return None
