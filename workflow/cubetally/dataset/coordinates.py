"""How the coordinates of two files relate: which correspond, whether they agree, and where each value lies.

Attachments, joins, the search for overlaps and the combined dataset all match files by these rules. When two single
values are the same, despite rounding or another longitude convention, is decided in `cf.levels`.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.levels import comparable_units, same_values
from cubetally.cf.lookup import lookup
from cubetally.config.naming import TIME_PARTS
from cubetally.dataset.header import CoordinateSummary
from cubetally.dataset.indexing import HELD_CELLS, RowIndex, factorised
from cubetally.expressions.values import Values

SMALLEST_MODEL_GRID = 100  # cells; a smaller grid must agree everywhere
_REFERENCE_TIME = re.compile(r"ref|init|analysis|issue|run", re.IGNORECASE)


def shared_name(ds: Dataset, name: str) -> str:
    """The name by which other files know the variable: "lat" for "latitude"."""
    return next((alias for alias, actual in ds.aliases.items() if actual == name), name)


def counterpart(ds: Dataset, source: Dataset, name: str) -> Variable | None:
    """The variable of `ds` that corresponds to the coordinate `name` of `source`.

    If `ds` has no `month`, say, then the month of its time corresponds.
    """
    found = ds.find(shared_name(source, name)) or ds.variables.get(name)
    time = ds.find("time")
    if found is None and name in TIME_PARTS and time is not None and time.meta.kind == "time":
        return lookup(ds, f"time.{name}")
    return found


def corresponding(ds: Dataset, source: Dataset, dims: Sequence[str] | None = None) -> list[tuple[Variable, Variable]]:
    """Each coordinate of `source` that has a counterpart in `ds`, with it. `dims` keeps those that lie along them."""
    return [
        (coordinate, found)
        for coordinate in source.variables.values()
        if coordinate.role == "coordinate" and (dims is None or (coordinate.dims and set(coordinate.dims) <= set(dims)))
        if (found := counterpart(ds, source, coordinate.name)) is not None
    ]


def is_reference_time(variable: Variable) -> bool:
    """Whether it is a scalar time whose name says that a forecast started then."""
    return not variable.dims and variable.meta.kind == "time" and bool(_REFERENCE_TIME.search(variable.name))


def is_counter(axis: Variable, summary: CoordinateSummary | None = None) -> bool:
    """Whether a 1-D coordinate merely numbers its cells from 0 or 1, so that equal values need not be the same cell.

    With a `summary`, it is judged by its ends and its length, and is not read.
    """
    if axis.meta.kind not in ("integer", "float") or axis.meta.axis:
        return False
    if summary is not None:
        return summary.low in (0, 1) and summary.high - summary.low + 1 == summary.shape[0] > 1
    data = axis.read().data
    return bool((np.diff(data) == 1).all() and np.isin(data[:1], (0, 1)).all())


def agree(one: Variable, other: Variable) -> bool:
    """Whether two coordinates with dimensions have the same shape and units, and equal values cell by cell."""
    if one.shape != other.shape or not comparable_units(one.meta, other.meta):
        return False
    cells = math.prod(one.shape)
    # Ocean models leave gaps, 0 or -1 in their grids over land, in some of their files only.
    blanks_allowed = cells // 2 if one.meta.axis and len(one.dims) > 1 and cells >= SMALLEST_MODEL_GRID else 0
    step = max(1, HELD_CELLS // max(1, math.prod(one.shape[1:])))
    for start in range(0, one.shape[0], step):
        box = (slice(start, min(start + step, one.shape[0])), *(slice(0, size) for size in one.shape[1:]))
        own, theirs = one.read(box), other.read(box)
        if own.data.dtype == theirs.data.dtype and own.mask is theirs.mask and np.array_equal(own.data, theirs.data):
            continue
        differ = ~same_values(own, one.meta, theirs, other.meta)
        blanks_allowed -= int(np.count_nonzero(differ))
        if blanks_allowed < 0 or (differ.any() and not (_is_blank(own) | _is_blank(theirs))[differ].all()):
            return False
    return True


def _is_blank(degrees: Values) -> np.ndarray:
    return np.asarray(degrees.missing() | (degrees.data == 0) | (degrees.data == -1))


def index_cells(coordinates: Sequence[Values], shape: Sequence[int]) -> tuple[list[np.ndarray], RowIndex]:
    """Each coordinate's distinct values, and an index that finds a cell of `shape` by its codes among them.

    The coordinates broadcast to `shape`. To find the cells of another file, turn its coordinates into codes with
    `cf.levels.locate`, and give those to the index.
    """
    levels, codes = [], []
    for values in coordinates:
        distinct, own = factorised(values)
        levels.append(distinct)
        codes.append(np.broadcast_to(own.reshape(values.data.shape), shape).ravel())
    return levels, RowIndex(codes, [len(distinct) for distinct in levels])
