"""The quick way to reduce a region of a cube: straight into dense arrays, with no keys to sort and no partials.

It serves the plain statistics without weights, where every key and condition follows one dimension. Any other region
is left to `reduce_queries`, and a property test holds the two equal. Arrays have length 1 along the axes along which
they do not vary, so that a region of empty chunks costs next to nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate, pairwise, product
from math import prod
from typing import Any

import numpy as np

from cubetally.cf.lookup import as_operand
from cubetally.engine.cubes.placing import NotDense, PlacedPart, PlacedQuery
from cubetally.engine.cubes.stacks import Stack, stacked_quantiles, stacked_window_quantiles
from cubetally.engine.reduce.block_grid import cut
from cubetally.engine.reduce.reduction import Reduction
from cubetally.expressions.evaluator import evaluate
from cubetally.expressions.tree import Aggregate
from cubetally.expressions.values import Values
from cubetally.io.source import Box, Shape, lengths
from cubetally.query.accumulators import AREA, Accumulator, accumulator_of
from cubetally.statistics import integers
from cubetally.statistics.extremes import Extremes
from cubetally.statistics.quantiles import Quantiles
from cubetally.statistics.sums import Counts, Sums
from cubetally.system.threads import map_ahead
from cubetally.tables.cube import CubeGrid

FUNCTIONS = ("count", "missing", "min", "max", "sum", "mean", "median", "quantile")


class RunningArray:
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
        self._arrays: dict[tuple[Any, str], RunningArray] = {}
        self._stacks: dict[Any, Stack] = {}
        self.findings = Reduction()

    def add(self, placed: PlacedQuery, room: int) -> None:
        """Reads the query's cells in the region. Blocks are reduced on the threads that fit in `room` bytes."""
        threads = min(self._threads, int(room // placed.working_bytes()))
        for updates in map_ahead(partial(self._reduce_block, placed), placed.blocks(self._region), threads):
            for update in updates:
                owner, kind = update.array
                if kind == "stack":
                    if owner not in self._stacks:
                        self._stacks[owner] = Stack(self._shape, self._depth)
                    self._stacks[owner].add(update.target, update.values)
                    continue
                if update.array not in self._arrays:
                    self._arrays[update.array] = RunningArray(self._shape, self.OPERATIONS.get(kind, np.add))
                with np.errstate(all="ignore"):
                    self._arrays[update.array].add(update.target, update.values, update.bound)
        self.findings.doubts.update(doubt for variable in placed.query.variables() for doubt in variable.doubts())

    def _reduce_block(self, placed: PlacedQuery, block: tuple[Box, list[PlacedPart]]) -> list[_Update]:
        query, (box, parts) = placed.query, block
        read = cache(lambda name: as_operand(query.operands[name], placed.read(query.operands[name], box)))
        updates = []
        for part in parts:
            for name, variable in query.operands.items():
                if name != AREA and variable.name not in self.findings.valid:
                    self.findings.seen.add(variable.name)
                    if placed.arranged(read(name), part).has_value():
                        self.findings.valid.add(variable.name)
            cells = prod(placed.depth(part))
            updates.append(_Update((None, "cells"), part.target, self._number(cells), cells))
            if AREA in query.operands:
                updates.append(self._area(placed, read(AREA), part))
        wanted = [each for each in query.accumulators if each in self._functions]
        for node in dict.fromkeys(each.operands[0] for each in wanted):  # one at a time, to save memory
            operand = evaluate(node, lambda leaf: read(leaf.name))  # type: ignore[union-attr]
            for accumulator, part in product((each for each in wanted if each.operands[0] == node), parts):
                with np.errstate(all="ignore"):
                    updates += self._reduce(accumulator, placed.arranged(operand, part), placed.depth_axes, part.target)
        return updates

    def _area(self, placed: PlacedQuery, area: Values, part: PlacedPart) -> _Update:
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
            found |= dict(zip(wanted, map(Values, stacked_quantiles(stack.layers, wanted, self._threads)), strict=True))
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
            layers = [(span, [np.moveaxis(own, axis + 1, 1) for own in each.layers]) for span, each in stacks if each]
            wanted, others = self._aggregates_of(accumulator), self._shape[:axis] + self._shape[axis + 1 :]
            results = stacked_window_quantiles(layers, (*others, self._shape[axis]), members, wanted, self._threads)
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
