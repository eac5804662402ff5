"""The ticks and labels of a figure's axes."""

import calendar
import math
from typing import Any

import numpy as np
from matplotlib.axis import Axis, YAxis
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from cubetally.cf import stamps
from cubetally.cf.calendars import DAY, MINUTE, MONTH, SECOND, YEAR
from cubetally.cf.stamps import exists
from cubetally.report.dimensions import Dimension, days, degrees_name
from cubetally.report.wording import shortened, with_units

SLANT: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
TICK_STEPS = (
    *(n * SECOND for n in (1, 2, 5, 15, 30)),
    *(n * MINUTE for n in (1, 2, 5, 15, 30, 60, 180, 360, 720)),
    *(n * DAY for n in (1, 2, 7, 14)),
    *(n * MONTH for n in (1, 2, 3, 6)),
    *(n * 10**power * YEAR for power in range(6) for n in (1, 2, 5)),
)


def axis_label(dimension: Dimension) -> str:
    """The label that the config gives its axis, or else its own."""
    return shortened(dimension.given_label, 80) if dimension.given_label else dimension.label


def mark_dimension(axis: Axis, dimension: Dimension, most: int) -> None:
    """Labels an axis, with about `most` ticks."""
    axis.set_label_text(axis_label(dimension))
    upright = isinstance(axis, YAxis)
    if dimension.times is not None:
        all_days = days(dimension.times, dimension.calendar)
        first, last = dimension.shown(all_days[0], all_days[-1])
        within = dimension.times[(first <= all_days) & (all_days <= last)]
        axis.set_ticks(*_time_ticks(within if len(within) else dimension.times, dimension.calendar, most))
    elif dimension.is_log:
        _mark_powers(axis, dimension, most)
    elif dimension.positions is None:
        levels = range(0, dimension.size, math.ceil(dimension.size / ((3 if upright else 2) * most)))
        labels = [shortened(dimension.level_name(level), 28) for level in levels]
        slanted = not upright and len(labels) * max(map(len, labels)) > 8 * most
        axis.set_ticks(levels, labels, **(SLANT if slanted else {}))
    elif dimension.key.time_part == "month":
        letters = 3 if upright or most >= dimension.size / 2 else 1
        axis.set_ticks(dimension.positions, [dimension.level_name(level)[:letters] for level in range(dimension.size)])
    else:
        ends = dimension.shown(*dimension.positions[[0, -1]])
        span, largest = ends[1] - ends[0], max(map(abs, ends))
        in_thirds = (dimension.key.meta.axis and span > min(100, 15 * most)) or dimension.key.time_part == "hour"
        steps = [1, 2, 3, 6, 9, 10] if in_thirds else [1, 2, 5, 10]
        axis.set_major_locator(MaxNLocator(most, steps=steps, integer=dimension.key.meta.kind == "integer"))
        if dimension.is_geographic:
            axis.set_major_formatter(FuncFormatter(lambda value, _: degrees_name(value, str(dimension.key.meta.axis))))
        elif largest >= 1e6 and span > largest / 1000 and not dimension.given_label:
            _mark_in_thousands(axis, dimension, int(math.log10(largest / 10) // 3))


def _time_ticks(marks: np.ndarray, calendar_name: str | None, most: int) -> tuple[np.ndarray, list[str]]:
    """The positions and labels of round times within the range of `marks`, no finer than those are."""
    first, last = int(marks[0]), int(marks[-1])
    finest = next((step for step in (YEAR, MONTH, DAY) if not (marks % step).any()), 0)
    span = float(np.diff(days(np.array([first, last]), calendar_name))[0]) * DAY
    step = next((step for step in TICK_STEPS if span <= step * most and step >= finest), TICK_STEPS[-1])
    if DAY < step < MONTH:  # these start again with each month
        starts = np.arange(first // MONTH, last // MONTH + 1) * MONTH
        times = (starts[:, None] + np.arange(0, 28 * DAY, step)).ravel()
        times = times[(first <= times) & (times <= last)]
    else:
        times = np.arange(-(-first // step), last // step + 1) * step
    if calendar_name:
        times = times[exists(times, calendar_name)]
    if not len(times):
        times, step = np.array([first]), SECOND
    return days(times, calendar_name), _time_labels(times, step)


def _time_labels(times: np.ndarray, step: int) -> list[str]:
    """Tick labels: the fine part of each time, above the coarse part where that changes."""
    labels, previous = [], None
    for text in stamps.formatted(times).tolist():
        date, clock = text.split("T")
        year, month, day = date.rsplit("-", 2)
        year, month = str(int(year)), calendar.month_abbr[int(month)]
        if step >= YEAR:
            fine, coarse = year, None
        elif step >= MONTH:
            fine, coarse = month, year
        elif step >= DAY:
            fine, coarse = f"{int(day)} {month}", year
        else:
            fine, coarse = clock[: 5 if step >= MINUTE else 8], date
        labels.append(fine if coarse == previous else f"{fine}\n{coarse}")
        previous = coarse
    return labels


def _mark_powers(axis: Axis, dimension: Dimension, most: int) -> None:
    """Labels an axis whose positions are logarithms with the numbers that they stand for."""
    low, high = dimension.shown(*(dimension.places if dimension.edges is None else dimension.edges)[[0, -1]])
    powers = np.arange(math.floor(low), math.ceil(high) + 1)

    def within(places: np.ndarray) -> np.ndarray:
        return places[(low - 1e-9 <= places) & (places <= high + 1e-9)]

    if high - low < 1:
        values = np.asarray(MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(10**low, 10**high))
        places = np.log10(values[values > 0])
    elif 3 * (high - low) <= most + 1:
        places = np.add.outer(powers, np.log10([1, 2, 5])).ravel()
    else:
        places = powers[:: math.ceil((high - low) / most)]
    axis.set_ticks(within(places), [f"{10.0**place:g}" for place in within(places)])
    if high - low <= most:
        axis.set_ticks(within(np.add.outer(powers, np.log10(np.arange(1, 10))).ravel()), minor=True)


def _mark_in_thousands(axis: Axis, dimension: Dimension, power: int) -> None:
    """Labels an axis in a power of 1,000, so that 950,000,000 Hz reads 950 MHz."""
    units = dimension.key.meta.units
    factor = f"\N{MULTIPLICATION SIGN}10{str(3 * power).translate(SUPERSCRIPTS)} {units or ''}".rstrip()
    axis.set_label_text(with_units(dimension.name, f"{'kMGT'[power - 1]}Hz" if units == "Hz" and power < 5 else factor))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value / 1000.0**power:g}"))


def mark_logarithms(axis: Axis, low: float, high: float) -> None:
    """Labels a logarithmic axis. Matplotlib's own labels need mathtext, which is off so that users' text stays text."""
    plain = FuncFormatter(lambda value, _: f"{value:g}")
    few = FuncFormatter(lambda value, _: f"{value:g}" if f"{value:e}"[0] in "25" or high < 4 * low else "")
    axis.set_major_formatter(plain)
    axis.set_minor_formatter(few if high < 100 * low else NullFormatter())
