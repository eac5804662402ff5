"""Checks the `variables` and `select` of a Python call, as those of a table are checked."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from cubetally.combined.inputs import DatasetInputs
from cubetally.config.keywords import TABLE, config_of, reworded, rewording_errors
from cubetally.config.loading import load_settings
from cubetally.config.naming import mentions, split_part
from cubetally.config.specs import TableSpec
from cubetally.errors import UserError, warn
from cubetally.query.planning import TablePlanner
from cubetally.query.tasks import TablePlan

Names = str | Iterable[str] | None
Select = Mapping[str, Any] | None


def plan_request(inputs: DatasetInputs, variables: Names, select: Select) -> tuple[TableSpec, TablePlan]:
    """The spec and plan of a table that counts the selected cells, so that one code judges units and overlap."""
    with rewording_errors():
        config = config_of({"files": ".", "variables": variables, "select": select, "statistics": ["count"]})
        table = load_settings(config).tables[TABLE]
        _refuse_attachments(inputs, table)
        reading = replace(inputs.spec.reading, units={}, missing_values={}, attributes={})  # these may name attachments
        plan = TablePlanner(table, replace(inputs.spec, reading=reading), inputs.archive).plan((), all_coordinates=True)
    for warning in plan.warnings:
        warn(reworded(warning).replace("the table's variables", "the variables"))
    return table, plan


def _refuse_attachments(inputs: DatasetInputs, table: TableSpec) -> None:
    for place, name in mentions(table):
        if split_part(name)[0] in inputs.attached:
            raise UserError(f"{place}: '{name}' is an attachment, and only tables read those. Open its file itself.")
