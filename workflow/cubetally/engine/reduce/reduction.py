"""Reduces one file for several tables at once. A table's result never depends on the others, nor on the threads."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial as bound
from functools import reduce
from math import prod

import numpy as np

from cubetally.cf.dataset import Variable
from cubetally.cf.doubts import Doubt
from cubetally.engine.budget import COMBINE_COPIES, Budget
from cubetally.engine.combine import combine
from cubetally.engine.partial import Partial, PartialInMemory, PartialRef
from cubetally.engine.reduce.block_grid import BlockGrid
from cubetally.engine.reduce.collector import Collector
from cubetally.engine.reduce.reading import Block, Buffers, SmallVariables, VariableReader
from cubetally.engine.reduce.reducer import PartResult, Reducer
from cubetally.io.bytestores.local import disk_reads
from cubetally.io.bytestores.prefetching import Prefetch, map_prefetched
from cubetally.query.binding import BoundQuery
from cubetally.system.memory import MEGABYTE, spare_bytes
from cubetally.system.threads import map_ahead

BLOCKS_AT_ONCE = 2**16  # that are tested for a selected cell
MOST_BLOCKS_PER_BATCH = 32  # that a thread takes at a time
MOST_BYTES_AHEAD = 64 * MEGABYTE  # of remote blocks that no thread has yet
SMALL_BYTES = MEGABYTE  # a table's partials below this size are combined into one piece

Index = tuple[int, ...]  # of a block in its grid


@dataclass
class Reduction:
    """What one file gives for one table. Its partial comes in several pieces if one would be too large for memory."""

    pieces: list[PartialRef] = field(default_factory=list)  # to combine in this order
    seen: set[str] = field(default_factory=set)  # variables with a selected cell
    valid: set[str] = field(default_factory=set)  # those with one that is not missing
    doubts: set[Doubt] = field(default_factory=set)  # that the values gave rise to


def reduce_queries(
    tables: Sequence[Sequence[BoundQuery]],
    memory_mb: int,
    threads: int = 1,
    slab: tuple[int, int] = (0, 1),
    keep: Callable[[Partial], PartialRef] = PartialInMemory,
) -> list[Reduction]:
    """One reduction for each table, which is given as its queries.

    With `slab` as (k, n), only the kth of n equal stretches of the blocks is reduced. `keep` stores each piece, and
    gets a large one as soon as it is complete.
    """
    budget = Budget.of(memory_mb)
    small = SmallVariables(budget.block_cells)
    reducers = [[Reducer(query, budget, small) for query in queries] for queries in tables]
    results: dict[Reducer, list[Partial | PartialRef]] = {reducer: [] for table in reducers for reducer in table}

    def emit(reducer: Reducer, partial: Partial) -> None:
        results[reducer].append(partial if partial.nbytes < SMALL_BYTES else keep(partial))

    room = spare_bytes(memory_mb) // 2  # for the states, and as much again for the blocks
    for sharing in _passes(list(results), budget, room):
        _scan([Collector(reducer, budget, bound(emit, reducer)) for reducer in sharing], small, slab, threads, room)

    reductions = []
    for table in reducers:
        found = [result for reducer in table for result in results[reducer]]
        held = [result for result in found if isinstance(result, Partial)]
        pieces = [result for result in found if not isinstance(result, Partial)]
        if held:
            pieces.append(keep(combine(held)))
        seen, valid = set().union(*(each.seen for each in table)), set().union(*(each.valid for each in table))
        doubts = {doubt for each in table for variable in each.query.variables() for doubt in variable.doubts()}
        reductions.append(Reduction(pieces, seen, valid, doubts))
    return reductions


def _passes(reducers: Sequence[Reducer], budget: Budget, room: int) -> Iterator[list[Reducer]]:
    """The reducers of each pass over the file. Those on one grid share a pass, as far as their states fit in `room`."""
    by_grid: dict[BlockGrid, list[Reducer]] = {}
    for reducer in reducers:
        by_grid.setdefault(reducer.grid, []).append(reducer)
    for grid, alike in by_grid.items():
        if len(alike) == 1:
            yield alike
            continue
        # Queries of one variable follow each other, so that its block can be let go early.
        alike.sort(key=lambda reducer: sorted(variable.name for variable in reducer.query.operands.values()))
        sharing: list[Reducer] = []
        used = 0.0
        for reducer in alike:
            most = max(2 * budget.state_bytes, reducer.state_bytes(reducer.layout.part_shape))
            needed = min(COMBINE_COPIES * reducer.state_bytes(grid.shape), most)
            if sharing and used + needed > room:
                yield sharing
                sharing, used = [], 0.0
            sharing.append(reducer)
            used += needed
        yield sharing


def _scan(
    collectors: Sequence[Collector], small: SmallVariables, slab: tuple[int, int], threads: int, room: int
) -> None:
    """One pass: reads each block that any query needs, and hands every query's results to its collector."""
    reducers = [collector.reducer for collector in collectors]
    grid, indexes = reducers[0].grid, _active_blocks(reducers, slab)
    if not indexes:
        return
    users: dict[Variable, list[Reducer]] = {}
    for reducer in reducers:
        for variable in reducer.variables:
            users.setdefault(variable, []).append(reducer)
    readers = {
        variable: VariableReader(variable, grid, small, [user.layout.selected for user in using])
        for variable, using in users.items()
    }
    last_used = [[variable for variable in reducer.variables if users[variable][-1] is reducer] for reducer in reducers]
    local = threading.local()

    def results_of(batch: Sequence[Index]) -> Iterator[tuple[Collector, PartResult]]:
        if not hasattr(local, "buffers"):
            local.buffers = Buffers()
        for index in batch:
            block = Block(index, readers, local.buffers)
            for collector, done_with in zip(collectors, last_used, strict=True):
                if collector.reducer.layout.is_active(index):
                    yield from ((collector, result) for result in collector.reducer.reduce(block))
                for variable in done_with:
                    block.release(variable)

    def reduce_batch(batch: Sequence[Index]) -> list[tuple[Collector, PartResult]]:
        # While the disk is in use, ask it for the whole batch, so that it works while the first blocks are reduced.
        before, local.disk_reads = getattr(local, "disk_reads", None), disk_reads()
        if before != local.disk_reads and len(batch) > 1:
            for variable, using in users.items():
                readers[variable].read_ahead(at for at in batch if any(user.layout.is_active(at) for user in using))
        return list(results_of(batch))

    def prefetch(batch: Sequence[Index]) -> Prefetch:
        return Prefetch.of_all(reader.prefetch(index) for index in batch for reader in remote)

    remote = [reader for reader in readers.values() if reader.is_remote]
    threads, step = _threads_and_batch(reducers, len(indexes), threads, room) if remote or len(indexes) > 1 else (0, 1)
    outcomes: Iterable[Iterable[tuple[Collector, PartResult]]]
    if not threads:  # each result is collected before the next is made
        outcomes = [results_of(indexes)]
    elif remote:
        ahead = min(room // 4, MOST_BYTES_AHEAD)
        outcomes = map_prefetched(reduce_batch, ([index] for index in indexes), prefetch, threads, ahead)
    else:
        outcomes = map_ahead(reduce_batch, (indexes[at : at + step] for at in range(0, len(indexes), step)), threads)
    for results in outcomes:
        for collector, result in results:
            collector.add(result)
    for collector in collectors:
        collector.close()


def _active_blocks(reducers: Sequence[Reducer], slab: tuple[int, int]) -> list[Index]:
    """The blocks of the slab in which some query may select a cell, in C order."""
    counts = reducers[0].grid.counts
    first, stop = (-(-at * prod(counts) // slab[1]) for at in (slab[0], slab[0] + 1))
    if prod(counts) == 1 == stop - first:
        only = (0,) * len(counts)
        return [only] if any(reducer.layout.is_active(only) for reducer in reducers) else []
    indexes: list[Index] = []
    for start in range(first, stop, BLOCKS_AT_ONCE):
        places = np.unravel_index(np.arange(start, min(start + BLOCKS_AT_ONCE, stop)), counts)
        wanted = np.zeros(len(places[0]), bool)
        for reducer in reducers:
            wanted |= reduce(np.logical_and, map(np.take, reducer.layout.active, places))
        indexes += zip(*(along[wanted].tolist() for along in places), strict=True)
    return indexes


def _threads_and_batch(reducers: Sequence[Reducer], blocks: int, most_threads: int, room: int) -> tuple[int, int]:
    """How many threads fit in `room` with their blocks' results, if any, and how many blocks each takes at a time."""
    result_bytes = int(sum(reducer.result_bytes() for reducer in reducers)) + 1
    affordable = room // (int(max(reducer.working_bytes() for reducer in reducers)) + 3 * result_bytes)
    threads = min(max(most_threads, 1), affordable, blocks)
    return threads, max(min(MOST_BLOCKS_PER_BATCH, blocks // (8 * threads or 1), 4 * MEGABYTE // result_bytes), 1)
