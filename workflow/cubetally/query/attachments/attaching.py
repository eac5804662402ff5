"""Adds a dataset's attachments to the variables of one of its files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from cubetally.cf.areas import in_square_metres
from cubetally.cf.dataset import Dataset
from cubetally.config.specs import (
    CsvAttachment,
    DatasetAttachment,
    DatasetSpec,
    FileAttachment,
    Grouping,
    Label,
    Reading,
    TableAttachment,
    TableSpec,
)
from cubetally.dataset.alignment import Aligner
from cubetally.dataset.reindexing import Aligned
from cubetally.errors import BadFile, UserError
from cubetally.query.attachments.from_csv import csv_column
from cubetally.query.attachments.from_file import open_variable
from cubetally.query.attachments.from_table import table_column
from cubetally.query.attachments.paths import area_names, attachment_paths, used_attachments
from cubetally.query.groupers.registry import grouper_for
from cubetally.tables.cube import Cube
from cubetally.tables.table import Table


@dataclass(frozen=True, eq=False)
class Attached:
    """A file's dataset with the attachments among its variables, and where each has a match."""

    ds: Dataset
    unchecked: dict[str, Aligned]  # the attachments that must match every selected cell, and may not
    sources: dict[str, str]  # for messages


def attach(
    ds: Dataset,
    labels: dict[str, Label],
    dataset: DatasetSpec,
    table: TableSpec,
    *,
    load_table: Callable[[str], Table | Cube],
    groupings: Mapping[str, Grouping] | None,
    of_dataset: Callable[[str, DatasetAttachment], Aligned],
) -> Attached:
    """Attaches what `table` uses to `ds`, which has its labels already.

    `groupings` are those of attached tables, and `of_dataset` aligns the variable of an attached dataset.
    """
    variables, matched, sources = {}, {}, {}
    for name, spec in used_attachments(dataset.attach, table).items():
        try:
            require_unused(ds, name)
            if isinstance(spec, TableAttachment):
                sources[name] = f"table '{spec.table}'"
                known = {**table.groupings, **(groupings or {})}
                groupers = {key: grouper_for(key, grouping) for key, grouping in known.items()}
                aligned = table_column(load_table(spec.table), spec.column, ds, groupers, spec.match)
            elif isinstance(spec, DatasetAttachment):
                sources[name], aligned = f"dataset '{spec.dataset}'", of_dataset(name, spec)
            else:
                (sources[name],) = attachment_paths(spec, labels)
                aligned = from_path(sources[name], spec, name, ds, dataset.reading)
        except BadFile:
            raise
        except UserError as error:
            raise UserError(f"attach.{name}: {error}") from None
        role = aligned.variable.role
        variables[name] = replace(aligned.variable, name=name, role=role if role == "coordinate" else "other")
        if aligned.matched is not None and spec.unmatched == "stop":
            matched[name] = aligned
    if not variables:
        return Attached(ds, {}, {})
    measures = dict(ds.measures)
    areas = area_names(variables)
    if len(areas) > 1 and "area" in table.weights:
        raise UserError(f"tables.{table.name}.weights: `area` could be {' or '.join(areas)}. Name one of them instead.")
    if len(areas) == 1:
        (name,) = areas
        area = in_square_metres(variables[name])
        measures["area"] = lambda _variable: area
        if area is not variables[name] and name in matched:  # so that its cells are checked too
            alias = f"{name} (in m2)"
            variables[alias], matched[alias], sources[alias] = area, matched[name], sources[name]
    unusable = {name: why for name, why in ds.unusable.items() if name not in variables}
    return Attached(
        replace(ds, variables={**ds.variables, **variables}, unusable=unusable, measures=measures), matched, sources
    )


def require_unused(ds: Dataset, name: str) -> None:
    """Refuses an attachment that would hide something of the file's own."""
    if ds.find(name) is not None:
        raise UserError(
            f"{ds.path} already has a variable, coordinate or label '{name}'. Attach it under another name."
        )


def from_path(path: str, spec: FileAttachment | CsvAttachment, name: str, ds: Dataset, reading: Reading) -> Aligned:
    """The attachment `name` from the file at `path`, on the cells of `ds`."""
    if isinstance(spec, CsvAttachment):
        return csv_column(path, spec, ds)
    source, variable = open_variable(path, spec.variable, name, reading)
    match = {reading.rename.get(theirs, theirs): ours for theirs, ours in spec.match}
    return Aligner(source, ds, match).align(variable)
