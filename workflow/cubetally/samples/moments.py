"""Times and other coordinates in the types that xarray users expect."""

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.calendars import CALENDARS, ISO, YEAR
from cubetally.cf.field import Traits
from cubetally.expressions.values import Values

NANOSECOND_YEARS = range(1678, 2262)


def time_type(first: int, last: int, calendar: str | None) -> np.dtype:
    """datetime64 where it can hold these stamps; otherwise cftime's objects."""
    fits = first // YEAR in NANOSECOND_YEARS and last // YEAR in NANOSECOND_YEARS
    return np.dtype("M8[ns]" if fits and CALENDARS[calendar or ISO] in ("standard", ISO) else object)


def plain(values: Values, traits: Traits, dtype: np.dtype | None = None) -> np.ndarray:
    """Gaps become NaN, NaT, None or empty text. `dtype` is a time's, from `time_type`."""
    data, gaps = values.data, values.missing()
    if traits.kind == "time":
        valid = data[~gaps]
        if dtype is None:
            dtype = time_type(int(valid.min()), int(valid.max()), traits.calendar) if valid.size else np.dtype("M8[ns]")
        times = np.full(data.shape, None, dtype)
        times[~gaps] = _times(valid, traits.calendar, dtype)
        return times
    if values.gaps is None or not gaps.any():
        return data
    return np.where(gaps, "", data) if traits.kind == "text" else values.floats()


def _times(valid: np.ndarray, calendar: str | None, dtype: np.dtype) -> np.ndarray:
    elapsed = stamps.elapsed(valid, calendar)
    if dtype.kind == "M":
        return elapsed.astype("M8[us]")
    import cftime

    return (
        cftime.num2date(elapsed, "microseconds since 1970-01-01", CALENDARS[calendar or ISO]) if valid.size else valid
    )
