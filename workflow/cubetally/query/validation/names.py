"""Checks that the names in a table exist in the files, are unambiguous, and stand for values of the right type."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import product

import numpy as np

from cubetally.cf.dataset import Variable
from cubetally.cf.lookup import known_names, lookup
from cubetally.config.naming import AXES, FILE_KEY, MEASURES, SHARE, mentions, split_part
from cubetally.config.specs import EACH_VARIABLE, DatasetSpec, FileAttachment, TableSpec
from cubetally.dataset.archive import Archive, SchemaGroup
from cubetally.errors import UserError, unknown
from cubetally.expressions.evaluator import evaluate, holds
from cubetally.expressions.tree import Aggregate, Node, names, show, substitute
from cubetally.expressions.values import Values
from cubetally.io.faults import loses_values
from cubetally.query.attachments.attaching import require_unused
from cubetally.query.groupers.registry import groupers_of


def is_attached(name: str, attached: Collection[str]) -> bool:
    """Whether the name is an attachment's, or a part of one such as `start.month`."""
    return name in attached or split_part(name)[0] in attached


def key_inputs(table: TableSpec) -> tuple[str, ...]:
    """The coordinates, labels and variables that the keys of `by` are made from."""
    return tuple(dict.fromkeys(name for grouper in groupers_of(table).values() for name in grouper.inputs))


def check_names(table: TableSpec, archive: Archive, attached: Collection[str], groupings: Collection[str]) -> None:
    """Raises UserError for a name that no file has, or that means one thing in the config and another in a file."""
    for schema in archive.schema_groups:
        ds = schema.ds
        for name in groupings:
            found = ds.find(name)
            if found.role == "coordinate" if found else name in ds.sizes:
                raise UserError(
                    f"groupings.{name}: '{name}' is also a label, coordinate or dimension of {ds.path}. "
                    "Give the grouping another name."
                )
        if FILE_KEY in table.by and archive.hides_file_key(schema):
            raise UserError(
                f"tables.{table.name}.by: '{FILE_KEY}' is the key for each file's path, and also a variable or "
                f"dimension of {ds.path}. Give that another name with the dataset's `rename`."
            )
        for name in attached:
            try:
                require_unused(ds, name)
            except UserError as error:
                raise UserError(f"attach.{name}: {error}") from None
    for place, name in mentions(table):
        if not is_attached(name, attached) and not _exists(name, archive.schema_groups):
            known = {*attached, *(each for schema in archive.schema_groups for each in known_names(schema.ds))}
            what = "coordinate or label" if place in ("select", "by") else "variable"
            known |= set(groupings) if place == "by" else set(MEASURES) - {SHARE} if place == "weights" else set()
            hint = ""
            if split_part(name)[0] == "time":
                hint = " If the date is in the files' names, read it with `labels`, and name it in `time`."
            raise UserError(f"tables.{table.name}.{place}: {unknown(what, name, known)}{hint}")


def check_reading(dataset: DatasetSpec, archive: Archive) -> None:
    """Raises UserError for a misspelt name among the keys that say how to read, which would silently do nothing."""
    known = {name for schema in archive.schema_groups for name in (*schema.ds.variables, *schema.ds.unusable)}
    for name, schema in product(dataset.define, archive.schema_groups):
        if name in MEASURES or name in schema.ds.sizes or schema.ds.find(name) is not None:
            raise UserError(f"datasets.{dataset.name}.define: '{name}' has a meaning in {schema.ds.path}. Rename it.")
    for name, spec in dataset.attach.items():
        if isinstance(spec, FileAttachment):
            known |= {name, dataset.reading.rename.get(spec.variable, spec.variable)}
    reading = dataset.reading
    named: dict[str, Iterable[str]] = {
        "units": reading.units,
        "missing_values": reading.missing_values,
        "attributes": reading.attributes,
        "lat": filter(None, [reading.lat]),
        "lon": filter(None, [reading.lon]),
    }
    for key, given in named.items():
        for name in given:
            if name not in known:
                raise UserError(f"datasets.{dataset.name}.{key}: {unknown('variable', name, known - {FILE_KEY})}")


def _exists(name: str, schemas: Sequence[SchemaGroup]) -> bool:
    """Whether some file has the name. If all that have it cannot use it, raises the reason."""
    errors = []
    for schema in schemas:
        try:
            if lookup(schema.ds, name) is not None:
                return True
        except UserError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return False


def check_types(
    table: TableSpec,
    aggregates: Sequence[Aggregate],
    row_variable: str | None,
    variables: dict[str, Variable],
    path: str,
) -> None:
    """Raises UserError for text where a number belongs, which it finds by computing on one made-up cell."""
    if all(found.meta.kind != "text" for found in variables.values()):
        return

    def tried(node: Node) -> Values | None:
        if not set(names(node)) <= variables.keys():
            return None
        cells = {name: Values(np.array("a" if variables[name].meta.kind == "text" else 1.0)) for name in names(node)}
        return evaluate(node, lambda leaf: cells[names(leaf)[0]])

    try:
        if table.where and (condition := tried(table.where)) is not None:
            holds(condition)
        for aggregate in aggregates:
            for operand in aggregate.operands:
                operand = substitute(operand, {EACH_VARIABLE: row_variable}) if row_variable else operand
                if (result := tried(operand)) is not None and result.data.dtype.kind == "U":
                    raise UserError(f"{aggregate.function} needs numbers, but {show(operand)} is text.")
        for name in table.weights:
            if name in variables and variables[name].meta.kind == "text":
                raise UserError(f"`weights` needs numbers, but {name} is text.")
    except UserError as error:
        raise UserError(f"tables.{table.name}, in {path}: {error}") from None


def unusable_variables(table: TableSpec, archive: Archive) -> Iterator[str]:
    """Warnings of variables that a table of all variables cannot include."""
    if table.per_variable and table.variables is None:
        reasons = {
            name: f"tables.{table.name} leaves out '{name}' of {schema.ds.path}: {why}"
            for schema in reversed(archive.schema_groups)
            for name, why in schema.ds.unusable.items()
            if name not in AXES and loses_values(name, why, schema.ds.variables)
        }
        yield from (reasons[name] for name in sorted(reasons))
