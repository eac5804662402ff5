"""The quick way to reduce a region of a cube: straight into dense arrays, with no keys to sort and no partials.

It serves the plain statistics without weights, where every key and condition follows one dimension. Any other region
is left to `reduce_queries`, and a property test holds the two equal. Arrays have length 1 along the axes along which
they do not vary, so that a region of empty chunks costs next to nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate, count, pairwise, product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from cubetally.cf.dataset import Variable
from cubetally.cf.levels import locate
from cubetally.cf.lookup import as_operand
from cubetally.engine.block_grid import BlockGrid, cut
from cubetally.engine.reading import SmallVariables
from cubetally.engine.reduction import Reduction
from cubetally.expressions.evaluator import evaluate
from cubetally.expressions.tree import Aggregate, Node
from cubetally.expressions.values import Values
from cubetally.io.source import Box, Shape, chunk_box, counts, lengths, shrunk
from cubetally.query.accumulators import AREA, Accumulator, accumulator_of
from cubetally.query.binding import BoundQuery
from cubetally.statistics import integers
from cubetally.statistics.cells import Cells
from cubetally.statistics.extremes import Extremes
from cubetally.statistics.quantiles import Quantiles
from cubetally.statistics.registry import finalize
from cubetally.statistics.sums import Counts, Sums
from cubetally.statistics.window_quantiles import window_quantiles
from cubetally.system.threads import map_ahead
from cubetally.tables.cube import CubeGrid

FUNCTIONS = ("count", "missing", "min", "max", "sum", "mean", "median", "quantile")
FEWEST_CELLS_PER_PART = 2048  # on average; with fewer, the interpreter would take most of the time
SORTED_AT_ONCE = 2**18  # cells, which stay in the processor's cache


class NotDense(Exception):
    """A region turns out not to suit the quick way."""


class Run(NamedTuple):
    """Adjacent selected positions along a dimension, whose levels are all one or follow each other."""

    start: int
    stop: int
    codes: tuple[int, ...]  # of the first position, for each key along the dimension
    step: int  # from one position's level to the next: 0, 1 or -1


class Part(NamedTuple):
    """The cells of a block that lie in one run of each dimension."""

    within: Box  # the block
    target: Box  # in the region
    flipped: tuple[int, ...]  # the axes of the region along which the cells run backwards


class PlacedQuery:
    """A bound query, and the cell of the cube that each of its cells goes to."""

    def __init__(self, query: BoundQuery, cube: CubeGrid, axes: dict[str, int], block_cells: int) -> None:
        """`axes` gives the cube's axis for each key. Raises NotDense if the query does not suit."""
        self.query, self._small = query, SmallVariables(block_cells)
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
        kept = {own[0]: at for at, (own, runs) in enumerate(zip(self._axes, self._runs, strict=True)) if _steps(runs)}
        self._pooled = tuple(at for at in range(len(grid.dims)) if at not in kept.values())
        self._order = (*self._pooled, *(kept[axis] for axis in sorted(kept)))
        self._lacking = tuple(len(self._pooled) + axis for axis in range(len(cube.shape)) if axis not in kept)

    @property
    def depth_axes(self) -> tuple[int, ...]:
        """The leading axes of what `arranged` gives, along which cells are pooled."""
        return tuple(range(len(self._pooled)))

    def depth(self, part: Part) -> Shape:
        """The lengths of a part along the dimensions that are pooled."""
        return tuple(part.within[at].stop - part.within[at].start for at in self._pooled)

    def arranged(self, values: Values, part: Part) -> Values:
        """A block's values within a part: first the pooled dimensions, and then the axes of the cube."""
        flipped = tuple(len(self._pooled) + axis for axis in part.flipped)

        def arrange(array: np.ndarray) -> np.ndarray:
            array = cut(self._grid.with_axes(array), part.within).transpose(self._order)
            array = np.flip(np.expand_dims(array, self._lacking), flipped)
            return np.broadcast_to(array, self.depth(part) + array.shape[len(self._pooled) :])

        return values.rearranged(arrange)

    def blocks(self, region: Box) -> Iterator[tuple[Box, list[Part]]]:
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
                parts.append(Part(within, tuple(targets[axis] for axis in range(len(region))), tuple(flipped)))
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


