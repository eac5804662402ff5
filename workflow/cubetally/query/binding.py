"""Binds a table's definition to the variables of one file."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import prod

import numpy as np

from cubetally.cf.dataset import Dataset, Variable, VariableMeta, in_memory
from cubetally.cf.lookup import known_names, lookup, own_axis, require_one_grid
from cubetally.cf.snapshots import timed_as
from cubetally.cf.units import conversion
from cubetally.config.naming import AXES, SHARE, regrids
from cubetally.config.specs import EACH_VARIABLE, TableSpec
from cubetally.dataset.computed import sizes_of
from cubetally.errors import UserError, unknown
from cubetally.expressions.tree import Aggregate, leaf_names, names
from cubetally.expressions.values import Values
from cubetally.query.accumulators import (
    AREA,
    AREA_ACCUMULATOR,
    SERIES,
    STEP,
    Accumulator,
    accumulator_of,
    coverage_of,
    spell_axis,
)
from cubetally.query.along.variables import NO_HALO, Halo, series_numbers, step_numbers, with_expressions
from cubetally.query.attachments.paths import CELL_AREAS
from cubetally.query.groupers.base import Grouper, ResolvedGrouper
from cubetally.query.groupers.registry import groupers_of
from cubetally.query.groupers.unique import ConstantGrouper, UniqueGrouper
from cubetally.query.predicates import Predicate, exclusion_predicate, select_predicates, where_predicates
from cubetally.query.tasks import FileTask


@dataclass(frozen=True, eq=False)
class BoundQuery:
    """The accumulators that cover the same cells of one file, with the variables that they read."""

    accumulators: tuple[Accumulator, ...]
    operands: dict[str, Variable]  # by their names in the accumulators
    weights: tuple[Variable, ...]
    conditions: tuple[Predicate, ...]
    keys: dict[str, ResolvedGrouper]
    exact: bool = False  # as in `Cells`

    def variables(self) -> list[Variable]:
        """Each variable that the query reads, once."""
        used = [*self.operands.values(), *self.weights]
        used += [variable for condition in self.conditions for variable in condition.variables]
        used += [variable for key in self.keys.values() for variable in key.variables]
        return list(dict.fromkeys(used))

    def sizes(self) -> dict[str, int]:
        """The lengths of all dimensions. Those of the largest variable come last, in their order in memory."""
        return sizes_of(self.variables()) or {"": 1}


def bind(
    ds: Dataset, table: TableSpec, task: FileTask, over_table: bool = False, halo: Halo = NO_HALO
) -> Iterator[BoundQuery]:
    """The queries that give the task's aggregates: one for each set of operands, and each way to group them."""
    if task.tracks or table.define:
        expressions = [*task.aggregates, *filter(None, [table.where])]
        ds = with_expressions(ds, expressions, table.definitions_for(task.variables), task.tracks, halo)
    groupers = groupers_of(table)
    by_names: dict[tuple[str, ...], list[Aggregate]] = {}
    for aggregate in task.aggregates:
        by_names.setdefault(tuple(sorted(names(aggregate))), []).append(aggregate)
    keys: dict[tuple[str | None, ...], dict[Grouper, ResolvedGrouper | None]] = {}  # for each grid
    for variable in task.variables if table.per_variable else (None,):
        for aggregates in by_names.values():
            used = sorted(leaf_names(*aggregates))
            actual = {name: variable if variable and name == EACH_VARIABLE else name for name in used}
            own = _on_grid_of(timed_as(ds, actual.values()), actual.values())
            grid = tuple(map(own.aliases.get, AXES))
            if grid not in keys:
                keys[grid] = {grouper: grouper.bind(own) for grouper in groupers.values()}
            for query in _queries(own, table, task, aggregates, actual, keys[grid]):
                query = _with_steps(query, own, task, aggregates)
                if variable:
                    query = replace(query, keys={**query.keys, EACH_VARIABLE: _constant(EACH_VARIABLE, variable)})
                query = _with_area(
                    replace(query, exact=over_table or _is_on_grid(query, own, table)),
                    own,
                    table,
                    next(iter(actual.values()), ""),
                )
                yield _with_resampling_key(query, own, table, table.interval.over) if table.interval else query


