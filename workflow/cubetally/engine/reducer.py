"""Reduces the blocks of one sweep to partials."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import product
from math import prod

import numpy as np

from cubetally.cf.field import Field
from cubetally.cf.lookup import as_operand
from cubetally.engine.blocks import Block, Constant, WholeFields
from cubetally.engine.budget import Budget
from cubetally.engine.carrying import Unlifted, lifted_partial
from cubetally.engine.grid import Grid, any_per_step, cut, outer
from cubetally.engine.layout import Layout
from cubetally.engine.partial import Partial
from cubetally.engine.segments import Segment, segments
from cubetally.engine.slots import AREA, Slot
from cubetally.engine.sweep import Sweep
from cubetally.engine.terms import Factor, Term
from cubetally.expressions.evaluator import evaluate
from cubetally.expressions.tree import Node
from cubetally.expressions.values import Values
from cubetally.statistics.cells import Cells
from cubetally.statistics.rowwise import RowwiseState

Part = tuple[Segment, ...]  # one for each axis
LONG_STRIDE = 1024  # cells per step of an axis, from which splitting it by key keeps memory access fast
MANY_ROWS = 16384


@dataclass(frozen=True, eq=False)
class Uniform:
    """A part in which each field has one value. Those of equal `identity` are counted, and reduced once."""

    identity: Hashable
    part: Part
    values: Mapping[Field, Values]


class Reducer:
    """Conditions and keys on small fields are worked out once, here; the others for each part of each block."""

    def __init__(self, sweep: Sweep, budget: Budget, whole: WholeFields) -> None:
        self.sweep, self._budget = sweep, budget
        self.grid = grid = Grid.over(sweep.sizes(), sweep.fields(), budget.block_cells)
        self.flags = [np.ones(size, bool) for size in grid.shape]
        self._masks: list[np.ndarray] = []
        self._conditions: list[Term[np.ndarray]] = []
        self._factors: dict[str, Factor] = {}
        for condition in sweep.conditions:
            if whole.hold(condition.fields, grid):
                self._restrict(condition.compute(*(whole.read(field, grid) for field in condition.fields)))
            else:
                self._conditions.append(condition)
        for name, key in sweep.keys.items():
            if whole.hold(key.fields, grid):
                factor = key.compute(*(whole.read(field, grid) for field in key.fields))
                self._factors[name] = replace(factor, codes=self._ranked(factor.codes))
                self._restrict(factor.codes >= 0)

        self._keys = {name: key for name, key in sweep.keys.items() if name not in self._factors}
        self._key_axes = {name: _long_axes(factor.codes) for name, factor in self._factors.items()}
        self._entangled = {axis for axes in self._key_axes.values() if len(axes) > 1 for axis in axes}
        terms: list[Term] = [*self._conditions, *self._keys.values()]
        self.fields = list(
            dict.fromkeys([*(f for term in terms for f in term.fields), *sweep.operands.values(), *sweep.weights])
        )
        self._is_countable = not self._masks and not self._entangled
        may_carry = not (self._masks or self._conditions or self._keys) and self._rows(grid.block) >= MANY_ROWS
        self._carried = [slot for slot in sweep.slots if may_carry and _is_rowwise(slot)]
        self._layouts: dict[Hashable, Layout] = {}
        self._segments = cache(self._cut_axis)
        self.active = outer([any_per_step(along, step) for along, step in zip(self.flags, grid.block, strict=True)])
        self.seen: set[str] = set()  # variables with a selected cell
        self.valid: set[str] = set()  # those with one that is not missing

    def _ranked(self, array: np.ndarray) -> np.ndarray:
        return array if np.ndim(array) else np.reshape(array, (1,) * len(self.grid.dims))

    def _restrict(self, mask: np.ndarray) -> None:
        if mask.all():
            return
        mask = self._ranked(mask)
        axes = _long_axes(mask)
        for axis in axes or (0,):
            self.flags[axis] &= mask.any(tuple(other for other in range(mask.ndim) if other != axis))
        if len(axes) > 1:
            self._masks.append(mask)

    def _cut_axis(self, axis: int, at: int) -> list[Segment]:
        block = self.grid.block
        codes = [self._factors[name].codes.reshape(-1) for name, axes in self._key_axes.items() if axes == (axis,)]
        stride = prod(block[axis + 1 :])
        rows = prod(block[other] for other in set().union(*self._key_axes.values()) - {axis})
        most_groups = 1 if stride < LONG_STRIDE else 4 if rows < MANY_ROWS else block[axis]
        longest = max(2 * self._budget.block_cells // stride, 1)
        return segments(self.grid.span(axis, at), self.flags[axis], codes, most_groups, longest)

    def _rows(self, shape: tuple[int, ...]) -> int:
        return prod(shape) if self._keys else prod(shape[axis] for axis in set().union(*self._key_axes.values()))

    def state_bytes(self, shape: tuple[int, ...]) -> float:
        """An upper estimate for the states of a box of this shape."""
        rows = self._rows(shape)
        per_row = sum(slot.lifter.row_bytes(prod(shape) / max(rows, 1)) for slot in self.sweep.slots)
        return rows * (per_row + 4 * len(self.sweep.keys))

    def result_bytes(self) -> float:
        """An upper estimate for what `reduce` gives for a block."""
        operands = {node for slot in self._carried for node in slot.operands}
        return self.state_bytes(self.grid.block) + 8 * prod(self.grid.block) * len(operands)

    def reduce(self, block: Block) -> Iterator[Partial | Uniform | Unlifted]:
        parts = product(*[self._segments(axis, at) for axis, at in enumerate(block.index)])
        constants = self._constants(block)
        lasting = cache(block.lasting) if self._carried else None
        for part in parts:
            if constants is not None:
                identity = (constants, *[(segment.length, segment.keying) for segment in part])
                yield Uniform(identity, part, {field: block[field] for field in self.fields})
            elif lasting and (results := self._carrying(part, lasting)):
                yield from results
            elif partial := self.reduce_part(part, block.__getitem__):
                yield partial

    def _carrying(self, part: Part, block: Callable[[Field], Values]) -> list[Partial | Unlifted]:
        """Nothing where the positions far outnumber the rows, since an open state holds every position."""
        read, shape = _reader(part, block), tuple(segment.length for segment in part)
        layout = self.layout(part, read)
        positions = prod(length for axis, length in enumerate(shape) if axis not in layout.axes)
        if not MANY_ROWS <= positions <= 2 * layout.group_count:
            return []
        cells = dict(self._cells(read, shape, None, 1))
        carried = {slot: cells.pop(slot) for slot in self._carried}
        state_bytes = positions * sum(slot.lifter.row_bytes(1) for slot in carried)
        return [Unlifted(self._identity(part), layout, carried, state_bytes), *lifted_partial(layout, cells)]

    def _constants(self, block: Block) -> Hashable | None:
        if not self._is_countable:
            return None
        found = []
        for field in self.fields:
            if not block.readers[field].is_chunk or not isinstance(values := block[field], Constant):
                return None
            found.append(values.stored)
        return tuple(found)

    def reduce_part(self, part: Part, block: Callable[[Field], Values], repeats: int = 1) -> Partial | None:
        read, shape = _reader(part, block), tuple(segment.length for segment in part)
        keep = self.kept(part, read)
        if keep is not None and not keep.any():
            return None
        layout = self.layout(part, read)
        spanning = None
        if keep is not None:
            lengths = [keep.shape[axis] if axis in layout.axes else length for axis, length in enumerate(shape)]
            spanning = np.broadcast_to(keep, lengths)
        return layout.partial(lambda: layout.lift(self._cells(read, shape, keep, repeats)), spanning)

    def kept(self, part: Part, read: Callable[[Field], Values]) -> np.ndarray | None:
        """None if all cells are. Fields are read only while some cell is left."""
        keep = None
        conditions: list[np.ndarray | Term[np.ndarray]] = [*self._masks, *self._conditions]
        for condition in conditions:
            if isinstance(condition, Term):
                mask = self._ranked(condition.compute(*map(read, condition.fields)))
            else:
                mask = cut(condition, [segment.overall for segment in part])
            if not mask.all():
                keep = mask if keep is None else keep & mask
                if not keep.any():
                    break
        return keep

    def _identity(self, part: Part) -> Hashable:
        return (*[segment.keying for segment in part], *[(part[axis],) for axis in sorted(self._entangled)])

    def layout(self, part: Part, read: Callable[[Field], Values]) -> Layout:
        identity = self._identity(part)
        if layout := self._layouts.get(identity):
            return layout
        factors = {}
        for name, key in self.sweep.keys.items():
            if name in self._keys:
                factor = key.compute(*map(read, key.fields))
                factors[name] = replace(factor, codes=self._ranked(factor.codes))
                continue
            codes, axes = cut(self._factors[name].codes, [segment.overall for segment in part]), self._key_axes[name]
            if len(axes) == 1 and part[axes[0]].is_uniform:
                codes = self._ranked(codes.reshape(-1)[0])
            factors[name] = replace(self._factors[name], codes=codes)
        layout = Layout.of(factors, len(part))
        if not self._keys:
            if len(self._layouts) * (layout.size + 256) > self._budget.block_cells // 2:
                self._layouts = {}
            self._layouts[identity] = layout
        return layout

    def _cells(
        self, read: Callable[[Field], Values], shape: tuple[int, ...], keep: np.ndarray | None, repeats: int
    ) -> Iterator[tuple[Slot, Cells]]:
        sweep = self.sweep
        named = {name: as_operand(field, read(field)) for name, field in sweep.operands.items()}
        for name, field in sweep.operands.items():
            if name != AREA and field.name not in self.valid:
                self.seen.add(field.name)
                if not named[name].missing().all():
                    self.valid.add(field.name)

        @cache
        def operand(node: Node) -> Values:
            return evaluate(node, lambda leaf: named[leaf.name]).rearranged(self._ranked)  # type: ignore[union-attr]

        weights = None
        if any(slot.weighted for slot in sweep.slots):
            weights = reduce(np.multiply, (as_operand(field, read(field)).floats() for field in sweep.weights))
        for slot in sweep.slots:
            operands = tuple(map(operand, slot.operands))
            yield slot, Cells(shape, operands, weights if slot.weighted else None, keep, repeats, sweep.exact)


def _is_rowwise(slot: Slot) -> bool:
    return isinstance(slot.lifter, type) and issubclass(slot.lifter, RowwiseState)


def _reader(part: Part, block: Callable[[Field], Values]) -> Callable[[Field], Values]:
    within = [segment.within for segment in part]
    return cache(lambda field: block(field).rearranged(lambda array: cut(array, within)))


def _long_axes(array: np.ndarray) -> tuple[int, ...]:
    return tuple(axis for axis, length in enumerate(array.shape) if length > 1)
