"""The steps that a series should have, given a table's keys and its selection of time."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.calendars import DAY, HOUR, MONTH, YEAR, to_elapsed, to_stamps
from cubetally.cf.dataset import VariableMeta
from cubetally.cf.steps import Steps, regular_steps
from cubetally.config.naming import PERIODS
from cubetally.config.specs import Condition, Range, Scalar
from cubetally.expressions.durations import Duration
from cubetally.query.comparison import as_number

MOST_STRETCHES = 20_000_000
DATED_PARTS = ("year", "season_year", "date", *PERIODS)  # each of their values is one period, where months recur

Parts = Mapping[str, str | None]  # the names that stand for the time, each with its part of it
Limits = tuple[int | None, int | None]  # the first stamp, and that after the last; None for an open end


@dataclass(frozen=True, eq=False)
class Stretches:
    """A series' steps, in stretches so short that no key or selection divides one."""

    times: np.ndarray  # of the first step of each
    present: np.ndarray
    expected: np.ndarray


def steps_of(times: np.ndarray, meta: VariableMeta, lone_step: Callable[[], Duration | None]) -> Steps | None:
    """The axis that a series lies on, or None if it is irregular. `lone_step` gives the step for a single time."""
    if len(times) < 3 and meta.period:
        times = np.array([times[0], stamps.periods_later(times[0], meta.period, meta.calendar)])
    if len(times) == 1:
        step = lone_step()
        return Steps(step, int(times[0]), meta.calendar) if step else None
    steps = regular_steps(times, meta.calendar)
    if steps and len(times) == 2 and not steps.step.months and DAY % steps.step.microseconds:
        return None  # any two times are evenly spaced
    return steps


def limits_of(conditions: Iterable[tuple[str | None, Condition]], meta: VariableMeta) -> tuple[Limits, list[int]]:
    """The range that conditions on parts of a time leave, and every stamp at which one of them starts or ends."""
    lows, highs, cuts = [], [], []
    for part, condition in conditions:
        if part is None or part in DATED_PARTS:
            spans = [item if isinstance(item, Range) else Range(item, item) for item in condition]
            starts = [_limit(span.low, 0, part, meta) for span in spans]
            ends = [_limit(span.high, 1, part, meta) for span in spans]
            known_starts, known_ends = ([each for each in found if each is not None] for found in (starts, ends))
            lows += [] if None in starts else [min(known_starts)]
            highs += [] if None in ends else [max(known_ends)]
            cuts += known_starts + known_ends
    return (max(lows, default=None), min(highs, default=None)), cuts


def _limit(typed: Scalar | None, end: int, part: str | None, meta: VariableMeta) -> int | None:
    """The stamp at which the period starts (0) or ends (1) that a config value names."""
    if typed is None:
        return None
    if part in ("year", "season_year"):
        year = as_number(typed)
        if year is None or not abs(year) < 100_000:
            return None
        lead = stamps.year_lead(meta.year_start) if part == "year" else MONTH
        return (int(year // 1) + 1 if end else -int(-year // 1)) * YEAR - lead
    limit = stamps.period(typed, meta.calendar)[end]
    if part in PERIODS and end:  # such a key is selected by its start
        return int(stamps.periods_later(stamps.part(np.array(limit), part, meta.calendar, meta.year_start), part, None))
    return limit + end


def margin(times: np.ndarray, keyed: Collection[str | None]) -> int:
    """How far beyond the ends of a series the periods of its rows may reach. `keyed` are the keys' parts of it."""
    if any(part in DATED_PARTS for part in keyed):
        return YEAR
    for part, period, length in (("month", "monthly", MONTH), ("season", "seasonal", 3 * MONTH)):
        if part in keyed:
            first, last = stamps.part(times[[0, -1]], period, None)
            return length if last - first < YEAR else 0  # then no month or season comes twice
    return 0


def stretches(
    times: np.ndarray, steps: Steps, start: int, end: int, cuts: Collection[int], by_hour: bool
) -> Stretches | None:
    """The steps from the stamp `start` until `end`, cut at days or hours and at `cuts`. None if they are too many."""
    first, last = _first_from(steps, np.array([start, max(start, end)])).tolist()
    unit = HOUR if by_hour else DAY
    is_each_step = bool(steps.step.months) or steps.step.microseconds >= unit
    if (last - first if is_each_step else (end - start) // unit) > MOST_STRETCHES:
        return None
    if is_each_step:
        edges = np.arange(first, last + 1)
    else:
        low, high = to_elapsed(np.array([start, end]), steps.calendar).tolist()
        marks = to_stamps(np.arange(low // unit, high // unit + 1) * unit, steps.calendar)
        inner = _first_from(steps, np.append(marks, np.array(list(cuts), np.int64)))
        edges = np.unique(np.append(inner.clip(first, last), [first, last]))
    places = steps.numbers(times).searchsorted(edges)
    found = Stretches(steps.stamps(edges[:-1]), np.diff(places), np.diff(edges))
    if is_each_step:  # the middles of months are not evenly spaced
        found.times[found.present > 0] = times[places[:-1][found.present > 0]]
    return found


def _first_from(steps: Steps, times: np.ndarray) -> np.ndarray:
    """The number of the first step at or after each time."""
    numbers = steps.numbers(times)
    return np.asarray(numbers + (steps.stamps(numbers) < times))
