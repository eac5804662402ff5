"""What each field of a GRIB file is, and where it lies. GRIB has no table of contents, so this takes a pass over it.

The index of a long or remote file is kept in the user's cache folder, and never beside the file.
"""

import os
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from cubetally.errors import BadFile
from cubetally.io.bytestores.base import ByteFile
from cubetally.io.bytestores.prefetching import Range
from cubetally.io.grib.framing import Frame, frames, message_of
from cubetally.io.grib.messages import Message, library, opened
from cubetally.system import checksummed
from cubetally.system.isolation import extend_time_limit
from cubetally.system.scratch import cache_folder

MARK = "cubetally GRIB index 1"
FEWEST_CACHED_FIELDS = 100  # of a local file. A field takes about a millisecond
MOST_CACHED_BYTES = 2**28
FIELD_SECONDS = 0.05  # far more than one takes
EPOCH = datetime(1970, 1, 1)
STEP_SECONDS = {0: 60, 1: 3600, 2: 86400, 10: 10800, 11: 21600, 12: 43200, 13: 1, 14: 900, 15: 1800}  # by `stepUnits`

FILE_KEYS = ("edition", "centre", "centreDescription", "subCentre")
VARIABLE_KEYS = ("paramId", "shortName", "cfVarName", "cfName", "name", "units", "typeOfLevel", "stepType", "dataType")
VARIABLE_KEYS += ("totalNumber", "uvRelativeToGrid")  # type: ignore[assignment]
SCANNING_KEYS = ("iScansNegatively", "jScansPositively", "jPointsAreConsecutive", "alternativeRowScanning")
EXTENT_KEYS = tuple(
    f"{axis}Of{end}GridPointInDegrees" for axis in ("latitude", "longitude") for end in ("First", "Last")
)
GRID_KEYS = ("gridType", "numberOfPoints", "Nx", "Ny", "N", *SCANNING_KEYS, *EXTENT_KEYS)
GRID_KEYS += ("latitudeOfSouthernPoleInDegrees", "longitudeOfSouthernPoleInDegrees", "angleOfRotationInDegrees")
GRID_KEYS += ("LaDInDegrees", "LoVInDegrees", "Latin1InDegrees", "Latin2InDegrees", "DxInMetres", "DyInMetres")
PARAMETER_KEYS = {
    1: ("table2Version", "indicatorOfParameter"),
    2: ("discipline", "parameterCategory", "parameterNumber"),
}


class Kind(NamedTuple):
    """What the fields of one variable share."""

    parameter: str  # ecCodes' paramId; or, if that knows none, the numbers in the message
    level_type: str
    step_type: str
    grid: int  # its place in `Index.grids`


class Position(NamedTuple):
    """A field's place along each of the axes, which have cfgrib's names and order. None where it has none."""

    number: int | None
    time: int  # seconds since 1970
    step: int  # seconds
    level: float | None
    directionNumber: int | None
    frequencyNumber: int | None


class Field(NamedTuple):
    """One field of a file."""

    kind: int  # its place in `Index.kinds`
    position: Position
    data_type: str  # such as analysis or forecast
    ranges: tuple[Range, ...]


class Index(NamedTuple):
    """All fields of a file. The keys are ecCodes', of the first field of each kind and on each grid."""

    fields: list[Field]
    kinds: list[tuple[Kind, dict[str, Any]]]
    grids: list[dict[str, Any]]


def index_of(file: ByteFile) -> Index:
    """The index of this version of the file, from the cache if it is there."""
    definitions = [os.environ.get(f"ECCODES_{extra}DEFINITION_PATH") for extra in ("", "EXTRA_")]
    identity = (file.name, file.size, file.version, library().codes_get_api_version(), definitions)
    path = Path(cache_folder(), "cubetally", "grib", xxh3_128_hexdigest(ascii(identity).encode()))
    with suppress(OSError, checksummed.DamagedFile, checksummed.OtherFormat):
        fields, kinds, grids = checksummed.load(path, MARK)
        return Index(
            [Field(kind, Position(*at), data_type, tuple(map(tuple, spans))) for kind, at, data_type, spans in fields],
            [(Kind(*kind), keys) for kind, keys in kinds],
            grids,
        )
    index = _Scan(file).index
    if file.version and len(index.fields) >= (2 if file.is_remote else FEWEST_CACHED_FIELDS):
        with suppress(OSError):  # it only saves time
            path.parent.mkdir(parents=True, exist_ok=True)
            checksummed.save(path, MARK, _plain(index))
            if path.name.startswith("0"):  # now and then
                _prune(path.parent)
    return index


def _plain(value: Any) -> Any:
    return [_plain(each) for each in value] if isinstance(value, tuple | list) else value


