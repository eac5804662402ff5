"""Finds the cell of a cube that each cell of a file goes to, where every key and condition follows one dimension."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from cubetally.cf.dataset import Variable
from cubetally.cf.levels import locate
from cubetally.engine.budget import BYTES_PER_CELL
from cubetally.engine.reduce.block_grid import BlockGrid, cut
from cubetally.engine.reduce.layout import FEW_VARIABLES
from cubetally.engine.reduce.reading import SmallVariables
from cubetally.expressions.values import Values
from cubetally.io.source import Box, Shape, chunk_box
from cubetally.query.binding import BoundQuery
from cubetally.tables.cube import CubeGrid

FEWEST_CELLS_PER_PART = 2048  # on average; with fewer, the interpreter would take most of the time
COMPUTED_ARRAYS = 4  # that a computed variable counts as, for its inputs and their halo


class NotDense(Exception):
    """A region turns out not to suit the quick way."""


class Run(NamedTuple):
    """Adjacent selected positions along a dimension, whose levels are all one or follow each other."""

    start: int
    stop: int
    codes: tuple[int, ...]  # of the first position, for each key along the dimension
    step: int  # from one position's level to the next: 0, 1 or -1


class PlacedPart(NamedTuple):
    """The cells of a block that lie in one run of each dimension."""

    within: Box  # the block
    target: Box  # in the region
    flipped: tuple[int, ...]  # the axes of the region along which the cells run backwards


class PlacedQuery:
    """A bound query, and the cell of the cube that each of its cells goes to."""

    def __init__(self, query: BoundQuery, cube: CubeGrid, axes: dict[str, int], block_cells: int) -> None:
        """`axes` gives the cube's axis for each key. Raises NotDense if the query does not suit."""
        self.query, self._small = query, SmallVariables(block_cells)
        self._arrays = _arrays_held(query, block_cells)
        block_cells = max(block_cells // ceil(self._arrays / FEW_VARIABLES), 1)
        self._grid = grid = BlockGrid.over(query.sizes(), query.variables(), block_cells)
        selected = {dim: np.ones(size, bool) for dim, size in zip(grid.dims, grid.shape, strict=True)}
        if query.weights or any(len(condition.dims) > 1 for condition in query.conditions):
            raise NotDense
        for condition in query.conditions:
            selected[(condition.dims or grid.dims)[0]] &= condition.evaluate_whole(condition.dims)
        self._fixed: dict[int, int] = {}  # the level on each axis whose key has one value for the whole file
        keyed: dict[str, dict[int, np.ndarray]] = {dim: {} for dim in grid.dims}
        for name, key in query.keys.items():
            if len(key.dims) > 1 or key.grouper.may_overlap or name not in axes:
                raise NotDense
            groups, axis = key.factorize_whole(tuple(key.dims)), cube.axes[axes[name]]
            codes = np.append(locate(Values(groups.levels), groups.meta, axis.levels, axis.meta), -1)[groups.codes]
            along = selected[next(iter(key.dims), grid.dims[0])]
            along &= groups.codes >= 0
            if (along & (codes < 0)).any():  # a level that the plan did not foresee
                raise NotDense
            if key.dims:
                keyed[next(iter(key.dims))][axes[name]] = codes
            else:
                self._fixed[axes[name]] = int(codes)
        self._axes = [tuple(keyed[dim]) for dim in grid.dims]  # those of the cube, for each dimension
        self._runs = [_runs(selected[dim], list(keyed[dim].values())) for dim in grid.dims]
        cells, parts = prod(int(along.sum()) for along in selected.values()), prod(map(len, self._runs))
        if parts > 1 and cells < FEWEST_CELLS_PER_PART * parts:
            raise NotDense
        kept = {
            own[0]: at for at, (own, runs) in enumerate(zip(self._axes, self._runs, strict=True)) if _advances(runs)
        }
        self._pooled = tuple(at for at in range(len(grid.dims)) if at not in kept.values())
        self._order = (*self._pooled, *(kept[axis] for axis in sorted(kept)))
        self._lacking = tuple(len(self._pooled) + axis for axis in range(len(cube.shape)) if axis not in kept)

    @property
    def depth_axes(self) -> tuple[int, ...]:
        """The leading axes of what `arranged` gives, along which cells are pooled."""
        return tuple(range(len(self._pooled)))

    def working_bytes(self) -> float:
        """An estimate for what a thread holds: its block, and the results of that and of two which wait."""
        block, runs = self._grid.block, self._runs
        depth = prod(min((run.stop - run.start for run in runs[at]), default=1) for at in self._pooled)
        depth = min(depth, prod(block[at] for at in self._pooled))
        results = 3 * 8 * len(self.query.accumulators) / depth
        return prod(block) * (max(BYTES_PER_CELL, 8 * (self._arrays + 2)) + results)

    def depth(self, part: PlacedPart) -> Shape:
        """The lengths of a part along the dimensions that are pooled."""
        return tuple(part.within[at].stop - part.within[at].start for at in self._pooled)

    def arranged(self, values: Values, part: PlacedPart) -> Values:
        """A block's values within a part: first the pooled dimensions, and then the axes of the cube."""
        flipped = tuple(len(self._pooled) + axis for axis in part.flipped)

        def arrange(array: np.ndarray) -> np.ndarray:
            array = cut(self._grid.with_axes(array), part.within).transpose(self._order)
            array = np.flip(np.expand_dims(array, self._lacking), flipped)
            return np.broadcast_to(array, self.depth(part) + array.shape[len(self._pooled) :])

        return values.rearranged(arrange)

    def blocks(self, region: Box) -> Iterator[tuple[Box, list[PlacedPart]]]:
        """Each box of cells to read for the region, with its parts."""
        if any(not region[axis].start <= code < region[axis].stop for axis, code in self._fixed.items()):
            return
        fixed = {axis: _single(code - region[axis].start) for axis, code in self._fixed.items()}
        for chosen in product(*(self._blocks_along(at, region) for at in range(len(self._runs)))):
            box = tuple(slice(runs[0].start, runs[-1].stop) for runs in chosen)
            parts = []
            for runs in product(*chosen):
                targets, flipped = dict(fixed), []
                for run, axes in zip(runs, self._axes, strict=True):
                    for axis, code in zip(axes, run.codes, strict=True):
                        last = code + run.step * (run.stop - run.start - 1)
                        targets[axis] = slice(min(code, last), max(code, last) + 1)
                        if run.step < 0:
                            flipped.append(axis)
                within = tuple(slice(r.start - s.start, r.stop - s.start) for r, s in zip(runs, box, strict=True))
                parts.append(PlacedPart(within, tuple(targets[axis] for axis in range(len(region))), tuple(flipped)))
            yield box, parts

    def _blocks_along(self, at: int, region: Box) -> list[list[Run]]:
        """The runs along one dimension, clipped to the region and cut into blocks. Codes count from the region."""
        spans, length = [region[axis] for axis in self._axes[at]], self._grid.block[at]
        blocks: dict[int, list[Run]] = {}
        for start, stop, codes, step in self._runs[at]:
            first, last = start, stop
            if step:
                ends = sorted(start + step * (code - codes[0]) for code in (spans[0].start, spans[0].stop - 1))
                first, last = max(start, ends[0]), min(stop, ends[1] + 1)
            elif any(not span.start <= code < span.stop for code, span in zip(codes, spans, strict=True)):
                continue
            for block in range(first // length, -(-last // length)) if first < last else ():
                low, high = max(first, block * length), min(last, (block + 1) * length)
                own = tuple(code + step * (low - start) - span.start for code, span in zip(codes, spans, strict=True))
                blocks.setdefault(block, []).append(Run(low, high, own, step))
        return list(blocks.values())

    def read(self, variable: Variable, box: Box) -> Values:
        """A variable's values in a box, on all the dimensions. A chunk of one value stays a single cell."""
        grid, stored = self._grid, variable.stored
        if self._small.covers([variable], grid):
            return self._small.read(variable, grid).rearranged(lambda array: cut(grid.with_axes(array), box))
        own = tuple(box[grid.dims.index(dim)] for dim in variable.dims)
        if stored:
            array = stored.array
            index = tuple(span.start // step for span, step in zip(own, array.chunks, strict=True))
            if chunk_box(index, array.chunks, array.shape) == own:
                chunk = array.read_chunk(index, np.empty(array.chunks, array.dtype))
                chunk = chunk if chunk.ndim else np.array(chunk)
                return grid.spread(Values(chunk) if stored.verbatim else stored.decode(chunk), variable.dims)
        return grid.spread(variable.read(own), variable.dims)


def _arrays_held(query: BoundQuery, block_cells: int) -> int:
    """How many arrays of a block's size are held at once: those of its large variables."""
    large = [each for each in query.operands.values() if prod(each.shape) > block_cells // 8]
    return max(sum(COMPUTED_ARRAYS if each.inputs else 1 for each in large), 1)


def _single(at: int) -> slice:
    return slice(at, at + 1)


def _advances(runs: Sequence[Run]) -> bool:
    return bool(runs and runs[0].step)


def _runs(selected: np.ndarray, keys: Sequence[np.ndarray]) -> list[Run]:
    """The runs along a dimension, given the level of each position for each of its keys. All have the same step."""
    positions = np.flatnonzero(selected)
    codes = [along[positions] for along in keys]
    adjacent, changes = np.diff(positions) == 1, [np.diff(along) for along in codes]
    step = 0
    if len(keys) == 1:
        step = max((1, -1, 0), key=lambda step: np.count_nonzero(adjacent & (changes[0] == step)))
    for change in changes:
        adjacent &= change == step
    edges = [0, *(np.flatnonzero(~adjacent) + 1).tolist(), len(positions)] if len(positions) else []
    return [
        Run(int(positions[first]), int(positions[last - 1]) + 1, tuple(int(along[first]) for along in codes), step)
        for first, last in pairwise(edges)
    ]
