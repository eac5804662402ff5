"""Says why a value is not among those of an attachment's coordinate, and what would mend it."""

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.calendars import family
from cubetally.cf.dataset import Variable, VariableMeta
from cubetally.errors import listing

OTHER_GRID = "Put both on one grid first, with a `grid` grouping, and attach that table."


def shown(values: np.ndarray, meta: VariableMeta) -> list[str]:
    """The values of a coordinate, for a message."""
    if meta.kind == "time":
        return stamps.formatted(values).tolist()
    return [f"{value:.7g}" if isinstance(value, float) else str(value) for value in values.tolist()]


def nearest(value: float, levels: np.ndarray, meta: VariableMeta) -> np.ndarray:
    """The one of the numbers or times `levels` that is nearest to `value`, as an array of length 1."""
    distances = levels.astype(np.float64) - value
    if meta.kind == "time":
        distances = stamps.decimal_year(levels, None) - stamps.decimal_year(np.array([value]), None)
    elif meta.axis == "lon":
        distances = (distances + 180) % 360 - 180
    return levels[[np.abs(distances).argmin()]]


def why_absent(wanted: Variable, value: np.ndarray, levels: np.ndarray, meta: VariableMeta, source: str) -> str:
    """Why `source`, whose coordinate has these `levels`, lacks a `value` of `wanted`, given as an array of length 1."""
    start = f"{source} has no {wanted.name} {shown(value, wanted.meta)[0]}"
    if not len(levels):
        return f"{start}, nor any other."
    if meta.kind == "text":
        return f"{start}, but only {listing(levels.tolist())}. If that name means something else there, rename it."
    ours, theirs = family(wanted.meta.calendar), family(meta.calendar)
    is_inside = meta.axis == "lon" or levels.min() < value[0] < levels.max()
    if meta.kind == "time" and ours != theirs:
        start += f": its calendar is {theirs}, and not {ours}"
        if is_inside:
            return f"{start}. Compare tables by `time.monthly`, whose months every calendar has."
    if not is_inside:
        ends = dict.fromkeys(shown(np.array([levels.min(), levels.max()]), meta))
        grid = f" If it is on another grid: {OTHER_GRID}" if meta.axis else ""
        return f"{start}; it has only {' to '.join(ends)}.{grid}"
    start += f"; the nearest is {shown(nearest(value[0], levels, meta), meta)[0]}."
    if meta.axis:
        return f"{start} It is on another grid. {OTHER_GRID}"
    if meta.kind == "time":
        return f"{start} If its steps are stamped differently, use `time_shift`, or compare tables by a period."
    return start
