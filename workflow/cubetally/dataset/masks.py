"""Sets of cells, each the cells that all of some masks flag."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cubetally.dataset.indexing import spread
from cubetally.expressions.values import Values


@dataclass(frozen=True, eq=False)
class Mask:
    dims: tuple[str, ...]
    flags: np.ndarray  # bool, along `dims`


@dataclass(frozen=True, eq=False)
class Exclusion:
    """Cells that another file supplies: those flagged by all the masks."""

    masks: tuple[Mask, ...]


Cells = tuple[Mask, ...]  # no masks: all cells


def merged(masks: Iterable[Mask]) -> Cells | None:
    """The same cells by masks that share no dimension, and leave something out. None if there is no cell."""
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
    return spread(Values(np.asarray(mask.flags)), mask.dims, dims).data


def count(cells: Cells, sizes: dict[str, int]) -> int:
    """Of the positions along the dimensions of `sizes`, those that have a cell."""
    total, left = 1, dict(sizes)
    for mask in cells:
        others = tuple(axis for axis, dim in enumerate(mask.dims) if left.pop(dim, None) is None)
        total *= int(np.count_nonzero(mask.flags.any(others) if others else mask.flags))
    return total * math.prod(left.values())


def along(cells: Cells, dim: str) -> np.ndarray | None:
    """The positions that have a cell; None for all."""
    for mask in cells:
        if dim in mask.dims:
            return np.asarray(mask.flags.any(tuple(axis for axis, other in enumerate(mask.dims) if other != dim)))
    return None
