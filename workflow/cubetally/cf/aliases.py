"""Which variables the names `time`, `lat` and `lon` find. Each function raises UserError where it cannot tell."""

import re
from collections.abc import Callable

from cubetally.cf.dates import parse_date
from cubetally.cf.field import Axis
from cubetally.cf.roles import Roles, is_time, named_axis
from cubetally.cf.scope import ABOVE, Scope, Variable
from cubetally.cf.texts import read_text
from cubetally.errors import UserError, listing, unknown

_SOUNDS_LIKE_TIME = re.compile(r"times?|dates?|date_?times?|time_?stamps?|time_utc", re.IGNORECASE)


def find_time(scope: Scope, roles: Roles, chosen: str | None) -> Variable | None:
    """`chosen` is the dataset's `time`."""
    texts = [
        each for each in scope.variables.values() if each.is_text and _SOUNDS_LIKE_TIME.fullmatch(each.stored_name)
    ]
    candidates = [each.name for each in (*roles.times, *texts)]
    named = scope.variables.get(chosen or "time")
    if chosen is not None:
        if named is None and (candidates or "time" in scope.sizes or "time" in scope.variables):
            raise UserError(f"the dataset's `time` names an {unknown('time variable', chosen, candidates)}")
        if named is not None and not named.is_text and not is_time(named):
            raise UserError(
                f"the dataset's `time` names '{chosen}', whose units ('{named.units}') are not such as "
                f"'days since 2001-01-01'. Variables that hold times: {listing(candidates) or 'none'}."
            )
        return named
    if named is not None and (named in roles.times or (named.is_text and _holds_dates(named))):
        return named
    times = _preferring(roles.times, lambda each: each.place <= ABOVE)
    if len(times) > 1 and all(each.place > ABOVE for each in times):
        times = _preferring(times, lambda each: each.stored_name == "time")
    times = _preferring(times, lambda each: each.standard_name == "time")
    if len(times) == 1:
        return times[0]
    if candidates and named is None:
        raise UserError(
            f"it is not clear which variable holds it. Set the dataset's `time` to one of: {listing(candidates)}."
        )
    return None


def _holds_dates(variable: Variable) -> bool:
    first = read_text(variable.array, tuple(slice(0, min(size, 1)) for size in variable.shape))
    return all(parse_date(spelt) for spelt in first.data[~first.missing()].tolist())


def find_horizontal(scope: Scope, roles: Roles, axis: Axis) -> Variable | None:
    if axis in scope.variables:
        return scope.variables[axis]
    found = [variable for variable, own in roles.axes.items() if own == axis]
    if len(found) > 1:
        grids = [set(variable.dims) for variable in roles.data()]
        found = _preferring(found, lambda each: any(set(each.dims) <= grid for grid in grids))
        found = _preferring(found, lambda each: each.place <= ABOVE)
        found = _preferring(found, lambda each: each.is_axis or each in roles.mentions)
        found = _preferring(found, lambda each: bool(each.dims))
        # Of staggered grids, that of most variables. The others find their own: see lookup.horizontal.
        main = max(found, key=lambda each: sum(set(each.dims) <= grid for grid in grids))
        found = [each for each in found if each.dims == main.dims or each.place > ABOVE]
        if not any(each in roles.mentions for each in found):
            found = _preferring(found, lambda each: named_axis(each) is not None)
    if len(found) > 1:
        raise UserError(
            f"it could mean any of {listing(each.name for each in found)}. Use one of those names, or choose with "
            f"the dataset's `rename: {{{found[0].name}: {axis}}}`."
        )
    return found[0] if found else None


def _preferring(variables: list[Variable], test: Callable[[Variable], bool]) -> list[Variable]:
    return [variable for variable in variables if test(variable)] or variables
