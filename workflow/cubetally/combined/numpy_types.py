"""Times and other coordinates in the NumPy types that xarray's users expect."""

import numpy as np

from cubetally.cf.calendars import YEAR, family, to_elapsed, usual_name
from cubetally.cf.dataset import VariableMeta
from cubetally.expressions.values import Values

NANOSECOND_YEARS = range(1678, 2262)


def time_type(first: int, last: int, calendar: str | None) -> np.dtype:
    """The type for times from `first` to `last`: datetime64 if it can hold them, and otherwise cftime's objects."""
    fits = first // YEAR in NANOSECOND_YEARS and last // YEAR in NANOSECOND_YEARS
    return np.dtype("M8[ns]" if fits and family(calendar) == "standard" else object)


def to_numpy(values: Values, meta: VariableMeta, dtype: np.dtype | None = None) -> np.ndarray:
    """Values as one array, with NaN, NaT, None or empty text where they are missing.

    For times, `dtype` is what `time_type` gives; by default it is chosen from the values.
    """
    data, mask = values.data, values.missing()
    if meta.kind == "time":
        valid = data[~mask]
        if dtype is None:
            dtype = time_type(int(valid.min()), int(valid.max()), meta.calendar) if valid.size else np.dtype("M8[ns]")
        times = np.full(data.shape, None, dtype)
        times[~mask] = _times(valid, meta.calendar, dtype)
        return times
    if values.mask is None or not mask.any():
        return data
    return np.where(mask, "", data) if meta.kind == "text" else values.floats()


def _times(valid: np.ndarray, calendar: str | None, dtype: np.dtype) -> np.ndarray:
    elapsed = to_elapsed(valid, calendar)
    if dtype.kind == "M":
        return elapsed.astype("M8[us]")
    import cftime

    return cftime.num2date(elapsed, "microseconds since 1970-01-01", usual_name(calendar)) if valid.size else valid
