"""The usual step of a series of times, and the number of each step, in any calendar."""

from dataclasses import dataclass

import numpy as np

from cubetally.cf.calendars import DAY, MONTH, month_start, to_elapsed, to_stamps
from cubetally.errors import UserError
from cubetally.expressions.durations import Duration

_USUAL_QUANTILE = 0.1  # of the distances between neighbours
_JITTER = 0.05  # of a step: clocks and float32 times are not exact
_MONTHLY_JITTER = 4 * DAY  # the middles and the ends of months fall on different days


@dataclass(frozen=True)
class Steps:
    """A regular time axis without ends. Step 0 lies at the stamp `origin`."""

    step: Duration
    origin: int
    calendar: str | None

    def numbers(self, stamps: np.ndarray) -> np.ndarray:
        """The number of the step that is nearest to each stamp."""
        offsets, length = self._offsets(stamps)
        return np.asarray((offsets + length // 2) // length)

    def stamps(self, numbers: np.ndarray) -> np.ndarray:
        """The stamps of these steps. A monthly step has the origin's day, or else the last of its month."""
        if self.step.months:
            return months_later(np.asarray(self.origin), numbers * self.step.months, self.calendar)
        return to_stamps(self._start() + numbers * self.step.microseconds, self.calendar)

    def count(self, duration: Duration) -> int:
        """How many steps a duration is, with its sign. Raises UserError unless that is a whole number."""
        own, given = self.step, duration
        length, total = (own.months, given.months) if own.months else (own.microseconds, given.microseconds)
        count = round(total / length)
        if (given and not count) or abs(total - count * length) > (0 if own.months else length * _JITTER / 5):
            raise UserError(f"'{duration}' is not a whole number of the series' steps, which are {own} apart.")
        return count

    def fits(self, stamps: np.ndarray) -> bool:
        """Whether each of the ascending stamps lies at a step of its own."""
        offsets, length = self._offsets(stamps)
        numbers = self.numbers(stamps)
        slack = _MONTHLY_JITTER if self.step.months else length * _JITTER
        return bool((np.abs(offsets - numbers * length) <= slack).all() and np.diff(numbers).all())

    def _offsets(self, stamps: np.ndarray) -> tuple[np.ndarray, int]:
        """How far each stamp is from the origin, and the length of a step in the same measure."""
        if self.step.months:
            return stamps - self.origin, self.step.months * MONTH
        return to_elapsed(stamps, self.calendar) - self._start(), self.step.microseconds

    def _start(self) -> int:
        return int(to_elapsed(np.asarray(self.origin), self.calendar))


def regular_steps(stamps: np.ndarray, calendar: str | None) -> Steps | None:
    """The axis that a series' times lie on, with step 0 at the first. None if they are irregular, or fewer than two.

    The times may come in any order, and repeat. Steps may be absent, if one step is the commonest distance.
    """
    stamps = np.ravel(stamps)
    if not (stamps[1:] > stamps[:-1]).all():
        stamps = np.unique(stamps)
    if len(stamps) < 2:
        return None
    distances = np.diff(to_elapsed(stamps, calendar))
    least = int(distances.min())
    if least <= 0:  # a day that the calendar lacks
        return None
    candidates = [Duration(least)]
    if least >= 27 * DAY:
        candidates.insert(0, Duration(months=round(int(np.diff(stamps).min()) / MONTH)))
    if (distances % least).any():
        single = distances[distances < 1.5 * least].mean()
        candidates[-1] = Duration(round(int(distances.sum()) / np.rint(distances / single).sum()))
        candidates.insert(-1, Duration(_roundest(candidates[-1].microseconds, len(distances))))
    for step in candidates:
        steps = Steps(step, int(stamps[0]), calendar)
        if steps.fits(stamps) and _is_usual(np.diff(steps.numbers(stamps))):
            return steps
    return None


def _roundest(length: int, count: int) -> int:
    """The whole days, hours, minutes or seconds that the mean of `count` jittered steps may stand for."""
    rounded = (round(length / unit) * unit for unit in (DAY, DAY // 24, DAY // 1440, DAY // 86_400))
    return next((each for each in rounded if abs(each - length) * count <= length * _JITTER), length)


def _is_usual(distances: np.ndarray) -> bool:
    """Whether one step is the usual distance. Any times are whole multiples of something."""
    single = int((distances == 1).sum())
    if 2 * single >= len(distances):
        return True
    return single >= max(3, len(distances) / 5) and single >= np.unique(distances, return_counts=True)[1].max()


def usual_distance(distances: np.ndarray) -> float:
    """The typical forward distance between neighbours on any axis, regular or not; 0 if there is none.

    It is a low quantile, so that neither gaps nor a few short steps decide it.
    """
    forward = distances[distances > 0]
    return float(np.quantile(forward, _USUAL_QUANTILE, method="lower")) if len(forward) else 0.0


def shifted(stamps: np.ndarray, by: Duration, calendar: str | None) -> np.ndarray:
    """The stamps that lie a duration later."""
    if by.months:
        return months_later(stamps, by.months, calendar)
    return to_stamps(to_elapsed(stamps, calendar) + by.microseconds, calendar) if by else stamps


def months_later(stamps: np.ndarray, months: np.ndarray | int, calendar: str | None) -> np.ndarray:
    """The same day and time of day some months later, or the last day of that month if it is shorter."""
    moved = stamps + months * MONTH
    last_day = to_stamps(month_start(moved // MONTH + 1, calendar) - DAY, calendar)
    return np.asarray(np.minimum(moved, last_day + moved % DAY))