def _with_resampling_key(query: BoundQuery, ds: Dataset, table: TableSpec, over: str) -> BoundQuery:
    """The query with a last key for what an `interval` resamples. That key must neither add cells nor drop any."""
    unit = lookup(ds, over)
    if unit is not None and set(unit.dims) <= set(query.sizes()):
        if unit.role == "data" or (unit.dims and unit.read().missing().any()):
            raise UserError(f"tables.{table.name}.interval.over: in {ds.path}, '{over}' is no coordinate, or has gaps.")
        key = ResolvedGrouper(UniqueGrouper(over), (unit,))
    elif table.per_variable:
        key = _constant(over)
    else:
        raise UserError(
            f"tables.{table.name}.interval.over: in {ds.path}, the cells of {', '.join(query.operands)} have no "
            f"'{over}', so they cannot be resampled by it. Move that aggregate to another table."
        )
    return replace(query, keys={**query.keys, over: key})


def _on_grid_of(ds: Dataset, operands: Iterable[str]) -> Dataset:
    """Where a file has staggered grids or several time axes, `time`, `lat` and `lon` mean those of the operands."""
    dims = _dims(variable for name in operands if name not in AXES and (variable := ds.find(name)))
    found = {axis: own_axis(ds, axis, dims) for axis in AXES if dims}
    moved = {axis: variable.name for axis, variable in found.items() if variable and variable is not ds.find(axis)}
    if not moved:
        return ds
    unusable = {name: why for name, why in ds.unusable.items() if name not in moved}
    return replace(ds, aliases=ds.aliases | moved, unusable=unusable)


def _queries(
    ds: Dataset,
    table: TableSpec,
    task: FileTask,
    aggregates: list[Aggregate],
    actual: dict[str, str],
    keys: dict[Grouper, ResolvedGrouper | None],
) -> Iterator[BoundQuery]:
    operands = {name: _required(ds, table, source) for name, source in actual.items()}
    tested = {name: _required(ds, table, name) for name in (leaf_names(table.where) if table.where else ())}
    conditions = where_predicates(table.where, tested.get)
    lead = max(actual, key=lambda name: prod(operands[name].shape), default="")
    weights = tuple(_weight(ds, table, name, actual.get(lead, "")) for name in table.weights)
    weights = _area_once(table, weights)

    wanted = [*aggregates, *filter(None, (coverage_of(aggregate, table.min_coverage) for aggregate in aggregates))]
    accumulators = tuple(dict.fromkeys(accumulator_of(aggregate, bool(weights)) for aggregate in wanted))

    require_one_grid(ds, [*operands.values(), *tested.values(), *weights], f"tables.{table.name}")
    own_dims = _dims([*operands.values(), *tested.values(), *weights])
    for chosen in product(*(_alternatives(ds, table, grouper, key, own_dims) for grouper, key in keys.items())):
        dims = own_dims.union(*(key.dims for key in chosen))
        selections = select_predicates(table.select, partial(lookup, ds), dims, f"tables.{table.name}.select")
        predicates = (*conditions, *selections, *map(exclusion_predicate, task.exclusions))
        yield BoundQuery(accumulators, operands, weights, predicates, {key.grouper.name: key for key in chosen})


def _alternatives(
    ds: Dataset, table: TableSpec, grouper: Grouper, resolved: ResolvedGrouper | None, dims: set[str]
) -> list[ResolvedGrouper]:
    """The keys for cells along `dims`. Groups that add different dimensions go apart, or they would repeat cells."""

    def resolve(part: Grouper) -> ResolvedGrouper | None:
        return resolved if part is grouper else part.resolve(partial(lookup, ds))

    def added_dims(key: ResolvedGrouper | None) -> frozenset[str] | None:
        """None if the key is empty for these cells."""
        return None if key is None or (table.per_variable and key.dims - dims) else frozenset(key.dims - dims)

    parts = [grouper]
    if added_dims(resolved) != frozenset():
        parts = grouper.partition(lambda part: added_dims(resolve(part)))
    return [key if key and added_dims(key) is not None else _constant(grouper.name) for key in map(resolve, parts)]


def _constant(name: str, level: str | None = None) -> ResolvedGrouper:
    return ResolvedGrouper(ConstantGrouper(name, level), ())


def _dims(variables: Iterable[Variable]) -> set[str]:
    return {dim for variable in variables for dim in variable.dims}


def _required(ds: Dataset, table: TableSpec, name: str) -> Variable:
    variable = lookup(ds, name)
    if variable is None:
        raise UserError(f"tables.{table.name}: in {ds.path}, {unknown('variable', name, known_names(ds))}")
    return variable


