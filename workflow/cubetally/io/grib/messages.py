"""One GRIB message in ecCodes: its keys and its values."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from cubetally.errors import UserError
from cubetally.system.extras import import_extra

MISSING = float(np.finfo(np.float32).max)  # ecCodes' default, 9999, is also a height and a visibility
LOOKAHEAD = bytes(64)  # ecCodes peeks at the section after a header


@cache
def library() -> ModuleType:
    """The module `eccodes`."""
    try:
        return import_extra("eccodes", "grib", "Reading GRIB")
    except (RuntimeError, OSError, ImportError) as error:
        raise UserError(f"Reading GRIB needs ecCodes, which does not load: {error}. Install it again.") from None


@cache
def _lock() -> AbstractContextManager[Any]:
    """A lock, unless ecCodes was built for threads, as its wheels are."""
    eccodes = library()
    is_safe = "THREADS" in eccodes.codes_get_features(eccodes.CODES_FEATURES_ENABLED)
    return nullcontext() if is_safe else threading.RLock()


class Message:
    """An open message."""

    def __init__(self, handle: int) -> None:
        self._handle, self._eccodes = handle, library()

    def get(self, key: str, kind: type | None = None) -> Any:
        """The value of a key, or None if the message lacks it or marks it as missing."""
        try:
            value = self._eccodes.codes_get(self._handle, key, kind)
        except self._eccodes.KeyValueNotFoundError:
            return None
        return None if value in (self._eccodes.CODES_MISSING_LONG, self._eccodes.CODES_MISSING_DOUBLE) else value

    def positions(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The latitude and the longitude of each value, or None if ecCodes cannot work them out."""
        try:
            lats, lons = (self._eccodes.codes_get_array(self._handle, key) for key in ("latitudes", "longitudes"))
        except self._eccodes.MemoryAllocationError:
            raise
        except self._eccodes.CodesInternalError:
            return None
        return lats, lons

    def values(self, path: str) -> np.ndarray:
        """The values in their stored order, as float32 with NaN where they are missing. `path` is the file's."""
        self._eccodes.codes_set(self._handle, "missingValue", MISSING)
        try:
            values = self._eccodes.codes_get_values(self._handle).astype(np.float32)
        except self._eccodes.FunctionalityNotEnabledError:
            raise UserError(
                f"{path} has the packing {self.get('packingType')}, which this build of ecCodes lacks. Install the "
                "one from PyPI or conda-forge."
            ) from None
        values[values == MISSING] = np.nan
        return values


@contextmanager
def opened(content: bytes, is_header: bool = False) -> Iterator[Message]:
    """The message with these bytes. With `is_header`, they end before the values and their packing."""
    eccodes = library()
    with _lock():
        handle = eccodes.codes_new_from_message(content + LOOKAHEAD if is_header else content, partial=is_header)
        try:
            yield Message(handle)
        finally:
            eccodes.codes_release(handle)
