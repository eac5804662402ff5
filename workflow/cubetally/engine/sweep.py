"""Binds a table to a cube. A sweep holds the slots that cover the same cells."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import numpy as np

from cubetally.cf.cube import Cube
from cubetally.cf.field import Field, held
from cubetally.cf.lookup import known_names, lookup, own_axis, require_one_grid
from cubetally.config.naming import AXES
from cubetally.config.specs import EACH_VARIABLE, Selection, Subsets, TableSpec
from cubetally.engine.grid import Grid
from cubetally.engine.slots import AREA, CELL_AREA, Slot, slot_of
from cubetally.engine.terms import Factor, Term, exclusion_term, fixed_key, key_term, selection_term, where_terms
from cubetally.errors import UserError, unknown
from cubetally.expressions.tree import Aggregate, names
from cubetally.expressions.values import Values
from cubetally.survey.work import Work


@dataclass(frozen=True, eq=False)
class Sweep:
    slots: tuple[Slot, ...]
    operands: dict[str, Field]  # by their names in the slots
    weights: tuple[Field, ...]
    conditions: tuple[Term[np.ndarray], ...]
    keys: dict[str, Term[Factor]]
    exact: bool = False

    def fields(self) -> list[Field]:
        terms: list[Term] = [*self.conditions, *self.keys.values()]
        used = [*self.operands.values(), *self.weights, *(field for term in terms for field in term.fields)]
        return list(dict.fromkeys(used))

    def sizes(self) -> dict[str, int]:
        """The dimensions swept. Those of the largest field come last and in its order, as they lie in memory."""
        sizes: dict[str, int] = {}
        for field in sorted(self.fields(), key=lambda field: -prod(field.shape)):
            own = dict(zip(field.dims, field.shape, strict=True))
            for dim, size in own.items():
                if sizes.get(dim, size) != size:
                    raise UserError(f"'{field.name}' has {size} cells along '{dim}', and others have {sizes[dim]}.")
            sizes = {dim: size for dim, size in own.items() if dim not in sizes} | sizes
        return sizes or {"": 1}


def bind(cube: Cube, table: TableSpec, work: Work, over_table: bool = False) -> Iterator[Sweep]:
    by_names: dict[tuple[str, ...], list[Aggregate]] = {}
    for aggregate in work.aggregates:
        by_names.setdefault(tuple(sorted(names(aggregate))), []).append(aggregate)
    keys: dict[tuple[str | None, ...], dict[str, Term[Factor] | None]] = {}  # for each grid
    for variable in work.variables if table.per_variable else (None,):
        for used, aggregates in by_names.items():
            actual = {name: variable if variable and name == EACH_VARIABLE else name for name in used}
            own = _on_grid_of(cube, actual.values())
            grid = tuple(map(own.aliases.get, AXES))
            if grid not in keys:
                keys[grid] = {name: key_term(own, table, name) for name in table.by}
            for sweep in _sweeps(own, table, work, aggregates, actual, keys[grid]):
                if variable:
                    sweep = replace(sweep, keys={**sweep.keys, EACH_VARIABLE: fixed_key(variable)})
                yield _with_area(replace(sweep, exact=over_table), own, table, next(iter(actual.values()), ""))


def _on_grid_of(cube: Cube, operands: Iterable[str]) -> Cube:
    """Where a file has staggered grids or several time axes, `time`, `lat` and `lon` mean those of the operands."""
    dims = _dims(field for name in operands if name not in AXES and (field := cube.find(name)))
    found = {axis: own_axis(cube, axis, dims) for axis in AXES if dims}
    moved = {axis: field.name for axis, field in found.items() if field and field is not cube.find(axis)}
    if not moved:
        return cube
    unusable = {name: why for name, why in cube.unusable.items() if name not in moved}
    return replace(cube, aliases=cube.aliases | moved, unusable=unusable)


def _sweeps(
    cube: Cube,
    table: TableSpec,
    work: Work,
    aggregates: list[Aggregate],
    actual: dict[str, str],
    keys: dict[str, Term[Factor] | None],
) -> Iterator[Sweep]:
    operands = {name: _required(cube, table, source) for name, source in actual.items()}
    tested = {name: _required(cube, table, name) for name in (names(table.where) if table.where else ())}
    conditions = where_terms(table.where, tested) if table.where else []
    lead = max(actual, key=lambda name: prod(operands[name].shape), default="")
    weights = tuple(_weight(cube, table, name, actual.get(lead, "")) for name in table.weights)

    slots = tuple(dict.fromkeys(slot_of(aggregate, bool(weights)) for aggregate in aggregates))

    require_one_grid(cube, [*operands.values(), *tested.values(), *weights], f"tables.{table.name}")
    own_dims = _dims([*operands.values(), *tested.values(), *weights])
    for terms in product(*(_keyings(cube, table, name, term, own_dims) for name, term in keys.items())):
        dims = own_dims.union(*(term.dims for term in terms))
        selections = [
            selection_term(field, condition, f"tables.{table.name}.select.{name}")
            for name, condition in table.select.items()
            if (field := lookup(cube, name)) is not None and (not field.dims or dims.intersection(field.dims))
        ]
        narrowing = (*conditions, *selections, *map(exclusion_term, work.exclusions))
        yield Sweep(slots, operands, weights, narrowing, dict(zip(keys, terms, strict=True)))


def _keyings(cube: Cube, table: TableSpec, name: str, term: Term[Factor] | None, dims: set[str]) -> list[Term[Factor]]:
    """The key for cells along `dims`. Subsets that add different dimensions go apart, or they would repeat cells."""

    def added(term: Term[Factor] | None) -> frozenset[str] | None:
        """None if the key is empty."""
        return None if term is None or (table.per_variable and term.dims - dims) else frozenset(term.dims - dims)

    def term_of(subsets: dict[str, Selection]) -> Term[Factor] | None:
        return key_term(cube, replace(table, groupings={name: Subsets(subsets)}), name)

    terms, grouping = [term], table.groupings.get(name)
    if isinstance(grouping, Subsets) and added(term) != frozenset():
        alike: dict[frozenset[str] | None, dict[str, Selection]] = {}
        for subset, selection in grouping.subsets.items():
            alike.setdefault(added(term_of({subset: selection})), {})[subset] = selection
        terms = [term_of(subsets) for subsets in alike.values()]
    return [term if term and added(term) is not None else fixed_key(None) for term in terms]


def _dims(fields: Iterable[Field]) -> set[str]:
    return {dim for field in fields for dim in field.dims}


def _required(cube: Cube, table: TableSpec, name: str) -> Field:
    field = lookup(cube, name)
    if field is None:
        raise UserError(f"tables.{table.name}: in {cube.path}, {unknown('variable', name, known_names(cube))}")
    return field


def _weight(cube: Cube, table: TableSpec, name: str, variable: str) -> Field:
    return cube.measures[name](variable) if name in cube.measures else _required(cube, table, name)


def _with_area(sweep: Sweep, cube: Cube, table: TableSpec, variable: str) -> Sweep:
    """A table keyed on the grid, or on its rows of latitude, keeps their areas for tables over it."""
    keyed = [field for name, term in sweep.keys.items() if name not in table.groupings for field in term.fields]
    lat, lon = cube.find("lat"), cube.find("lon")
    if lat is None or "area" not in cube.measures or not keyed:
        return sweep
    indexed = _dims(field for field in keyed if field.dims == (field.name,))
    axes = {field.traits.axis for field in keyed}
    has_lat, has_lon = (axis is None or axis.traits.axis in axes or set(axis.dims) <= indexed for axis in (lat, lon))
    # A row must be one cell, or all the selected cells of a latitude.
    divided = set(lat.dims).union(*(term.dims for term in sweep.keys.values()))
    is_zonal = lon is not None and len(lat.dims) == 1 and divided.isdisjoint(lon.dims)
    if not (has_lat and lat.dims and (has_lon or is_zonal)):
        return sweep
    with suppress(UserError):  # nobody asked for areas yet, so having none is no error
        area = cube.measures["area"](variable)
        area = area if has_lon else _of_bands(area, lat, sweep.conditions)
        if set(area.dims) <= set(sweep.sizes()):
            slots = (*sweep.slots, slot_of(CELL_AREA, False))
            return replace(sweep, slots=slots, operands={**sweep.operands, AREA: _zero_where_missing(area)})
    return sweep


def _of_bands(area: Field, lat: Field, conditions: Iterable[Term[np.ndarray]]) -> Field:
    """The cells that conditions on the grid keep, summed for each latitude."""
    grid, areas = Grid(area.dims, area.shape, area.shape), area.read().floats()
    for condition in conditions:
        if condition.dims <= set(area.dims):
            areas = areas * condition.compute(*(grid.spread(field.read(), field.dims) for field in condition.fields))
    across = tuple(axis for axis, dim in enumerate(area.dims) if dim not in lat.dims)
    dims = tuple(dim for dim in area.dims if dim in lat.dims)
    return held(AREA, dims, Values(np.asarray(np.nansum(areas, across))), area.traits)


def _zero_where_missing(area: Field) -> Field:
    """Ocean models give land no area. That leaves a missing one to mean that a row's file has none at all."""
    return replace(area, reader=lambda box: Values(np.nan_to_num(area.read(box).floats())), stored=None)
