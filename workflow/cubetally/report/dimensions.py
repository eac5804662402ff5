"""What a figure lays along an axis: a key, or the parts of a time in any calendar."""

import calendar
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.calendars import DAY, YEAR, to_elapsed
from cubetally.cf.stamps import calendar_holding, date_stamps, stamp
from cubetally.report.wording import number, shortened, told_apart, with_units
from cubetally.tables.display import key_units, shown_levels
from cubetally.tables.table import Key

PRESSURE_UNITS = ("Pa", "hPa", "mb", "mbar", "millibar", "millibars", "dbar")
HEMISPHERES = {"lat": "SN", "lon": "WE"}
# The parts of a time that make one axis together, the longest run first.
JOINING_PARTS = (
    ("year", "month", "day", "hour"),
    ("year", "month", "day"),
    ("year", "month"),
    ("season_year", "season"),
    ("date", "hour"),
    ("date",),
)

Limits = tuple[float | None, float | None]  # the least and the greatest; None where the data decide


@dataclass(frozen=True, eq=False)
class Dimension:
    """One key of a table, or several parts of one time, with a position and a name for each level."""

    keys: tuple[Key, ...]
    label: str
    codes: np.ndarray  # each row's level; `size` where it is empty
    size: int
    level_name: Callable[[int], str]
    positions: np.ndarray | None  # of the levels, ascending; None for text
    edges: np.ndarray | None = None  # of bins, which are then the levels, empty ones included
    calendar: str | None = None
    times: np.ndarray | None = None  # the stamps of a time's levels or edges; its positions are days
    is_log: bool = False  # the positions and edges are logarithms, to base 10
    limits: Limits = (None, None)  # of its axis, as positions
    given_label: str | None = None  # by the config

    @property
    def key(self) -> Key:
        return self.keys[0]

    @property
    def name(self) -> str:
        return "+".join(key.name for key in self.keys)

    @property
    def places(self) -> np.ndarray:
        """Where each level is drawn: at its position, or for text at 0, 1, 2 and so on."""
        return np.arange(self.size, dtype=np.float64) if self.positions is None else self.positions

    @property
    def is_variable(self) -> bool:
        """Whether this is the key that names each row's variable."""
        return self.key.name == "variable" and self.positions is None

    @property
    def is_time(self) -> bool:
        return self.times is not None

    @property
    def is_geographic(self) -> bool:
        """Whether its positions are latitudes or longitudes."""
        return self.key.meta.axis in HEMISPHERES and self.positions is not None and not self.is_log

    @property
    def points_down(self) -> bool:
        """Whether it is a pressure or a depth, which a section shows growing downward."""
        is_vertical = self.key.meta.units in PRESSURE_UNITS or "depth" in self.name.lower()
        return is_vertical and self.positions is not None and self.edges is None

    @property
    def varies(self) -> bool:
        """Whether the rows differ in it."""
        return self.size > 1 or (self.size == 1 and bool(self.codes.any()))

    def describe(self, level: int) -> str:
        """A level's name that needs no axis label: "gsm", "level 850 hPa"."""
        if level == self.size:
            return f"no {self.name}"
        if self.positions is None or self.is_time or self.key.time_part in ("year", "month"):
            return self.level_name(level)
        if self.is_geographic:
            return self.level_name(level)
        return f"{self.name} {self.level_name(level)} {key_units(self.key) or ''}".rstrip()

    def position(self, value: float) -> float:
        """Where a value lies on the axis. For a time, the value is a decimal year."""
        if self.is_time:
            start, end = days(stamp(math.floor(value) + np.arange(2)), self.calendar)
            return float(start + value % 1 * (end - start))
        return math.log10(value) if self.is_log else value

    def shown(self, low: float, high: float) -> tuple[float, float]:
        """The ends of its axis: the limits, and where there is none, `low` or `high`."""
        return limited(self.limits, low, high)


def limited(limits: Limits, low: float, high: float) -> tuple[float, float]:
    """The range from `low` to `high`, with the limits in place of its ends. A lone limit may lie beyond them both."""
    least, greatest = limits
    if least is not None and greatest is not None:
        return least, greatest
    if least is not None:
        return least, high if high > least else least + (abs(least) or 1) / 2
    if greatest is not None:
        return low if low < greatest else greatest - (abs(greatest) or 1) / 2, greatest
    return low, high


def logarithmic(dimension: Dimension) -> Dimension | None:
    """The dimension on a logarithmic axis, without the levels that reach zero. None if it has no positive numbers."""
    if dimension.positions is None or dimension.is_time:
        return None
    edges = dimension.edges
    first = int(np.count_nonzero((dimension.positions if edges is None else edges[:-1]) <= 0))
    if first == dimension.size:
        return None
    edges = None if edges is None else np.log10(edges[first:])
    return replace(
        dimension,
        codes=np.where(dimension.codes < first, dimension.size, dimension.codes.astype(np.intp)) - first,
        size=dimension.size - first,
        level_name=lambda level: dimension.level_name(level + first),
        positions=np.log10(dimension.positions[first:]) if edges is None else (edges[:-1] + edges[1:]) / 2,
        edges=edges,
        is_log=True,
    )


def degrees_name(value: float, axis: str) -> str:
    """A latitude or longitude as maps have it: "100°W" for -100 and for 260."""
    value = round((value + 180) % 360 - 180 if axis == "lon" else value, 4)
    return f"{abs(value):.7g}°{'' if abs(value) in (0, 180) else HEMISPHERES[axis][int(value > 0)]}"


def days(times: np.ndarray, calendar_name: str | None) -> np.ndarray:
    """Time stamps as positions on an axis, in days. Without a calendar, every month has 31 days."""
    return (to_elapsed(times, calendar_name) if calendar_name else times) / DAY


