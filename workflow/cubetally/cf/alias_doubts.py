"""Doubts about the variables that `time`, `lat` and `lon` were found to mean. Naming one in the config settles each."""

from collections.abc import Iterator

import numpy as np

from cubetally.cf.attributes import words
from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.doubts import Doubt
from cubetally.cf.groups import GroupView, RawVariable
from cubetally.cf.roles import Roles, is_placeholder
from cubetally.config.specs import Reading
from cubetally.errors import BadFile, UserError


def alias_doubts(ds: Dataset, view: GroupView, roles: Roles, reading: Reading) -> Iterator[Doubt]:
    """The doubts about the dataset's aliases. Reads the times of a forecast."""
    meant = {alias: view.variables[name] for alias, name in ds.aliases.items()}
    if "time" in meant and reading.time is None and meant["time"].standard_name == "forecast_reference_time":
        yield from _start_of_forecast(ds, view, meant["time"].name)
    for axis, told in (("lat", reading.lat), ("lon", reading.lon)):
        if axis in meant and told is None and _stands_in(meant[axis], view, roles):
            name = meant[axis].name
            yield Doubt(
                "placeholder axes",
                name,
                f"'{name}' is taken for `{axis}`, but it is only an axis of a rotated or curvilinear grid, whose true "
                "positions are not in the file.",
                f"`attach` those, or set `{axis}: {name}` to confirm it.",
            )


def _stands_in(axis: RawVariable, view: GroupView, roles: Roles) -> bool:
    if not axis.is_axis:
        return False
    if is_placeholder(axis) or axis.standard_name.startswith(("grid_l", "projection_")):
        return True
    # MOM lists the true positions, but keeps them in a file of static fields.
    on_axis = (each for each in roles.data() if axis.dims[0] in each.dims and "coordinates" in each.array.attrs)
    return any(
        name.startswith(("geolat", "geolon")) and view.resolve(each, name) is None
        for each in on_axis
        for name in words(each.array.attrs, "coordinates")
    )


def _start_of_forecast(ds: Dataset, view: GroupView, start: str) -> Iterator[Doubt]:
    """A doubt if some values are valid later than the time `start`. An analysis is valid at its start."""

    def having(standard_name: str) -> list[Variable]:
        raws = (raw for raw in view.variables.values() if raw.standard_name == standard_name)
        return [ds.variables[raw.name] for raw in raws if raw.name in ds.variables]

    try:
        starts = np.unique(ds.variables[start].read().data)
        later = [each for each in having("time") if not np.array_equal(np.unique(each.read().data), starts)]
        has_steps = any(each.read().data.any() for each in having("forecast_period"))
    except BadFile:
        raise
    except UserError:
        return  # reading the time says why
    if later or has_steps:
        valid = f"Set `time: {later[0].name}` for the time at which they are valid, or " if later else "Set "
        yield Doubt(
            "start of a forecast",
            start,
            f"'{start}' is taken for the time, but it is when the forecast started, and the values are valid later.",
            f"{valid}`time: {start}` to confirm it.",
        )
