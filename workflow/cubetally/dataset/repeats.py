"""Finds what one file holds twice: a time step, both 0° and 360°, or the halo and north fold of an ocean grid."""

import math
import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.geometry import chords, is_blank, unit_vectors
from cubetally.cf.levels import EASTERN_ROUNDING
from cubetally.dataset.indexing import factorised
from cubetally.dataset.masks import CellSet, Mask
from cubetally.errors import UserError

if TYPE_CHECKING:
    from cubetally.dataset.header import CoordinateSummary

MOST_CELLS = 30_000_000  # of a coordinate that is searched
TIMES_AT_ONCE = 2**18
WIDEST_HALO = 8  # columns, of both sides together
DEEPEST_FOLD = 4  # rows
SAME_PLACE = 0.05  # of the distance to a cell's neighbours
MOST = 0.8  # of a line of cells must lie on another, for it to be a copy
_RECORDS = re.compile(r"t|.*time.*|dates?", re.IGNORECASE)  # names of a dimension with one place for each step


@dataclass(frozen=True)
class Repeat:
    """Coordinates of one file that have the same values in several places."""

    kind: Literal["steps", "meridians", "halo"]
    names: tuple[str, ...]
    dims: tuple[str, ...]
    is_split: bool = False  # the copies divide the cell's area between them


_repeats_cells: dict[Hashable, bool] = {}  # by the coordinates' digests, for file after file has the same grid


def repeats_of(ds: Dataset, summaries: Mapping[str, "CoordinateSummary"]) -> Iterator[Repeat]:
    """What the file holds twice. `summaries` are those of its coordinates."""
    known = [ds.variables[name] for name, summary in summaries.items() if 1 < math.prod(summary.shape) <= MOST_CELLS]
    yield from _repeated_steps(ds, known)
    lats = [each for each in known if each.meta.axis == "lat"]
    for lon in (each for each in known if each.meta.axis == "lon"):
        summary, beside = summaries[lon.name], [lat for lat in lats if set(lat.dims) & set(lon.dims)]
        if summary.low is None or summary.high - summary.low < 180:
            continue
        if len(lon.dims) == 1 and all(len(lat.dims) > 1 for lat in beside) and lon.dims != _time_dims(ds):
            repeat = Repeat("meridians", (lon.name,), lon.dims)
        elif len(lon.dims) == 2 and (lat := next((lat for lat in beside if lat.dims == lon.dims), None)):
            repeat = Repeat("halo", (lat.name, lon.name), lon.dims)
        else:
            continue
        if (key := tuple(summaries[name].digest for name in repeat.names)) not in _repeats_cells:
            if len(_repeats_cells) > 1000:
                _repeats_cells.clear()
            _repeats_cells[key] = bool(surplus_cells(ds, repeat, keep_last=False))
        if _repeats_cells[key] and not (repeat.kind == "meridians" and _is_placeholder(lon, known)):
            yield Repeat(repeat.kind, repeat.names, repeat.dims, repeat.kind == "meridians" and _is_split(ds, lon))


def surplus_cells(ds: Dataset, repeat: Repeat, keep_last: bool) -> list[CellSet]:
    """The copies to leave out, so that each cell counts once.

    A halo is always the copy, for models often leave it missing. Of other copies the first stays, or the last.
    """
    variables = [ds.variables[name] for name in repeat.names]
    if repeat.kind == "halo":
        return list(_halo_and_fold(variables[0], variables[1], keep_last))
    flags = (
        _surplus_steps(variables, keep_last) if repeat.kind == "steps" else _surplus_meridians(variables[0], keep_last)
    )
    return [(Mask(repeat.dims, flags),)] if flags.any() else []


def _time_dims(ds: Dataset) -> tuple[str, ...]:
    time = ds.find("time")
    return time.dims if time else ()


def _is_placeholder(lon: Variable, known: list[Variable]) -> bool:
    return any(each.meta.axis == "lon" and set(lon.dims) < set(each.dims) for each in known)


def _repeated_steps(ds: Dataset, known: list[Variable]) -> Iterator[Repeat]:
    """Steps in which every coordinate repeats. Along a list of events or observations, equal times mean nothing."""
    for time in known:
        if time.meta.kind != "time" or len(time.dims) != 1:
            continue
        if time.dims != (time.name,) and not (time is ds.find("time") and _RECORDS.fullmatch(time.dims[0])):
            continue
        if not _may_repeat(time):
            continue
        # An axis that is no time only numbers the records.
        others = [each for each in known if each.dims == time.dims != (each.name,) and each is not time]
        if _surplus_steps([time, *others], keep_last=False).any():
            yield Repeat("steps", tuple(each.name for each in (time, *others)), time.dims)


def _may_repeat(time: Variable) -> bool:
    """Whether some stamp comes twice. A long axis is read in pieces, and held only if it is out of order."""
    (length,) = time.shape

    def piece(start: int, more: int) -> np.ndarray:
        return time.read((slice(start, min(start + TIMES_AT_ONCE + more, length)),)).data

    starts = range(0, length, TIMES_AT_ONCE)
    if all((own[1:] > own[:-1]).all() for own in (piece(start, 1) for start in starts)):
        return False
    stamps = np.empty(length, np.int64)
    for start in starts:
        stamps[start : start + TIMES_AT_ONCE] = piece(start, 0)
    stamps.sort()
    return bool((stamps[1:] == stamps[:-1]).any())


