"""Refuses, from the headers alone, an attached table whose grid lacks cells that a table needs.

The jobs check every cell once the attached table is made. This finds only what is certain before, so that a dry run
and the start of a run show it.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.lookup import lookup
from cubetally.config.specs import Settings, TableAttachment, TableSpec
from cubetally.dataset.mismatches import OTHER_GRID
from cubetally.dataset.reindexing import key_by_value
from cubetally.errors import UserError
from cubetally.expressions.tree import names
from cubetally.expressions.values import Values
from cubetally.pipeline.planning.inputs import PlannedDataset
from cubetally.query.attachments.paths import attachment_place, used_attachments
from cubetally.query.tasks import TablePlan


def check_attached_tables(
    settings: Settings, table: TableSpec, plan: TablePlan, datasets: Mapping[str, PlannedDataset]
) -> None:
    """Raises a UserError if a coordinate of the table's files has a value that the attached table cannot have."""
    dataset = datasets[table.source]
    for name, spec in used_attachments(dataset.spec.attach, table).items():
        if not isinstance(spec, TableAttachment) or dataset.headers is None or spec.unmatched == "missing":
            continue
        attached = settings.tables[spec.table]
        keys = [key for key in attached.by if key not in attached.groupings and not spec.match]
        while attached.source not in datasets:
            attached = settings.tables[attached.source]
            keys = [key for key in keys if key in attached.by and key not in attached.groupings]
        if (source := datasets[attached.source]) is dataset or source.headers is None:
            continue
        using = [task for task in plan.tasks if name in (*names(*task.aggregates), *table.weights, *table.by)]
        files = [task.members[0] for task in using if not task.exclusions]
        for key in keys:
            found = [grid for _, grid in _coordinates(source, range(len(source.good)), key, None)]
            if len(grids := list(filter(None, found))) < len(found):
                continue
            for ds, wanted in _coordinates(dataset, files, key, grids[0].meta.axis):
                if wanted is not None and (value := _unmatched(table, ds, wanted, grids, spec)) is not None:
                    raise UserError(
                        f"{attachment_place(table, name)}: table '{spec.table}' has no match for selected cells "
                        f"of {ds.path}, first at {wanted.name} = {value}. Its files are on another grid. "
                        f"Extend the attachment, or narrow the table's `select`. Otherwise: {OTHER_GRID}"
                    )


def _coordinates(
    dataset: PlannedDataset, files: list[int] | range, name: str, axis: str | None
) -> Iterator[tuple[Dataset, Variable | None]]:
    """Each distinct numeric coordinate of this name or axis, with a file that has it. None where it is not known."""
    assert dataset.headers is not None
    seen = set()
    for file in (dataset.good[at] for at in files):
        ds = dataset.headers[file.key].skeleton(file.path)
        found = lookup(ds, name) or (lookup(ds, axis) if axis else None)
        try:
            if found is None or found.role != "coordinate" or found.meta.kind not in ("float", "integer"):
                raise LookupError(name)
            identity = (found.meta, found.read().data.tobytes())
        except LookupError:  # or it is too large for the header
            yield ds, None
            continue
        if identity not in seen:
            seen.add(identity)
            yield ds, found


def _unmatched(table: TableSpec, ds: Dataset, wanted: Variable, grids: list[Variable], spec: TableAttachment) -> object:
    """The first value of `wanted` that no grid has, if the table is sure to use it."""
    values = wanted.read()
    present = Values(values.data[~values.missing()].ravel())
    is_matched = np.zeros(present.data.size, bool)
    for grid in grids:
        key = key_by_value(wanted, np.unique(grid.read().data), grid.meta, f"table '{spec.table}'", ds.path)
        is_matched |= key.locate(present) >= 0
    selected = [lookup(ds, name) for name in table.select]
    may_leave_out = table.where or table.groupings or any(each is None for each in selected)
    is_narrowed = any(set(each.dims) & set(wanted.dims) for each in filter(None, selected))
    if is_matched.all() or may_leave_out or (is_narrowed and is_matched.any()):
        return None
    return present.data[is_matched.argmin()]
