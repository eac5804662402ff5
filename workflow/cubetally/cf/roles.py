"""Infers from a header what each variable is for, and which ones the names `time`, `lat` and `lon` mean."""

import re
from collections import Counter
from collections.abc import Callable
from copy import copy
from typing import Self

from cubetally.cf.attributes import read_text, text
from cubetally.cf.dataset import HorizontalAxis, Role
from cubetally.cf.groups import ABOVE, BELOW, OWN, GroupView, RawVariable
from cubetally.cf.stamps import parse_date
from cubetally.cf.times import has_time_units
from cubetally.config.specs import Reading
from cubetally.errors import UserError, listing, unknown

_DEGREES_TOWARDS = re.compile(r"(?:decimal[ _])?deg(?:ree)?s?[ _.]*(n|north|e|east)", re.IGNORECASE)
_ANGLE = re.compile(r"|1|(?:decimal[ _])?deg(?!.*(?:south|west|_[sw]$)).*|°[ne]?|rad(?:ian)?s?", re.IGNORECASE)
_AXES: dict[str, HorizontalAxis] = {"lat": "lat", "latitude": "lat", "lon": "lon", "longitude": "lon"}
_USUAL_NAMES: dict[str, HorizontalAxis] = {
    **_AXES,
    **{"nav_lat": "lat", "nav_lon": "lon", "xlat": "lat", "xlong": "lon", "latcell": "lat", "loncell": "lon"},
}
_ROTATED: dict[str, HorizontalAxis] = {"grid_latitude": "lat", "grid_longitude": "lon", "rlat": "lat", "rlon": "lon"}
_PLACEHOLDER = re.compile(r"\b(fake|nominal)\b", re.IGNORECASE)  # in the long names that GEOS and MOM give their axes
_SCALAR_COORDINATES = ("forecast_reference_time", "forecast_period", "realization")
LISTS_OF_COORDINATES = ("coordinates", "node_coordinates", "face_coordinates", "edge_coordinates")
_MARKS_OF_STRUCTURE = ("grid_mapping_name", "sample_dimension", "instance_dimension", "topology_dimension")
_SOUNDS_LIKE_TIME = re.compile(r"times?|dates?|date_?times?|time_?stamps?|time_utc", re.IGNORECASE)


