"""From an open file to a cube. Opening reads the header, and leaves the values until they are asked for."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from cubetally.cf.areas import Areas
from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.groups import GroupView, RawVariable
from cubetally.cf.lookup import own_axis
from cubetally.cf.reshaping import with_samples_linked, without_stray_dimensions
from cubetally.cf.roles import Roles, find_horizontal, find_time
from cubetally.cf.variables import VariableDecoder, WrongUnits
from cubetally.config.specs import Reading
from cubetally.errors import BadFile, UserError
from cubetally.io.source import Source


def decode_source(source: Source, reading: Reading) -> Dataset:
    """The cube can be read for as long as the source is open."""
    scope = GroupView(source, reading)
    roles = Roles(scope)
    unusable = dict(scope.unreadable)
    found = _find_aliases(scope, roles, reading, unusable)
    maker = VariableDecoder(source.path, roles, reading)
    variables = {}
    for name, variable in scope.variables.items():
        try:
            variables[name] = maker.variable(variable, as_time=variable is found.get("time") and variable.is_text)
        except WrongUnits:
            raise
        except UserError as error:
            unusable[name] = str(error)
    aliases = {}
    for alias, variable in found.items():
        if variable.name in variables:
            aliases[alias] = variable.name
        elif alias != variable.name:
            unusable[alias] = f"it means '{variable.name}', and {unusable[variable.name]}"
    ds = Dataset(source.path, variables, scope.sizes, aliases, dict(sorted(unusable.items())))
    time = found["time"] if "time" in aliases else None
    ds = replace(ds, measures={"area": Areas(ds, scope, roles), "time": _time_measure(ds, scope, maker)})
    ds, warnings = with_samples_linked(ds, scope)
    ds = replace(ds, warnings=lambda: warnings + (maker.bounds_warnings(time) if time else []))
    return without_stray_dimensions(ds)


def _find_aliases(scope: GroupView, roles: Roles, reading: Reading, unusable: dict[str, str]) -> dict[str, RawVariable]:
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


def _time_measure(ds: Dataset, scope: GroupView, maker: VariableDecoder) -> Callable[[str], Variable]:
    durations = cache(partial(_durations, ds, maker))

    def measure(name: str) -> Variable:
        time = own_axis(ds, "time", ds.variables[name].dims if name in ds.variables else ())
        return durations(scope.variables[time.name] if time and "time" in ds.aliases else None)

    return measure


def _durations(ds: Dataset, maker: VariableDecoder, time: RawVariable | None) -> Variable:
    if time is not None and (durations := maker.durations(time)):
        return durations
    reason = (
        f"'{time.name}' has no bounds." if time else f"time is unknown: {ds.unusable.get('time', 'there is none.')}"
    )
    raise UserError(
        f"{ds.path}: `weights: time` is the length of the time bounds, but {reason} "
        "Leave that weight out, or name a variable of durations in `weights`."
    )