def _prune(folder: Path) -> None:
    """Removes the oldest indexes, until the others fit the limit."""
    total = 0
    for status, path in sorted(((path.stat(), path) for path in folder.iterdir()), key=lambda each: -each[0].st_mtime):
        if (total := total + status.st_size) > MOST_CACHED_BYTES:
            path.unlink()


class _Scan:
    """Builds `index`. ecCodes is asked once for all fields whose headers differ only in their date."""

    def __init__(self, file: ByteFile) -> None:
        self.index, self._file = Index([], [], []), file
        self._kinds: dict[Kind, int] = {}
        self._grids: dict[object, int] = {}
        self._undated: dict[str, Field] = {}
        for frame in frames(file):
            self.index.fields.append(self._field(frame))
            extend_time_limit(FIELD_SECONDS)

    def _field(self, frame: Frame) -> Field:
        date, rest = _split_date(frame.header)
        time, undated = self._seconds(*date), xxh3_128_hexdigest(rest)
        if like := self._undated.get(undated):
            return Field(like.kind, like.position._replace(time=time), like.data_type, frame.ranges)
        with opened(frame.header, is_header=True) as message:
            if unit := STEP_SECONDS.get(message.get("stepUnits", int)):
                step = (message.get("endStep", int) or 0) * unit
            else:  # months and years differ in length
                day, clock = message.get("validityDate", int), message.get("validityTime", int)
                step = self._seconds(day // 10_000, day // 100 % 100, day % 100, *divmod(clock, 100)) - time
            spectral = (message.get(key, int) for key in Position._fields[-2:])
            position = Position(message.get("number", int), time, step, message.get("level", float), *spectral)
            field = Field(self._kind(message, frame), position, message.get("dataType", str) or "", frame.ranges)
        if unit:
            self._undated[undated] = field
        return field

    def _seconds(self, year: int, month: int, day: int, hour: int, minute: int) -> int:
        try:
            return (datetime(year, month, day, hour, minute) - EPOCH) // timedelta(seconds=1)
        except ValueError:
            date = f"{year}-{month:02}-{day:02} {hour:02}:{minute:02}"
            raise BadFile(self._file.name, f"a GRIB message has the date {date}, which does not exist") from None

    def _kind(self, message: Message, frame: Frame) -> int:
        parameter = message.get("paramId", int)
        numbers = (
            [parameter] if parameter else [message.get(key, int) for key in PARAMETER_KEYS[message.get("edition")]]
        )
        level_type, step_type = (message.get(key, str) or "unknown" for key in ("typeOfLevel", "stepType"))
        if level_type == "unknown":
            level_type += str(message.get("levelType", int) or "")
        kind = Kind("_".join(map(str, numbers)), level_type, step_type, self._grid(message, frame))
        if kind not in self._kinds:
            self._kinds[kind] = len(self._kinds)
            self.index.kinds.append((kind, _keys(message, (*FILE_KEYS, *VARIABLE_KEYS))))
        return self._kinds[kind]

    def _grid(self, message: Message, frame: Frame) -> int:
        section = message.get("md5GridSection", str) or message.get("gridDefinition", str)
        if section not in self._grids:
            with opened(message_of(self._file, frame.ranges)) as whole:  # a header of edition 1 lacks `gridType`
                keys = _keys(whole, GRID_KEYS) | {"md5GridSection": section}
            shared = _across_editions(keys) or section
            if shared not in self._grids:
                self._grids[shared] = len(self.index.grids)
                self.index.grids.append(keys)
            self._grids[section] = self._grids[shared]
        return self._grids[section]


def _keys(message: Message, names: tuple[str, ...]) -> dict[str, Any]:
    found = {name: message.get(name) for name in names}
    return {name: value for name, value in found.items() if value not in (None, "unknown", "undef", "~", "")}


def _across_editions(keys: dict[str, Any]) -> tuple[Any, ...] | None:
    """What identifies one of the usual grids in both editions, which ECMWF mixes. Edition 1 has three decimals."""
    if keys.get("gridType") not in ("regular_ll", "regular_gg", "reduced_gg"):
        return None
    counts = [keys.get(key, 0) for key in ("numberOfPoints", "Ny", *SCANNING_KEYS)]
    return keys["gridType"], *counts, *(round(keys.get(key, 0) % 360, 3) for key in EXTENT_KEYS)


def _split_date(header: bytes) -> tuple[tuple[int, ...], bytes]:
    """A header's reference time from the year to the minute, and the header without that and the message's length."""
    if header[7] == 1:
        year = 100 * (header[32] - 1) + header[20]
        return (year, *header[21:25]), header[7:20] + header[25:32] + header[33:]
    return (int.from_bytes(header[28:30]), *header[30:34]), header[6:8] + header[16:28] + header[34:]