class Roles:
    """What each variable of a file is for, and how the variables refer to each other.

    - `of`: each variable's role.
    - `bounds` and `areas`: a variable's bounds and its cell areas. `bounded` leads from bounds to their owner.
    - `mentions`: how often a variable is listed as a coordinate.
    - `times`: the variables that hold times.
    - `axes`: the variables that hold latitudes or longitudes, and which of the two.
    - `rotated`: likewise, the axes of a grid with a rotated pole. `rotated_pole` is its grid mapping.
    """

    def __init__(self, view: GroupView, reading: Reading) -> None:
        self._view = view
        variables = view.variables.values()
        self.bounds = {variable: found for variable in variables if (found := self._bounds_of(variable))}
        # Bounds that two times share are in the units of the axis.
        self.bounded = {self.bounds[variable]: variable for variable in sorted(self.bounds, key=lambda v: v.is_axis)}
        self.areas = {variable: found for variable in variables if (found := self._area_of(variable))}
        self.mentions = Counter(
            found
            for variable in (None, *variables)
            for attribute in LISTS_OF_COORDINATES
            for found in view.listed(variable, attribute)
            if found is not variable
        )
        self._describing = {
            found
            for variable in variables
            for attribute in ("bounds", "climatology", "grid_mapping", "cell_measures")
            for found in view.listed(variable, attribute)
            if found is not variable and not found.is_axis and found not in self.mentions
        }.union(self.bounded)
        self._is_projected = any("grid_mapping" in variable.array.attrs for variable in variables)
        plain = [variable for variable in variables if variable not in self._describing]
        self.times = [variable for variable in plain if is_time(variable)]
        poles = (each for each in variables if text(each.array.attrs, "grid_mapping_name").startswith("rotated_lat"))
        self.rotated_pole = next(poles, None)
        self.rotated = {variable: axis for variable in plain if (axis := _rotated_axis(variable))}
        self.axes = {variable: axis for variable in plain if (axis := self._axis_of(variable))}
        told: dict[HorizontalAxis, str | None] = {"lat": reading.lat, "lon": reading.lon}
        self.axes |= {view.variables[name]: axis for axis, name in told.items() if name in view.variables}
        self.of = {variable: self._role_of(variable) for variable in variables}

    def moved_to(self, view: GroupView) -> Self:
        """The same roles, for the variables of these names in another file's view."""
        roles, own = copy(self), {raw: view.variables[raw.name] for raw in self.of}
        roles._view, roles.times = view, [own[raw] for raw in self.times]
        roles.rotated_pole = self.rotated_pole and own[self.rotated_pole]
        roles._describing = {own[raw] for raw in self._describing}
        roles.mentions = Counter({own[raw]: count for raw, count in self.mentions.items()})
        roles.bounds, roles.bounded, roles.areas = (
            {own[raw]: own[other] for raw, other in links.items()} for links in (self.bounds, self.bounded, self.areas)
        )
        roles.rotated, roles.axes = (
            {own[raw]: axis for raw, axis in each.items()} for each in (self.rotated, self.axes)
        )
        roles.of = {own[raw]: role for raw, role in self.of.items()}
        return roles

    def data(self) -> list[RawVariable]:
        """The data variables that are not text."""
        return [variable for variable, role in self.of.items() if role == "data" and not variable.is_text]

    def _bounds_of(self, variable: RawVariable) -> RawVariable | None:
        candidates = self._view.listed(variable, "bounds")
        if not candidates and variable.is_axis and "climatology" not in variable.array.attrs:
            if self._view.is_told(variable, "bounds"):
                return None
            # Tools that copy variables often drop the attribute and keep the bounds.
            names = (variable.stored_name + suffix for suffix in ("_bnds", "_bounds"))
            candidates = list(filter(None, (self._view.resolve(variable, name) for name in names)))
        for found in candidates:
            fits = len(found.dims) == len(variable.dims) + 1 and set(variable.dims) < set(found.dims)
            if fits and found.array.dtype.kind in "iufM":
                return found
        return None

    def _area_of(self, variable: RawVariable) -> RawVariable | None:
        named = re.search(r"\barea\s*:\s*(\S+)", text(variable.array.attrs, "cell_measures"))
        return self._view.resolve(variable, named[1]) if named else None

    def _axis_of(self, variable: RawVariable) -> HorizontalAxis | None:
        if variable.is_text or variable.standard_name.startswith(("grid_", "projection_")):
            return None
        if variable in self.rotated and self.rotated_pole:
            return None
        # On a projected grid, such a scalar is where the satellite or the origin is, and not where the cells are.
        is_lone_scalar = not variable.dims and variable not in self.mentions and variable.name.lower() not in _AXES
        if is_lone_scalar and self._is_projected:
            return None
        if towards := _DEGREES_TOWARDS.fullmatch(variable.units):
            return named_axis(variable) or ("lat" if towards[1][0] in "nN" else "lon")
        return named_axis(variable) if _ANGLE.fullmatch(variable.units) else None

    def _role_of(self, variable: RawVariable) -> Role:
        attrs = variable.array.attrs
        cf_role = text(attrs, "cf_role")
        if variable in self._describing or cf_role.endswith("_connectivity"):
            return "other"
        if any(mark in attrs for mark in _MARKS_OF_STRUCTURE):
            return "other"
        if (
            variable.is_axis
            or variable in self.mentions
            or cf_role.endswith("_id")
            or (variable in self.axes and named_axis(variable))
            or (len(variable.dims) <= 1 and text(attrs, "axis") in ("X", "Y", "Z", "T"))
            or (len(variable.dims) <= 1 and variable.standard_name in _SCALAR_COORDINATES)
        ):
            return "coordinate"
        return "data" if variable.place in (OWN, BELOW) and variable not in self.times else "other"


