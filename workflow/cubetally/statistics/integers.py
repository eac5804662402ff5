"""Integer arithmetic that never wraps: int64 where it fits, and Python ints in an object array where it does not."""

from collections.abc import Sequence

import numpy as np

LIMIT = 2**63
HALF_BITS = 32
LOW_HALF = 2**HALF_BITS - 1


def magnitude(array: np.ndarray) -> int:
    """The largest absolute value, or 0 if there is none."""
    return max(-int(array.min()), int(array.max())) if array.size else 0


def narrowed(array: np.ndarray) -> np.ndarray:
    """The integers as int64 if every value fits, and otherwise as Python ints."""
    if array.dtype.kind not in "Ou" or not array.size or (int(array.min()) >= -LIMIT and int(array.max()) < LIMIT):
        return array.astype(np.int64, copy=False)
    return array.astype(object, copy=False)


def times(array: np.ndarray, factor: int) -> np.ndarray:
    """The array multiplied by a positive integer."""
    if array.dtype.kind == "f":
        return array * float(factor)
    return (array if max(magnitude(array), 1) * factor < LIMIT else array.astype(object)) * factor


def from_halves(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """The sums of 64-bit integers, from the sums of their upper and of their lower 32 bits."""
    if (magnitude(high) << HALF_BITS) + magnitude(low) < LIMIT:
        return (high << HALF_BITS) + low
    return narrowed((high.astype(object) << HALF_BITS) + low.astype(object))


def concatenated(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The arrays end to end, as floats if any is. Unlike in NumPy, uint64 with a signed type stays exact."""
    dtypes = {array.dtype for array in arrays}
    if len(dtypes) == 1:
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    common = np.result_type(*dtypes)
    if any(dtype.kind == "f" for dtype in dtypes):
        return np.concatenate([as_floats(array) if array.dtype.kind == "O" else array for array in arrays])
    return np.concatenate([narrowed(array) for array in arrays] if common.kind == "f" else arrays)


def as_floats(array: np.ndarray) -> np.ndarray:
    """The array in float64. Integers past its range become infinite."""
    if array.dtype.kind == "O":
        largest = np.finfo(np.float64).max.item()
        array = np.where(array > largest, np.inf, np.where(array < -largest, -np.inf, array))
    return array.astype(np.float64, copy=False)


def to_bytes(array: np.ndarray) -> np.ndarray:
    """Python ints as rows of little-endian bytes."""
    width = magnitude(array).bit_length() // 8 + 1
    packed = b"".join(int(number).to_bytes(width, "little", signed=True) for number in array)
    return np.frombuffer(packed, np.uint8).reshape(len(array), width)


def from_bytes(rows: np.ndarray) -> np.ndarray:
    """The inverse of `to_bytes`."""
    return np.array([int.from_bytes(row.tobytes(), "little", signed=True) for row in rows], object)
