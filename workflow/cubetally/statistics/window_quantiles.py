"""Quantiles of rows that pool their neighbours' values. Each row is sorted once, however many windows it is in."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from cubetally.statistics import compilation
from cubetally.statistics.quantiles import interpolated, positions_of

WIDEST = 15  # rows in a window, up to which merging them is faster than sorting their values anew


def window_quantiles(
    values: np.ndarray, members: np.ndarray, wanted: Iterable[tuple[float, str]]
) -> Iterator[np.ndarray]:
    """For each q and method, the quantile at each (place, level) of `values`, whose last axis is pooled.

    `values` are floats, with NaN for none. Column i of `members` has the levels in the window of level i, or -1.
    """
    places, levels, depth = values.shape
    ordered = np.array(values, order="C")
    ordered.sort()
    counts = np.full((places, levels + 1), depth)  # the last is for -1
    counts[:, -1] = 0
    if depth and np.isnan(ordered[..., -1]).any():
        counts[:, :-1] -= np.isnan(ordered).sum(axis=-1)
    windows = np.ascontiguousarray(np.where(members < 0, levels, members).T, np.int64)
    cells, width = sum(counts[:, own] for own in windows.T).ravel(), len(members)  # type: ignore[union-attr]
    for q, method in wanted:
        fraction, ranks = np.modf(positions_of(np.maximum(cells, 1), q, method))
        pairs, merging = np.full((len(cells), 2), np.nan), (np.empty(windows.size), *np.empty((4, windows.size), int))
        sizes = places, levels, depth, width
        compilation.call(_loop, (), ordered, counts, windows, cells, ranks.astype(np.int64), pairs, *merging, *sizes)
        with np.errstate(all="ignore"):
            yield interpolated(pairs, None, fraction).reshape(places, levels) + 0.0


def _loop() -> Callable:
    """Merges the rows of each window from the nearer end, until the values at its rank and the next are found.

    Each step of a merge waits for the last, so the windows of a place take turns.
    """

    def loop(ordered, counts, windows, cells, ranks, pairs, heads, at, left, ways, turns, places, levels, depth, width):  # type: ignore[no-untyped-def]
        for place in range(places):
            most_turns = 0
            for level in range(levels):
                total, rank = cells[place * levels + level], ranks[place * levels + level]
                ways[level] = way = -1 if 2 * rank >= total else 1
                turns[level] = total - rank if way < 0 else (rank + 2 if rank + 2 < total else total)
                most_turns = turns[level] if turns[level] > most_turns else most_turns
                for member in range(level * width, (level + 1) * width):
                    left[member] = count = counts[place * (levels + 1) + windows[member]]
                    at[member] = (place * levels + windows[member]) * depth + (count - 1 if way < 0 else 0)
                    heads[member] = way * ordered[at[member]] if count > 0 else np.inf
            for turn in range(most_turns):
                for level in range(levels):
                    if turn >= turns[level]:
                        continue
                    row, way, best, least = place * levels + level, ways[level], level * width, heads[level * width]
                    for member in range(level * width + 1, (level + 1) * width):
                        best = member if heads[member] < least else best
                        least = heads[member] if heads[member] < least else least
                    left[best] -= 1
                    at[best] += way
                    heads[best] = way * ordered[at[best]] if left[best] > 0 else np.inf
                    if turn + 2 >= turns[level]:
                        rank = turn if way > 0 else cells[row] - 1 - turn
                        if rank == ranks[row]:
                            pairs[2 * row] = way * least
                        if rank == ranks[row] + 1 or rank == ranks[row] == cells[row] - 1:
                            pairs[2 * row + 1] = way * least

    return loop