def is_time(variable: RawVariable) -> bool:
    """Whether a variable's type or units say that its numbers are times."""
    return variable.array.dtype.kind == "M" or (not variable.is_text and has_time_units(variable.units))


def _rotated_axis(variable: RawVariable) -> HorizontalAxis | None:
    axis = _ROTATED.get(variable.standard_name or variable.stored_name)
    return axis if axis and len(variable.dims) == 1 and not variable.units.startswith(("rad", "m", "km")) else None


def is_placeholder(variable: RawVariable) -> bool:
    """Whether an axis says that its degrees only stand in for those of a curvilinear grid."""
    return len(variable.dims) == 1 and bool(_PLACEHOLDER.search(text(variable.array.attrs, "long_name")))


def named_axis(variable: RawVariable) -> HorizontalAxis | None:
    """Whether a variable's name or standard name says that it is "lat" or "lon". None if neither."""
    return (
        _AXES.get(variable.standard_name)
        or _AXES.get(text(variable.array.attrs, "_CoordinateAxisType").lower())
        or _USUAL_NAMES.get(variable.name.lower())
        or _USUAL_NAMES.get(variable.stored_name.lower())
    )


def find_time(view: GroupView, roles: Roles, chosen: str | None) -> RawVariable | None:
    """The variable that `time` means, or None. Raises UserError if that is unclear.

    `chosen` is the name that the dataset's `time` key gives, if any.
    """
    texts = [each for each in view.variables.values() if each.is_text and _SOUNDS_LIKE_TIME.fullmatch(each.stored_name)]
    candidates = [each.name for each in (*roles.times, *texts)]
    named = view.variables.get(chosen or "time")
    if chosen is not None:
        if named is None and (candidates or "time" in view.sizes or "time" in view.variables):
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


def _holds_dates(variable: RawVariable) -> bool:
    first = read_text(variable.array, tuple(slice(0, min(size, 1)) for size in variable.shape))
    return all(parse_date(spelt) for spelt in first.data[~first.missing()].tolist())


def find_horizontal(view: GroupView, roles: Roles, axis: HorizontalAxis, chosen: str | None) -> RawVariable | None:
    """The variable that "lat" or "lon" means, or None. Raises UserError if several fit equally well.

    `chosen` is the name that the dataset's key of that name gives, if any.
    """
    if chosen is not None:
        candidates = [variable.name for variable, own in roles.axes.items() if own == axis]
        if chosen not in view.variables and (candidates or axis in view.variables):
            raise UserError(f"the dataset's `{axis}` names an {unknown('variable', chosen, candidates)}")
        return view.variables.get(chosen)
    found = [variable for variable, own in roles.axes.items() if own == axis]
    if axis in view.variables and not _is_outranked(view.variables[axis], found, roles):
        return view.variables[axis]
    found = [variable for variable in found if not _is_outranked(variable, found, roles)]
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
            f"the dataset's `{axis}: {found[0].name}`."
        )
    return found[0] if found else None


def _is_outranked(variable: RawVariable, rivals: list[RawVariable], roles: Roles) -> bool:
    """Whether it is an axis of a grid whose true positions are in one of `rivals`, which has more dimensions."""
    return variable.is_axis and any(
        set(variable.dims) < set(rival.dims) and (rival in roles.mentions or is_placeholder(variable))
        for rival in rivals
    )


def _preferring(variables: list[RawVariable], test: Callable[[RawVariable], bool]) -> list[RawVariable]:
    """The variables that pass the test, or all of them if none does."""
    return [variable for variable in variables if test(variable)] or variables
