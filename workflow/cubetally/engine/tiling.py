"""Merges the pieces of a table, a range of its rows at a time where their states would not fit in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil, prod

import numpy as np

from cubetally.engine.budget import Budget
from cubetally.engine.partial import Fold, Keys, Partial, common_levels
from cubetally.engine.reduction import PartialRef
from cubetally.query.rows import LARGEST_ID

SAMPLES = 256  # rows of each piece, to find the tiles' bounds
LEVELS_AT_ONCE = 256


def merged_tiles(pieces: Sequence[PartialRef], budget: Budget, row_bytes: float) -> Iterator[Partial]:
    """Partials that share no row. `row_bytes` estimates the states of a finished row."""
    total = sum(piece.nbytes for piece in pieces)
    if total > budget.state_bytes:
        order = RowOrder(pieces)
        count = min(ceil(min(total, order.most_rows * row_bytes) / budget.state_bytes), order.most_rows)
        if count > 1:
            yield from _tiles(pieces, order, count, budget)
            return
    fold = Fold(budget.state_bytes)
    for piece in pieces:
        fold.add(piece.load())
    if whole := fold.drain():
        yield whole


class RowOrder:
    """Ranks the rows of any piece on one scale, on which equal keys have equal ranks."""

    def __init__(self, pieces: Sequence[PartialRef]) -> None:
        self._keys: Keys = ()
        rows = 0
        for at in range(0, len(pieces), LEVELS_AT_ONCE):
            key_sets: list[Keys] = [self._keys] if at else []
            for piece in pieces[at : at + LEVELS_AT_ONCE]:
                partial = piece.load()
                rows += partial.size
                key_sets.append(tuple(replace(k, levels=k.levels.copy(), codes=np.empty(0)) for k in partial.keys))
            united = [(column[0], common_levels(column)) for column in zip(*key_sets, strict=True)]
            self._keys = tuple(replace(key, levels=levels, meta=meta) for key, (levels, meta, _) in united)
        self.most_rows = min(rows, prod(max(len(key.levels), 1) for key in self._keys))

    def ranks(self, partial: Partial) -> np.ndarray:
        ranks, bound = np.zeros(partial.size, np.int64), 1
        for known, key in zip(self._keys, partial.keys, strict=True):
            radix = len(known.levels) + 1
            if (bound := bound * radix) > LARGEST_ID:
                break
            ranks = ranks * radix + common_levels([known, key])[2][1][key.codes]
        return ranks


def _tiles(pieces: Sequence[PartialRef], order: RowOrder, count: int, budget: Budget) -> Iterator[Partial]:
    bounds = _bounds(pieces, order, count)
    cuts = []
    for piece in pieces:
        ranks = order.ranks(piece.load())
        cuts.append(np.searchsorted(ranks, bounds).tolist() if (ranks[1:] >= ranks[:-1]).all() else None)
    for tile in range(len(bounds) - 1):
        fold = Fold(budget.state_bytes)
        for piece, cut in zip(pieces, cuts, strict=True):
            if cut is None:  # longitudes in another convention
                ranks = order.ranks(partial := piece.load())
                if len(rows := np.flatnonzero((ranks >= bounds[tile]) & (ranks < bounds[tile + 1]))):
                    fold.add(partial.take(rows))
            elif cut[tile] < cut[tile + 1]:
                fold.add(piece.load().take(slice(cut[tile], cut[tile + 1])))
        if merged := fold.drain():
            yield merged


def _bounds(pieces: Sequence[PartialRef], order: RowOrder, count: int) -> np.ndarray:
    """Ranks between which lie about equal shares of the pieces' bytes."""
    samples, weights = [], []
    for piece in pieces:
        partial = piece.load()
        rows = np.linspace(0, partial.size - 1, min(partial.size, max(SAMPLES, 4 * count))).astype(np.intp)
        samples.append(order.ranks(Partial(partial.keys, partial.size, {}).take(rows)))
        weights.append(np.full(len(rows), piece.nbytes / len(rows)))
    shares = np.arange(1, count) / count
    inner = np.quantile(np.concatenate(samples), shares, method="inverted_cdf", weights=np.concatenate(weights))
    return np.unique(np.concatenate([[0], inner, [LARGEST_ID]]).astype(np.int64))
