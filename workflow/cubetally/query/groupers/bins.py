"""Which bin each value falls in. Bins are [low, high), and the last is closed."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from cubetally.cf.categorical import Categorical
from cubetally.cf.dataset import VariableMeta
from cubetally.cf.levels import locate
from cubetally.cf.rounding import tolerance
from cubetally.config.naming import grouping_inputs
from cubetally.config.specs import Bins, Scalar
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.query.comparison import TURN, comparable, number, period, rounded, turned, turns
from cubetally.query.groupers.base import EncodedGroups, Grouper
from cubetally.tables.table import Key, Table

_BLOCK = 1 << 16  # values at a time, so that the passes over them stay in the CPU's cache
_FEW_STEPS = 64  # up to here, comparing with every step is the quickest way


class BinGrouper(Grouper):
    """One group for each interval between two edges. Its level is the lower edge."""

    narrows_plan = True

    def __init__(self, name: str, spec: Bins) -> None:
        super().__init__(name, grouping_inputs(spec))
        self._edges, self._place = spec.edges, f"groupings.{name}.edges"
        self._levels: dict[VariableMeta, tuple[np.ndarray, VariableMeta]] = {}

    def factorize(self, values: Sequence[Values], metas: Sequence[VariableMeta]) -> EncodedGroups:
        levels, meta = self._lower_edges(metas[0])
        return EncodedGroups(self.name, levels, bin_codes(values[0], metas[0], self._edges, self._place), meta)

    @property
    def level_count(self) -> int:
        return len(self._edges) - 1

    def check(self, metas: Sequence[VariableMeta]) -> None:
        self._lower_edges(metas[0])

    def key_columns(self, found: Categorical, column_name: str, source: Table | None) -> tuple[Key, ...]:
        key = self._column(found, column_name)
        return (with_edges(key, bin_levels(self._edges, key.meta, self._place)) if len(key.levels) else key,)

    def _lower_edges(self, binned: VariableMeta) -> tuple[np.ndarray, VariableMeta]:
        """Kept, because partials that share one array of levels merge without comparing them."""
        if binned not in self._levels:
            levels = bin_levels(self._edges, binned, self._place)[:-1]
            meta = replace(binned, is_float32=False, rounding=None, period=None)
            if meta.kind != "time":
                meta = replace(meta, kind="float" if levels.dtype.kind == "f" else "integer")
            self._levels[binned] = levels, meta
        return self._levels[binned]


def with_edges(key: Key, edges: np.ndarray) -> Key:
    """A key of bins with its edges. Longitudes go back to the edges' convention, which merging may have changed."""
    if key.meta.axis == "lon":
        lower = edges[:-1]
        key = replace(key, levels=lower[locate(Values(key.levels), key.meta, lower, key.meta)])
        key = key.in_order(lower.tolist())
    return replace(key, edges=edges)


def bin_levels(edges: Sequence[Scalar], meta: VariableMeta, place: str) -> np.ndarray:
    """All the edges: stamps for a time, int64 if all were typed as whole numbers, else float64."""
    numbers = _numbers(edges, meta, place)
    whole = all(isinstance(edge, int) and abs(edge) < 2**63 for edge in numbers)
    return np.array(numbers, np.int64 if whole else np.float64)


def bin_codes(values: Values, meta: VariableMeta, edges: Sequence[Scalar], place: str) -> np.ndarray:
    """The bin of each value, or -1 if it is missing or in none."""
    numbers = _numbers(edges, meta, place)
    data = comparable(values.data, meta)
    # A value that has reached n of the steps belongs to the bin bins[n].
    bins = [-1, *range(len(numbers) - 1), -1]
    if meta.axis == "lon":
        steps, bins = _longitude_steps(data, np.array(numbers, np.float64), place)
    elif data.dtype.kind == "f":
        margins = [-tolerance(meta.rounding, edge) for edge in numbers[:-1]] + [tolerance(meta.rounding, numbers[-1])]
        steps = _float_steps(np.array(numbers, np.float64) + margins, data.dtype)
    else:
        steps, bins = _integer_steps(numbers, bins, data.dtype)
    flat, table = data.reshape(-1), np.array(bins, np.intp)
    codes: np.ndarray = np.empty(flat.size, np.intp)
    even = _evenly_spaced(steps)
    for start in range(0, flat.size, _BLOCK):
        block = slice(start, start + _BLOCK)
        table.take(_reached(flat[block], steps, even), out=codes[block], mode="clip")
    codes = codes.reshape(data.shape)
    if values.mask is not None:
        codes[values.mask] = -1
    return codes


