"""A table's `window`: each row takes in the states of the rows around it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.calendars import DAY, HOUR, MONTH, YEAR, to_elapsed
from cubetally.cf.categorical import Categorical
from cubetally.cf.levels import unify
from cubetally.cf.stamps import calendar_holding, date_stamps
from cubetally.config.specs import TableSpec
from cubetally.engine.budget import Budget
from cubetally.engine.combine import unite
from cubetally.engine.partial import Keys, Partial
from cubetally.engine.spilling import Spill
from cubetally.errors import UserError
from cubetally.query.accumulators import AREA_ACCUMULATOR
from cubetally.query.groupers.registry import groupers_of
from cubetally.query.rows import LARGEST_ID, as_slice
from cubetally.statistics.quantiles import Quantiles
from cubetally.statistics.state import State
from cubetally.system.memory import MEGABYTE
from cubetally.tables.table import Key, Table

POOLED_BYTES = 8 * MEGABYTE  # of states at a time, so that they stay near the processor
_CYCLES = {"hour": 24, "month": 12, "season": 4}
_YEAR_DAYS = {"360_day": 360, "all_leap": 366}


def pooled(
    tiles: Iterable[Partial], spec: TableSpec, source: Table | None, budget: Budget, known: Keys = ()
) -> Iterator[Partial]:
    """The rows of `tiles`, which share none, with the states of their windows. The rest is as for `window_codes`."""
    with Spill(budget.state_bytes) as spill:
        kept = [spill.keep(tile) for tile in tiles]
        if not kept:
            return
        keys, size, places = unite([tile.load().keys for tile in kept])
        tile_of, row_in_tile = np.empty(size, np.int32), np.empty(size, np.int32)
        for number, rows in enumerate(places):
            tile_of[rows], row_in_tile[rows] = number, np.arange(len(rows))
        windows = _Windows(keys, spec, source, known)
        row_bytes = windows.size * sum(tile.nbytes for tile in kept) / size
        step = max(int(min(POOLED_BYTES, budget.state_bytes) / max(row_bytes, 1)), 1)
        for start in range(0, size, step):
            rows = np.arange(start, min(start + step, size))
            taken: list[tuple[Partial, np.ndarray | None, bool]] = []
            for members, is_own in windows.members(rows):
                holders = np.where(members < 0, -1, tile_of[members])
                for number in np.flatnonzero(np.bincount(holders + 1)[1:]).tolist():
                    targets = np.flatnonzero(holders == number)
                    part = replace(kept[number].load(), keys=()).take(as_slice(row_in_tile[members[targets]]))
                    taken.append((part, None if len(targets) == len(rows) else targets, is_own))
            yield Partial(tuple(key.with_codes(key.codes[rows]) for key in keys), len(rows), _states(taken, len(rows)))


def _states(taken: Sequence[tuple[Partial, np.ndarray | None, bool]], size: int) -> dict[str, State]:
    """Combines partials into `size` rows. Each comes with its target rows, and whether it holds their own states."""
    states = {}
    area = AREA_ACCUMULATOR.name  # a row stays the cell that it is
    for name in dict.fromkeys(name for part, _, _ in taken for name in part.states):
        holders = [(part, rows) for part, rows, is_own in taken if name in part.states and (is_own or name != area)]
        parts = [part.states[name] for part, _ in holders]
        # The pooled values are read once and then dropped, so there is no need to thin them.
        parts = [replace(part, exact=True) if isinstance(part, Quantiles) else part for part in parts]
        if parts:
            states[name] = type(parts[0]).combine(parts, [rows for _, rows in holders], size)
    return states


class _Windows:
    """Finds the rows in the window of a row. `keys` are those of all rows, sorted by their codes."""

    def __init__(self, keys: Keys, spec: TableSpec, source: Table | None, known: Keys) -> None:
        radixes = [len(key.levels) + 1 for key in keys]
        kind = np.int64 if prod(radixes) < LARGEST_ID else object
        self._ids = np.zeros(len(keys[0].codes), kind)
        self._axes = []  # for each windowed key: its codes, the ids between two of its levels, and its `window_codes`
        for at, key in enumerate(keys):
            stride = prod(radixes[at + 1 :])
            self._ids += key.codes.astype(kind) * stride
            if key.name in spec.window:
                self._axes.append((key.codes, stride, window_codes(key, spec, source, known)))
        self._row_of = None  # by id, where most combinations of the keys are rows, as on a grid
        if prod(radixes) <= 4 * len(self._ids):
            self._row_of = np.full(prod(radixes), -1, np.int32)
            self._row_of[self._ids] = np.arange(len(self._ids))
        self.size = prod(len(table) for _, _, table in self._axes)

    def members(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, bool]]:
        """For each place in the window, the row that each of `rows` has there or -1, and whether that is itself."""
        for tables in product(*(table for _, _, table in self._axes)):
            ids, exists = self._ids[rows], np.ones(len(rows), bool)
            for (codes, stride, _), table in zip(self._axes, tables, strict=True):
                moved = table[codes[rows]]
                exists &= moved >= 0
                ids += (moved - codes[rows]).astype(ids.dtype) * stride
            members = np.where(exists, self._find(ids), -1)
            yield members, bool((members == rows).all())

    def _find(self, ids: np.ndarray) -> np.ndarray:
        if self._row_of is not None:
            return self._row_of.take(ids, mode="clip")
        found = np.minimum(self._ids.searchsorted(ids), len(self._ids) - 1)
        return np.where(self._ids[found] == ids, found, -1)


def window_codes(key: Categorical, spec: TableSpec, source: Table | None = None, known: Keys = ()) -> np.ndarray:
    """For each place in a key's window and each code, the code at that place, or -1. An empty key has only itself.

    `source` is the table that this one is over. A level that only a `known` key has is an empty place.
    """
    count = len(key.levels)
    if not count:
        return np.zeros((1, 1), np.intp)
    if full := next((each for each in known if each.name == key.name), None):
        levels, meta, (own, _) = unify([(key.levels, key.meta), (full.levels, full.meta)], key.name)
        own, codes = np.append(own, len(levels)), np.full(len(levels) + 2, -1)  # the last takes the -1s
        codes[own] = np.arange(count + 1)
        return np.asarray(codes[window_codes(Categorical(key.name, levels, own, meta), spec, source)[:, own]])
    (column,) = groupers_of(spec)[key.name].key_columns(key.with_codes(np.arange(count)), key.name, source)
    if column.meta.kind == "text" and column.time_part not in ("season", "date"):
        raise UserError(f"tables.{spec.name}.window: '{key.name}' is text, whose values have no neighbours.")
    places, cycle = _places(column)
    places = places[column.codes]
    half = min(spec.window[key.name] // 2, cycle or int(np.ptp(places)))
    offsets = np.arange(-half, half + 1)
    if cycle and len(offsets) > cycle:
        offsets = np.arange(cycle)
    wanted = places + offsets[:, None]
    wanted = wanted % cycle if cycle else wanted
    order = places.argsort()
    found = order[np.minimum(places[order].searchsorted(wanted), count - 1)]
    table = np.column_stack([np.where(places[found] == wanted, found, -1), np.where(offsets == 0, count, -1)])
    return table[(table >= 0).any(axis=1)]


def _places(key: Key) -> tuple[np.ndarray, int | None]:
    """Whole numbers that are consecutive for neighbouring levels, and the length of their cycle if they wrap round."""
    part, levels, calendar = key.meta.period or key.time_part, key.levels, key.meta.calendar
    if key.edges is not None:
        return np.searchsorted(key.edges, levels), None
    match part:
        case "season":
            return np.array([stamps.SEASONS.index(season) for season in levels.tolist()]), _CYCLES[part]
        case "hour" | "month":
            return levels % _CYCLES[part], _CYCLES[part]
        case "dayofyear":
            return levels - 1, max(_YEAR_DAYS.get(calendar or "", 365), int(levels.max()))
        case "year" | "season_year" | "day":
            return levels, None
        case "date" | "daily" | "hourly":
            times = date_stamps(levels) if part == "date" else levels
            elapsed = to_elapsed(times, calendar_holding(times, calendar))
            return elapsed // (HOUR if part == "hourly" else DAY), None
        case "monthly" | "seasonal" | "yearly":
            return levels // {"monthly": MONTH, "seasonal": 3 * MONTH, "yearly": YEAR}[part], None
    return np.arange(len(levels)), None