def _single(at: int) -> slice:
    return slice(at, at + 1)


def _steps(runs: Sequence[Run]) -> bool:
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


class Running:
    """An array over a region that a ufunc updates in place. It is only as large, and as wide a type, as it must be."""

    def __init__(self, shape: Shape, operation: np.ufunc) -> None:
        self._shape, self._operation = shape, operation
        self._bound = 0  # on the magnitude of integer sums
        self.data: np.ndarray | None = None

    def add(self, target: Box, values: np.ndarray, bound: int = 0) -> None:
        """Takes values that broadcast against `target`. For a sum of integers, none is larger than `bound`."""
        is_partial = [span.stop - span.start < size for span, size in zip(target, self._shape, strict=True)]
        dtype, data = self._dtype(values, bound), self.data
        is_sum = self._operation is np.add
        if data is not None and is_sum and values.size == 1 and not values.any() and dtype == data.dtype:
            return
        if not any(is_partial) and (data is None or (is_sum and data.size == 1 and not data.any())):
            self.data = values.astype(dtype, order="C")
            return
        if data is None:
            data = np.full((1,) * len(target), 0 if is_sum else _identity(self._operation, dtype), dtype)
        sizes = zip(self._shape, is_partial, values.shape, data.shape, strict=True)
        shape = tuple(size if cuts or max(own) > 1 else 1 for size, cuts, *own in sizes)
        if (data.shape, data.dtype) != (shape, dtype):
            data = np.broadcast_to(data, shape).astype(dtype, order="C")
        view = cut(data, target)
        self._operation(view, values, out=view, casting="unsafe")
        self.data = data

    def _dtype(self, values: np.ndarray, bound: int) -> np.dtype:
        known = values.dtype if self.data is None else self.data.dtype
        if self._operation is not np.add:
            if (known.kind == "f") != (values.dtype.kind == "f"):
                raise NotDense
            return np.result_type(known, values.dtype) if known.kind == "f" else np.dtype(np.int64)
        if "f" in (known.kind, values.dtype.kind):
            return np.dtype(np.float64)
        self._bound += bound
        if self._bound >= integers.LIMIT:
            raise NotDense
        is_small = self._bound < 2**32 and "i" not in (known.kind, values.dtype.kind)
        return np.dtype(np.uint32 if is_small else np.int64)


def _identity(operation: np.ufunc, dtype: np.dtype) -> Any:
    """What an extreme starts from, and what stands in for a missing integer."""
    if dtype.kind == "f":
        return np.nan
    return dtype.type(np.iinfo(dtype).max if operation is np.fmin else np.iinfo(dtype).min)


