"""Adds a dataset's attachments to the cube of one of its files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from cubetally.attachments.aligning import Aligner
from cubetally.attachments.from_csv import csv_column
from cubetally.attachments.from_file import open_variable
from cubetally.attachments.from_table import table_column
from cubetally.attachments.gathering import Aligned
from cubetally.attachments.paths import area_names, attachment_paths, used_attachments
from cubetally.cf.areas import in_square_metres
from cubetally.cf.cube import Cube
from cubetally.cf.field import Field
from cubetally.config.specs import Attachment, CsvAttachment, Grouping, Label, Reading, TableAttachment, TableSpec
from cubetally.errors import BadFile, UserError
from cubetally.tables.table import Table


@dataclass(frozen=True, eq=False)
class Attached:
    cube: Cube
    matched: dict[str, Field]  # 1 where a cell has a match; only for attachments that may lack some
    sources: dict[str, str]  # for messages


def attach(
    cube: Cube,
    specs: Mapping[str, Attachment],
    labels: dict[str, Label],
    reading: Reading,
    load_table: Callable[[str], Table],
    table: TableSpec,
    groupings: Mapping[str, Grouping] | None = None,
) -> Attached:
    """`cube` has its labels. Only what `table` uses is attached. `groupings` are those of attached tables."""
    fields, matched, sources = {}, {}, {}
    for name, spec in used_attachments(specs, table).items():
        try:
            require_unused(cube, name)
            if isinstance(spec, TableAttachment):
                sources[name] = f"table '{spec.table}'"
                known = {**table.groupings, **(groupings or {})}
                aligned = table_column(load_table(spec.table), spec.column, cube, known)
            else:
                (sources[name],) = attachment_paths(spec, labels)
                aligned = _from_path(sources[name], spec, name, cube, reading)
        except UserError as error:
            if isinstance(error, BadFile):
                raise
            raise UserError(f"attach.{name}: {error}") from None
        role = aligned.field.role
        fields[name] = replace(aligned.field, name=name, role=role if role == "coordinate" else "other")
        if aligned.matched is not None:
            matched[name] = aligned.matched
    if not fields:
        return Attached(cube, {}, {})
    measures = dict(cube.measures)
    areas = area_names(fields)
    if len(areas) > 1 and "area" in table.weights:
        raise UserError(f"tables.{table.name}.weights: `area` could be {' or '.join(areas)}. Name one of them instead.")
    if len(areas) == 1:
        (name,) = areas
        area = in_square_metres(fields[name])
        measures["area"] = lambda _variable: area
        if area is not fields[name] and name in matched:  # so that its cells are checked too
            alias = f"{name} (in m2)"
            fields[alias], matched[alias], sources[alias] = area, matched[name], sources[name]
    unusable = {name: why for name, why in cube.unusable.items() if name not in fields}
    return Attached(
        replace(cube, fields={**cube.fields, **fields}, unusable=unusable, measures=measures), matched, sources
    )


def require_unused(cube: Cube, name: str) -> None:
    if cube.find(name) is not None:
        raise UserError(
            f"{cube.path} already has a variable, coordinate or label '{name}'. Attach it under another name."
        )


def _from_path(path: str, spec: Attachment, name: str, cube: Cube, reading: Reading) -> Aligned:
    assert not isinstance(spec, TableAttachment)
    if isinstance(spec, CsvAttachment):
        return csv_column(path, spec, cube)
    source, field = open_variable(path, spec.variable, name, reading)
    return Aligner(source, cube).align(field)
