"""Combines partials: a few at once, a stream of them as a tree, and large ones in tiles.

A tile is a range of a table's rows whose states fit in memory. The order of the arithmetic depends only on the order
and the sizes of the partials.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil, prod

import numpy as np

from cubetally.cf.categorical import Categorical
from cubetally.cf.dataset import VariableMeta
from cubetally.cf.levels import unify
from cubetally.engine.budget import Budget
from cubetally.engine.partial import Keys, Partial, PartialRef
from cubetally.query.rows import LARGEST_ID, number_rows

FAN_IN = 256  # partials that are combined in one step, at most
SAMPLES = 256  # rows of each piece, to find the tiles' bounds
ALL_KEYS = slice(None)
LEVELS_AT_ONCE = 256  # pieces whose levels are united in one step


def combine(partials: Sequence[Partial]) -> Partial:
    """One partial from several. The states of rows with equal keys are combined, in the order given."""
    first = partials[0]
    if len(partials) == 1:
        return first
    rows: Sequence[np.ndarray | None]
    if all(other.keys is first.keys or all(map(Categorical.equals, first.keys, other.keys)) for other in partials):
        keys, size, rows = first.keys, first.size, [None] * len(partials)
    else:
        keys, size, rows = unite([partial.keys for partial in partials])
    states = {}
    for name in dict.fromkeys(name for partial in partials for name in partial.states):
        holders = [at for at, partial in enumerate(partials) if name in partial.states]
        parts = [partials[at].states[name] for at in holders]
        states[name] = type(parts[0]).combine(parts, [rows[at] for at in holders], size)
    return Partial(keys, size, states)


def unite(key_sets: Sequence[Keys]) -> tuple[Keys, int, list[np.ndarray]]:
    """The distinct rows of several sets of keys, their number, and where each set's rows are among them."""
    different = list({id(keys): keys for keys in key_sets}.values())
    columns = [_concatenated(column) for column in zip(*different, strict=True)]
    rows, size, codes = number_rows([key.codes for key in columns], [len(key.levels) + 1 for key in columns])
    ends = np.cumsum([len(keys[0].codes) for keys in different]).tolist()
    places = {id(keys): rows[end - len(keys[0].codes) : end] for keys, end in zip(different, ends, strict=True)}
    united = tuple(key.with_codes(column) for key, column in zip(columns, codes, strict=True))
    return united, size, [places[id(keys)] for keys in key_sets]


def common_levels(column: Sequence[Categorical]) -> tuple[np.ndarray, VariableMeta, list[np.ndarray]]:
    """The levels of all the keys, and for each key the new code of each old one, the empty one included."""
    different = {id(key.levels): key for key in column if len(key.levels)}
    if len(different) > 1:
        levels, meta, moved = unify([(key.levels, key.meta) for key in different.values()], column[0].name)
    else:
        only = next(iter(different.values()), column[0])
        levels, meta, moved = only.levels, only.meta, [np.arange(len(only.levels))]
    empty = np.array([len(levels)])
    recodings = {at: np.concatenate([places, empty]) for at, places in zip(different, moved, strict=False)}
    return levels, meta, [recodings.get(id(key.levels), empty) for key in column]


def _concatenated(column: Sequence[Categorical]) -> Categorical:
    levels, meta, recodings = common_levels(column)
    codes = np.concatenate([recoding[key.codes] for key, recoding in zip(column, recodings, strict=True)])
    return Categorical(column[0].name, levels, codes, meta)


