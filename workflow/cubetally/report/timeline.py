"""A time axis in any calendar. Matplotlib's own knows only the Gregorian."""

import calendar

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.calendars import DAY, MINUTE, MONTH, SECOND, YEAR
from cubetally.tables.times import exists

# Between ticks.
STEPS = (
    *(n * SECOND for n in (1, 2, 5, 15, 30)),
    *(n * MINUTE for n in (1, 2, 5, 15, 30, 60, 180, 360, 720)),
    *(n * DAY for n in (1, 2, 7, 14)),
    *(n * MONTH for n in (1, 2, 3, 6)),
    *(n * 10**power * YEAR for power in range(6) for n in (1, 2, 5)),
)


def days(times: np.ndarray, kind: str | None) -> np.ndarray:
    """Without a calendar, every month has 31 days."""
    return (stamps.elapsed(times, kind) if kind else times) / DAY


def ticks(marks: np.ndarray, kind: str | None, most: int) -> tuple[np.ndarray, list[str]]:
    """The positions and labels of round times among the stamps, no finer than those are."""
    first, last = int(marks[0]), int(marks[-1])
    finest = next((step for step in (YEAR, MONTH, DAY) if not (marks % step).any()), 0)
    span = float(np.diff(days(np.array([first, last]), kind))[0]) * DAY
    step = next((step for step in STEPS if span <= step * most and step >= finest), STEPS[-1])
    if DAY < step < MONTH:  # these start again with each month
        starts = np.arange(first // MONTH, last // MONTH + 1) * MONTH
        times = (starts[:, None] + np.arange(0, 28 * DAY, step)).ravel()
        times = times[(first <= times) & (times <= last)]
    else:
        times = np.arange(-(-first // step), last // step + 1) * step
    if kind:
        times = times[exists(times, kind)]
    if not len(times):
        times, step = np.array([first]), SECOND
    return days(times, kind), _labels(times, step)


def _labels(times: np.ndarray, step: int) -> list[str]:
    """The fine part of each time, above the coarse part where that changes."""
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
