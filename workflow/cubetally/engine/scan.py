"""One pass over a grid of blocks, on threads, for all the sweeps that share it."""

import threading
from collections.abc import Callable, Hashable, Sequence
from math import prod

import numpy as np

from cubetally.cf.field import Field
from cubetally.engine.blocks import Block, Buffers, FieldReader, WholeFields
from cubetally.engine.budget import BYTES_PER_CELL, MEGABYTE, Budget
from cubetally.engine.carrying import Carrier, Unlifted
from cubetally.engine.folding import Fold
from cubetally.engine.partial import Partial
from cubetally.engine.reducer import Reducer, Uniform
from cubetally.storage.threads import map_ahead

MOST_BLOCKS_PER_TASK = 32
MOST_UNIFORMS = 4096


class Collector:
    """Folds one sweep's results in the order of the blocks, and hands on what outgrows the budget."""

    def __init__(self, reducer: Reducer, budget: Budget, emit: Callable[[Partial], None]) -> None:
        self.reducer, self._limit, self._emit = reducer, budget.state_bytes, emit
        self._fold, self._carrier = Fold(budget.state_bytes), Carrier(budget.state_bytes // 2)
        self._uniforms: dict[Hashable, Uniform] = {}
        self._counts: dict[Hashable, int] = {}

    def add(self, result: Partial | Uniform | Unlifted) -> None:
        if isinstance(result, Unlifted):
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
    collectors: Sequence[Collector], whole: WholeFields, slab: tuple[int, int], threads: int, spare_bytes: int
) -> None:
    """`slab` is (k, n): the kth of n equal stretches of the blocks."""
    reducers = [collector.reducer for collector in collectors]
    grid = reducers[0].grid
    users: dict[Field, list[Reducer]] = {}
    for reducer in reducers:
        for field in reducer.fields:
            users.setdefault(field, []).append(reducer)
    places = np.flatnonzero(np.logical_or.reduce([reducer.active for reducer in reducers]))
    places = places[places * slab[1] // max(prod(grid.counts), 1) == slab[0]]
    if not len(places):
        return
    indexes = list(zip(*(along.tolist() for along in np.unravel_index(places, grid.counts)), strict=True))
    readers = {field: FieldReader(field, grid, whole, [user.flags for user in using]) for field, using in users.items()}
    last_used = [[field for field in reducer.fields if users[field][-1] is reducer] for reducer in reducers]
    local = threading.local()

    def reduce_blocks(task: Sequence[tuple[int, ...]]) -> list[tuple[Collector, Partial | Uniform | Unlifted]]:
        if not hasattr(local, "buffers"):
            local.buffers = Buffers()
        results = []
        for index in task:
            block = Block(index, readers, local.buffers)
            for collector, finished in zip(collectors, last_used, strict=True):
                if collector.reducer.active[index]:
                    results += [(collector, result) for result in collector.reducer.reduce(block)]
                for field in finished:
                    block.release(field)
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
