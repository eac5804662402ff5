"""What a figure can lay along an axis: a key, or several parts of a time that together make one."""

import calendar
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from cubetally.cf import stamps
from cubetally.report import timeline
from cubetally.report.wording import number, shortened, told_apart, with_units
from cubetally.tables.display import key_units, shown_levels
from cubetally.tables.table import Key
from cubetally.tables.times import calendar_holding, date_stamps, part_of, stamp

PRESSURE_UNITS = ("Pa", "hPa", "mb", "mbar", "millibar", "millibars", "dbar")
DEGREES = {"lat": "°N", "lon": "°E"}
# Parts of a time that join, longest first. The others follow the first, which has the year.
JOINING_PARTS = (
    ("year", "month", "day", "hour"),
    ("year", "month", "day"),
    ("year", "month"),
    ("season_year", "season"),
    ("date", "hour"),
    ("date",),
)


@dataclass(frozen=True, eq=False)
class Dimension:
    keys: tuple[Key, ...]
    label: str
    codes: np.ndarray  # each row's level; `size` where it is empty
    size: int
    level_name: Callable[[int], str]
    positions: np.ndarray | None  # of the levels, ascending; None for text
    edges: np.ndarray | None = None  # of bins, which are then the levels, empty ones included
    calendar: str | None = None
    times: np.ndarray | None = None  # the stamps of a time's levels or edges; its positions are days

    @property
    def key(self) -> Key:
        return self.keys[0]

    @property
    def name(self) -> str:
        return "+".join(key.name for key in self.keys)

    @property
    def places(self) -> np.ndarray:
        return np.arange(self.size, dtype=np.float64) if self.positions is None else self.positions

    @property
    def is_variable(self) -> bool:
        return self.key.name == "variable" and self.positions is None

    @property
    def is_time(self) -> bool:
        return self.times is not None

    @property
    def points_down(self) -> bool:
        """Pressure and depth, which a section shows growing downward."""
        is_vertical = self.key.traits.units in PRESSURE_UNITS or "depth" in self.name.lower()
        return is_vertical and self.positions is not None and self.edges is None

    @property
    def varies(self) -> bool:
        return self.size > 1 or (self.size == 1 and bool(self.codes.any()))

    def describe(self, level: int) -> str:
        """The level in words that stand alone: "gsm", "level 850 hPa"."""
        if level == self.size:
            return f"no {self.name}"
        if self.positions is None or self.is_time or part_of(self.key) in ("year", "month"):
            return self.level_name(level)
        return f"{self.name} {self.level_name(level)} {_units(self.key) or ''}".rstrip()


def dimensions_of(keys: Sequence[Key], apart: Collection[Key]) -> list[Dimension]:
    """In the order of the keys. Those in `apart` join no others."""
    found, left = [], list(keys)
    while left:
        run = _joining_run(left[0], [key for key in left if not any(key is other for other in apart)])
        found.append(_joined(run) if run else _single(left[0]))
        left = [key for key in left[1:] if not any(key is other for other in run)]
    return found


def _joining_run(member: Key, keys: Sequence[Key]) -> list[Key]:
    time = member.origin.rpartition(".")[0]
    parts = {part_of(key): key for key in keys if key.origin.rpartition(".")[0] == time and len(key.levels)}
    for run in JOINING_PARTS:
        if part_of(member) in run and all(part in parts for part in (*run, part_of(member))):
            return [parts[part] for part in run]
    return []


def _joined(keys: Sequence[Key]) -> Dimension:
    known = np.logical_and.reduce([key.codes < len(key.levels) for key in keys])
    levels, inverse = np.unique(sum(_stamp_share(key)[key.codes[known]] for key in keys), return_inverse=True)
    codes = np.full(len(known), len(levels))
    codes[known] = inverse
    first_rows = np.zeros(len(levels), np.intp)
    first_rows[inverse] = np.flatnonzero(known)

    def level_name(level: int) -> str:
        return " ".join(_single(key).level_name(int(key.codes[first_rows[level]])) for key in keys)

    kind = calendar_holding(levels, keys[0].traits.calendar)
    label = shortened(keys[0].origin.rpartition(".")[0], 40)
    return Dimension(
        tuple(keys), label, codes, len(levels), level_name, timeline.days(levels, kind), None, kind, levels
    )


def _stamp_share(key: Key) -> np.ndarray:
    """What each level adds to a stamp."""
    match part := part_of(key):
        case "date":
            return date_stamps(key.levels)
        case "season":  # its middle month
            return stamp(0, np.array([3 * stamps.SEASONS.index(season) + 1 for season in key.levels]))
        case "year" | "season_year":
            return stamp(key.levels.astype(np.int64))
    return stamp(0, **{str(part): key.levels.astype(np.int64)})


def _single(key: Key) -> Dimension:
    label = with_units(key.name, _units(key))
    if key.traits.kind == "text":
        folder = _shared_folder(key)
        label = f"{label} in {shortened(folder, 40)}" if folder else label
        names = told_apart([text[len(folder) :] for text in key.levels.tolist()])
        return Dimension((key,), label, key.codes, len(names), names.__getitem__, None)
    marks = key.levels if key.edges is None else key.edges
    kind, times = None, None
    if key.traits.kind == "time":
        kind, times = calendar_holding(marks, key.traits.calendar), marks
        places = timeline.days(marks, kind)
    else:
        places = (shown_levels(key) if key.edges is None else marks).astype(np.float64)

    def mark_name(index: int) -> str:
        if times is not None:
            return str(stamps.formatted(marks[index : index + 1])[0]).removesuffix("T00:00:00").replace("T", " ")
        if part_of(key) == "month":
            return calendar.month_abbr[marks[index]]
        return number(places[index], 7) if marks.dtype.kind == "f" else str(marks[index])

    if key.edges is None:
        return Dimension((key,), label, key.codes, len(marks), mark_name, _finite(places), None, kind, times)
    edges, size = _finite(places), len(marks) - 1
    codes = np.append(np.searchsorted(marks, key.levels), size)[key.codes]
    centres = edges[:-1] + np.diff(edges) / 2
    return Dimension(
        (key,), label, codes, size, lambda i: f"{mark_name(i)} to {mark_name(i + 1)}", centres, edges, kind, times
    )


def _shared_folder(key: Key) -> str:
    """What all the files' paths start with, which would crowd out what tells them apart."""
    if key.origin != "file" or len(key.levels) < 2:
        return ""
    first, last = (str(path).split("/")[:-1] for path in key.levels[[0, -1]])  # the others sort between them
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    return "".join(f"{name}/" for name, _ in shared)


def _finite(places: np.ndarray) -> np.ndarray:
    """An infinite end, as of an open bin, is drawn one step out."""
    inner = places[np.isfinite(places)]
    if len(inner) < 2:
        inner = np.array([inner.sum(), inner.sum() + 1]) if len(inner) < len(places) else np.zeros(2)
    return np.nan_to_num(places, neginf=2 * inner[0] - inner[1], posinf=2 * inner[-1] - inner[-2])


def _units(key: Key) -> str | None:
    return DEGREES.get(key.traits.axis or "") or key_units(key)
