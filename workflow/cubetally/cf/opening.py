"""From an open file to a cube. Opening reads the header, and leaves the values until they are asked for."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from cubetally.cf.aliases import find_horizontal, find_time
from cubetally.cf.areas import Areas
from cubetally.cf.cube import Cube
from cubetally.cf.field import Field
from cubetally.cf.lookup import own_axis
from cubetally.cf.reshaping import with_samples_linked, without_stray_dimensions
from cubetally.cf.roles import Roles
from cubetally.cf.scope import Scope, Variable
from cubetally.cf.variables import FieldMaker, WrongUnits
from cubetally.config.specs import Reading
from cubetally.errors import BadFile, UserError
from cubetally.storage.source import Source


def open_cube(source: Source, reading: Reading) -> Cube:
    """The cube can be read for as long as the source is open."""
    scope = Scope(source, reading)
    roles = Roles(scope)
    unusable = dict(scope.unreadable)
    found = _find_aliases(scope, roles, reading, unusable)
    maker = FieldMaker(source.path, roles, reading)
    fields = {}
    for name, variable in scope.variables.items():
        try:
            fields[name] = maker.field(variable, as_time=variable is found.get("time") and variable.is_text)
        except WrongUnits:
            raise
        except UserError as error:
            unusable[name] = str(error)
    aliases = {}
    for alias, variable in found.items():
        if variable.name in fields:
            aliases[alias] = variable.name
        elif alias != variable.name:
            unusable[alias] = f"it means '{variable.name}', and {unusable[variable.name]}"
    cube = Cube(source.path, fields, scope.sizes, aliases, dict(sorted(unusable.items())))
    time = found["time"] if "time" in aliases else None
    cube = replace(cube, measures={"area": Areas(cube, scope, roles), "time": _time_measure(cube, scope, maker)})
    cube, warnings = with_samples_linked(cube, scope)
    cube = replace(cube, warnings=lambda: warnings + (maker.bounds_warnings(time) if time else []))
    return without_stray_dimensions(cube)


def _find_aliases(scope: Scope, roles: Roles, reading: Reading, unusable: dict[str, str]) -> dict[str, Variable]:
    """What they find becomes a coordinate. Those that are in doubt go into `unusable`."""
    finders = {
        "time": partial(find_time, scope, roles, reading.time),
        "lat": partial(find_horizontal, scope, roles, "lat"),
        "lon": partial(find_horizontal, scope, roles, "lon"),
    }
    found = {}
    for alias, find in finders.items():
        try:
            variable = find()
        except BadFile:
            raise
        except UserError as error:
            unusable[alias] = str(error)
            continue
        if variable is not None:
            found[alias], roles.of[variable] = variable, "coordinate"
    return found


def _time_measure(cube: Cube, scope: Scope, maker: FieldMaker) -> Callable[[str], Field]:
    durations = cache(partial(_durations, cube, maker))

    def measure(name: str) -> Field:
        time = own_axis(cube, "time", cube.fields[name].dims if name in cube.fields else ())
        return durations(scope.variables[time.name] if time and "time" in cube.aliases else None)

    return measure


def _durations(cube: Cube, maker: FieldMaker, time: Variable | None) -> Field:
    if time is not None and (durations := maker.durations(time)):
        return durations
    reason = (
        f"'{time.name}' has no bounds." if time else f"time is unknown: {cube.unusable.get('time', 'there is none.')}"
    )
    raise UserError(
        f"{cube.path}: `weights: time` is the length of the time bounds, but {reason} "
        "Leave that weight out, or name a variable of durations in `weights`."
    )
