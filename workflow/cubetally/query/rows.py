"""Helpers for arrays of row numbers."""

from collections.abc import Sequence

import numpy as np

from cubetally.cf.categorical import distinct

LARGEST_ID = 2**62


def number_rows(codes: Sequence[np.ndarray], bounds: Sequence[int]) -> tuple[np.ndarray, int, list[np.ndarray]]:
    """Give each combination a row, in sorted order. The codes broadcast; a position with a code of -1 has no row.

    Returns the row of each position (flat), the number of rows, and each key's code for each row.
    """
    if all(key.size == 1 and key.item() >= 0 for key in codes):
        return np.zeros(1, np.intp), 1, [key.reshape(1).astype(np.int32) for key in codes]
    shape = np.broadcast_shapes(*(key.shape for key in codes))
    ids, bound, dropped = np.zeros((), np.int64), 1, np.zeros((), bool)
    for key, radix in zip(codes, bounds, strict=True):
        if bound * radix > LARGEST_ID:
            found, ids = distinct(ids, bound)
            bound = len(found)
        if key.size and key.min() < 0:
            dropped, key = dropped | (key < 0), np.maximum(key, 0)
        ids, bound = ids * radix + key, bound * max(radix, 1)
    ids = np.where(dropped, bound, ids) if dropped.any() else ids
    found, rows = distinct(ids.reshape(-1), bound + 1)
    examples = np.empty(len(found), np.intp)
    examples[rows] = np.arange(len(rows))
    size = len(found) - int(dropped.any() and len(found) > 0)
    if size < len(found):
        rows[rows == size] = -1
    return rows, size, [np.broadcast_to(key, shape).reshape(-1)[examples[:size]].astype(np.int32) for key in codes]


def as_slice(places: np.ndarray) -> slice | np.ndarray:
    """Consecutive places as a slice, which copies nothing. Others as they are."""
    return slice(int(places[0]), int(places[-1]) + 1) if len(places) and (np.diff(places) == 1).all() else places
