"""Makes a Variable of numbers, text or times from one stored array. Values are decoded as they are read."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cubetally.cf.attributes import read_text, text
from cubetally.cf.calendars import DAY, ISO, to_stamps
from cubetally.cf.conventions import Conventions
from cubetally.cf.dataset import ChunkAccess, Reader, ValueKind, Variable, VariableMeta, part_of, read_vertices
from cubetally.cf.decoding import Decoder, decoder_of
from cubetally.cf.doubts import Doubt
from cubetally.cf.groups import RawVariable
from cubetally.cf.roles import Roles, is_time
from cubetally.cf.snapshots import STAMPS, is_snapshot
from cubetally.cf.steps import shifted
from cubetally.cf.times import LAST_LEAP_SECOND, calendar_of, elapsed_of_text, time_encoding
from cubetally.cf.units import Conversion, conversion, water_conversion
from cubetally.cf.value_doubts import is_difference, value_doubts, watch_for, zero_fill_doubt
from cubetally.config.specs import Reading
from cubetally.errors import BadFile, UserError
from cubetally.expressions.values import Values
from cubetally.io.source import Box, Source, whole

_DEGREES = {"lat": "degrees_north", "lon": "degrees_east"}
_FROM_RADIANS = Conversion(factor=180 / math.pi)
_CHECKED_TIMES = 1000
_MOST_KEPT_TIMES = 1_000_000  # each part of a time would otherwise decode it again


class WrongUnits(UserError):
    """The config asks for a conversion that cannot be made. Unlike a fault of one variable, this stops the run."""


class VariableDecoder:
    """Decodes the variables of one file.

    For a variable that cannot be used, its methods raise UserError with a reason that begins "its ...".
    """

    def __init__(self, source: Source, roles: Roles, reading: Reading) -> None:
        self._path, self._roles, self._reading = source.path, roles, reading
        self.doubts: list[Doubt] = []  # about the variables decoded so far
        self._elapsed_of: dict[tuple[RawVariable, RawVariable], tuple[str, Reader]] = {}
        self._conventions = Conventions(source.group_attrs, reading, self.doubts)

    def decode(self, raw: RawVariable, as_time: bool) -> Variable:
        """The Variable for a stored one, without reading it. With `as_time`, its text is parsed as dates."""
        array, role = raw.array, self._roles.of[raw]
        parent = self._roles.bounded.get(raw, raw)
        if as_time or is_time(raw) or is_time(parent):
            return self._time(raw, at_stamps=self._has_only_snapshots(raw))
        if raw.is_text:
            return Variable(
                raw.name, raw.dims, raw.shape, VariableMeta("text"), role, lambda box: read_text(array, box)
            )
        if array.dtype.kind not in "biufm":
            raise UserError(
                f"its values are {'complex' if array.dtype.kind == 'c' else 'compound'}, not plain numbers."
            )
        units, change = self._units(raw, parent)
        decode = self._watched(raw, self._decoder(raw, change))
        if role == "coordinate" and decode.rescales:
            decode = decode.for_coordinate()
        kind: ValueKind = "float" if decode.gives_floats else "integer"
        axis = self._roles.axes.get(raw)  # degrees have rules of their own for comparing
        meta = VariableMeta(
            kind, units, axis=axis, is_float32=decode.is_float32, rounding=None if axis else decode.rounding
        )
        stored = ChunkAccess(array, decode, decode.is_verbatim(array.dtype))

        def doubts() -> list[Doubt]:
            return [doubt.in_file(self._path) for doubt in value_doubts(raw, decode)]

        return Variable(raw.name, raw.dims, raw.shape, meta, role, lambda box: decode(array.read(box)), stored, doubts)

    def durations(self, time: RawVariable) -> Variable | None:
        """The length in days of each time step's bounds, or None if the time has no bounds."""
        ends = self._bounds_reader(time)
        if ends is None:
            return None

        def read(box: Box) -> Values:
            start, end, mask = ends(box)
            return Values(np.where(mask, np.nan, np.abs(end - start) / DAY))

        return Variable(
            "time", time.dims, time.shape, VariableMeta("float", "days"), "other", self._naming_errors(time, read)
        )

    def bounds_doubts(self, time: RawVariable) -> list[Doubt]:
        """A doubt if times lie far outside their bounds, as when a tool changed the units of only the former."""
        ends = self._bounds_reader(time)
        if ends is None or self._has_only_snapshots(time):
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
        return [
            Doubt(
                "time outside its bounds",
                time.name,
                f"'{time.name}' lies far outside its bounds, '{bounds}'. The middle of the bounds is used as the time.",
                f"To use '{time.name}' itself, set `attributes: {{{time.name}: {{bounds: false}}}}`.",
            )
        ]

    def with_snapshots(self, variables: dict[str, Variable], time: RawVariable) -> dict[str, Variable]:
        """The variables, with the time's stamps as a further one if some are snapshots and others are not."""
        marked = [raw.name for raw in self._along(time) if is_snapshot(raw, time) and raw.name in variables]
        if not marked or STAMPS in variables or self._has_only_snapshots(time):
            return variables
        snapshots = {
            name: replace(variables[name], meta=replace(variables[name].meta, is_snapshot=True)) for name in marked
        }
        return variables | snapshots | {STAMPS: replace(self._time(time, at_stamps=True), name=STAMPS, role="other")}

    def _along(self, time: RawVariable) -> list[RawVariable]:
        """The data variables along a time. Empty if it has no bounds, for then all count at its stamps."""
        if time not in self._roles.bounds:
            return []
        return [raw for raw in self._roles.data() if set(time.dims) <= set(raw.dims)]

    def _has_only_snapshots(self, time: RawVariable) -> bool:
        return bool(along := self._along(time)) and all(is_snapshot(raw, time) for raw in along)

    def _decoder(self, raw: RawVariable, change: Conversion | None = None) -> Decoder:
        # Limits of -180 to 180 outlive a change to 0 to 360, and an axis has no missing values.
        exempt = raw.is_axis and self._roles.axes.get(raw) == "lon"
        markers = self._reading.missing_values.get(raw.name, ())
        return decoder_of(
            self._conventions.restated(raw), markers, self._reading.apply_valid_range and not exempt, change
        )

    def _watched(self, raw: RawVariable, decode: Decoder) -> Decoder:
        """The decoder, with a watch for markers that nothing declares."""
        doubtful, told = self._conventions.doubtful_marker(raw), self._reading.missing_values.get(raw.name)
        if doubtful == 0 and decode.is_packed and self._roles.of[raw] == "data":
            doubtful = None
            if told is None:
                self.doubts.append(zero_fill_doubt(raw))
        return replace(decode, watch=watch_for(raw, decode, doubtful, is_settled=told == ()))

    def _units(self, raw: RawVariable, parent: RawVariable) -> tuple[str | None, Conversion | None]:
        """The units of the decoded values, and the conversion to them. Bounds follow their coordinate, `parent`."""
        units = raw.units or parent.units
        if raw.array.dtype.kind == "m":
            units = _numpy_unit(raw)
        if parent in self._roles.axes and units.lower().startswith("rad"):
            return _DEGREES[self._roles.axes[parent]], _FROM_RADIANS
        wanted = self._reading.units.get(raw.name) or self._reading.units.get(parent.name)
        if wanted is None:
            return units or None, None
        change = conversion(units or "1", wanted) or water_conversion(units or "1", wanted)
        if change is None or (not units and change != Conversion() and wanted not in ("%", "percent")):
            reason = f"its units are '{units}'" if units else "it has no `units` attribute"
            raise WrongUnits(
                f"{self._path}: the dataset's `units` cannot convert '{raw.name}' to '{wanted}': {reason}. "
                "Name units of the same quantity, or do the arithmetic in the column."
            )
        if change.offset:
            differs, doubts = is_difference(parent)
            self.doubts += doubts
            change = replace(change, offset=0.0) if differs else change
        return wanted, None if change == Conversion() else change

    def _time(self, raw: RawVariable, at_stamps: bool) -> Variable:
        """A Variable of stamps. A time with bounds is the middle of them, unless it is wanted `at_stamps`."""
        if raw.name in self._reading.units:
            raise WrongUnits(f"{self._path}: '{raw.name}' is a time, which `units` does not convert. Remove it there.")
        calendar, elapsed = self._elapsed(raw, self._roles.bounded.get(raw, raw))
        ends = None if at_stamps else self._bounds_reader(raw)

        def read(box: Box) -> Values:
            times = elapsed(box)
            data, mask = times.data, times.mask
            if ends:
                start, end, no_bounds = ends(box)
                no_bounds = no_bounds | (start == end)  # bounds that were never filled in are often all zero
                data = np.where(no_bounds, data, start + (end - start) // 2)
                mask = None if mask is None else np.asarray(mask & no_bounds)
            return Values(shifted(to_stamps(data, calendar), self._reading.time_shift, calendar), mask)

        reader = self._naming_errors(raw, read)
        if math.prod(raw.shape) <= _MOST_KEPT_TIMES:
            reader = _read_once(reader, raw.shape)
        meta = VariableMeta("time", calendar=calendar, year_start=self._reading.year_start)
        return Variable(raw.name, raw.dims, raw.shape, meta, self._roles.of[raw], reader)

    def _elapsed(self, raw: RawVariable, parent: RawVariable) -> tuple[str, Reader]:
        """The calendar, and a reader of elapsed time. Bounds take from their parent what they do not state."""
        if (raw, parent) not in self._elapsed_of:
            calendar, reader = self._decoding_elapsed(raw, parent)
            is_short = math.prod(parent.shape) <= _CHECKED_TIMES  # and so is read whole in any case
            self._elapsed_of[raw, parent] = calendar, _read_once(reader, raw.shape) if is_short else reader
        return self._elapsed_of[raw, parent]

    def _decoding_elapsed(self, raw: RawVariable, parent: RawVariable) -> tuple[str, Reader]:
        array = raw.array
        if raw.is_text:
            calendar = calendar_of(array.attrs, ISO)
            return calendar, lambda box: elapsed_of_text(read_text(array, box), calendar)
        if array.dtype.kind == "M":
            encoding = time_encoding(f"{_numpy_unit(raw)} since 1970-01-01", ISO)
        elif parent.is_text or parent.array.dtype.kind == "M":
            encoding = time_encoding(raw.units, ISO)
        else:
            encoding = time_encoding(raw.units if is_time(raw) else parent.units, calendar_of(parent.array.attrs))
            if text(raw.array.attrs, "calendar").lower() == "utc" and encoding.day < LAST_LEAP_SECOND:
                self.doubts.append(_leap_second_doubt(raw))
        decode = self._decoder(raw)
        return encoding.calendar, lambda box: encoding.elapsed(decode(array.read(box)), decode.is_float32)

    def _bounds_reader(self, time: RawVariable) -> Callable[[Box], tuple[np.ndarray, np.ndarray, np.ndarray]] | None:
        """A reader of each step's two bounds as elapsed time, and of where either is missing. None without bounds."""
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

    def _naming_errors(self, raw: RawVariable, reader: Reader) -> Reader:
        """The reader, with the file and the variable named in its errors."""

        def read(box: Box) -> Values:
            try:
                return reader(box)
            except BadFile:
                raise
            except UserError as error:
                raise UserError(f"{self._path}: cannot read '{raw.name}' as a time: {error}") from None

        return read


def _read_once(reader: Reader, shape: tuple[int, ...]) -> Reader:
    """A reader that reads all values when it is first asked for any, and keeps them."""
    kept: list[Values] = []
    everything = whole(shape)

    def read(box: Box) -> Values:
        if not kept:
            kept.append(reader(everything))
        return kept[0] if box == everything else part_of(kept[0], box)

    return read


def _leap_second_doubt(time: RawVariable) -> Doubt:
    return Doubt(
        "leap seconds",
        time.name,
        f"'{time.name}' has the calendar utc, and is read without leap seconds. If its numbers count those, its times "
        "come out up to 27 s late, which matters only within that of a row's or a selection's edge.",
        f"To accept that, set `attributes: {{{time.name}: {{calendar: proleptic_gregorian}}}}`.",
    )


def _numpy_unit(raw: RawVariable) -> str:
    names = {"Y": "years", "M": "months", "W": "weeks", "D": "days", "h": "hours", "m": "minutes", "s": "seconds"}
    unit, count = np.datetime_data(raw.array.dtype)
    if count != 1 or unit not in (*names, "ms", "us", "ns"):
        raise UserError(f"its type, {raw.array.dtype}, counts in steps that are not supported.")
    return names.get(unit, unit)
