"""Reduces a cube for several tables at once. A table's result never depends on the others."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial as bound
from math import prod
from typing import Protocol

import numpy as np

from cubetally.cf.dataset import Variable
from cubetally.engine.block_grid import BlockGrid
from cubetally.engine.blocks import Block, Buffers, SmallVariables, VariableReader
from cubetally.engine.budget import BYTES_PER_CELL, MEGABYTE, MERGE_COPIES, Budget, spare_bytes
from cubetally.engine.carrying import Carrier, PendingBlock
from cubetally.engine.partial import Fold, Partial, merge
from cubetally.engine.reducer import Reducer, Uniform
from cubetally.query.binding import BoundQuery
from cubetally.system.threads import map_ahead

MOST_BLOCKS_PER_TASK = 32
MOST_UNIFORMS = 4096


class Collector:
    """Folds one sweep's results in the order of the blocks, and hands on what outgrows the budget."""

    def __init__(self, reducer: Reducer, budget: Budget, emit: Callable[[Partial], None]) -> None:
        self.reducer, self._limit, self._emit = reducer, budget.state_bytes, emit
        self._fold, self._carrier = Fold(budget.state_bytes), Carrier(budget.state_bytes // 2)
        self._uniforms: dict[Hashable, Uniform] = {}
        self._counts: dict[Hashable, int] = {}

    def add(self, result: Partial | Uniform | PendingBlock) -> None:
        if isinstance(result, PendingBlock):
            for partial in self._carrier.add(result):
                self.add(partial)
            return
        if isinstance(result, Uniform):
            self._uniforms.setdefault(result.identity, result)
            self._counts[result.identity] = self._counts.get(result.identity, 0) + 1
            if len(self._counts) > MOST_UNIFORMS:
                self._reduce_uniforms()
            return
        self._fold.add(result)
        if self._fold.nbytes > self._limit:
            self._drain()

    def finish(self) -> None:
        for partial in self._carrier.drain():
            self.add(partial)
        self._reduce_uniforms()
        self._drain()

    def _reduce_uniforms(self) -> None:
        for identity, uniform in self._uniforms.items():
            if partial := self.reducer.reduce_part(uniform.part, uniform.values.__getitem__, self._counts[identity]):
                self.add(partial)
        self._uniforms, self._counts = {}, {}

    def _drain(self) -> None:
        if partial := self._fold.drain():
            self._emit(partial.pruned())


def scan(
    collectors: Sequence[Collector], whole: SmallVariables, slab: tuple[int, int], threads: int, spare_bytes: int
) -> None:
    """`slab` is (k, n): the kth of n equal stretches of the blocks."""
    reducers = [collector.reducer for collector in collectors]
    grid = reducers[0].grid
    users: dict[Variable, list[Reducer]] = {}
    for reducer in reducers:
        for variable in reducer.variables:
            users.setdefault(variable, []).append(reducer)
    places = np.flatnonzero(np.logical_or.reduce([reducer.active for reducer in reducers]))
    places = places[places * slab[1] // max(prod(grid.counts), 1) == slab[0]]
    if not len(places):
        return
    indexes = list(zip(*(along.tolist() for along in np.unravel_index(places, grid.counts)), strict=True))
    readers = {
        variable: VariableReader(variable, grid, whole, [user.flags for user in using])
        for variable, using in users.items()
    }
    last_used = [[variable for variable in reducer.variables if users[variable][-1] is reducer] for reducer in reducers]
    local = threading.local()

    def reduce_blocks(task: Sequence[tuple[int, ...]]) -> list[tuple[Collector, Partial | Uniform | PendingBlock]]:
        if not hasattr(local, "buffers"):
            local.buffers = Buffers()
        results = []
        for index in task:
            block = Block(index, readers, local.buffers)
            for collector, finished in zip(collectors, last_used, strict=True):
                if collector.reducer.active[index]:
                    results += [(collector, result) for result in collector.reducer.reduce(block)]
                for variable in finished:
                    block.release(variable)
        return results

    result_bytes = int(sum(reducer.result_bytes() for reducer in reducers)) + 1
    affordable = spare_bytes // (BYTES_PER_CELL * prod(grid.block) + 3 * result_bytes)
    threads = max(min(threads, affordable, len(indexes)), 1)
    step = max(min(MOST_BLOCKS_PER_TASK, len(indexes) // (8 * threads), 4 * MEGABYTE // result_bytes), 1)
    tasks = (indexes[at : at + step] for at in range(0, len(indexes), step))
    for results in map_ahead(reduce_blocks, tasks, threads):
        for collector, result in results:
            collector.add(result)
    for collector in collectors:
        collector.finish()


SMALL_BYTES = MEGABYTE


class PartialRef(Protocol):
    """A partial, wherever it is kept."""

    @property
    def nbytes(self) -> int: ...

    def load(self) -> Partial: ...


@dataclass(frozen=True)
class PartialInMemory:
    partial: Partial

    @property
    def nbytes(self) -> int:
        return self.partial.nbytes

    def load(self) -> Partial:
        return self.partial


@dataclass
class Reduction:
    pieces: list[PartialRef] = field(default_factory=list)  # to merge in this order
    seen: set[str] = field(default_factory=set)  # variables with a selected cell
    valid: set[str] = field(default_factory=set)  # those with one that is not missing


def reduce_queries(
    tables: Sequence[Sequence[BoundQuery]],
    memory_mb: int,
    threads: int = 1,
    slab: tuple[int, int] = (0, 1),
    keep: Callable[[Partial], PartialRef] = PartialInMemory,
) -> list[Reduction]:
    """One reduction for each table's sweeps. `keep` takes each piece off our hands, a large one at once."""
    budget = Budget.of(memory_mb)
    whole = SmallVariables(budget.block_cells)
    reducers = [[Reducer(query, budget, whole) for query in queries] for queries in tables]
    results: dict[Reducer, list[Partial | PartialRef]] = {reducer: [] for table in reducers for reducer in table}

    def emit(reducer: Reducer, partial: Partial) -> None:
        results[reducer].append(partial if partial.nbytes < SMALL_BYTES else keep(partial))

    spare = spare_bytes(memory_mb)
    for sharing in _passes(list(results), budget, spare // 2):
        collectors = [Collector(reducer, budget, bound(emit, reducer)) for reducer in sharing]
        scan(collectors, whole, slab, threads, spare // 2)

    reductions = []
    for table in reducers:
        found = [result for reducer in table for result in results[reducer]]
        small = [result for result in found if isinstance(result, Partial)]
        large = [result for result in found if not isinstance(result, Partial)]
        seen, valid = set().union(*(r.seen for r in table)), set().union(*(r.valid for r in table))
        reductions.append(Reduction([*large, keep(merge(small))] if small else large, seen, valid))
    return reductions


def _passes(reducers: Sequence[Reducer], budget: Budget, room: int) -> Iterator[list[Reducer]]:
    """Sweeps on one grid share a pass, as far as their states fit in memory together."""
    by_grid: dict[BlockGrid, list[Reducer]] = {}
    for reducer in reducers:
        by_grid.setdefault(reducer.grid, []).append(reducer)
    for grid, alike in by_grid.items():
        if len(alike) == 1:
            yield alike
            continue
        # Sweeps of one variable follow each other, so that its block can be let go early.
        alike.sort(key=lambda reducer: sorted(variable.name for variable in reducer.query.operands.values()))
        sharing: list[Reducer] = []
        used = 0.0
        for reducer in alike:
            needed = min(MERGE_COPIES * reducer.state_bytes(grid.shape), 2 * budget.state_bytes)
            if sharing and used + needed > room:
                yield sharing
                sharing, used = [], 0.0
            sharing.append(reducer)
            used += needed
        yield sharing
