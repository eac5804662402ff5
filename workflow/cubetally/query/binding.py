"""Binds a table to a cube. A sweep holds the slots that cover the same cells."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import numpy as np

from cubetally.cf.dataset import Dataset, Variable, in_memory
from cubetally.cf.lookup import known_names, lookup, own_axis, require_one_grid
from cubetally.config.naming import AXES
from cubetally.config.specs import EACH_VARIABLE, Selection, Subsets, TableSpec
from cubetally.dataset.indexing import spread
from cubetally.errors import UserError, unknown
from cubetally.expressions.tree import Aggregate, names
from cubetally.expressions.values import Values
from cubetally.query.accumulators import AREA, CELL_AREA, Accumulator, accumulator_of
from cubetally.query.tasks import FileTask
from cubetally.query.terms import Factor, Term, exclusion_term, fixed_key, key_term, selection_term, where_terms


@dataclass(frozen=True, eq=False)
class BoundQuery:
    accumulators: tuple[Accumulator, ...]
    operands: dict[str, Variable]  # by their names in the slots
    weights: tuple[Variable, ...]
    conditions: tuple[Term[np.ndarray], ...]
    keys: dict[str, Term[Factor]]
    exact: bool = False

    def variables(self) -> list[Variable]:
        terms: list[Term] = [*self.conditions, *self.keys.values()]
        used = [*self.operands.values(), *self.weights, *(variable for term in terms for variable in term.variables)]
        return list(dict.fromkeys(used))

    def sizes(self) -> dict[str, int]:
        """The dimensions swept. Those of the largest field come last and in its order, as they lie in memory."""
        sizes: dict[str, int] = {}
        for variable in sorted(self.variables(), key=lambda variable: -prod(variable.shape)):
            own = dict(zip(variable.dims, variable.shape, strict=True))
            for dim, size in own.items():
                if sizes.get(dim, size) != size:
                    raise UserError(f"'{variable.name}' has {size} cells along '{dim}', and others have {sizes[dim]}.")
            sizes = {dim: size for dim, size in own.items() if dim not in sizes} | sizes
        return sizes or {"": 1}


def bind(ds: Dataset, table: TableSpec, work: FileTask, over_table: bool = False) -> Iterator[BoundQuery]:
    by_names: dict[tuple[str, ...], list[Aggregate]] = {}
    for aggregate in work.aggregates:
        by_names.setdefault(tuple(sorted(names(aggregate))), []).append(aggregate)
    keys: dict[tuple[str | None, ...], dict[str, Term[Factor] | None]] = {}  # for each grid
    for variable in work.variables if table.per_variable else (None,):
        for used, aggregates in by_names.items():
            actual = {name: variable if variable and name == EACH_VARIABLE else name for name in used}
            own = _on_grid_of(ds, actual.values())
            grid = tuple(map(own.aliases.get, AXES))
            if grid not in keys:
                keys[grid] = {name: key_term(own, table, name) for name in table.by}
            for query in _queries(own, table, work, aggregates, actual, keys[grid]):
                if variable:
                    query = replace(query, keys={**query.keys, EACH_VARIABLE: fixed_key(variable)})
                yield _with_area(replace(query, exact=over_table), own, table, next(iter(actual.values()), ""))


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
    work: FileTask,
    aggregates: list[Aggregate],
    actual: dict[str, str],
    keys: dict[str, Term[Factor] | None],
) -> Iterator[BoundQuery]:
    operands = {name: _required(ds, table, source) for name, source in actual.items()}
    tested = {name: _required(ds, table, name) for name in (names(table.where) if table.where else ())}
    conditions = where_terms(table.where, tested) if table.where else []
    lead = max(actual, key=lambda name: prod(operands[name].shape), default="")
    weights = tuple(_weight(ds, table, name, actual.get(lead, "")) for name in table.weights)

    accumulators = tuple(dict.fromkeys(accumulator_of(aggregate, bool(weights)) for aggregate in aggregates))

    require_one_grid(ds, [*operands.values(), *tested.values(), *weights], f"tables.{table.name}")
    own_dims = _dims([*operands.values(), *tested.values(), *weights])
    for terms in product(*(_keyings(ds, table, name, term, own_dims) for name, term in keys.items())):
        dims = own_dims.union(*(term.dims for term in terms))
        selections = [
            selection_term(variable, condition, f"tables.{table.name}.select.{name}")
            for name, condition in table.select.items()
            if (variable := lookup(ds, name)) is not None and (not variable.dims or dims.intersection(variable.dims))
        ]
        narrowing = (*conditions, *selections, *map(exclusion_term, work.exclusions))
        yield BoundQuery(accumulators, operands, weights, narrowing, dict(zip(keys, terms, strict=True)))


def _keyings(ds: Dataset, table: TableSpec, name: str, term: Term[Factor] | None, dims: set[str]) -> list[Term[Factor]]:
    """The key for cells along `dims`. Subsets that add different dimensions go apart, or they would repeat cells."""

    def added(term: Term[Factor] | None) -> frozenset[str] | None:
        """None if the key is empty."""
        return None if term is None or (table.per_variable and term.dims - dims) else frozenset(term.dims - dims)

    def term_of(subsets: dict[str, Selection]) -> Term[Factor] | None:
        return key_term(ds, replace(table, groupings={name: Subsets(subsets)}), name)

    terms, grouping = [term], table.groupings.get(name)
    if isinstance(grouping, Subsets) and added(term) != frozenset():
        alike: dict[frozenset[str] | None, dict[str, Selection]] = {}
        for subset, selection in grouping.subsets.items():
            alike.setdefault(added(term_of({subset: selection})), {})[subset] = selection
        terms = [term_of(subsets) for subsets in alike.values()]
    return [term if term and added(term) is not None else fixed_key(None) for term in terms]


def _dims(variables: Iterable[Variable]) -> set[str]:
    return {dim for variable in variables for dim in variable.dims}


def _required(ds: Dataset, table: TableSpec, name: str) -> Variable:
    variable = lookup(ds, name)
    if variable is None:
        raise UserError(f"tables.{table.name}: in {ds.path}, {unknown('variable', name, known_names(ds))}")
    return variable


def _weight(ds: Dataset, table: TableSpec, name: str, variable: str) -> Variable:
    return ds.measures[name](variable) if name in ds.measures else _required(ds, table, name)


def _with_area(query: BoundQuery, ds: Dataset, table: TableSpec, variable: str) -> BoundQuery:
    """A table keyed on the grid, or on its rows of latitude, keeps their areas for tables over it."""
    keyed = [var for name, term in query.keys.items() if name not in table.groupings for var in term.variables]
    lat, lon = ds.find("lat"), ds.find("lon")
    if lat is None or "area" not in ds.measures or not keyed:
        return query
    indexed = _dims(var for var in keyed if var.dims == (var.name,))
    axes = {var.meta.axis for var in keyed}
    has_lat, has_lon = (axis is None or axis.meta.axis in axes or set(axis.dims) <= indexed for axis in (lat, lon))
    # A row must be one cell, or all the selected cells of a latitude.
    divided = set(lat.dims).union(*(term.dims for term in query.keys.values()))
    is_zonal = lon is not None and len(lat.dims) == 1 and divided.isdisjoint(lon.dims)
    if not (has_lat and lat.dims and (has_lon or is_zonal)):
        return query
    with suppress(UserError):  # nobody asked for areas yet, so having none is no error
        area = ds.measures["area"](variable)
        area = area if has_lon else _of_bands(area, lat, query.conditions)
        if set(area.dims) <= set(query.sizes()):
            accumulators = (*query.accumulators, accumulator_of(CELL_AREA, False))
            return replace(
                query, accumulators=accumulators, operands={**query.operands, AREA: _zero_where_missing(area)}
            )
    return query


def _of_bands(area: Variable, lat: Variable, conditions: Iterable[Term[np.ndarray]]) -> Variable:
    """The cells that conditions on the grid keep, summed for each latitude."""
    areas = area.read().floats()
    for condition in conditions:
        if condition.dims <= set(area.dims):
            areas = areas * condition.compute(
                *(spread(variable.read(), variable.dims, area.dims) for variable in condition.variables)
            )
    across = tuple(axis for axis, dim in enumerate(area.dims) if dim not in lat.dims)
    dims = tuple(dim for dim in area.dims if dim in lat.dims)
    return in_memory(AREA, dims, Values(np.asarray(np.nansum(areas, across))), area.meta)


def _zero_where_missing(area: Variable) -> Variable:
    """Ocean models give land no area. That leaves a missing one to mean that a row's file has none at all."""
    return replace(area, reader=lambda box: Values(np.nan_to_num(area.read(box).floats())), stored=None)