def _surplus_steps(variables: list[Variable], keep_last: bool) -> np.ndarray:
    times, *others = (variable.read() for variable in variables)
    codes = np.column_stack([factorised(values)[1] for values in (times, *others)])
    step = -1 if keep_last else 1
    flags = np.ones(len(codes), bool)
    flags[np.unique(codes[::step], axis=0, return_index=True)[1]] = False
    return np.asarray(flags[::step] & ~times.missing())


def _surplus_meridians(lon: Variable, keep_last: bool) -> np.ndarray:
    """The copies at the ends of an axis that goes more than once round the globe."""
    degrees = lon.read().floats()
    tolerance = min(10 * EASTERN_ROUNDING, SAME_PLACE * np.abs(np.diff(degrees[:3])).min())
    for width in np.flatnonzero(_apart(degrees[::-1], degrees[0]) < tolerance)[:-1] + 1:
        if (_apart(degrees[:width], degrees[-width:]) < tolerance).all():
            return _ends(len(degrees), int(width), keep_last)
    return np.zeros(len(degrees), bool)


def _apart(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs((one - other + 180) % 360 - 180))


def _ends(length: int, width: int, keep_last: bool) -> np.ndarray:
    """Flags the outermost `width` places of an axis whose two ends overlap by that many."""
    before = (width + keep_last) // 2
    places = np.arange(length)
    return np.asarray((places < before) | (places >= length - (width - before)))


def _is_split(ds: Dataset, lon: Variable) -> bool:
    """Whether the first and the last column have half a cell each, as their bounds may say."""
    with suppress(UserError, KeyError):
        area = ds.measures["area"](lon.name)
        if lon.dims[0] in area.dims:
            columns = np.moveaxis(area.read().floats(), area.dims.index(lon.dims[0]), 0)
            return bool(np.nansum(columns[0] + columns[-1]) < 1.5 * np.nansum(columns[1]))
    return False


def _halo_and_fold(lat: Variable, lon: Variable, keep_last: bool) -> Iterator[CellSet]:
    lats, lons = lat.read().floats(), lon.read().floats()
    if min(lats.shape) < 2:
        return
    for (y, x), grid in ((lat.dims, (lats, lons)), (lat.dims[::-1], (lats.T, lons.T))):
        rows, columns = grid[0].shape
        halo = _ends(columns, _halo_width(*grid), keep_last)
        if halo.any():
            yield (Mask((x,), halo),)
        for row, copies in _folded_rows(*grid, halo):
            line = Mask((y,), np.arange(rows) == row)
            yield (line,) if copies.all() else (line, Mask((x,), copies))


def _line(lats: np.ndarray, lons: np.ndarray, row: int) -> tuple[np.ndarray, np.ndarray]:
    """The points of a row, and how near another point must be to count as the same. That is 0 for a blank or a pole."""
    pair = [row, row - 1 if row else 1]
    points, beside = np.moveaxis(
        unit_vectors(np.where(is_blank(lats[pair], lons[pair]), np.nan, lats[pair]), lons[pair]), 1, 0
    )
    along = chords(points[:, 1:], points[:, :-1])
    across = chords(points, beside)
    # Across a fold, the next row may hold this very point.
    spacing = np.fmin(np.append(along, along[-1]), np.where(across > 0, across, np.nan))
    return points, np.nan_to_num(SAME_PLACE * np.where(spacing > 1e-9, spacing, 0))


def _lies_on(points: np.ndarray, tolerance: np.ndarray, others: np.ndarray) -> bool:
    distances = chords(points, others)
    telling = (tolerance > 0) & ~np.isnan(distances)
    return bool(telling.sum() > 1 and (distances < tolerance)[telling].mean() >= MOST)


def _halo_width(lats: np.ndarray, lons: np.ndarray) -> int:
    """How many of the first columns come again as the last."""
    count = lats.shape[1]
    first, tolerance = _line(lats.T, lons.T, 0)
    widths = range(1, min(WIDEST_HALO, count // 2) + 1)
    return next((width for width in widths if _lies_on(first, tolerance, _line(lats.T, lons.T, count - width)[0])), 0)


def _folded_rows(lats: np.ndarray, lons: np.ndarray, halo: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The last rows of a tripolar grid that mirror an earlier row or themselves, each with its copied columns."""
    count, inner = len(lats), np.flatnonzero(~halo)
    if len(inner) < WIDEST_HALO:
        return
    last = range(max(count - DEEPEST_FOLD, 0), count)
    lines = {
        row: _line(lats[max(row - 1, 0) : row + 2, inner], lons[max(row - 1, 0) : row + 2, inner], min(row, 1))
        for row in last
    }
    places = np.arange(len(inner))
    for row, (points, tolerance) in lines.items():
        mirrors = ((other, (shift - places) % len(inner)) for other in last if other <= row for shift in (-1, 0, -2, 1))
        for other, partners in mirrors:
            if _lies_on(points, tolerance, lines[other][0][:, partners]):
                copies = np.ones(len(halo), bool)
                if other == row:
                    copies[inner] = partners < places
                yield row, copies
                break
