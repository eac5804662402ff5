"""What each variable of a file is for: data, a coordinate, or a description of other variables."""

import re
from collections import Counter

from cubetally.cf.attributes import text
from cubetally.cf.field import Axis, Role
from cubetally.cf.scope import BELOW, OWN, Scope, Variable
from cubetally.cf.times import has_time_units

_DEGREES_TOWARDS = re.compile(r"(?:decimal[ _])?deg(?:ree)?s?[ _.]*(n|north|e|east)", re.IGNORECASE)
_ANGLE = re.compile(r"|1|(?:decimal[ _])?deg(?!.*(?:south|west|_[sw]$)).*|°[ne]?|rad(?:ian)?s?", re.IGNORECASE)
_AXES: dict[str, Axis] = {"lat": "lat", "latitude": "lat", "lon": "lon", "longitude": "lon"}
_USUAL_NAMES: dict[str, Axis] = {
    **_AXES,
    **{"nav_lat": "lat", "nav_lon": "lon", "xlat": "lat", "xlong": "lon", "latcell": "lat", "loncell": "lon"},
}
_SCALAR_COORDINATES = ("forecast_reference_time", "forecast_period", "realization")
_LISTS_OF_COORDINATES = ("coordinates", "node_coordinates", "face_coordinates", "edge_coordinates")
_MARKS_OF_STRUCTURE = ("grid_mapping_name", "sample_dimension", "instance_dimension", "topology_dimension")


class Roles:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        variables = scope.variables.values()
        self.bounds = {variable: found for variable in variables if (found := self._bounds_of(variable))}
        # Bounds that two times share are in the units of the axis.
        self.bounded = {self.bounds[variable]: variable for variable in sorted(self.bounds, key=lambda v: v.is_axis)}
        self.areas = {variable: found for variable in variables if (found := self._area_of(variable))}
        self.mentions = Counter(
            found
            for variable in (None, *variables)
            for attribute in _LISTS_OF_COORDINATES
            for found in scope.listed(variable, attribute)
            if found is not variable
        )
        self._describing = {
            found
            for variable in variables
            for attribute in ("bounds", "climatology", "grid_mapping", "cell_measures")
            for found in scope.listed(variable, attribute)
            if found is not variable and not found.is_axis and found not in self.mentions
        }.union(self.bounded)
        self._is_projected = any("grid_mapping" in variable.array.attrs for variable in variables)
        plain = [variable for variable in variables if variable not in self._describing]
        self.times = [variable for variable in plain if is_time(variable)]
        self.axes = {variable: axis for variable in plain if (axis := self._axis_of(variable))}
        self.of = {variable: self._role_of(variable) for variable in variables}

    def data(self) -> list[Variable]:
        return [variable for variable, role in self.of.items() if role == "data" and not variable.is_text]

    def _bounds_of(self, variable: Variable) -> Variable | None:
        candidates = self._scope.listed(variable, "bounds")
        if not candidates and variable.is_axis and "climatology" not in variable.array.attrs:
            # Tools that copy variables often drop the attribute and keep the bounds.
            names = (variable.stored_name + suffix for suffix in ("_bnds", "_bounds"))
            candidates = list(filter(None, (self._scope.referred(variable, name) for name in names)))
        for found in candidates:
            fits = len(found.dims) == len(variable.dims) + 1 and set(variable.dims) < set(found.dims)
            if fits and found.array.dtype.kind in "iufM":
                return found
        return None

    def _area_of(self, variable: Variable) -> Variable | None:
        named = re.search(r"\barea\s*:\s*(\S+)", text(variable.array.attrs, "cell_measures"))
        return self._scope.referred(variable, named[1]) if named else None

    def _axis_of(self, variable: Variable) -> Axis | None:
        if variable.is_text or variable.standard_name.startswith(("grid_", "projection_")):
            return None
        # On a projected grid, such a scalar is where the satellite or the origin is, and not where the cells are.
        stray = not variable.dims and variable not in self.mentions and variable.name.lower() not in _AXES
        if stray and self._is_projected:
            return None
        if towards := _DEGREES_TOWARDS.fullmatch(variable.units):
            return named_axis(variable) or ("lat" if towards[1][0] in "nN" else "lon")
        return named_axis(variable) if _ANGLE.fullmatch(variable.units) else None

    def _role_of(self, variable: Variable) -> Role:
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


def is_time(variable: Variable) -> bool:
    return variable.array.dtype.kind == "M" or (not variable.is_text and has_time_units(variable.units))


def named_axis(variable: Variable) -> Axis | None:
    """The axis that its standard name or its name says it is."""
    return (
        _AXES.get(variable.standard_name)
        or _AXES.get(text(variable.array.attrs, "_CoordinateAxisType").lower())
        or _USUAL_NAMES.get(variable.name.lower())
        or _USUAL_NAMES.get(variable.stored_name.lower())
    )
