"""Finds the variable that a name in the config means, and checks that variables lie on one grid."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from itertools import combinations, product

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.dataset import Dataset, Variable, VariableMeta, index_variable
from cubetally.cf.rounding import tolerance
from cubetally.config.naming import AXES, PERIODS
from cubetally.errors import UserError, unknown
from cubetally.expressions.values import Values
from cubetally.io.source import Box


def lookup(ds: Dataset, name: str, dims: Collection[str] = ()) -> Variable | None:
    """The variable for a name, an alias, a part of a time such as "time.month", or a dimension; or else None.

    `dims` are those of the variables that it will be used with, whose grid decides what `time`, `lat` and `lon` mean.
    Raises UserError for a name that exists but cannot be used.
    """
    if dims and name in AXES and (own := own_axis(ds, name, dims)) is not None:
        return own
    if name in ds.unusable:
        raise UserError(f"{ds.path}: cannot use '{name}': {ds.unusable[name]}")
    if (found := ds.find(name)) is not None:
        return found
    if name in ds.sizes:
        return index_variable(name, ds.sizes[name])
    whole, _, part = name.rpartition(".")
    time = lookup(ds, whole, dims) if whole else None
    if time is None:
        return None
    if time.meta.kind != "time":
        units = f"its units are '{time.meta.units}'" if time.meta.units else "it has no units"
        raise UserError(
            f"{ds.path}: '{name}' needs a time, but '{whole}' is not one: {units}. Set the dataset's `time` to a "
            "variable with units such as 'days since 2001-01-01', to dates as text, or to a time label."
        )
    if part not in stamps.PARTS:
        raise UserError(f"'{name}': {unknown('part of a time', part, stamps.PARTS)}")
    return time_part(name, time, part) if time.name in ds.variables else None  # a period has no parts


def as_operand(variable: Variable, values: Values) -> Values:
    """A variable's values as an expression sees them: a time becomes the decimal year, and others stay as they are."""
    if variable.meta.rounding:
        return Values(values.data, values.mask, tolerance=partial(tolerance, variable.meta.rounding))
    if variable.meta.kind != "time":
        return values
    years = np.asarray(stamps.decimal_year(values.data, variable.meta.calendar))
    return Values(years if values.mask is None else np.where(values.mask, np.nan, years))


def known_names(ds: Dataset) -> list[str]:
    """The names that `lookup` finds, for messages. Of the parts of times, only those of `time` are listed."""
    names = {*ds.variables, *ds.aliases, *ds.sizes}
    time = ds.find("time")
    if time is not None and time.meta.kind == "time":
        names.update(f"time.{part}" for part in stamps.PARTS)
    return sorted(names - ds.unusable.keys())


def own_axis(ds: Dataset, axis: str, dims: Collection[str]) -> Variable | None:
    """The "time", "lat" or "lon" of a variable with these dimensions, in a file that may have several of each."""
    if axis != "time":
        return horizontal(ds, axis, dims)
    main = ds.find("time")
    if main is None or main.meta.kind != "time" or not main.dims or not set(main.dims).isdisjoint(dims):
        return main
    own = [found for dim in dims if (found := ds.variables.get(dim)) and found.dims == (dim,)]
    times = [found for found in own if found.meta.kind == "time"]
    return times[0] if len(times) == 1 else main


def require_one_grid(ds: Dataset, variables: Iterable[Variable], place: str) -> None:
    """Raise UserError, which begins with `place`, if two of the variables lie on different grids.

    Broadcasting them by name would pair every cell of one grid with every cell of the other.
    """
    for one, other in combinations({variable.dims: variable for variable in variables}.values(), 2):
        if (axes := _rival_axes(ds, one, other)) is not None:
            raise UserError(
                f"{place}: in {ds.path}, '{one.name}' lies along '{axes[0]}' but '{other.name}' along '{axes[1]}', "
                "so their cells do not match. Use them in separate aggregates, or interpolate one onto the other's "
                "coordinates first."
            )


def _rival_axes(ds: Dataset, one: Variable, other: Variable) -> tuple[str, str] | None:
    """The names of two different coordinates that the variables have for the same axis, or None."""
    only_one = [dim for dim in one.dims if dim not in other.dims]
    only_other = [dim for dim in other.dims if dim not in one.dims]
    for axis in AXES if only_one and only_other else ():
        first, second = (own_axis(ds, axis, variable.dims) for variable in (one, other))
        if first and second and first is not second and {*only_one} & {*first.dims} and {*only_other} & {*second.dims}:
            return first.name, second.name
    # Levels, and the interfaces between them: `lev` and `ilev`, or `bottom_top` and `bottom_top_stag`.
    for dims in product(only_one, only_other):
        inner, outer = sorted(dims, key=len)
        if len(inner) > 2 and inner in outer and ds.sizes[outer] == ds.sizes[inner] + 1:
            return dims
    return None


def horizontal(ds: Dataset, axis: str, dims: Collection[str]) -> Variable | None:
    """The latitude ("lat") or longitude ("lon") of a variable with these dimensions.

    That is the dataset's main one, unless the variable lies on another grid of the file, as staggered winds do.
    """
    main = ds.find(axis)
    if main is not None and main.meta.axis != axis:
        main = None
    if main is not None and set(main.dims) <= set(dims):
        return main
    fitting = [
        found
        for found in ds.variables.values()
        if found.meta.axis == axis and found.role == "coordinate" and found.dims and set(found.dims) <= set(dims)
    ]
    fitting = [found for found in fitting if not any(set(found.dims) < set(other.dims) for other in fitting)]
    return fitting[0] if len(fitting) == 1 else main


def time_part(name: str, time: Variable, part: str) -> Variable:
    """The variable `name` that holds a part of a time, which is one of `stamps.PARTS`."""

    def reader(box: Box) -> Values:
        times = time.read(box)
        return Values(stamps.part(times.data, part, time.meta.calendar, time.meta.year_start), times.mask)

    calendar = time.meta.calendar if part in ("date", "dayofyear") else None
    meta = VariableMeta("text" if part in stamps.TEXT_PARTS else "integer", calendar=calendar)
    if part in PERIODS:
        meta = replace(time.meta, period=part)
    elif part in ("year", "date"):
        meta = replace(meta, year_start=time.meta.year_start)
    return Variable(name, time.dims, time.shape, meta, "coordinate", reader)
