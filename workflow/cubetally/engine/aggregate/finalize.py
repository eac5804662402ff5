"""Turns a table's partials into the finished table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from cubetally.cf.categorical import Categorical
from cubetally.cf.dataset import VariableMeta
from cubetally.config.naming import value_columns
from cubetally.config.specs import EACH_VARIABLE, TableSpec
from cubetally.engine.aggregate import intervals
from cubetally.engine.aggregate.columns import columns_of_key, finished_column
from cubetally.engine.aggregate.coverage import Coverage
from cubetally.engine.aggregate.windows import pooled
from cubetally.engine.budget import Budget, require_fit, table_bytes
from cubetally.engine.combine import combined_tiles, unite
from cubetally.engine.partial import Partial, PartialRef
from cubetally.expressions.evaluator import evaluate
from cubetally.expressions.tree import Aggregate, aggregates
from cubetally.expressions.values import Values
from cubetally.query.accumulators import AREA_ACCUMULATOR, CELL_AREA, accumulator_of
from cubetally.query.groupers.registry import groupers_of
from cubetally.query.rows import number_rows
from cubetally.query.tasks import PlanSummary, TablePlan
from cubetally.statistics.registry import finalize
from cubetally.system.memory import fits
from cubetally.tables.table import Key, Table


def row_state_bytes(spec: TableSpec, cells_per_row: float) -> float:
    """An estimate of the memory that the states and keys of one row take."""
    accumulators = {accumulator_of(found, bool(spec.weights)) for found in spec.aggregates}
    return sum(sorted(accumulator.kind.row_bytes(cells_per_row) for accumulator in accumulators)) + 4 * len(spec.by)


def partial_bytes(spec: TableSpec, plan: TablePlan, count: int) -> float:
    """An estimate of the size of all of a table's partials, if there are `count`."""
    copies = min(count, plan.cells_per_row)
    return plan.rows * copies * row_state_bytes(spec, plan.cells_per_row / max(copies, 1))


def finalize_table(
    spec: TableSpec,
    pieces: Sequence[PartialRef],
    summary: PlanSummary,
    memory_mb: int,
    source: Table | None = None,
    *,
    is_whole: bool = False,
) -> Table:
    """Combines the partials, computes the columns and sorts the rows. `source` is the table that it is over.

    If the rows are the whole table and not a region, too many are refused, for headers do not always tell.
    """
    origins = (*spec.by, EACH_VARIABLE) if spec.per_variable else spec.by
    key_sets, columns, areas = [], [], []
    budget, units = Budget.of(memory_mb), summary.units
    coverage = Coverage(spec, summary.steps, source, budget)
    if spec.interval:
        tiles = intervals.unit_tiles(pieces, spec, source, budget, summary.window_keys)
    else:
        copies = prod(len(grouper.selections) or 1 for grouper in groupers_of(spec).values())  # subsets may overlap
        tiles = combined_tiles(pieces, budget, row_state_bytes(spec, summary.cells_per_row * copies))
        if is_whole:
            tiles = _as_many_as_fit(tiles, spec, memory_mb)
        if spec.window:
            tiles = pooled(tiles, spec, source, budget, summary.window_keys)
    for combined in tiles:
        tile = intervals.without_units(combined) if spec.interval else combined
        key_sets.append(tuple(replace(key, levels=key.levels.copy(), codes=key.codes.copy()) for key in tile.keys))
        columns.append(_finalized_columns(spec, tile, coverage))
        if spec.interval:
            columns[-1] |= intervals.bounds(combined, spec.interval, columns[-1], partial(_finalized_columns, spec))
        has_area = AREA_ACCUMULATOR.name in tile.states
        areas.append(_finalized(CELL_AREA, spec, tile).floats().copy() if has_area else np.full(tile.size, np.nan))
    if not columns:
        nothing = _without_cells(origins)
        blank = np.full(nothing.size, np.nan)
        key_sets, areas = [nothing.keys], [blank]
        columns = [dict.fromkeys(value_columns(spec), Values(blank)) | _finalized_columns(spec, nothing, coverage)]
    table_keys, order = _sorted_keys(spec, key_sets, source, units) if origins else ((), np.zeros(1, np.intp))
    area = np.concatenate(areas)[order]
    off_grid = np.any([key.codes == len(key.levels) for key in table_keys], axis=0)
    has_areas = not np.isnan(area).all() and not (np.isnan(area) & ~off_grid).any()
    variables = table_keys[-1].levels.tolist() if spec.per_variable else []

    def values_of(name: str) -> Values:
        return _concatenated([tile.pop(name) for tile in columns]).rearranged(lambda array: array[order])

    finished = []
    for column in spec.columns:
        finished.append(made := finished_column(spec, column, values_of(column.name), variables, units))
        if spec.interval:
            finished += intervals.bound_columns(made, spec.interval, values_of)
    return Table(spec.name, table_keys, tuple(finished), area if has_areas else None)


