"""Durations, and the steps of a series."""

import cftime
import numpy as np
import pytest

from cubetally.cf.calendars import DAY, HOUR, MINUTE, MONTH, SECOND, YEAR, to_stamps
from cubetally.cf.stamps import formatted
from cubetally.cf.steps import regular_steps
from cubetally.errors import UserError
from cubetally.expressions.durations import Duration, parse_duration

CALENDARS = ["standard", "noleap", "all_leap", "360_day", "julian"]


@pytest.mark.parametrize(
    ("text", "duration"),
    [
        ("5d", Duration(5 * DAY)),
        ("-8h", Duration(-8 * HOUR)),
        ("90min", Duration(90 * MINUTE)),
        ("-5h 30min", Duration(-330 * MINUTE)),
        ("+5.5 Hours", Duration(330 * MINUTE)),
        ("0h", Duration()),
        ("3 months", Duration(months=3)),
        ("-2y", Duration(months=-24)),
    ],
)
def test_durations(text, duration):
    assert parse_duration(text) == duration == parse_duration(str(duration))


@pytest.mark.parametrize("text", ["", "5", "5m", "1MS", "d", "1.5mo", "1y2d", "5d-1h", "99999999y"])
def test_what_is_no_duration(text):
    with pytest.raises(UserError, match=f"'{text}' is"):
        parse_duration(text)


@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize("length", [SECOND, 6 * HOUR, DAY, 7 * DAY])
def test_fixed_steps_with_gaps(calendar, length):
    numbers = np.delete(np.arange(900), [1, 5, *range(300, 500)])
    times = to_stamps(numbers * length + 12 * HOUR, calendar)
    steps = regular_steps(np.tile(times[::-1], 2), calendar)
    assert steps.step == Duration(length) and steps.count(Duration(-5 * length)) == -5
    assert steps.numbers(times).tolist() == numbers.tolist() and steps.stamps(numbers).tolist() == times.tolist()


@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize("months", [1, 2, 3, 12])
@pytest.mark.parametrize("share", [0, 0.5, 0.9999])
def test_months_are_regular_wherever_they_are_stamped(calendar, months, share):
    starts = [cftime.datetime(2000 + k // 12, k % 12 + 1, 1, calendar=calendar) for k in range(0, 41 * months, months)]
    days = cftime.date2num(starts, "days since 1970-01-01", calendar)
    numbers = np.delete(np.arange(40), [7, 8])
    times = to_stamps(((days[:-1] + share * np.diff(days)) * DAY).astype(np.int64), calendar)[numbers]
    steps = regular_steps(times, calendar)
    assert steps.step == Duration(months=months) and steps.numbers(times).tolist() == numbers.tolist()
    assert steps.count(parse_duration("1y")) == 12 // months
    with pytest.raises(UserError, match="'30d' is not a whole number of the series' steps"):
        steps.count(parse_duration("30d"))


def test_a_monthly_step_stays_in_its_month():
    steps = regular_steps(2001 * YEAR + np.array([30 * DAY, MONTH + 27 * DAY]), "standard")
    assert formatted(steps.stamps(np.array([1, 3]))).tolist() == ["2001-02-28T00:00:00", "2001-04-30T00:00:00"]


def test_jitter_is_forgiven():
    times = np.arange(500) * HOUR + np.random.default_rng(0).integers(-30, 30, 500) * SECOND
    assert regular_steps(to_stamps(times, "standard"), "standard").step == Duration(HOUR)


@pytest.mark.parametrize("days", [[], [3], [0, 1, 5, 17, 40], [0, 1, 2, 2.5, 3.7], np.arange(30) ** 1.5])
def test_irregular_times(days):
    assert regular_steps(to_stamps((np.array(days) * DAY).astype(np.int64), "noleap"), "noleap") is None
