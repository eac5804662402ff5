"""Arrays whose axes go by name, and finding rows by the values of several keys."""

import math
from collections.abc import Collection, Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from cubetally.cf.dataset import Dataset
from cubetally.expressions.values import Values

HELD_CELLS = 4_000_000  # the most cells of a coordinate or an indexer that are held in memory at once
ABSENT = -1  # no row has these keys
REPEATED = -2  # several rows have these keys
_SAMPLED, _FEW_LEVELS = 4096, 256
_LARGEST_ID = 2**62


def spread(values: Values, dims: tuple[str, ...], onto: Sequence[str]) -> Values:
    """The values, whose axes are `dims`, transposed to broadcast against an array whose axes are `onto`."""
    order = [dims.index(dim) for dim in onto if dim in dims]
    index = (*(slice(None) if dim in dims else np.newaxis for dim in onto), ...)
    return values.rearranged(lambda array: array.transpose(order)[index])


def connected(dims: Sequence[Collection[Hashable]]) -> list[list[int]]:
    """The indices of `dims`, grouped so that entries which share a dimension, even through others, lie together."""
    groups: list[tuple[set[Hashable], list[int]]] = []
    for place, own in enumerate(dims):
        touched = [group for group in groups if group[0].intersection(own)]
        groups = [group for group in groups if group[0].isdisjoint(own)]
        places = [*(each for _, found in touched for each in found), place]
        groups.append((set(own).union(*(found for found, _ in touched)), places))
    return [places for _, places in groups]


def dimension_order(ds: Dataset) -> list[str]:
    """The dimensions as the largest variable has them, so that what is aligned lies in memory as the data do."""
    largest = max(
        ds.variables.values(), key=lambda variable: (variable.role == "data", len(variable.dims)), default=None
    )
    return list(dict.fromkeys([*(largest.dims if largest else ()), *ds.sizes]))


def factorised(values: Values) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and each cell's place among them, flat. A gap's place is the number of levels."""
    data, valid = values.data.ravel(), ~values.missing().ravel()
    if len(data) == 1 and valid[0]:  # as the time of a daily file
        return data.copy(), np.zeros(1, np.intp)
    levels, places = _unique(data[valid])
    codes = np.full(len(data), len(levels), np.intp)
    codes[valid] = places
    return levels, codes


def _unique(data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and each one's place among them. If the first cells hold all, no more are sorted."""
    if len(data) > 8 * _SAMPLED and len(levels := np.unique(data[:_SAMPLED])) <= _FEW_LEVELS:
        places = np.searchsorted(levels, data)
        if (levels.take(places, mode="clip") == data).all():
            return levels, places
    return np.unique(data, return_inverse=True)


class RowIndex:
    """Finds rows by the codes of several keys, as a pandas MultiIndex does.

    `codes` has, for each key, every row's code in range(count). A missing value has the code `count`.
    """

    def __init__(self, codes: Sequence[np.ndarray], counts: Sequence[int]) -> None:
        # Codes are shifted by one, which gives ABSENT a place that no row has.
        self._radixes = [count + 2 for count in counts]
        self._renumbered: dict[int, np.ndarray] = {}
        ids, bound = np.zeros(len(codes[0]), np.int64), 1
        for at, (column, radix) in enumerate(zip(codes, self._radixes, strict=True)):
            if bound * radix > _LARGEST_ID:
                self._renumbered[at], ids = np.unique(ids, return_inverse=True)
                ids, bound = ids + 1, len(self._renumbered[at]) + 1
            ids, bound = ids * radix + column + 1, bound * radix
        self._ids = None
        if bound > 8 * len(ids) + 4096:
            self._ids, ids = np.unique(ids, return_inverse=True)
            ids, bound = ids + 1, len(self._ids) + 1
        rows: np.ndarray = np.arange(len(ids), dtype=np.int32 if len(ids) < 2**31 else np.int64)
        self._rows: NDArray[np.integer] = np.full(bound, ABSENT, rows.dtype)
        self._rows[ids] = rows
        self._rows[ids[self._rows[ids] != rows]] = REPEATED
        has_gaps = any(column.max(initial=-1) >= count for column, count in zip(codes, counts, strict=True))
        self.is_complete = not has_gaps and int(np.count_nonzero(self._rows >= 0)) == len(ids) == math.prod(
            map(int, counts)
        )

    def find(self, codes: Sequence[np.ndarray]) -> np.ndarray:
        """The row of each cell, ABSENT or REPEATED. The codes broadcast, and may be ABSENT."""
        ids = np.zeros((), np.int64)
        for at, (column, radix) in enumerate(zip(codes, self._radixes, strict=True)):
            if at in self._renumbered:
                ids = _place(ids, self._renumbered[at])
            ids = ids * radix + (column + 1)
        return np.asarray(self._rows.take(ids if self._ids is None else _place(ids, self._ids)))


def _place(ids: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each id's position in the sorted `known`, counted from 1. 0 for an id that is not there."""
    if not len(known):
        return np.zeros(np.shape(ids), np.int64)
    after = known.searchsorted(ids, "right")
    return np.where(known[after - 1] == ids, after, 0)
