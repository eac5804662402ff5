"""Arrays whose axes go by name."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np

from cubetally.cf.cube import Cube
from cubetally.expressions.values import Values


def spread(values: Values, dims: tuple[str, ...], onto: Sequence[str]) -> Values:
    """With the axes of `onto`, of length 1 where `dims` lacks them."""
    order = [dims.index(dim) for dim in onto if dim in dims]
    index = (*(slice(None) if dim in dims else np.newaxis for dim in onto), ...)
    return values.rearranged(lambda array: array.transpose(order)[index])


def connected(dims: Sequence[Collection[Hashable]]) -> list[list[int]]:
    """The places in `dims`, in groups that share no dimension with each other."""
    groups: list[tuple[set[Hashable], list[int]]] = []
    for place, own in enumerate(dims):
        touched = [group for group in groups if group[0].intersection(own)]
        groups = [group for group in groups if group[0].isdisjoint(own)]
        places = [*(each for _, found in touched for each in found), place]
        groups.append((set(own).union(*(found for found, _ in touched)), places))
    return [places for _, places in groups]


def dimension_order(cube: Cube) -> list[str]:
    """As the largest field has them, so that what is attached lies in memory as the data do."""
    largest = max(cube.fields.values(), key=lambda field: (field.role == "data", len(field.dims)), default=None)
    return list(dict.fromkeys([*(largest.dims if largest else ()), *cube.sizes]))
