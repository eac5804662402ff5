from datetime import datetime

import cftime
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cubetally.cf import stamps
from cubetally.cf.labels import with_labels
from cubetally.cf.lookup import known_names, lookup
from cubetally.config.specs import Reading
from cubetally.errors import UserError
from support.datasets import characters, dataset_of, listed, values_of
from support.workspace import days_since

CALENDARS = ["standard", "gregorian", "proleptic_gregorian", "julian", "noleap", "365_day", "all_leap", "360_day"]


def times(stored, units, **attrs):
    return values_of(dataset_of(time=("time", stored, {"units": units, **attrs})), "time")


@given(
    st.sampled_from(CALENDARS),
    st.sampled_from(["0001-01-01", "1582-10-04 06:00", "1850-1-1", "2000-02-28 23:59:59"]),
    st.lists(st.integers(0, 24 * 365 * 2500) | st.integers(0, 24 * 400), min_size=1, max_size=8),
)
def test_every_calendar_and_part_agrees_with_cftime(calendar, origin, hours):
    units = f"hours since {origin}"
    dates = cftime.num2date(hours, units, calendar)
    ds = dataset_of(time=("time", hours, {"units": units, "calendar": calendar}))
    assert values_of(ds, "time") == [date.isoformat() for date in dates]
    for part in ("year", "month", "day", "hour"):
        assert values_of(ds, f"time.{part}") == [getattr(date, part) for date in dates]
    assert values_of(ds, "time.date") == [date.isoformat()[:10] for date in dates]
    assert values_of(ds, "time.season") == [stamps.SEASONS[date.month % 12 // 3] for date in dates]
    assert values_of(ds, "time.season_year") == [date.year + (date.month == 12) for date in dates]
    new_years = [date.replace(month=1, day=1, hour=0, minute=0, second=0) for date in dates]
    assert values_of(ds, "time.dayofyear") == [(a - b).days + 1 for a, b in zip(dates, new_years, strict=True)]
    variable = ds.find("time")
    shares = [a.year + (a - b) / (b.replace(year=b.year + 1) - b) for a, b in zip(dates, new_years, strict=True)]
    np.testing.assert_allclose(stamps.decimal_year(variable.read().data, variable.meta.calendar), shares, rtol=1e-14)
    assert list(cftime.num2date(*stamps.to_numbers(variable.read().data, variable.meta.calendar), calendar)) == list(
        dates
    )


@pytest.mark.parametrize(
    "units, stored, meant",
    [
        ("seconds since 2006-01-23 17:16:00 0:00", 0, "2006-01-23T17:16:00"),
        ("seconds since 1992-10-8 15:15:42.5 -6:00", 0.5, "1992-10-08T21:15:43"),
        ("hours since 2001-01-01T00:00:00+05:30", 0, "2000-12-31T18:30:00"),
        ("hours since 2001-01-01 00:00:00 -0800", 1, "2001-01-01T09:00:00"),
        ("Minutes Since 2001-01-01T00:00:00Z", -1, "2000-12-31T23:59:00"),
        ("hours since 1-1-1 00:00:0.0", 17067072, "1948-01-01T00:00:00"),
        ("days since 1900-01-01 00:00:00 UTC", 1, "1900-01-02T00:00:00"),
        ("days since 1950-01-01 UTC", 1, "1950-01-02T00:00:00"),
        ("days since 1-JAN-1950", 1, "1950-01-02T00:00:00"),
        ("seconds since 1970-01-01 00:00:00 (UTC)", 1, "1970-01-01T00:00:01"),
        ("UTC seconds since 19700101", 60, "1970-01-01T00:01:00"),
        ("days since -4713-01-01 12:00:00", 2451545, "2000-01-01T12:00:00"),
        ("days since 0000-01-01", 31, "0000-02-01T00:00:00"),
        ("weeks since 2001-01-01", 2, "2001-01-15T00:00:00"),
        ("ms since 1970-01-01", 1500, "1970-01-01T00:00:01.500000"),
        ("nanoseconds since 1970-01-01", 1_600_000_000_000_001_000, "2020-09-13T12:26:40.000001"),
        ("months since 1960-01-01", 0.5, "1960-01-16T12:00:00"),
        ("months since 1960-01-01", 13, "1961-02-01T00:00:00"),
        ("months since 1960-01-01", -1, "1959-12-01T00:00:00"),
        ("months since 2001-01-31", 1, "2001-02-28T00:00:00"),
        ("years since 1850-07-01", 150, "2000-07-01T00:00:00"),
        ("years since 0-1-1", np.float32(2001 + 1 / 12), "2001-02-01T00:00:00"),
        ("day as %Y%m%d.%f", 20010228.75, "2001-02-28T18:00:00"),
        ("month as %Y%m.%f", 200102.5, "2001-02-15T00:00:00"),
    ],
)
def test_units_of_time(units, stored, meant):
    assert times([stored], units) == [meant]


@pytest.mark.parametrize("dtype, first", [("f8", 0), ("f8", 730_000), ("f4", 0), ("f4", 55_000)])
def test_hours_stored_as_days_stay_whole(dtype, first):
    stored = np.round(first + np.arange(48) / 24, 9).astype(dtype)
    assert [time[11:] for time in times(stored, "days since 1850-01-01")] == [f"{h % 24:02}:00:00" for h in range(48)]


def test_missing_packed_and_empty_times():
    assert times([2, -1], "days since 2001-01-01", scale_factor=0.25, _FillValue=-1) == ["2001-01-01T12:00:00", None]
    assert times([np.nan], "months since 2001-01-01") == [None]
    assert times([-(2**63)], "days since 2001-01-01") == [None]
    assert times(np.empty(0), "days since 2001-01-01") == []


def test_a_value_that_is_no_date_is_named():
    with pytest.raises(UserError, match=r"a\.nc.*'time'.*1e\+20.*missing_values"):
        times([1e20], "days since 2001-01-01")


@pytest.mark.parametrize(
    "attrs, said",
    [
        (days_since(calendar="martian"), "martian"),
        (days_since("2001-02-30"), "standard calendar"),
        (days_since("1582-10-10"), "standard calendar"),
        (days_since("01/02/2001"), "no date"),
    ],
)
def test_a_time_that_cannot_be_read_blocks_nothing_else(attrs, said):
    ds = dataset_of(t=("t", [0], attrs), v=("t", [1.0]))
    assert values_of(ds, "v") == [1]
    with pytest.raises(UserError, match=said):
        lookup(ds, "time.month")


def test_numpy_times_and_durations():
    ds = dataset_of(time=("t", np.array(["2001-02-03T04", "NaT"], "M8[ns]")), lead=("t", np.array([6, "NaT"], "m8[h]")))
    assert values_of(ds, "time") == ["2001-02-03T04:00:00", None]
    assert values_of(ds, "lead") == [6, None] and ds.variables["lead"].meta.units == "hours"


@pytest.mark.parametrize(
    "bounds",
    [
        ("time nv", [[334.0, 365], [365, 396]]),
        ("nv time", [[334.0, 365], [365, 396]]),
        ("time nv", [[365, 334], [396, 365]]),
        ("time nv", [[-744, 0], [0, 744]], {"units": "hours since 2002-01-01"}),
    ],
)
def test_time_is_the_middle_of_its_bounds(bounds):
    ds = dataset_of(
        time=("time", [365.0, 396], days_since(bounds="b", calendar="noleap")), b=bounds, v=("time", [1, 2])
    )
    assert values_of(ds, "time") == ["2001-12-16T12:00:00", "2002-01-16T12:00:00"]
    assert listed(ds.measures["time"]("v"), (slice(1, 2),)) == [31]
    assert ds.data_variables() == ["v"] and ds.doubts() == []


def test_bounds_of_months_and_bounds_that_lost_their_attribute():
    ds = dataset_of(
        time=("time", [1, 2], {"units": "months since 2004-01-01"}), time_bnds=("time nv", [[0, 1], [1, 2]])
    )
    assert values_of(ds, "time.month") == [1, 2]
    assert listed(ds.measures["time"]("v")) == [31, 29]


def test_bounds_that_two_times_share():
    ds = dataset_of(
        time=("time", [32.0], days_since(bounds="b")),
        time_offset=("time", [1.0], days_since("2001-02-01", bounds="b")),
        b=("time nv", [[31.0, 32]]),
    )
    assert values_of(ds, "time") == values_of(ds, "time_offset") == ["2001-02-01T12:00:00"]


def test_unfilled_bounds_give_way_to_the_time():
    ds = dataset_of(time=("time", [40.0, 70], days_since(bounds="b")), b=("time nv", [[0, 0], [np.nan, 90]]))
    assert values_of(ds, "time.month") == [2, 3]
    assert listed(ds.measures["time"]("v")) == [0, None]


def test_bounds_far_from_the_time_give_a_warning():
    ds = dataset_of(time=("time", [15.0], days_since(bounds="b")), b=("time nv", [[9000.0, 9031]]))
    assert ["outside its bounds, 'b'" in doubt.assumption for doubt in ds.doubts()] == [True]


def test_the_years_of_a_climatology_are_not_bounds():
    ds = dataset_of(time=("time", [15.0], days_since(climatology="c")), c=("time nv", [[0.0, 10600]]), v=("time", [1]))
    assert values_of(ds, "time.month") == [1] and ds.data_variables() == ["v"]
    with pytest.raises(UserError, match="'time' has no bounds"):
        ds.measures["time"]("v")


def test_time_is_found_by_name_then_standard_name_then_units():
    plain, standard = ("t", [0], days_since()), ("t", [1], days_since(standard_name="time"))
    assert dataset_of(time=plain, b=standard).aliases["time"] == "time"
    assert dataset_of(a=plain, b=standard, time=("t", [3])).aliases["time"] == "b"
    assert dataset_of(a=plain, age=("t", [3], {"units": "days since sowing"})).aliases["time"] == "a"
    assert dataset_of({"time": "a"}, a=plain, time=standard).find("time").name == "a"
    assert lookup(dataset_of(v=("x", [1])), "time") is None
    assert lookup(dataset_of({"time": "valid_time"}, orography=("x", [1])), "time") is None


def test_a_time_in_doubt_lists_the_candidates():
    variables = {"a": ("t", [0], days_since()), "b": ("t", [1], days_since()), "v": ("t", [1.0])}
    for reading in ({}, {"time": "typo"}, {"time": "v"}):
        ds = dataset_of(reading, **variables)
        assert ds.data_variables() == ["v"] and "time.month" not in known_names(ds)
        with pytest.raises(UserError, match=r"a\.nc.*a, b"):
            lookup(ds, "time.month")


def test_a_plain_number_named_time():
    ds = dataset_of(time=("time", [0, 23]))
    assert values_of(ds, "time") == [0, 23]
    with pytest.raises(UserError, match="not one: it has no units"):
        lookup(ds, "time.hour")


def test_scalar_and_two_dimensional_times():
    scalar = dataset_of(t=("", 45.0, days_since(bounds="b")), b=("nv", [31.0, 59]))
    assert values_of(scalar, "time.date") == "2001-02-15"
    assert listed(scalar.measures["time"]("v")) == 28
    forecast = dataset_of(
        start=("start", [0, 1], days_since(standard_name="forecast_reference_time")),
        valid=("start lead", [[0, 31], [1, 32]], days_since(standard_name="time")),
    )
    assert values_of(forecast, "time.month") == [[1, 2], [1, 2]]
    assert values_of(forecast, "start.day") == [1, 2]


def test_times_as_text():
    wrf = ("Time length", characters(["2005-08-28_12:00:00", ""], 19))
    assert values_of(dataset_of({"time": "Times"}, Times=wrf), "time") == ["2005-08-28T12:00:00", None]
    with pytest.raises(UserError, match="one of: Times"):
        lookup(dataset_of(Times=wrf), "time")
    assert values_of(dataset_of(time=("time", ["2001-01-01T01:00+02:00"])), "time") == ["2000-12-31T23:00:00"]
    assert values_of(dataset_of(time=("time", ["day", "night"])), "time") == ["day", "night"]
    assert values_of(dataset_of(time=("time", ["2001-02-30"], {"calendar": "360_day"})), "time.day") == [30]
    for text, said in (("soon", "not a date"), ("2001-02-30", "calendar")):
        with pytest.raises(UserError, match=f"{text}.*{said}"):
            values_of(dataset_of({"time": "when"}, when=("t", [text])), "time")


def test_a_label_as_the_time():
    ds = dataset_of({"time": "start"}, time=("time", [0], days_since()), v=("time", [1.0]))
    labelled = with_labels(ds, {"start": datetime(2020, 9, 13), "model": "a"}, Reading(time="start"))
    assert [values_of(labelled, name) for name in ("time.month", "start.year", "model")] == [9, 2020, "a"]
    assert (
        values_of(with_labels(dataset_of(v=("time", [1])), {"time": datetime(2020, 9, 1)}, Reading()), "time.month")
        == 9
    )
    with pytest.raises(UserError, match="is not a time"):
        with_labels(ds, {"start": "20200913"}, Reading(time="start"))
    with pytest.raises(UserError, match="both a label"):
        with_labels(ds, {"v": 1}, Reading())


def test_an_unknown_part_of_a_time():
    with pytest.raises(UserError, match="Did you mean 'month'"):
        lookup(dataset_of(time=("time", [0], days_since())), "time.mnth")
