"""Checks the `variables` and `select` of a Python call, as those of a table are checked."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from cubetally.combined.derived import DerivedVariables
from cubetally.combined.inputs import DatasetInputs
from cubetally.config.definitions import with_definitions
from cubetally.config.keywords import TABLE, config_of, reworded, rewording_errors
from cubetally.config.loading import load_settings
from cubetally.config.naming import split_part
from cubetally.config.specs import TableSpec
from cubetally.errors import UserError, warn
from cubetally.query.planning import TablePlanner
from cubetally.query.tasks import TablePlan

Names = str | Iterable[str] | None
Select = Mapping[str, Any] | None


def parse_request(inputs: DatasetInputs, variables: Names, select: Select) -> TableSpec:
    """The spec of a table that counts the selected cells, whose plan checks names, units and overlap."""
    with rewording_errors():
        config = config_of({"files": ".", "variables": variables, "select": select, "statistics": ["count"]})
        table = load_settings(config).tables[TABLE]
    for name in table.select:
        if split_part(name)[0] in (*inputs.attached, *inputs.spec.define):
            raise UserError(
                f"select: '{name}' is an attachment or a definition, and only tables select on those. "
                "Name it in `variables`, and mask with it."
            )
    return table


def plan_request(inputs: DatasetInputs, table: TableSpec, derived: DerivedVariables) -> TablePlan:
    """That table's plan, without the variables that have no cells of their own."""
    named = tuple(name for name in table.variables or () if name not in derived.on_coordinates)
    attach = {name: each.spec for name, each in derived.attachments.loaded.items()}
    files = {
        each.dataset.spec.name: each.dataset.archive.files
        for each in derived.attachments.loaded.values()
        if each.dataset
    }
    with rewording_errors():
        table = with_definitions(replace(table, variables=named or None), inputs.spec.define)
        dataset = replace(inputs.spec, attach=attach)
        plan = TablePlanner(table, dataset, inputs.archive, datasets=files.__getitem__).plan((), all_coordinates=True)
    for warning in plan.warnings:
        warn(reworded(warning).replace("the table's variables", "the variables"))
    return plan
