"""How the levels along an axis are spaced: their step, their holes, and the cells around them."""

import numpy as np

from cubetally.report.dimensions import Dimension


def regular_step(dimension: Dimension, places: np.ndarray) -> float | None:
    """The step of places that are evenly spaced but for absent ones. None if they are uneven."""
    steps = np.diff(places)
    if len(steps) < 3 or dimension.points_down:  # vertical levels are uneven by design
        return None
    step = float(np.quantile(steps, 0.5, method="lower"))
    if not step:  # integers too large for a float to tell apart
        return None
    # A grid may stretch, as towards a pole. Only in time can a hole be of any length.
    if not dimension.is_time and np.abs(steps - step * np.round(steps / step)).max() > 0.12 * step + 1e-4 * steps.max():
        return None
    return step if steps.min() > 0.4 * step and np.mean(np.abs(steps - step) <= 0.12 * step) >= 0.5 else None


def holes(dimension: Dimension, places: np.ndarray) -> np.ndarray:
    """The indices of the places that come after a hole."""
    step = regular_step(dimension, places)
    return np.flatnonzero(np.diff(places) > 1.6 * step) + 1 if step else np.zeros(0, np.intp)


def cells_around(dimension: Dimension, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges of cells, and the cell of each place. A hole gets a cell of its own, which stays empty."""
    if len(places) == 1:
        half = max(0.5, abs(places[0]) * 1e-9)
        return places[0] + np.array([-half, half]), np.zeros(1, np.intp)
    steps, step, after = np.diff(places), regular_step(dimension, places), holes(dimension, places)
    edges = np.concatenate(
        [places[:1] - (step or steps[0]) / 2, places[:-1] + steps / 2, places[-1:] + (step or steps[-1]) / 2]
    )
    if step:
        edges[after] = places[after] - step / 2
        edges = np.insert(edges, after, places[after - 1] + step / 2)
    indices = np.arange(len(places))
    return edges, indices + np.searchsorted(after, indices, side="right")


def coarsened(edges: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The edges of at most `most` cells, and the new cell of each old one."""
    cells = np.arange(len(edges) - 1)
    if len(cells) <= most:
        return edges, cells
    even = np.linspace(edges[0], edges[-1], most + 1)[:-1]
    starts = np.unique(np.searchsorted(edges[:-1], even).clip(max=len(cells) - 1))
    widths = np.diff(edges[starts], append=edges[-1])
    starts = starts[(widths > 0.7 * (edges[-1] - edges[0]) / most) | (starts == 0)]  # a sliver may catch no point
    return np.append(edges[starts], edges[-1]), np.searchsorted(starts, cells, side="right") - 1
