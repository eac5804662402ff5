"""Which cells of two files belong to one series: those at equal coordinates, in whatever order they are stored."""

from collections.abc import Collection
from hashlib import blake2b

import numpy as np

from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.lookup import lookup, own_axis
from cubetally.dataset.coordinates import is_counter, shared_name
from cubetally.errors import UserError

EXACT_IN_FLOAT32 = 2**24


def axis_of(ds: Dataset, along: str, dims: Collection[str]) -> Variable:
    """The coordinate, label or dimension that a function follows, for cells along `dims`."""
    axis = lookup(ds, along, dims)
    if axis is None:
        raise UserError(f"{ds.path} has no '{along}' to follow. Name a dimension or coordinate with `along=`.")
    if len(axis.dims) > 1:
        raise UserError(
            f"in {ds.path}, '{along}' has the dimensions {' and '.join(axis.dims)}, so its steps form no one line. "
            f"Name one of them, as in `along={axis.dims[-1]}`."
        )
    return axis


def identifying(ds: Dataset, dim: str) -> Variable | None:
    """The coordinate whose values tell the places along a dimension apart. None where only their order does."""
    on_it = [each for each in ds.variables.values() if each.role == "coordinate" and dim in each.dims]
    index = next((each for each in on_it if each.dims == (each.name,)), None)
    if index is not None and (len(on_it) == 1 or not is_counter(index)):
        return index
    return next((each for each in on_it if each.dims == (dim,) and each.meta.kind == "text"), None)


def shared_dim(ds: Dataset, dim: str) -> str:
    """The name by which other files know a dimension."""
    axes = (axis for axis in ("lat", "lon") if (found := own_axis(ds, axis, (dim,))) and found.name == dim)
    return next(axes, shared_name(ds, dim))


def position_codes(ds: Dataset, dim: str) -> np.ndarray:
    """A distinct hash for each place along a dimension, which is the same for that place in other files."""
    coordinate = identifying(ds, dim)
    if coordinate is None:
        codes = np.arange(ds.sizes[dim])
    elif coordinate.meta.kind == "text":
        codes = np.array([hashed(text) for text in coordinate.read().data.tolist()], np.int64)
    else:
        codes = _number_codes(coordinate)
    order = codes.argsort(kind="stable")
    repeats = np.empty(len(codes), np.int64)  # how often the same value has come before
    repeats[order] = np.arange(len(codes)) - codes[order].searchsorted(codes[order])
    return _mixed(_mixed(codes ^ hashed(shared_dim(ds, dim))) + repeats)


def _number_codes(coordinate: Variable) -> np.ndarray:
    """Large whole numbers count exactly. Others count as float32, so that the type of a grid does not matter."""
    values = coordinate.read()
    numbers = np.nan_to_num(values.floats())
    if values.data.dtype.kind in "iu" and np.abs(numbers).max(initial=0) > EXACT_IN_FLOAT32:
        return values.data.astype(np.int64)
    if coordinate.meta.axis == "lon":
        numbers = (numbers.astype(np.float32) % 360).astype(np.float64).round(3) % 360
    is_noise = np.abs(numbers) < 1e-12 * np.abs(numbers).max(initial=0)
    return np.where(is_noise, 0, numbers).astype(np.float32).view(np.int32).astype(np.int64)


def hashed(content: object) -> int:
    """A signed 64-bit hash of plain data, the same in every process."""
    return int.from_bytes(blake2b(ascii(content).encode(), digest_size=8).digest(), "little", signed=True)


def _mixed(numbers: np.ndarray) -> np.ndarray:
    """The finalizer of SplitMix64, which maps distinct numbers to distinct and scattered ones."""
    bits = numbers.astype(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits.view(np.int64)
