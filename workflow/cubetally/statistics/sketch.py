"""One row's quantile summary: Greenwald and Khanna's, with weights, in a form that combines by concatenation.

A summary is a list of points (value, floor, ceiling). For every x, the true weight of the cells up to x lies between
the sum of the floors and the sum of the ceilings of the points up to x. A cell is a point whose floor and ceiling are
its weight. Dropping a point hands its floor to the next point and its ceiling to the one before, so the bounds stay
true and move apart. Points are dropped only while the bounds stay within `allowance` of each other, and a quantile
read from midway between them is off by half of that at most.
"""

import math

import numpy as np

from cubetally.statistics.ragged import stable_order

WHOLE_POINTS = 16_384  # up to here a row is kept whole, which takes no more room than a summary would
WIDEST = 0.0018  # of a row's weight; so the rank error stays below 0.09%
FIRST_SHARE = 0.25  # of WIDEST, for a row that has just outgrown WHOLE_POINTS
DOUBLINGS = 30  # of the number of cells, over which the rest is released

Points = tuple[np.ndarray, np.ndarray, np.ndarray]


def allowance(cells: int) -> float:
    """How far apart the bounds may be, as a share of the row's weight.

    It grows with the row, since two halves that had spent it all would leave no room to thin their union.
    """
    return WIDEST * min(FIRST_SHARE + (1 - FIRST_SHARE) * math.log2(cells / WHOLE_POINTS) / DOUBLINGS, 1)


def thinned(
    cells: int, values: np.ndarray, floors: np.ndarray | None = None, ceilings: np.ndarray | None = None
) -> Points:
    """The summary of a row of `cells` cells: sorted, distinct points, among them the least and the greatest.

    Floors default to 1, and ceilings to floors.
    """
    share = allowance(cells)
    if floors is None or all((masses == 1).all() for masses in (floors, ceilings) if masses is not None):
        return _thinned_cells(np.sort(values), None, share)
    if ceilings is None or np.array_equal(floors, ceilings):
        order = _argsort(values)
        return _thinned_cells(values[order], np.cumsum(floors[order]), share)
    order = values.argsort(kind="stable")  # quick on sorted pieces
    values = values[order]
    distinct = _last_of_ties(values)
    lower, upper = np.cumsum(floors[order])[distinct], np.cumsum(ceilings[order])[distinct]
    kept = _longest_steps(upper.searchsorted(lower + share * lower[-1], "right"))
    return _points(values[distinct[kept]], lower[kept], upper[kept[1:] - 1])


def _thinned_cells(values: np.ndarray, ranks: np.ndarray | None, share: float) -> Points:
    """Sorted cells have exact ranks, so evenly spaced ones will do. `ranks` defaults to 1, 2, 3, ..."""
    if ranks is None:
        samples = values[:: int(share * len(values)) + 1]
    else:
        samples = values[ranks.searchsorted(np.arange(0, 1, share) * ranks[-1])]
    samples = np.append(samples, values[-1])
    samples = samples[_last_of_ties(samples)]
    up_to, below = values.searchsorted(samples, "right"), values.searchsorted(samples[1:], "left")
    if ranks is None:
        return _points(samples, up_to.astype(np.float64), below)
    return _points(samples, ranks[up_to - 1], ranks[below - 1])


def _points(values: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Points:
    """From the lower bound at each value, and the upper bound just before each value but the first."""
    floors, ceilings = lower.copy(), np.append(upper, lower[-1])
    floors[1:] -= lower[:-1]
    ceilings[1:] -= upper
    return values, floors, np.maximum(ceilings, 0)  # the two totals may differ by rounding


def _last_of_ties(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(values[1:] != values[:-1], True))


def _longest_steps(reach: np.ndarray) -> np.ndarray:
    """The path from the first point to the last, where point i may be followed by any up to `reach[i]`."""
    last = len(reach) - 1
    following = np.clip(reach, np.arange(1, last + 2), last).data
    point, path = 0, [0]
    while point < last:
        point = following[point]
        path.append(point)
    return np.array(path)


def _argsort(values: np.ndarray) -> np.ndarray:
    if values.dtype != np.float32:
        return values.argsort()
    bits = values.view(np.int32)
    return stable_order(bits ^ ((bits >> 31) & 0x7FFFFFFF))  # integers that sort like the floats
