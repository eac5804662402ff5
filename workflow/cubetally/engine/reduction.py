"""Reduces a cube for several tables at once. A table's result never depends on the others."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial as bound
from typing import Protocol

from cubetally.engine.blocks import WholeFields
from cubetally.engine.budget import MEGABYTE, MERGE_COPIES, Budget, spare_bytes
from cubetally.engine.grid import Grid
from cubetally.engine.partial import Partial, merge
from cubetally.engine.reducer import Reducer
from cubetally.engine.scan import Collector, scan
from cubetally.engine.sweep import Sweep

SMALL_BYTES = MEGABYTE


class Piece(Protocol):
    """A partial, wherever it is kept."""

    @property
    def nbytes(self) -> int: ...

    def load(self) -> Partial: ...


@dataclass(frozen=True)
class HeldPiece:
    partial: Partial

    @property
    def nbytes(self) -> int:
        return self.partial.nbytes

    def load(self) -> Partial:
        return self.partial


@dataclass
class Reduction:
    pieces: list[Piece] = field(default_factory=list)  # to merge in this order
    seen: set[str] = field(default_factory=set)  # variables with a selected cell
    valid: set[str] = field(default_factory=set)  # those with one that is not missing


def reduce_sweeps(
    tables: Sequence[Sequence[Sweep]],
    memory_mb: int,
    threads: int = 1,
    slab: tuple[int, int] = (0, 1),
    keep: Callable[[Partial], Piece] = HeldPiece,
) -> list[Reduction]:
    """One reduction for each table's sweeps. `keep` takes each piece off our hands, a large one at once."""
    budget = Budget.of(memory_mb)
    whole = WholeFields(budget.block_cells)
    reducers = [[Reducer(sweep, budget, whole) for sweep in sweeps] for sweeps in tables]
    results: dict[Reducer, list[Partial | Piece]] = {reducer: [] for table in reducers for reducer in table}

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
    by_grid: dict[Grid, list[Reducer]] = {}
    for reducer in reducers:
        by_grid.setdefault(reducer.grid, []).append(reducer)
    for grid, alike in by_grid.items():
        if len(alike) == 1:
            yield alike
            continue
        # Sweeps of one variable follow each other, so that its block can be let go early.
        alike.sort(key=lambda reducer: sorted(field.name for field in reducer.sweep.operands.values()))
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
