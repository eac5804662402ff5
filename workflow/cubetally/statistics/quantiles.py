"""The state of median and quantile."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cubetally.expressions.values import Values
from cubetally.statistics import integers, ragged, sketch
from cubetally.statistics.cells import Cells
from cubetally.statistics.groups import ByRow, Stacked
from cubetally.statistics.state import State, aligned, destinations

POINT_ARRAYS = ("values", "floors", "ceilings")
# Hyndman and Fan's alpha and beta, for NumPy's methods that interpolate.
PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
METHODS: tuple[str, ...] = ("linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf", "averaged_inverted_cdf")
METHODS += ("closest_observation", *PLOTTING_POSITIONS)


@dataclass(frozen=True, eq=False)
class Quantiles(State):
    """The points of each row: all its values while they are few, and a `sketch` of them after that.

    A point has a value, and bounds on the weight that it stands for, which `sketch` calls its floor and ceiling.
    """

    name = "quantiles"

    offsets: np.ndarray  # of each row's points, which are in no particular order
    cells: np.ndarray  # how many each row stands for
    points: tuple[np.ndarray, ...]  # the values; then floors, unless all are 1; then ceilings, unless equal to floors
    weighted: bool
    exact: bool

    @classmethod
    def chunk(cls, cells: Cells, axes: tuple[int, ...], rows: np.ndarray | None, size: int) -> Self:
        cells = cells.prepared(axes)
        order = [axis for axis in range(len(cells.shape)) if axis not in axes] + list(axes)
        positions, depth = math.prod(cells.positions(axes)), math.prod(cells.shape[axis] for axis in axes)

        def by_position(array: np.ndarray) -> np.ndarray:
            return np.broadcast_to(array, cells.shape).transpose(order)

        data, valid = cells.operands[0].data, cells.valid()
        sources = [integers.as_floats(data) if data.dtype.kind == "O" else data]
        if cells.weights is not None:
            valid = valid & (cells.weights > 0)
            sources.append(integers.as_floats(cells.weights) * float(cells.repeats))
        elif cells.repeats > 1:
            sources.append(np.array(float(cells.repeats)))
        # `flatten` and masks copy, as they must: the caller may reuse the block's buffer.
        if valid.all():
            points, lengths = [by_position(array).flatten() for array in sources], np.broadcast_to(depth, positions)
        else:
            valid = np.ascontiguousarray(by_position(valid))
            points = [by_position(array)[valid] for array in sources]
            lengths = valid.reshape(positions, depth).sum(axis=1) if depth != 1 else valid.ravel()
        if rows is not None and depth <= 1:
            rows = rows[: len(points[0])] if lengths.all() else rows[lengths > 0]
            chosen = ragged.order_by(rows)
            points, lengths = [array[chosen] for array in points], np.bincount(rows + 1, minlength=size + 1)[1:]
        elif rows is not None:
            chosen = ragged.order_by(rows)
            points = ragged.gathered(points, ragged.offsets_of(lengths)[chosen], lengths[chosen])
            lengths = ByRow(rows, size).sum(lengths)
        counted = lengths.astype(np.int64) * cells.repeats
        state = cls(ragged.offsets_of(lengths), counted, tuple(points), cells.weights is not None, cells.exact)
        return state._thinned(lengths > sketch.WHOLE_POINTS)

    @classmethod
    def _combine(cls, states: Sequence[Self], rows: Sequence[np.ndarray | None], size: int) -> Self:
        groups = Stacked(len(states)) if aligned(states, rows, size) else ByRow(destinations(states, rows), size)
        joined = np.stack if isinstance(groups, Stacked) else np.concatenate
        lengths = joined([np.diff(state.offsets) for state in states])
        totals, cells = groups.sum(lengths), groups.sum(joined([state.cells for state in states]))
        offsets = ragged.offsets_of(totals)
        if isinstance(groups, Stacked):
            places = lengths.cumsum(axis=0) - lengths + offsets[:-1]
        else:
            lengths = np.where(groups.rows < 0, 0, lengths)
            order, places = ragged.order_by(np.where(lengths > 0, groups.rows, -1)), np.zeros_like(lengths)
            places[order] = ragged.offsets_of(lengths[order])[:-1]
        points = []
        for index in range(max(len(state.points) for state in states)):
            sources = [state._point_array(index) for state in states]
            points.append(np.empty(offsets[-1], np.result_type(*{source.dtype for source in sources})))
            first = 0
            for state, source in zip(states, sources, strict=True):
                own = slice(first, first := first + len(state))
                ragged.copy_stretches(source, state.offsets[:-1], lengths.ravel()[own], points[-1], places.ravel()[own])
        weighted, exact = any(state.weighted for state in states), any(state.exact for state in states)
        too_long = totals > sketch.WHOLE_POINTS
        if too_long.any():
            too_long &= groups.sum(lengths > 0) > 1  # a row that only moved stays as it is
        return cls(offsets, cells, tuple(points), weighted, exact)._thinned(too_long)

    def take(self, rows: np.ndarray | slice) -> Self:
        if isinstance(rows, slice) and rows.step in (None, 1):
            first, last, _ = rows.indices(len(self))
            offsets = self.offsets[first : max(first, last) + 1]
            points = tuple(array[offsets[0] : offsets[-1]] for array in self.points)
            return replace(self, offsets=offsets - offsets[0], cells=self.cells[rows], points=points)
        starts = self.offsets[:-1][rows]
        lengths = self.offsets[1:][rows] - starts
        points = tuple(ragged.gathered(self.points, starts, lengths))
        return replace(self, offsets=ragged.offsets_of(lengths), cells=self.cells[rows], points=points)

    def arrays(self) -> dict[str, np.ndarray]:
        flags = np.array([self.weighted, self.exact], np.uint8)
        points = dict(zip(POINT_ARRAYS, self.points, strict=False))
        return {"offsets": self.offsets, "cells": self.cells, "flags": flags, **points}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        points = tuple(arrays[name] for name in POINT_ARRAYS if name in arrays)
        weighted, exact = map(bool, arrays["flags"])
        return cls(arrays["offsets"], arrays["cells"], points, weighted, exact)

    @classmethod
    def row_bytes(cls, cells_per_row: float) -> float:
        if cells_per_row <= sketch.WHOLE_POINTS:
            return 16 + 16 * cells_per_row
        return 16 + 24 * min(cells_per_row, 2 * sketch.WHOLE_POINTS)

    def __len__(self) -> int:
        return len(self.cells)

    def quantile(self, q: float, method: str = "linear") -> Values:
        """Each row's quantile: by NumPy's `method` without weights, and by its `inverted_cdf` with them."""
        results = np.full(len(self), np.nan)
        for rows, index in ragged.equal_length_batches(self.offsets):
            values, *masses = (array[index].reshape(len(rows), -1) for array in self.points)
            if not masses:
                results[rows] = interpolated(np.sort(values), None, positions_of(self.cells[rows], q, method))
                continue
            order = values.argsort()
            values = np.take_along_axis(values, order, 1)
            ranks = np.take_along_axis((masses[0] + masses[-1]) / 2, order, 1).cumsum(axis=1)
            if self.weighted:
                results[rows] = _inverted_cdf(values, ranks, q)
            else:
                results[rows] = interpolated(values, ranks, positions_of(self.cells[rows], q, method))
        return Values(results + 0.0)  # -0.0 and 0.0 sort in any order

    def _point_array(self, index: int) -> np.ndarray:
        """The values, floors or ceilings, even where they are implied."""
        if index and len(self.points) == 1:
            return np.ones(len(self.points[0]))
        return self.points[min(index, len(self.points) - 1)]

    def _thinned(self, too_long: np.ndarray) -> Self:
        """The state with a sketch in place of each row that is `too_long`, unless it must stay exact."""
        if self.exact or not too_long.any():
            return self
        lengths, done = np.diff(self.offsets), 0
        pieces: list[Sequence[np.ndarray]] = []
        for row in [*np.flatnonzero(too_long).tolist(), len(self)]:
            if row > done:
                whole = self.take(slice(done, row))
                pieces.append([whole._point_array(index) for index in range(len(POINT_ARRAYS))])
            if row < len(self):
                points = (array[self.offsets[row] : self.offsets[row + 1]] for array in self.points)
                pieces.append(sketch.thinned(int(self.cells[row]), *points))
                lengths[row], done = len(pieces[-1][0]), row + 1
        joined = tuple(np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
        return replace(self, offsets=ragged.offsets_of(lengths), points=joined)


def _inverted_cdf(values: np.ndarray, ranks: np.ndarray, q: float) -> np.ndarray:
    """The least value with at least the share q of the weight up to it, rounded as in NumPy."""
    if q == 1:
        return values[:, -1]
    return values[np.arange(len(values)), (ranks / ranks[:, -1:] < q).sum(axis=1)]


def positions_of(cells: np.ndarray, q: float, method: str) -> np.ndarray:
    """Where the quantile lies among each row's sorted cells, counted from 0."""
    linear = (cells - 1) * q
    match method:
        case "linear":
            return linear
        case "lower" | "higher" | "nearest":
            return {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}[method](linear)
        case "midpoint":
            return (np.floor(linear) + np.ceil(linear)) / 2
        case "inverted_cdf":
            found = np.ceil(cells * q - 1)
        case "averaged_inverted_cdf":
            found = (np.ceil(cells * q - 1) + np.floor(cells * q)) / 2
        case "closest_observation":
            found = np.rint(cells * q) - 1
        case _:
            alpha, beta = PLOTTING_POSITIONS[method]
            found = cells * q + (alpha + q * (1 - alpha - beta)) - 1
    return np.clip(found, 0, cells - 1)


def interpolated(values: np.ndarray, ranks: np.ndarray | None, positions: np.ndarray) -> np.ndarray:
    """Linear between the two cells on either side of each row's position."""

    def cell(position: np.ndarray) -> np.ndarray:
        point = position.astype(np.intp) if ranks is None else (ranks <= position[:, None]).sum(axis=1)
        return values[np.arange(len(values)), np.minimum(point, values.shape[1] - 1)].astype(np.float64)

    fraction, position = np.modf(positions)
    low, high = cell(position), cell(position + 1)
    step = high - low
    between = np.where(fraction < 0.5, low + step * fraction, high - step * (1 - fraction))
    between = np.where(np.isfinite(step), between, low * (1 - fraction) + high * fraction)
    return np.where(fraction == 0, low, between)
