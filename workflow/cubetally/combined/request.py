"""Checks the `variables` and `select` of a Python call, as those of a table are checked."""

import re
import sys
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from cubetally.combined.inputs import DatasetInputs
from cubetally.config.loading import load_settings
from cubetally.config.naming import mentions, split_part
from cubetally.config.specs import TableSpec
from cubetally.errors import UserError
from cubetally.query.planning import TablePlanner
from cubetally.query.tasks import TablePlan

Names = str | Iterable[str] | None
Select = Mapping[str, Any] | None

_TABLE = "request"
_PLACE = re.compile(rf"tables\.{_TABLE}(\.|: |, )?")


def plan_request(inputs: DatasetInputs, variables: Names, select: Select) -> tuple[TableSpec, TablePlan]:
    """The spec and plan of a table that counts the selected cells, so that one code judges units and overlap."""
    name = inputs.spec.name
    asked = {"variables": _plain(variables), "select": _plain(select), "statistics": ["count"]}
    try:
        table = load_settings({"datasets": {name: {"files": "."}}, "tables": {_TABLE: asked}}).tables[_TABLE]
        _refuse_attachments(inputs, table)
        reading = replace(inputs.spec.reading, units={}, missing_values={})  # these may name attachments
        plan = TablePlanner(table, replace(inputs.spec, reading=reading), inputs.archive).plan(())
    except UserError as error:
        if type(error) is not UserError:
            raise
        raise UserError(_reworded(str(error), name)) from None
    for warning in plan.warnings:
        warn(_reworded(warning, name))
    return table, plan


def warn(message: str) -> None:
    """Attributed to the line that called cubetally."""
    package, frame, level = str(Path(__file__).parents[1]), sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def _refuse_attachments(inputs: DatasetInputs, table: TableSpec) -> None:
    for place, name in mentions(table):
        if split_part(name)[0] in inputs.attached:
            raise UserError(f"{place}: '{name}' is an attachment, and only tables read those. Open its file itself.")


def _reworded(message: str, dataset: str) -> str:
    message = message.replace("the table's variables", "the variables").replace("the config has", "there are")
    return _PLACE.sub(lambda found: "" if found[1] == "." else f"dataset '{dataset}'{found[1] or ''}", message)


def _plain(value: Any) -> Any:
    """Python's and NumPy's ways to write a selection, as YAML would have them."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, slice):
        if value.step is not None:
            raise UserError("select: a slice cannot have a step. List the values, or select on a part of the time.")
        return {"min": _plain(value.start), "max": _plain(value.stop)}
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        value = np.asarray(value)[()]
    if isinstance(value, np.datetime64):
        return str(value.astype("M8[us]") if np.datetime_data(value.dtype)[0] == "ns" else value)
    if isinstance(value, np.float32):
        return float(str(value))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, date) or hasattr(value, "calendar"):
        return value.isoformat()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [_plain(item) for item in value]
    return value