class Stack:
    """All the values of each cell of a region, for exact quantiles. NaN pads the cells that have fewer."""

    def __init__(self, shape: Shape, depth: int) -> None:
        self._shape, self._depth = shape, depth
        self._filled = np.zeros(shape, np.int32)
        self.layers: list[np.ndarray] = []  # the first is as deep as expected, so that none is ever copied to grow

    def add(self, target: Box, values: np.ndarray) -> None:
        """Takes floats whose first axis is pooled."""
        start = int(self._filled[target].max())
        self._filled[target] = start + len(values)
        for at in count():
            if at == len(self.layers):
                self.layers.append(
                    np.full((self._depth // 8 + 1 if at else self._depth, *self._shape), np.nan, values.dtype)
                )
            layer = self.layers[at] = self.layers[at].astype(np.result_type(self.layers[at], values), copy=False)
            taken = max(min(len(layer) - start, len(values)), 0)
            layer[(slice(start, start + taken), *target)] = values[:taken]
            start, values = max(start - len(layer), 0), values[taken:]
            if not len(values):
                return


def _quantiles(layers: Sequence[np.ndarray], wanted: Sequence[Aggregate], threads: int) -> np.ndarray:
    """For each aggregate, its value in each cell of the layers, from the state that the usual way would have."""
    shape, depth = layers[0].shape[1:], sum(map(len, layers))
    tile, results = shrunk(shape, max(SORTED_AT_ONCE // depth, 1)), np.empty((len(wanted), *shape))

    def finalize_tile(index: Shape) -> None:
        box = chunk_box(index, tile, shape)
        own = np.concatenate([layer[(slice(None), *box)] for layer in layers]).reshape(depth, -1)
        state = Quantiles.chunk(Cells(own.shape, (Values(own),), exact=True), (0,), None, own.shape[1])
        for result, aggregate in zip(results, wanted, strict=True):
            result[box] = finalize(aggregate, state).floats().reshape(lengths(box))

    for _ in map_ahead(finalize_tile, product(*map(range, counts(shape, tile))), threads):
        pass
    return results


def _window_quantiles(
    stacks: Sequence[tuple[slice, list[np.ndarray]]],
    shape: Shape,
    members: np.ndarray,
    wanted: Sequence[Aggregate],
    threads: int,
) -> np.ndarray:
    """As `_quantiles`, where each level also takes the values of its `members`.

    Each stack holds a span of the levels, and its layers end in those and depth. `shape` ends in the first levels.
    """
    results, levels = np.full((len(wanted), *shape), np.nan), members.shape[1]
    if not stacks:
        return results
    depth = max(sum(layer.shape[-1] for layer in layers) for _, layers in stacks)
    dtype = np.result_type(*{layer.dtype for _, layers in stacks for layer in layers})
    tile = shrunk(shape[:-1], max(SORTED_AT_ONCE // (levels * depth), 16))
    options = [dict(aggregate.options) for aggregate in wanted]
    quantiles = [(float(own.get("q", 0.5)), str(own.get("method", "linear"))) for own in options]

    def finalize_tile(index: Shape) -> None:
        box = chunk_box(index, tile, shape[:-1])
        own = np.full((*lengths(box), levels, depth), np.nan, dtype)
        for span, layers in stacks:
            for layer, start in zip(layers, accumulate((each.shape[-1] for each in layers), initial=0), strict=False):
                own[..., span, start : start + layer.shape[-1]] = layer[box]
        found = window_quantiles(own.reshape(-1, levels, depth), members, quantiles)
        for result, values in zip(results, found, strict=True):
            result[box] = values.reshape(own.shape[:-1])[..., : shape[-1]]

    for _ in map_ahead(finalize_tile, product(*map(range, counts(shape[:-1], tile))), threads):
        pass
    return results


@dataclass(frozen=True)
class _Update:
    """What a part adds to one of a region's arrays."""

    array: tuple[Any, str]  # the operand, and what is kept of it
    target: Box
    values: np.ndarray
    bound: int = 0


class DenseRegion:
    """The running statistics of one region, to which each file's queries are added in turn."""

    OPERATIONS = {"min": np.fmin, "max": np.fmax, "area": np.fmax}  # noqa: RUF012

    def __init__(self, grid: CubeGrid, region: Box, aggregates: Sequence[Aggregate], depth: int, threads: int) -> None:
        """`depth` is the number of cells that a row is expected to have."""
        self._region, self._shape, self._depth, self._threads = region, lengths(region), depth, threads
        self._aggregates, self._time_axes = aggregates, grid.time_axes
        self._functions: dict[Accumulator, set[str]] = {}
        for aggregate in aggregates:
            self._functions.setdefault(accumulator_of(aggregate, False), set()).add(aggregate.function)
        self._arrays: dict[tuple[Any, str], Running] = {}
        self._stacks: dict[Any, Stack] = {}
        self.findings = Reduction()

    def add(self, placed: PlacedQuery) -> None:
        """Reads the query's cells in the region. Blocks are reduced on threads, and added in their order."""
        for updates in map_ahead(partial(self._reduce_block, placed), placed.blocks(self._region), self._threads):
            for update in updates:
                owner, kind = update.array
                if kind == "stack":
                    if owner not in self._stacks:
                        self._stacks[owner] = Stack(self._shape, self._depth)
                    self._stacks[owner].add(update.target, update.values)
                    continue
                if update.array not in self._arrays:
                    self._arrays[update.array] = Running(self._shape, self.OPERATIONS.get(kind, np.add))
                with np.errstate(all="ignore"):
                    self._arrays[update.array].add(update.target, update.values, update.bound)
        self.findings.doubts.update(doubt for variable in placed.query.variables() for doubt in variable.doubts())

    def _reduce_block(self, placed: PlacedQuery, block: tuple[Box, list[Part]]) -> list[_Update]:
        query, (box, parts) = placed.query, block
        read = cache(lambda name: as_operand(query.operands[name], placed.read(query.operands[name], box)))
        operand: Callable[[Node], Values] = cache(lambda node: evaluate(node, lambda leaf: read(leaf.name)))  # type: ignore[union-attr]
        updates = []
        for part in parts:
            for name, variable in query.operands.items():
                if name != AREA and variable.name not in self.findings.valid:
                    self.findings.seen.add(variable.name)
                    values = placed.arranged(read(name), part)
                    if (values.mask is None and values.data.dtype.kind != "f") or not values.missing().all():
                        self.findings.valid.add(variable.name)
            cells = prod(placed.depth(part))
            updates.append(_Update((None, "cells"), part.target, self._number(cells), cells))
            for accumulator in query.accumulators:
                if accumulator in self._functions:
                    values = placed.arranged(operand(accumulator.operands[0]), part)
                    with np.errstate(all="ignore"):
                        updates += self._reduce(accumulator, values, placed.depth_axes, part.target)
            if AREA in query.operands:
                updates.append(self._area(placed, read(AREA), part))
        return updates

    def _area(self, placed: PlacedQuery, area: Values, part: Part) -> _Update:
        arranged = placed.arranged(area, part).data
        first = tuple(slice(0, 1) if not stride else slice(None) for stride in arranged.strides)
        target = tuple(slice(0, n) if at in self._time_axes else part.target[at] for at, n in enumerate(self._shape))
        return _Update(
            (None, "area"), target, arranged[first].max(placed.depth_axes).max(self._time_axes, keepdims=True)
        )

    def _number(self, number: int) -> np.ndarray:
        return np.full((1,) * len(self._shape), number, np.uint64)

    def _reduce(self, accumulator: Accumulator, values: Values, axes: Shape, target: Box) -> Iterator[_Update]:
        """What a part's values of an operand add to the arrays that its aggregates need."""
        data, mask = values.data, values.mask
        if data.dtype.kind not in "fiub" or data.dtype == np.uint64:
            raise NotDense
        data, cells = data.view(np.uint8) if data.dtype.kind == "b" else data, prod(data.shape[: len(axes)])
        is_float, rows = data.dtype.kind == "f", data.shape[len(axes) :]

        def reduced(operation: np.ufunc, array: np.ndarray, dtype: Any = None) -> np.ndarray:
            return array.reshape(rows) if cells == 1 else operation.reduce(array, axes, dtype)

        if accumulator.kind is Quantiles:
            floats = data if data.dtype == np.float32 else values.floats()
            yield _Update((accumulator, "stack"), target, floats.reshape(cells, *rows))
            return
        if accumulator.kind is Extremes:
            for function in self._functions[accumulator]:
                operation = self.OPERATIONS[function]
                filled = data if mask is None else np.where(mask, _identity(operation, np.dtype(np.int64)), data)
                yield _Update((accumulator, function), target, reduced(operation, filled))
        elif accumulator.kind is Sums:
            bound = 0
            if not is_float:
                bound = cells * (256**data.itemsize if data.itemsize < 4 else integers.magnitude(data))
            if bound >= integers.LIMIT:
                raise NotDense
            dtype = np.float64 if is_float else np.int64 if data.dtype.kind == "i" else np.uint64
            total = reduced(np.add, data if mask is None else np.where(mask, 0, data), dtype)
            if is_float and np.isnan(total).any():
                mask = np.isnan(data)
                total = reduced(np.add, np.where(mask, 0, data), dtype)
            yield _Update((accumulator, "sum"), target, total, bound)
        else:
            assert accumulator.kind is Counts
            mask = mask if not is_float else nan if (nan := np.isnan(data)).any() else None
            yield _Update((accumulator, "cells"), target, self._number(cells), cells)
        valid = self._number(cells) if mask is None else reduced(np.add, (~mask).view(np.uint8), np.uint32)
        yield _Update((accumulator, "valid"), target, valid, cells)

    def _array(self, owner: Any, kind: str) -> np.ndarray:
        running = self._arrays.get((owner, kind))
        return self._number(0).astype(np.uint32) if running is None or running.data is None else running.data

    def present(self) -> np.ndarray:
        """Flags the cells of the region that have a row."""
        return self._array(None, "cells") > 0

    def area(self) -> np.ndarray:
        """As `Cube.area`; NaN where it is not known."""
        return self._array(None, "area") if (None, "area") in self._arrays else self._number(0) * np.nan

    def finalized(self) -> dict[Aggregate, Values]:
        """The value of each aggregate. Types may be narrower than a table's, and then hold every value."""
        found: dict[Aggregate, Values] = {}
        for accumulator, stack in self._stacks.items():
            wanted = self._aggregates_of(accumulator)
            found |= dict(zip(wanted, map(Values, _quantiles(stack.layers, wanted, self._threads)), strict=True))
        for aggregate in self._aggregates:
            if aggregate not in found:
                with np.errstate(all="ignore"):
                    found[aggregate] = self._finalized(accumulator_of(aggregate, False), aggregate.function)
        return found

    def windowed(self, halo: Sequence["DenseRegion"], axis: int, neighbours: np.ndarray) -> dict[Aggregate, Values]:
        """As `finalized`, for quantiles over a window. `halo` has the levels beyond this region along `axis`."""
        regions = (self, *halo)
        levels = np.concatenate([np.arange(each._region[axis].start, each._region[axis].stop) for each in regions])
        places = np.full(neighbours.shape[1] + 1, -1)
        places[levels] = np.arange(len(levels))
        members = places[neighbours[:, levels]]
        found: dict[Aggregate, Values] = {}
        starts = accumulate((each._shape[axis] for each in regions), initial=0)
        spans = [slice(*ends) for ends in pairwise(starts)]
        for accumulator in self._functions:
            stacks = [(span, each._stacks.get(accumulator)) for span, each in zip(spans, regions, strict=True)]
            layers = [
                (span, [np.moveaxis(layer, (axis + 1, 0), (-2, -1)) for layer in stack.layers])
                for span, stack in stacks
                if stack
            ]
            wanted, others = self._aggregates_of(accumulator), self._shape[:axis] + self._shape[axis + 1 :]
            results = _window_quantiles(layers, (*others, self._shape[axis]), members, wanted, self._threads)
            found |= {
                each: Values(np.moveaxis(own, -1, axis).copy()) for each, own in zip(wanted, results, strict=True)
            }
        return found

    def _aggregates_of(self, accumulator: Accumulator) -> list[Aggregate]:
        return [each for each in self._aggregates if accumulator_of(each, False) == accumulator]

    def _finalized(self, accumulator: Accumulator, function: str) -> Values:
        valid = self._array(accumulator, "valid")
        if function == "count":
            return Values(valid)
        if function == "missing":
            return Values(self._array(accumulator, "cells").astype(np.int64) - valid)
        if function in ("mean", "median", "quantile"):  # quantiles only where no cell came
            return Values(self._array(accumulator, "sum") / valid + 0.0)
        data = self._array(accumulator, function)
        if data.dtype.kind == "f":
            data += data.dtype.type(0)  # -0.0 becomes 0.0
        return masked(Values(data), valid == 0)


def masked(values: Values, lost: np.ndarray) -> Values:
    """The values, missing too where `lost` is True. All three broadcast against each other."""
    if not lost.any():
        return values
    data = values.data
    if lost.all():
        data, lost = (array[(slice(0, 1),) * array.ndim] for array in (data, lost))
    elif values.mask is not None:
        lost = lost | values.mask
    if data.dtype.kind == "f":
        return Values(np.where(lost, data.dtype.type(np.nan), data))
    data = np.where(lost, np.zeros((), data.dtype), data)
    return Values(data, np.broadcast_to(lost, data.shape))
