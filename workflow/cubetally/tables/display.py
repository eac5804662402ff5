"""Keys, values and CSV fields as users read them, the same in every format."""

import re

import numpy as np

from cubetally.cf import stamps
from cubetally.expressions.values import Values
from cubetally.tables.table import Column, Key

TABLE_FORMAT = 1  # of the files that users read; recorded in their metadata

FORMULA = re.compile(r"[\t\r\n]| *[=+\-@]")
NEGATIVE_NUMBER = re.compile(r"-([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
# Spreadsheets also split at semicolons and tabs, which would start a new cell within the text.
NEEDS_QUOTES = re.compile(r'[",;\t\r\n]|^$')
FEW_LEVELS = 2**17  # up to here, a writer converts each value of a key once


def printable(text: str) -> str:
    """The text as valid Unicode: a byte of a file name that is not UTF-8 reads `\\xe9`."""
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def is_float32(key: Key) -> bool:
    """Whether the key is known to float32 precision only. Bin edges are as the user typed them."""
    return key.meta.is_float32 and key.edges is None and key.levels.dtype.kind == "f"


def shown_levels(key: Key) -> np.ndarray:
    """The key's levels as they are written: times as ASCII bytes, and a float32 10.1 as the float64 10.1."""
    if key.meta.kind == "time":
        return stamps.formatted(key.levels).astype("S")
    if key.levels.dtype.kind in "biuO":
        return narrowed(Values(key.levels)).data
    if key.levels.dtype.kind != "f":
        return key.levels
    levels = key.levels.astype(np.float64)
    if is_float32(key):
        with np.errstate(over="ignore"):
            single = levels.astype(np.float32)
        exact = single == levels  # the others came from a file that knew them better
        levels[exact] = single[exact].astype("S16").astype(np.float64)
    return levels


def narrowed(values: Values) -> Values:
    """The values with integers as int64 where they fit, so that a file's types follow from its values alone."""
    data = values.data
    if data.dtype.kind == "f" or data.dtype == np.int64:
        return values
    if values.mask is not None:
        data = np.where(values.mask, np.zeros((), data.dtype), data)
    fits = int(data.min(initial=0)) >= -(2**63) and int(data.max(initial=0)) < 2**63
    return Values(data.astype(np.int64) if fits else data, values.mask)


def written_values(column: Column) -> Values:
    """The column's values in the type that its files have."""
    if column.dtype is None:
        return narrowed(column.values)
    return Values(column.values.data.astype(column.dtype, copy=False), column.values.mask)


def key_units(key: Key) -> str | None:
    """The units to show for a key. Times and text have none."""
    return None if key.meta.kind in ("time", "text") else key.meta.units


def key_notes(key: Key) -> dict[str, str]:
    """What every format records about a key."""
    each = zip(key.levels.tolist(), key.level_units, strict=True) if key.level_units else ()
    variable_units = "; ".join(f"{name}: {units}" for name, units in each if units)
    return metadata(expression=key.origin, units=key_units(key), variable_units=variable_units)


def column_notes(column: Column) -> dict[str, str]:
    """What every format records about a column."""
    return metadata(expression=column.expression, units=column.units, long_name=column.long_name)


def metadata(**notes: str | None) -> dict[str, str]:
    """The notes that are not empty, as valid Unicode."""
    return {name: printable(text) for name, text in notes.items() if text}


def csv_field(text: str) -> str:
    """The text as a CSV field, quoted if need be, and with an apostrophe if a spreadsheet would run it."""
    text = printable(text)
    if FORMULA.match(text) and not NEGATIVE_NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if NEEDS_QUOTES.search(text) else text


def field_text(field: str) -> str:
    """A field as a CSV reader gives it, without the apostrophe that `csv_field` may have added."""
    return field[1:] if field.startswith("'") and FORMULA.match(field, 1) else field
