"""A stored variable, as a field."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from cubetally.cf.attributes import read_text
from cubetally.cf.calendars import DAY, ISO, to_stamps
from cubetally.cf.dataset import ChunkAccess, Variable, VariableMeta, part_of
from cubetally.cf.decoding import Decoder, decoder_of
from cubetally.cf.groups import RawVariable
from cubetally.cf.roles import Roles, is_time
from cubetally.cf.times import calendar_of, clock_of, elapsed_of_text
from cubetally.cf.units import Conversion, conversion
from cubetally.config.specs import Reading
from cubetally.errors import BadFile, UserError
from cubetally.expressions.values import Values
from cubetally.io.source import Box

Reader = Callable[[Box], Values]
_DEGREES = {"lat": "degrees_north", "lon": "degrees_east"}
_FROM_RADIANS = Conversion(factor=180 / math.pi)
_CHECKED_TIMES = 1000
_MOST_KEPT_TIMES = 1_000_000  # each part of a time would otherwise decode it again


class WrongUnits(UserError):
    """The config asks for a conversion that cannot be made. Unlike a fault of one variable, this stops the run."""


class VariableDecoder:
    """Its methods raise UserError, with a reason that begins "its ...", for a variable that cannot be used."""

    def __init__(self, path: str, roles: Roles, reading: Reading) -> None:
        self._path, self._roles, self._reading = path, roles, reading

    def variable(self, variable: RawVariable, as_time: bool) -> Variable:
        array, role = variable.array, self._roles.of[variable]
        parent = self._roles.bounded.get(variable, variable)
        if as_time or is_time(variable) or is_time(parent):
            return self._time(variable)
        if variable.is_text:
            return Variable(
                variable.name,
                variable.dims,
                variable.shape,
                VariableMeta("text"),
                role,
                lambda box: read_text(array, box),
            )
        if array.dtype.kind not in "biufm":
            raise UserError(
                f"its values are {'complex' if array.dtype.kind == 'c' else 'compound'}, not plain numbers."
            )
        units, change = self._units(variable, parent)
        decode = self._decoder(variable, change)
        if role == "coordinate" and decode.rescales:
            decode = decode.for_coordinate()
        meta = VariableMeta(
            "float" if decode.gives_floats else "integer",
            units,
            None,
            self._roles.axes.get(variable),
            decode.is_float32,
        )
        stored = ChunkAccess(array, decode, decode.is_verbatim(array.dtype))
        return Variable(
            variable.name, variable.dims, variable.shape, meta, role, lambda box: decode(array.read(box)), stored
        )

    def durations(self, time: RawVariable) -> Variable | None:
        """The length of each step's bounds, in days."""
        ends = self._ends(time)
        if ends is None:
            return None

        def read(box: Box) -> Values:
            start, end, mask = ends(box)
            return Values(np.where(mask, np.nan, np.abs(end - start) / DAY))

        return Variable(
            "time", time.dims, time.shape, VariableMeta("float", "days"), "other", self._explained(time, read)
        )

    def bounds_warnings(self, time: RawVariable) -> list[str]:
        """Tools that rewrite a time often leave its bounds in the old units."""
        ends = self._ends(time)
        if ends is None:
            return []
        box = tuple(slice(0, min(size, _CHECKED_TIMES)) for size in time.shape)
        try:
            times, (start, end, mask) = self._elapsed(time, time)[1](box), ends(box)
        except BadFile:
            raise
        except UserError:
            return []  # reading the time says why
        far = np.abs(times.data - (start + (end - start) // 2)) > 2 * np.abs(end - start)
        if not (far & (start != end) & ~mask & ~times.missing()).any():
            return []
        bounds = self._roles.bounds[time].name
        return [f"'{time.name}' lies far outside its bounds, '{bounds}'. The middle of the bounds is used as the time."]

    def _decoder(self, variable: RawVariable, change: Conversion | None = None) -> Decoder:
        # Limits of -180 to 180 outlive a change to 0 to 360, and an axis has no missing values.
        exempt = variable.is_axis and self._roles.axes.get(variable) == "lon"
        markers = self._reading.missing_values.get(variable.name, ())
        return decoder_of(variable.array, markers, self._reading.apply_valid_range and not exempt, change)

    def _units(self, variable: RawVariable, parent: RawVariable) -> tuple[str | None, Conversion | None]:
        """Bounds follow their coordinate."""
        units = variable.units or parent.units
        if variable.array.dtype.kind == "m":
            units = _numpy_unit(variable)
        if parent in self._roles.axes and units.lower().startswith("rad"):
            return _DEGREES[self._roles.axes[parent]], _FROM_RADIANS
        wanted = self._reading.units.get(variable.name) or self._reading.units.get(parent.name)
        if wanted is None:
            return units or None, None
        change = conversion(units or "1", wanted)
        if change is None or (not units and change != Conversion() and wanted not in ("%", "percent")):
            reason = f"its units are '{units}'" if units else "it has no `units` attribute"
            raise WrongUnits(
                f"{self._path}: the dataset's `units` cannot convert '{variable.name}' to '{wanted}': {reason}. "
                "Name units of the same quantity, or do the arithmetic in the column."
            )
        return wanted, None if change == Conversion() else change

    def _time(self, variable: RawVariable) -> Variable:
        if variable.name in self._reading.units:
            raise WrongUnits(
                f"{self._path}: '{variable.name}' is a time, which `units` does not convert. Remove it there."
            )
        calendar, elapsed = self._elapsed(variable, self._roles.bounded.get(variable, variable))
        ends = self._ends(variable)

        def read(box: Box) -> Values:
            times = elapsed(box)
            data, mask = times.data, times.mask
            if ends:
                start, end, no_bounds = ends(box)
                no_bounds = no_bounds | (start == end)  # bounds that were never filled in are often all zero
                data = np.where(no_bounds, data, start + (end - start) // 2)
                mask = None if mask is None else np.asarray(mask & no_bounds)
            return Values(to_stamps(data, calendar), mask)

        reader = self._explained(variable, read)
        var = Variable(
            variable.name,
            variable.dims,
            variable.shape,
            VariableMeta("time", calendar=calendar),
            self._roles.of[variable],
            reader,
        )
        if math.prod(variable.shape) > _MOST_KEPT_TIMES:
            return var
        whole = cache(var.read)
        return replace(var, reader=lambda box: part_of(whole(), box))

    def _elapsed(self, variable: RawVariable, parent: RawVariable) -> tuple[str, Reader]:
        """The calendar, and a reader of elapsed time. Bounds take from their parent what they do not state."""
        array = variable.array
        if variable.is_text:
            calendar = calendar_of(array.attrs, ISO)
            return calendar, lambda box: elapsed_of_text(read_text(array, box), calendar)
        if array.dtype.kind == "M":
            clock = clock_of(f"{_numpy_unit(variable)} since 1970-01-01", ISO)
        elif parent.is_text or parent.array.dtype.kind == "M":
            clock = clock_of(variable.units, ISO)
        else:
            clock = clock_of(variable.units if is_time(variable) else parent.units, calendar_of(parent.array.attrs))
        decode = self._decoder(variable)
        return clock.calendar, lambda box: clock.elapsed(decode(array.read(box)), decode.is_float32)

    def _ends(self, time: RawVariable) -> Callable[[Box], tuple[np.ndarray, np.ndarray, np.ndarray]] | None:
        """A reader of the steps' two bounds, and of where either is missing."""
        bounds = self._roles.bounds.get(time)
        if bounds is None or sorted(bounds.shape) != sorted((*time.shape, 2)):
            return None
        if not is_time(bounds) and (time.is_text or time.array.dtype.kind == "M"):
            return None
        owner = self._roles.bounded[bounds]
        _, elapsed = self._elapsed(bounds, owner if is_time(owner) else time)

        def read(box: Box) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            found = read_vertices(elapsed, bounds.dims, 2, dict(zip(time.dims, box, strict=True)))
            return found.data[..., 0], found.data[..., 1], np.asarray(found.missing().any(axis=-1))

        return read

    def _explained(self, variable: RawVariable, reader: Reader) -> Reader:
        def read(box: Box) -> Values:
            try:
                return reader(box)
            except BadFile:
                raise
            except UserError as error:
                raise UserError(f"{self._path}: cannot read '{variable.name}' as a time: {error}") from None

        return read


def read_vertices(reader: Reader, dims: tuple[str, ...], count: int, spans: dict[str, slice]) -> Values:
    """Bounds with these `dims`, in the order of `spans` and with the `count` vertices last."""
    found = reader(tuple(spans.get(dim, slice(0, count)) for dim in dims))
    order = [dims.index(dim) for dim in (*spans, *(dim for dim in dims if dim not in spans))]
    return found.rearranged(lambda array: array.transpose(order))


def _numpy_unit(variable: RawVariable) -> str:
    names = {"Y": "years", "M": "months", "W": "weeks", "D": "days", "h": "hours", "m": "minutes", "s": "seconds"}
    unit, count = np.datetime_data(variable.array.dtype)
    if count != 1 or unit not in (*names, "ms", "us", "ns"):
        raise UserError(f"its type, {variable.array.dtype}, counts in steps that are not supported.")
    return names.get(unit, unit)
