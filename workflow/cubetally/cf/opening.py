"""Makes a Dataset of an open file, with a Variable of numbers, text or times for each stored array.

Only the header is used. Values are read and decoded when they are asked for.
"""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

from cubetally.cf.alias_doubts import alias_doubts
from cubetally.cf.areas import Areas
from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.doubts import Doubt
from cubetally.cf.groups import GroupView, RawVariable
from cubetally.cf.lookup import own_axis
from cubetally.cf.reshaping import with_ragged_arrays_linked, without_unused_dimensions
from cubetally.cf.roles import Roles, find_horizontal, find_time
from cubetally.cf.variables import VariableDecoder, WrongUnits
from cubetally.config.specs import Reading
from cubetally.errors import BadFile, UserError
from cubetally.io.source import Source


@dataclass(frozen=True)
class Structure:
    """What a file's metadata says of its variables as a whole: their names, their roles, and what the aliases mean."""

    view: GroupView
    roles: Roles
    aliases: dict[str, RawVariable]
    unusable: dict[str, str]  # as in `Dataset`

    @classmethod
    def of(cls, source: Source, reading: Reading) -> "Structure":
        """The structure of an open file."""
        view = GroupView(source, reading)
        roles, unusable = Roles(view, reading), dict(view.unreadable)
        return cls(view, roles, _find_aliases(view, roles, reading, unusable), unusable)

    def moved_to(self, source: Source, kept: Container[str]) -> "Structure":
        """The same structure, over the arrays of an alike file (see cf.alike) but for the `kept` variables."""
        view = self.view.moved_to(source, kept)
        aliases = {alias: view.variables[raw.name] for alias, raw in self.aliases.items()}
        return Structure(view, self.roles.moved_to(view), aliases, self.unusable)


def decode_source(source: Source, reading: Reading) -> Dataset:
    """The decoded variables of a file, as the dataset's `reading` options ask. They can be read while it is open.

    A variable that cannot be decoded is listed in `unusable`, and blocks no other.
    """
    return dataset_of(source, reading, Structure.of(source, reading), {})


def dataset_of(source: Source, reading: Reading, structure: Structure, decoded: Mapping[str, Variable]) -> Dataset:
    """As `decode_source`, for a file of a known structure, some of whose variables are `decoded` already."""
    view, roles, found, unusable = structure.view, structure.roles, structure.aliases, dict(structure.unusable)
    decoder = VariableDecoder(source, roles, reading)
    variables = {}
    for name, raw in view.variables.items():
        try:
            variables[name] = decoded.get(name) or decoder.decode(raw, as_time=raw is found.get("time") and raw.is_text)
        except WrongUnits:
            raise
        except UserError as error:
            unusable[name] = str(error)
    aliases = {}
    for alias, raw in found.items():
        if raw.name in variables:
            aliases[alias] = raw.name
        elif alias != raw.name:
            unusable[alias] = f"it means '{raw.name}', and {unusable[raw.name]}"
    if "time" in aliases:
        variables = decoder.with_snapshots(variables, found["time"])
    ds = Dataset(source.path, variables, view.sizes, aliases, dict(sorted(unusable.items())))
    time = found["time"] if "time" in aliases else None
    areas = Areas(ds, view, roles)
    ds = replace(ds, measures={"area": areas, "time": _time_measure(ds, view, decoder)}, cell_bounds=areas.cell_bounds)
    ds, unlinked = with_ragged_arrays_linked(ds, view)

    def doubts() -> list[Doubt]:
        return [
            *view.doubts,
            *alias_doubts(ds, view, roles, reading),
            *decoder.doubts,
            *unlinked,
            *(decoder.bounds_doubts(time) if time else []),
        ]

    ds = replace(ds, doubts=doubts)
    return without_unused_dimensions(ds)


def _find_aliases(view: GroupView, roles: Roles, reading: Reading, unusable: dict[str, str]) -> dict[str, RawVariable]:
    """The variables that `time`, `lat` and `lon` mean, which become coordinates. Unclear ones go into `unusable`."""
    finders = {
        "time": partial(find_time, view, roles, reading.time),
        "lat": partial(find_horizontal, view, roles, "lat", reading.lat),
        "lon": partial(find_horizontal, view, roles, "lon", reading.lon),
    }
    found = {}
    for alias, find in finders.items():
        try:
            raw = find()
        except BadFile:
            raise
        except UserError as error:
            unusable[alias] = str(error)
            continue
        if raw is not None:
            found[alias], roles.of[raw] = raw, "coordinate"
    return found


def _time_measure(ds: Dataset, view: GroupView, decoder: VariableDecoder) -> Callable[[str], Variable]:
    """The function that gives a variable's `weights: time`: the durations of the steps of its own time axis."""
    durations = cache(partial(_durations, ds, decoder))

    def measure(name: str) -> Variable:
        time = own_axis(ds, "time", ds.variables[name].dims if name in ds.variables else ())
        return durations(view.variables.get(time.name) if time and "time" in ds.aliases else None)

    return measure


def _durations(ds: Dataset, decoder: VariableDecoder, time: RawVariable | None) -> Variable:
    if time is not None and (durations := decoder.durations(time)):
        return durations
    reason = (
        f"'{time.name}' has no bounds." if time else f"time is unknown: {ds.unusable.get('time', 'there is none.')}"
    )
    raise UserError(
        f"{ds.path}: `weights: time` is the length of the time bounds, but {reason} "
        "Leave that weight out, or name a variable of durations in `weights`."
    )
