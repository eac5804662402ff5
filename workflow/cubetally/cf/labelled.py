"""A file's labels, as scalar coordinates of its cube."""

from dataclasses import replace
from datetime import datetime

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.calendars import ISO
from cubetally.cf.cube import Cube
from cubetally.cf.field import Field, Traits, held
from cubetally.config.naming import FILE_KEY
from cubetally.config.specs import Label
from cubetally.errors import UserError
from cubetally.expressions.values import Values


def with_labels(cube: Cube, labels: dict[str, Label], time: str | None) -> Cube:
    """`time` is the dataset's key of that name, which may name one of the labels."""
    if not labels:
        return cube
    if time is None and isinstance(labels.get("time"), datetime):
        time = "time"
    for name in labels:
        # Files whose date is only in their name often have a dimension `time` with no values.
        bare_dimension = name in cube.sizes and not name == time == "time"
        if name in cube.fields or name in cube.aliases or bare_dimension:
            raise UserError(
                f"{cube.path}: '{name}' is both a label and a variable, coordinate or dimension of the file. "
                "Give the label another name, or `rename` the file's."
            )
    fields = {**cube.fields, **{name: _as_field(name, label) for name, label in labels.items()}}
    unusable = {name: why for name, why in cube.unusable.items() if name not in labels}
    if time is None or time not in labels:
        return replace(cube, fields=fields, unusable=unusable)
    if fields[time].traits.kind != "time":
        raise UserError(
            f"the dataset's `time` names the label '{time}', but its value for {cube.path}, '{labels[time]}', is not "
            f"a time. Give it a format in `labels`, such as {{{time}:%Y%m%d}} or {{{time}:unix}}."
        )
    unusable.pop("time", None)
    return replace(cube, fields=fields, aliases={**cube.aliases, "time": time}, unusable=unusable)


def with_path(cube: Cube, path: str, labels: dict[str, Label], time: str | None) -> Cube:
    """With the label `file` too, unless that is the name of something in the file."""
    return with_labels(cube, labels if has_own_file(cube) else {**labels, FILE_KEY: path}, time)


def has_own_file(cube: Cube) -> bool:
    return FILE_KEY in cube.fields or FILE_KEY in cube.sizes


def _as_field(name: str, label: Label) -> Field:
    if isinstance(label, datetime):
        return held(name, (), Values(np.array(stamps.from_datetime(label))), Traits("time", calendar=ISO))
    traits = Traits("text" if isinstance(label, str) else "float" if isinstance(label, float) else "integer")
    return held(name, (), Values(np.array(label)), traits)
