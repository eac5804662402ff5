"""Orders a selected range of longitudes from west to east."""

import numpy as np

from cubetally.combined.axes import Axis, Span
from cubetally.config.specs import Condition, Range
from cubetally.query.comparison import TURN, number

SLACK = 1e-3  # degrees by which a selected value may lie west of `min`, through rounding


def run_eastward(axis: Axis, condition: Condition) -> None:
    """If the condition is one range of longitudes, puts the axis in its order, with values that rise throughout."""
    if axis.values is None or axis.meta is None or axis.meta.axis != "lon" or len(condition) != 1:
        return
    (span,) = condition
    if not isinstance(span, Range) or span.low is None or span.high is None:
        return
    west, east = (float(number(end, "select")) for end in (span.low, span.high))
    if east < west and west >= TURN / 2:  # from 315 to 45 reads as from -45 to 45
        west -= TURN
    turns = np.floor((axis.values.astype(np.float64) - west + SLACK) / TURN)
    values = axis.values
    if np.ptp(turns):
        values = (values - TURN * turns).astype(np.result_type(values.dtype, np.int8))
    order = np.argsort(values, kind="stable")
    moved = np.argsort(order)
    axis.values, axis.ranks = values[order], axis.ranks[order]
    for at, (targets, sources) in enumerate(axis.spans):
        ascending = np.argsort(moved[targets])
        axis.spans[at] = Span(moved[targets][ascending], sources[ascending])