def dimensions_of(keys: Sequence[Key], apart: Collection[Key]) -> list[Dimension]:
    """The dimensions of a table's keys, in their order. Parts of one time are joined, except those in `apart`."""
    found, left = [], list(keys)
    while left:
        run = _keys_to_join(left[0], [key for key in left if not any(key is other for other in apart)])
        found.append(_joined(run) if run else _single(left[0]))
        left = [key for key in left[1:] if not any(key is other for other in run)]
    return found


def _keys_to_join(first: Key, keys: Sequence[Key]) -> list[Key]:
    """The parts of a time, `first` among them, that make one axis. Empty if there are none."""
    time = first.origin.rpartition(".")[0]
    parts = {key.time_part: key for key in keys if key.origin.rpartition(".")[0] == time and len(key.levels)}
    for run in JOINING_PARTS:
        if first.time_part in run and all(part in parts for part in (*run, first.time_part)):
            return [parts[part] for part in run]
    return []


def _joined(keys: Sequence[Key]) -> Dimension:
    known = np.logical_and.reduce([key.codes < len(key.levels) for key in keys])
    times = np.sum([_stamp_offsets(key)[key.codes[known]] for key in keys], axis=0)
    if keys[0].time_part == "year":  # a year that starts in October has that of the calendar year before
        times -= (times % YEAR + stamps.year_lead(keys[0].meta.year_start)) // YEAR * YEAR
    levels, inverse = np.unique(times, return_inverse=True)
    codes = np.full(len(known), len(levels))
    codes[known] = inverse
    first_rows = np.zeros(len(levels), np.intp)
    first_rows[inverse] = np.flatnonzero(known)

    def level_name(level: int) -> str:
        return " ".join(_single(key).level_name(int(key.codes[first_rows[level]])) for key in keys)

    calendar_name = calendar_holding(levels, keys[0].meta.calendar)
    label = shortened(keys[0].origin.rpartition(".")[0], 40)
    return Dimension(
        tuple(keys), label, codes, len(levels), level_name, days(levels, calendar_name), None, calendar_name, levels
    )


def _stamp_offsets(key: Key) -> np.ndarray:
    """What each level of a part of a time adds to the time stamp."""
    match part := key.time_part:
        case "date":
            return date_stamps(key.levels)
        case "season":  # its middle month
            return stamp(0, np.array([3 * stamps.SEASONS.index(season) + 1 for season in key.levels]))
        case "year" | "season_year":
            return stamp(key.levels.astype(np.int64))
    return stamp(0, **{str(part): key.levels.astype(np.int64)})


def _single(key: Key) -> Dimension:
    axis = key.meta.axis or ""
    label = with_units(key.name, None if axis in HEMISPHERES else key_units(key))
    if key.meta.kind == "text":
        folder = _shared_folder(key)
        label = f"{label} in {shortened(folder, 40)}" if folder else label
        names = told_apart([text[len(folder) :] for text in key.levels.tolist()])
        return Dimension((key,), label, key.codes, len(names), names.__getitem__, None)
    marks = key.levels if key.edges is None else key.edges
    calendar_name, times = None, None
    if key.meta.kind == "time":
        calendar_name, times = calendar_holding(marks, key.meta.calendar), marks
        places = days(marks, calendar_name)
    else:
        places = (shown_levels(key) if key.edges is None else marks).astype(np.float64)

    def mark_name(index: int) -> str:
        if times is not None:
            return _time_name(marks[index : index + 1], key.meta.period if key.edges is None else None)
        if key.time_part == "month":
            return calendar.month_abbr[marks[index]]
        if axis in HEMISPHERES and np.isfinite(places[index]):
            return degrees_name(float(places[index]), axis)
        return number(places[index], 7) if marks.dtype.kind == "f" else str(marks[index])

    if key.edges is None:
        return Dimension(
            (key,), label, key.codes, len(marks), mark_name, _made_finite(places), None, calendar_name, times
        )
    edges, size = _made_finite(places), len(marks) - 1
    codes = np.append(np.searchsorted(marks, key.levels), size)[key.codes]
    centres = edges[:-1] + np.diff(edges) / 2
    return Dimension(
        (key,),
        label,
        codes,
        size,
        lambda i: f"{mark_name(i)} to {mark_name(i + 1)}",
        centres,
        edges,
        calendar_name,
        times,
    )


def _time_name(time: np.ndarray, period: str | None) -> str:
    """The name of one stamp, no finer than the period that it starts: "2001-02" for a month."""
    text = str(stamps.formatted(time)[0]).removesuffix("T00:00:00").replace("T", " ")
    if period in ("monthly", "seasonal", "yearly"):
        text = text.removesuffix("-01")
    return text.removesuffix("-01") if period == "yearly" else text


def _shared_folder(key: Key) -> str:
    """The folder that all the files' paths start with. It is left out, to show what tells them apart."""
    if key.origin != "file" or len(key.levels) < 2:
        return ""
    first, last = (str(path).split("/")[:-1] for path in key.levels[[0, -1]])  # the others sort between them
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    return "".join(f"{name}/" for name, _ in shared)


def _made_finite(places: np.ndarray) -> np.ndarray:
    """The places with an infinite end, as of an open bin, moved to one step beyond its neighbour."""
    inner = places[np.isfinite(places)]
    if len(inner) < 2:
        inner = np.array([inner.sum(), inner.sum() + 1]) if len(inner) < len(places) else np.zeros(2)
    return np.nan_to_num(places, neginf=2 * inner[0] - inner[1], posinf=2 * inner[-1] - inner[-2])