def _numbers(edges: Sequence[Scalar], meta: VariableMeta, place: str) -> list[int | float]:
    if meta.kind == "text":
        raise UserError(f"{place}: bins need numbers or times, but the values are text. Use `subsets` instead.")
    numbers = [period(edge, meta, place)[0] if meta.kind == "time" else number(edge, place) for edge in edges]
    if len(numbers) < 2 or any(low >= high for low, high in pairwise(numbers)):
        raise UserError(f"{place}: give at least two edges, each greater than the one before.")
    return numbers


def _float_steps(edges: np.ndarray, dtype: np.dtype) -> np.ndarray:
    steps = rounded(edges, dtype).copy()
    # Nothing reaches NaN, and so a last edge of infinity is closed too.
    steps[-1] = np.nan if steps[-1] == np.inf else np.nextafter(steps[-1], dtype.type(np.inf))
    return steps


def _integer_steps(edges: list[int | float], bins: list[int], dtype: np.dtype) -> tuple[np.ndarray, list[int]]:
    steps = [math.ceil(edge) if math.isfinite(edge) else edge for edge in edges[:-1]]
    steps.append(math.floor(edges[-1]) + 1 if math.isfinite(edges[-1]) else edges[-1])
    if dtype.kind == "O":
        return np.array(steps, object), bins
    least, greatest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array([max(step, least) for step in steps if step <= greatest], dtype), bins


def _longitude_steps(longitudes: np.ndarray, edges: np.ndarray, place: str) -> tuple[np.ndarray, list[int]]:
    """The edges again for each turn that the longitudes cover. Where two turns meet, the first bin has the value."""
    if not edges[-1] - edges[0] <= TURN + 1e-9:
        raise UserError(f"{place}: bins of longitude can span 360 degrees at most, for longitudes compare modulo 360.")
    counts = turns(longitudes, edges[0], edges[-1])
    pieces = [_float_steps(turned(edges, count), longitudes.dtype) for count in counts]
    for piece, following in pairwise(pieces):
        piece[-1] = min(piece[-1], following[0])
    steps = np.concatenate(pieces) if pieces else np.empty(0, longitudes.dtype)
    return steps, [-1, *[*range(len(edges) - 1), -1] * len(pieces)]


def _evenly_spaced(steps: np.ndarray) -> bool:
    """Whether arithmetic finds a value's place among many steps to within one."""
    if len(steps) <= _FEW_STEPS or steps.dtype.kind != "f" or not np.isfinite(steps).all():
        return False
    even, width = np.linspace(float(steps[0]), float(steps[-1]), len(steps), retstep=True)
    return bool(np.abs(steps - even).max() < width / 4)


def _reached(data: np.ndarray, steps: np.ndarray, even: bool) -> np.ndarray:
    """How many of the steps each value has reached. NaN has reached none, or all."""
    if even:
        first, width = float(steps[0]), (float(steps[-1]) - float(steps[0])) / (len(steps) - 1)
        with np.errstate(over="ignore"):
            place = np.subtract(data, first - width / 2, dtype=np.float64) / width
        nearest = np.fmin(np.fmax(place, 0, out=place), len(steps) - 1, out=place).astype(np.intp)
        return nearest + (data >= steps.take(nearest, mode="clip"))
    if len(steps) > _FEW_STEPS or len(data) < 1000:
        return steps.searchsorted(data, "right")
    count = np.zeros(len(data), np.uint8)
    for step in steps:
        count += np.asarray(data >= step, bool).view(np.uint8)
    return count
