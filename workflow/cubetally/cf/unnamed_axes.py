"""Names the axes that a plain Zarr or HDF5 file leaves unnamed: as the dataset's `dims` say, or else by their lengths.

Readers make up names by position or by length, which say nothing of how the arrays belong together.
"""

import re
from collections.abc import Mapping
from copy import copy
from itertools import combinations

from cubetally.cf.doubts import Doubt
from cubetally.errors import UserError, listing
from cubetally.io.source import Array

_MADE_UP = re.compile(r"phony_dim_\d+|fakeDim\d+")  # by the netCDF and HDF4 libraries; converted stores keep them

Dims = tuple[str, ...]


def name_axes(
    path: str, arrays: dict[str, Array], names: Mapping[str, str], told: Dims
) -> tuple[dict[str, Array], list[Doubt]]:
    """The arrays by path, with names that bind their axes to each other's, and the doubts about those names.

    `names` are the arrays' names in the config, and `told` is the dataset's `dims`.
    """
    unnamed = [array for array in arrays.values() if is_unnamed(array)]
    if not unnamed:
        return arrays, []
    named = {key: array for key, array in arrays.items() if array not in unnamed}
    unnamed.sort(key=lambda array: (-len(array.shape), -max(array.shape), array.path))
    doubts = []
    for array in unnamed:
        name = names[array.path]
        choices = _told(path, array, name, told, named) or _fitting(array, named)
        named[array.path] = copy(array)
        named[array.path].dims = choices[0] if choices else array.dims
        largest = named[unnamed[0].path].dims
        is_apart = not choices and not set(array.dims) <= set(largest)
        if (is_apart or len(choices) > 1) and max(array.shape) > 1:
            doubts.append(_unbound(name, choices, array.dims, largest, told))
    return {key: named[key] for key in arrays}, doubts


def is_unnamed(array: Array) -> bool:
    """Whether the array has axes, and their names are made up."""
    return bool(array.dims) and (array.unnamed or all(map(_MADE_UP.fullmatch, array.dims)))


def _sizes(array: Array, named: dict[str, Array]) -> dict[str, int]:
    """The lengths of the dimensions that the other arrays of its group have."""
    group = array.path.rpartition("/")[0]
    beside = (other for other in named.values() if other.path.rpartition("/")[0] == group)
    return {dim: size for other in beside for dim, size in zip(other.dims, other.shape, strict=True)}


def _told(path: str, array: Array, name: str, told: Dims, named: dict[str, Array]) -> list[Dims]:
    """The dimensions that `dims` gives the array, or that its own name does. Empty if neither."""
    sizes = _sizes(array, named)
    if len(array.shape) == 1 and name in told and sizes.get(name, array.shape[0]) != array.shape[0]:
        raise UserError(
            f"{path}: the dataset's `dims` make '{name}' the coordinate of an axis of length {sizes[name]:,}, "
            f"but it has {array.shape[0]:,} values. List `dims` in the order of the arrays' axes."
        )
    if len(array.shape) == 1 and (name in told or sizes.get(name) == array.shape[0]):
        return [(name,)]
    if len(told) == len(array.shape) and all(sizes.get(dim, n) == n for dim, n in zip(told, array.shape, strict=True)):
        return [told]
    return []


def _fitting(array: Array, named: dict[str, Array]) -> list[Dims]:
    """Each way to find the array's lengths, in their order, among the axes of another array.

    Arrays of its own group are tried first, and then all others, for coordinates are often kept in a group apart.
    """
    group, rank = array.path.rpartition("/")[0], len(array.shape)
    beside = [other for other in named.values() if other.path.rpartition("/")[0] == group]
    for others in (beside, named.values()):
        layouts = dict.fromkeys((other.dims, other.shape) for other in others)
        found = [
            tuple(dims[axis] for axis in axes)
            for dims, shape in layouts
            for axes in combinations(range(len(shape)), rank)
            if tuple(shape[axis] for axis in axes) == array.shape
        ]
        if found:
            return list(dict.fromkeys(found))
    return []


def _unbound(name: str, choices: list[Dims], own: Dims, largest: Dims, told: Dims) -> Doubt:
    """The doubt about an array that fits in several ways or in none, for tables that use it with a larger one."""
    remedy = f"Name the {len(largest)} axes of the data in their order, with the dataset's `dims`."
    if told:
        remedy = f"The dataset's `dims` must name all {len(largest)} axes of the data, as their coordinates are named."
    ways = listing(f"[{', '.join(dims)}]" for dims in choices)
    fit = f"could lie along any of {ways}" if choices else "fits none of the data's, in their order"
    return Doubt(
        "unnamed axes",
        name,
        f"the axes of '{name}' have no names, and by their lengths it {fit}.",
        remedy,
        stops=True,
        along=tuple(dict.fromkeys(dim for dims in choices[:2] or (own, largest) for dim in dims)),
    )