class CombineTree:
    """Combines a stream of partials in batches, and the batches in pairs, so that each row is copied few times.

    Once the branches outgrow `state_bytes`, they are combined whatever their heights.
    """

    def __init__(self, state_bytes: int) -> None:
        self._state_bytes = state_bytes
        self._leaves: list[Partial] = []
        self._leaf_bytes = 0
        self._branches: list[tuple[int, Partial]] = []  # with their heights, the highest first
        self.nbytes = 0  # of the branches

    def add(self, partial: Partial) -> None:
        """Takes the next partial."""
        self._leaves.append(partial)
        self._leaf_bytes += partial.nbytes
        if len(self._leaves) >= FAN_IN or self._leaf_bytes > self._state_bytes // 4:
            self._grow()

    def _grow(self) -> None:
        """Makes the leaves into a branch, and joins branches of equal height."""
        branches = self._branches
        branches.append((0, combine(self._leaves)))
        self._leaves, self._leaf_bytes = [], 0
        while True:
            self.nbytes = sum(branch.nbytes for _, branch in branches)
            if len(branches) < 2 or (branches[-2][0] > branches[-1][0] and self.nbytes <= self._state_bytes):
                return
            (height, earlier), (_, later) = branches[-2:]
            branches[-2:] = [(height + 1, combine([earlier, later]))]

    def pop(self) -> Partial | None:
        """Empties the tree, and returns all that it held as one partial; None if it held nothing."""
        parts = [branch for _, branch in self._branches] + self._leaves
        self._branches, self._leaves, self._leaf_bytes, self.nbytes = [], [], 0, 0
        return combine(parts) if parts else None


def combined_tiles(
    pieces: Sequence[PartialRef], budget: Budget, row_bytes: float, ranked: slice = ALL_KEYS
) -> Iterator[Partial]:
    """All the pieces of a table combined, as partials that share no row: one if its states fit the budget.

    `row_bytes` estimates the states of one combined row. Rows that agree in the `ranked` keys are in one tile.
    """
    total = sum(piece.nbytes for piece in pieces)
    if total > budget.state_bytes:
        order = RowOrder(pieces, ranked)
        count = min(ceil(min(total, order.most_rows * row_bytes) / budget.state_bytes), order.most_rows)
        if count > 1:
            yield from _tiles(pieces, order, count, budget)
            return
    tree = CombineTree(budget.state_bytes)
    for piece in pieces:
        tree.add(piece.load())
    if whole := tree.pop():
        yield whole


class RowOrder:
    """Ranks the rows of any piece on one scale, on which equal keys have equal ranks."""

    def __init__(self, pieces: Sequence[PartialRef], ranked: slice = ALL_KEYS) -> None:
        self._ranked = ranked
        self._keys: Keys = ()
        rows = 0
        for at in range(0, len(pieces), LEVELS_AT_ONCE):
            key_sets: list[Keys] = [self._keys] if at else []
            for piece in pieces[at : at + LEVELS_AT_ONCE]:
                partial = piece.load()
                rows += partial.size
                key_sets.append(
                    tuple(replace(k, levels=k.levels.copy(), codes=np.empty(0)) for k in partial.keys[ranked])
                )
            united = [(column[0], common_levels(column)) for column in zip(*key_sets, strict=True)]
            self._keys = tuple(replace(key, levels=levels, meta=meta) for key, (levels, meta, _) in united)
        self.most_rows = min(rows, prod(max(len(key.levels), 1) for key in self._keys))

    def ranks(self, partial: Partial) -> np.ndarray:
        """The rank of each row. Where the keys have too many combinations, only the first few count."""
        ranks, bound = np.zeros(partial.size, np.int64), 1
        for known, key in zip(self._keys, partial.keys[self._ranked], strict=True):
            radix = len(known.levels) + 1
            if (bound := bound * radix) > LARGEST_ID:
                break
            ranks = ranks * radix + common_levels([known, key])[2][1][key.codes]
        return ranks


def _tiles(pieces: Sequence[PartialRef], order: RowOrder, count: int, budget: Budget) -> Iterator[Partial]:
    """About `count` tiles. Each loads only its own range of rows from each piece."""
    bounds = _bounds(pieces, order, count)
    cuts = []
    for piece in pieces:
        ranks = order.ranks(piece.load())
        cuts.append(np.searchsorted(ranks, bounds).tolist() if (ranks[1:] >= ranks[:-1]).all() else None)
    for tile in range(len(bounds) - 1):
        tree = CombineTree(budget.state_bytes)
        for piece, cut in zip(pieces, cuts, strict=True):
            if cut is None:  # longitudes in another convention
                ranks = order.ranks(partial := piece.load())
                if len(rows := np.flatnonzero((ranks >= bounds[tile]) & (ranks < bounds[tile + 1]))):
                    tree.add(partial.take(rows))
            elif cut[tile] < cut[tile + 1]:
                tree.add(piece.load().take(slice(cut[tile], cut[tile + 1])))
        if combined := tree.pop():
            yield combined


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
