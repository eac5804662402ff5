"""Adds a file's labels, the values that the config gives it or takes from its path, as scalar coordinates."""

from dataclasses import replace
from datetime import datetime

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.calendars import ISO
from cubetally.cf.dataset import Dataset, Variable, VariableMeta, in_memory
from cubetally.cf.steps import shifted
from cubetally.config.naming import FILE_KEY
from cubetally.config.specs import Label, Reading
from cubetally.errors import UserError
from cubetally.expressions.values import Values


def with_labels(ds: Dataset, labels: dict[str, Label], reading: Reading) -> Dataset:
    """The dataset with a scalar coordinate for each label. Raises UserError if a label's name is taken.

    The dataset's `time` key may name one of the labels.
    """
    if not labels:
        return ds
    time = reading.time
    if time is None and isinstance(labels.get("time"), datetime):
        time = "time"
    for name in labels:
        # Files whose date is only in their name often have a dimension `time` with no values.
        bare_dimension = name in ds.sizes and not name == time == "time"
        if name in ds.variables or name in ds.aliases or bare_dimension:
            raise UserError(
                f"{ds.path}: '{name}' is both a label and a variable, coordinate or dimension of the file. "
                "Give the label another name, or `rename` the file's."
            )
    variables = {**ds.variables, **{name: _as_variable(name, label, reading) for name, label in labels.items()}}
    unusable = {name: why for name, why in ds.unusable.items() if name not in labels}
    if time is None or time not in labels:
        return replace(ds, variables=variables, unusable=unusable)
    if variables[time].meta.kind != "time":
        raise UserError(
            f"the dataset's `time` names the label '{time}', but its value for {ds.path}, '{labels[time]}', is not "
            f"a time. Give it a format in `labels`, such as {{{time}:%Y%m%d}} or {{{time}:unix}}."
        )
    unusable.pop("time", None)
    return replace(ds, variables=variables, aliases={**ds.aliases, "time": time}, unusable=unusable)


def with_path(ds: Dataset, path: str, labels: dict[str, Label], reading: Reading) -> Dataset:
    """As `with_labels`, with the further label `file` that holds `path`, unless the file uses that name itself."""
    return with_labels(ds, labels if has_own_file(ds) else {**labels, FILE_KEY: path}, reading)


def has_own_file(ds: Dataset) -> bool:
    """Whether the dataset has a variable or dimension named `file`."""
    return FILE_KEY in ds.variables or FILE_KEY in ds.sizes


def label_stamp(label: datetime, reading: Reading) -> int:
    """The stamp of a label that is a time, after the dataset's `time_shift`."""
    stamp = stamps.from_datetime(label)
    return int(shifted(np.array(stamp), reading.time_shift, ISO)) if reading.time_shift else stamp


def _as_variable(name: str, label: Label, reading: Reading) -> Variable:
    if isinstance(label, datetime):
        meta = VariableMeta("time", calendar=ISO, year_start=reading.year_start)
        return in_memory(name, (), Values(np.array(label_stamp(label, reading))), meta)
    meta = VariableMeta("text" if isinstance(label, str) else "float" if isinstance(label, float) else "integer")
    return in_memory(name, (), Values(np.array(label)), meta)