def _weight(ds: Dataset, table: TableSpec, name: str, variable: str) -> Variable:
    if name == SHARE:
        return in_memory(SHARE, (), Values(np.ones(())), VariableMeta("float"))
    if name == "area" and name in ds.measures and regrids(table):
        from cubetally.cf.grids import areas_or_estimates

        return areas_or_estimates(ds, variable)
    return ds.measures[name](variable) if name in ds.measures else _required(ds, table, name)


def _area_once(table: TableSpec, weights: tuple[Variable, ...]) -> tuple[Variable, ...]:
    """Regridding brings `area` with it, unless the table names a variable of areas."""
    if len(weights) < 2 or not regrids(table):
        return weights
    others = tuple(weight for name, weight in zip(table.weights, weights, strict=True) if name != "area")
    has_areas = any(
        each.name in CELL_AREAS or (each.meta.units and conversion(each.meta.units, "m2")) for each in others
    )
    return others if has_areas else weights


def _with_steps(query: BoundQuery, ds: Dataset, task: FileTask, aggregates: list[Aggregate]) -> BoundQuery:
    """The query with the numbers of its cells' steps and series, if it counts spells."""
    for track in task.tracks:
        if track.along in map(spell_axis, aggregates):
            sizes = query.sizes()
            steps, series = step_numbers(ds, track, sizes), series_numbers(ds, track, sizes, task.exclusions)
            query = replace(query, operands={**query.operands, STEP + track.along: steps, SERIES + track.along: series})
    return query


def _is_on_grid(query: BoundQuery, ds: Dataset, table: TableSpec) -> bool:
    """Whether each row is one cell of a grid: of latitude and longitude, or else of all dimensions but one."""
    variables = [each for name, key in query.keys.items() if name not in table.groupings for each in key.variables]
    if {"lat", "lon"} <= {each.meta.axis for each in variables}:
        return True
    # A key such as `time.year` or a surface type pools many places along its dimensions.
    keyed = _dims(each for each in variables if each.dims == (each.name,))
    if not keyed:
        return False
    horizontal = _dims(filter(None, map(ds.find, ("lat", "lon"))))
    return horizontal <= keyed if horizontal else len(keyed) > 1 and len(query.sizes().keys() - keyed) <= 1


def _with_area(query: BoundQuery, ds: Dataset, table: TableSpec, variable: str) -> BoundQuery:
    """A table keyed on the grid, or on its rows of latitude, keeps their areas for tables over it."""
    keyed = [var for name, key in query.keys.items() if name not in table.groupings for var in key.variables]
    lat, lon = ds.find("lat"), ds.find("lon")
    if lat is None or "area" not in ds.measures or not keyed:
        return query
    indexed = _dims(var for var in keyed if var.dims == (var.name,))
    axes = {var.meta.axis for var in keyed}
    has_lat, has_lon = (axis is None or axis.meta.axis in axes or set(axis.dims) <= indexed for axis in (lat, lon))
    # A row must be one cell, or all the selected cells of a latitude.
    divided = set(lat.dims).union(*(key.dims for key in query.keys.values()))
    is_zonal = lon is not None and len(lat.dims) == 1 and divided.isdisjoint(lon.dims)
    if not (has_lat and lat.dims and (has_lon or is_zonal)):
        return query
    with suppress(UserError):  # nobody asked for areas yet, so having none is no error
        area = ds.measures["area"](variable)
        area = area if has_lon else _of_bands(area, lat, query.conditions)
        if set(area.dims) <= set(query.sizes()):
            accumulators = (*query.accumulators, AREA_ACCUMULATOR)
            return replace(
                query, accumulators=accumulators, operands={**query.operands, AREA: _zero_where_missing(area)}
            )
    return query


def _of_bands(area: Variable, lat: Variable, conditions: Iterable[Predicate]) -> Variable:
    """The cells that conditions on the grid keep, summed for each latitude."""
    areas = area.read().floats()
    for condition in conditions:
        if set(condition.dims) <= set(area.dims):
            areas = areas * condition.evaluate_whole(area.dims)
    across = tuple(axis for axis, dim in enumerate(area.dims) if dim not in lat.dims)
    dims = tuple(dim for dim in area.dims if dim in lat.dims)
    return in_memory(AREA, dims, Values(np.asarray(np.nansum(areas, across))), area.meta)


def _zero_where_missing(area: Variable) -> Variable:
    """Ocean models give land no area. That leaves a missing one to mean that a row's file has none at all."""
    return replace(area, reader=lambda box: Values(np.nan_to_num(area.read(box).floats())), stored=None)
