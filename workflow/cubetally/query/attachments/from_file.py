"""A variable of another netCDF file or Zarr store."""

import math
import os
from dataclasses import replace
from functools import lru_cache
from typing import Any

from cubetally.cf.dataset import Dataset, Variable, in_memory
from cubetally.cf.doubts import Doubt
from cubetally.cf.lookup import lookup
from cubetally.cf.reshaping import without_dimensions
from cubetally.config.specs import Reading
from cubetally.dataset.indexing import HELD_CELLS
from cubetally.errors import BadFile, UserError, unknown
from cubetally.expressions.values import Values
from cubetally.io.source import Box
from cubetally.query.attachments.paths import file_version
from cubetally.system import serialization


def open_variable(path: str, variable: str, name: str, reading: Reading) -> tuple[Dataset, Variable]:
    """The file's dataset, and the variable to attach as `name`.

    `reading` applies as far as it fits this file. It may call the variable by its attached name.
    """
    variable = reading.rename.get(variable, variable)

    def by_either_name(given: dict[str, Any]) -> dict[str, Any]:
        return {**given, variable: given[name]} if name in given else given

    reading = replace(
        reading,
        units=by_either_name(reading.units),
        missing_values=by_either_name(reading.missing_values),
        attributes=by_either_name(reading.attributes),
    )
    try:
        return _opened(path, variable, serialization.dumps(reading), (os.getpid(), *file_version(path)))
    except BadFile as error:
        raise UserError(str(error)) from None


def header_doubts(source: Dataset, variable: Variable) -> list[Doubt]:
    """The doubts of an attached file's header that concern the variable or the file's coordinates."""
    used = [variable.name, *(each.name for each in source.variables.values() if each.role == "coordinate")]
    return [doubt.in_file(source.path) for doubt in source.doubts() if doubt.concerns(used, variable.dims)]


@lru_cache(maxsize=8)  # the files of a job mostly share their attachments; a forked worker opens its own
def _opened(path: str, variable: str, packed_reading: bytes, version: tuple[int, ...]) -> tuple[Dataset, Variable]:
    from cubetally.cf.opening import decode_source
    from cubetally.io.opening import open_source

    reading: Reading = serialization.loads(packed_reading)
    source = open_source(path)
    stored = {array.rpartition("/")[2] for array in source.arrays}
    group = reading.group if reading.group in source.group_attrs else ""
    held = {reading.rename.get(name, name) for name in stored}
    time, lat, lon = (name if name in held else None for name in (reading.time, reading.lat, reading.lon))
    ds = decode_source(source, replace(reading, group=group, time=time, lat=lat, lon=lon))
    var = lookup(ds, variable)
    if var is None:
        raise UserError(f"in {path}, {unknown('variable', variable, ds.variables)} Name it with `variable`.")
    step = ds.find("time")
    if step is not None and step.shape == (1,) and len(var.dims) > 1:  # ERA5 dates even its land mask
        ds = without_dimensions(ds, set(step.dims))
    variables = {name: _guarded(found) for name, found in ds.variables.items()}
    return replace(ds, variables=variables), variables.get(var.name, var)


def _guarded(variable: Variable) -> Variable:
    """Reads a small variable only once. Damage is a UserError, or `on_bad_file: skip` would drop the data file."""

    def read(box: Box | None) -> Values:
        try:
            return variable.read(box)
        except BadFile as error:
            raise UserError(f"an attached file is damaged. {error}") from None

    @lru_cache(maxsize=1)
    def whole() -> Variable:
        return in_memory(variable.name, variable.dims, read(None), variable.meta)

    is_small = math.prod(variable.shape) <= HELD_CELLS
    return replace(variable, reader=(lambda box: whole().read(box)) if is_small else read, stored=None)
