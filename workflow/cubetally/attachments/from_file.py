"""A variable of another netCDF file or Zarr store."""

import math
from dataclasses import replace
from functools import lru_cache

from cubetally.attachments.gathering import HELD_CELLS
from cubetally.attachments.paths import file_version
from cubetally.cf.cube import Cube
from cubetally.cf.field import Field, held
from cubetally.cf.lookup import lookup
from cubetally.cf.reshaping import without_dimensions
from cubetally.config.specs import Reading
from cubetally.errors import BadFile, UserError, unknown
from cubetally.expressions.values import Values
from cubetally.storage import packing
from cubetally.storage.source import Box


def open_variable(path: str, variable: str, name: str, reading: Reading) -> tuple[Cube, Field]:
    """The dataset's keys apply as far as they fit this file. They may call the variable by its attached `name`."""
    variable = reading.rename.get(variable, variable)
    units, markers = dict(reading.units), dict(reading.missing_values)
    if name in units:
        units[variable] = units[name]
    if name in markers:
        markers[variable] = markers[name]
    version = file_version(path)
    try:
        return _opened(path, variable, packing.dumps(replace(reading, units=units, missing_values=markers)), version)
    except BadFile as error:
        raise UserError(str(error)) from None


@lru_cache(maxsize=8)  # the files of a job mostly share their attachments
def _opened(path: str, variable: str, packed_reading: bytes, version: tuple[int, ...]) -> tuple[Cube, Field]:
    from cubetally.cf.opening import open_cube
    from cubetally.storage.opening import open_source

    reading: Reading = packing.loads(packed_reading)
    source = open_source(path)
    stored = {array.rpartition("/")[2] for array in source.arrays}
    group = reading.group if reading.group in source.group_attrs else ""
    time = reading.time if reading.time in {reading.rename.get(name, name) for name in stored} else None
    cube = open_cube(source, replace(reading, group=group, time=time))
    field = lookup(cube, variable)
    if field is None:
        raise UserError(f"in {path}, {unknown('variable', variable, cube.fields)} Name it with `variable`.")
    step = cube.find("time")
    if step is not None and step.shape == (1,) and len(field.dims) > 1:  # ERA5 dates even its land mask
        cube = without_dimensions(cube, set(step.dims))
    fields = {name: _guarded(found) for name, found in cube.fields.items()}
    return replace(cube, fields=fields), fields.get(field.name, field)


def _guarded(field: Field) -> Field:
    """Read once if small. Damage is no BadFile, or `on_bad_file: skip` would drop the data in its place."""

    def read(box: Box | None) -> Values:
        try:
            return field.read(box)
        except BadFile as error:
            raise UserError(f"an attached file is damaged. {error}") from None

    @lru_cache(maxsize=1)
    def whole() -> Field:
        return held(field.name, field.dims, read(None), field.traits)

    is_small = math.prod(field.shape) <= HELD_CELLS
    return replace(field, reader=(lambda box: whole().read(box)) if is_small else read, stored=None)