def _without_cells(key_names: Sequence[str]) -> Partial:
    """The partial of a table that has no cell: no rows, or without keys its one row."""
    levels, codes = np.array([], "U1"), np.array([], np.int32)
    keys = tuple(Categorical(name, levels, codes, VariableMeta("text")) for name in key_names)
    return Partial(keys, 0 if keys else 1, {})


def _as_many_as_fit(tiles: Iterator[Partial], spec: TableSpec, memory_mb: int) -> Iterator[Partial]:
    """The tiles. Once their rows do not fit, the rest are only counted, so that the refusal can say what would do."""
    rows = 0
    for tile in tiles:
        rows += tile.size
        if not fits(table_bytes(spec, rows), memory_mb):
            require_fit(spec, rows + sum(other.size for other in tiles), memory_mb)
        yield tile


def _finalized(aggregate: Aggregate, spec: TableSpec, tile: Partial) -> Values:
    accumulator = accumulator_of(aggregate, bool(spec.weights))
    state = tile.states[accumulator.name] if accumulator.name in tile.states else accumulator.kind.empty(tile.size)
    return finalize(aggregate, state)


def _finalized_columns(spec: TableSpec, tile: Partial, coverage: Coverage | None = None) -> dict[str, Values]:
    trees = {column.name: column.tree for column in spec.columns}
    values = {one: _finalized(one, spec, tile) for one in aggregates(*trees.values())}
    found: Mapping[Any, Values] = coverage.applied(values, tile) if coverage else values
    return {
        name: evaluate(tree, found.__getitem__).rearranged(lambda array: np.array(np.broadcast_to(array, tile.size)))
        for name, tree in trees.items()
    }


def _concatenated(parts: Sequence[Values]) -> Values:
    if any(part.data.dtype.kind == "f" for part in parts):
        return Values(np.concatenate([part.floats() for part in parts]))
    is_narrow = all(np.can_cast(part.data.dtype, np.int64) for part in parts)
    data = np.concatenate([part.data.astype(np.int64 if is_narrow else object, copy=False) for part in parts])
    mask = np.concatenate([part.missing() for part in parts])
    return Values(data, mask if mask.any() else None)


def _sorted_keys(
    spec: TableSpec, key_sets: list[tuple[Categorical, ...]], source: Table | None, units: Mapping[str, str | None]
) -> tuple[tuple[Key, ...], np.ndarray]:
    """The key columns, and the order into which they put the tiles' rows."""
    united, _, places = unite(key_sets)
    keys = [column for key in united for column in columns_of_key(spec, key.pruned(), source, units)]
    rows, size, codes = number_rows([key.codes for key in keys], [len(key.levels) + 1 for key in keys])
    order = np.empty(size, np.intp)
    order[rows[np.concatenate(places)]] = np.arange(size)
    keys = [replace(key, codes=column) for key, column in zip(keys, codes, strict=True)]
    return tuple(keys), order
