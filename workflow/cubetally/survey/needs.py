"""What a table needs of the files, and whether the names that it uses exist."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cubetally.attachments.attaching import require_unused
from cubetally.cf.field import Field
from cubetally.cf.lookup import known_names, lookup
from cubetally.config.naming import AXES, FILE_KEY, MEASURES, grouping_inputs, mentions, split_part
from cubetally.config.specs import EACH_VARIABLE, DatasetSpec, FileAttachment, TableSpec
from cubetally.errors import UserError, listing, unknown
from cubetally.expressions.evaluator import evaluate, holds
from cubetally.expressions.tree import Aggregate, Node, aggregates, names, show, substitute
from cubetally.expressions.values import Values
from cubetally.survey.archive import Archive, Kind


@dataclass(frozen=True, eq=False)
class Need:
    """Aggregates over the same variables. No name here is an attachment's."""

    aggregates: tuple[Aggregate, ...]
    variable: str | None  # what EACH_VARIABLE stands for
    operands: tuple[str, ...]
    required: tuple[str, ...]  # with those of `select`, `where`, `weights` and `by`; the first leads

    @property
    def text(self) -> str:
        return f"'{self.variable}'" if self.variable else show(self.aggregates[0])


def is_attached(name: str, attached: Collection[str]) -> bool:
    return name in attached or split_part(name)[0] in attached


def key_inputs(table: TableSpec) -> tuple[str, ...]:
    found = (grouping_inputs(table.groupings[key]) if key in table.groupings else (key,) for key in table.by)
    return tuple(dict.fromkeys(name for inputs in found for name in inputs))


def check_names(table: TableSpec, archive: Archive, attached: Collection[str], groupings: Collection[str]) -> None:
    for kind in archive.kinds:
        cube = kind.cube
        for name in groupings:
            found = cube.find(name)
            if found.role == "coordinate" if found else name in cube.sizes:
                raise UserError(
                    f"groupings.{name}: '{name}' is also a label, coordinate or dimension of {cube.path}. "
                    "Give the grouping another name."
                )
        if FILE_KEY in table.by and archive.hides_file_key(kind):
            raise UserError(
                f"tables.{table.name}.by: '{FILE_KEY}' is the key for each file's path, and also a variable or "
                f"dimension of {cube.path}. Give that another name with the dataset's `rename`."
            )
        for name in attached:
            try:
                require_unused(cube, name)
            except UserError as error:
                raise UserError(f"attach.{name}: {error}") from None
    for place, name in mentions(table):
        if not is_attached(name, attached) and not _exists(name, archive.kinds):
            known = {*attached, *(each for kind in archive.kinds for each in known_names(kind.cube))}
            what = "coordinate or label" if place in ("select", "by") else "variable"
            known |= set(groupings) if place == "by" else set(MEASURES) if place == "weights" else set()
            lacks_time = split_part(name)[0] == "time"
            hint = " If the date is in the files' names, read it with `labels`, and name it in `time`." * lacks_time
            raise UserError(f"tables.{table.name}.{place}: {unknown(what, name, known)}{hint}")


def check_reading(dataset: DatasetSpec, archive: Archive) -> None:
    """A misspelt name under `units` or `missing_values` would do nothing, and leave wrong numbers."""
    known = {name for kind in archive.kinds for name in (*kind.cube.fields, *kind.cube.unusable)}
    for name, spec in dataset.attach.items():
        if isinstance(spec, FileAttachment):
            known |= {name, dataset.reading.rename.get(spec.variable, spec.variable)}
    for key, given in (("units", dataset.reading.units), ("missing_values", dataset.reading.missing_values)):
        for name in given:
            if name not in known:
                raise UserError(f"datasets.{dataset.name}.{key}: {unknown('variable', name, known - {FILE_KEY})}")


def _exists(name: str, kinds: Sequence[Kind]) -> bool:
    errors = []
    for kind in kinds:
        try:
            if lookup(kind.cube, name) is not None:
                return True
        except UserError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return False


def needs_of(table: TableSpec, archive: Archive, attached: Collection[str]) -> list[Need]:
    every = aggregates(*(column.tree for column in table.columns))
    data = {name for kind in archive.kinds for name, found in kind.cube.fields.items() if found.role == "data"}
    shared = [
        *(names(table.where) if table.where else ()),
        *(name for name in table.weights if name not in MEASURES),
        *(name for name in key_inputs(table) if name in data),
    ]

    def need(own: Sequence[Aggregate], variable: str | None) -> Need:
        operands = [variable if variable and name == EACH_VARIABLE else name for name in names(*own)]
        operands = [name for name in operands if not is_attached(name, attached)]
        dims = _dims(operands, archive.kinds)
        selecting = [name for name in table.select if name in data and dims & _dims([name], archive.kinds)]
        required = [name for name in dict.fromkeys([*operands, *shared, *selecting]) if not is_attached(name, attached)]
        required.sort(key=lambda name: _rank(name, name in operands, archive.kinds), reverse=True)
        return Need(tuple(own), variable, tuple(operands), tuple(required))

    if table.per_variable:
        return [need(every, variable) for variable in _variables(table, archive)]
    by_names: dict[frozenset[str], list[Aggregate]] = {}
    for aggregate in every:
        by_names.setdefault(frozenset(names(aggregate)), []).append(aggregate)
    return [need(own, None) for own in by_names.values()]


def _dims(wanted: Sequence[str], kinds: Sequence[Kind]) -> set[str]:
    return {dim for name in wanted for kind in kinds if (found := kind.cube.find(name)) for dim in found.dims}


def _variables(table: TableSpec, archive: Archive) -> list[str]:
    found = table.variables or {name for kind in archive.kinds for name in kind.cube.data_variables()}
    if not found:
        known = sorted({name for kind in archive.kinds for name in kind.cube.fields} - {FILE_KEY})
        raise UserError(
            f"tables.{table.name}: the files hold no numeric data variable. Name some in `variables`, or set the "
            f"dataset's `group`. They hold: {listing(known) or 'nothing'}."
        )
    return sorted(found)


def _rank(name: str, is_operand: bool, kinds: Sequence[Kind]) -> tuple[bool, int, bool, int]:
    """Others broadcast against the variable with most dimensions, so its files are the ones to go through."""
    fields = [(found, kind) for kind in kinds if (found := kind.cube.find(name)) is not None]
    return (
        any(found.role != "coordinate" for found, _ in fields),
        max((len(found.dims) for found, _ in fields), default=0),
        is_operand,
        sum(len(kind.files) for _, kind in fields) if is_operand else 0,
    )


def check_types(table: TableSpec, need: Need, fields: dict[str, Field], path: str) -> None:
    """Text where a number belongs, found by computing on one made-up cell."""
    if all(found.traits.kind != "text" for found in fields.values()):
        return

    def tried(node: Node) -> Values | None:
        if not set(names(node)) <= fields.keys():
            return None
        cells = {name: Values(np.array("a" if fields[name].traits.kind == "text" else 1.0)) for name in names(node)}
        return evaluate(node, lambda leaf: cells[names(leaf)[0]])

    try:
        if table.where and (condition := tried(table.where)) is not None:
            holds(condition)
        for aggregate in need.aggregates:
            for operand in aggregate.operands:
                operand = substitute(operand, {EACH_VARIABLE: need.variable}) if need.variable else operand
                if (result := tried(operand)) is not None and result.data.dtype.kind == "U":
                    raise UserError(f"{aggregate.function} needs numbers, but {show(operand)} is text.")
        for name in table.weights:
            if name in fields and fields[name].traits.kind == "text":
                raise UserError(f"`weights` needs numbers, but {name} is text.")
    except UserError as error:
        raise UserError(f"tables.{table.name}, in {path}: {error}") from None


def left_out(table: TableSpec, archive: Archive) -> Iterator[str]:
    """Warnings of variables that a table of all variables cannot include."""
    if table.per_variable and table.variables is None:
        reasons = {
            name: f"tables.{table.name} leaves out '{name}' of {kind.cube.path}: {why}"
            for kind in reversed(archive.kinds)
            for name, why in kind.cube.unusable.items()
            if name not in AXES
        }
        yield from (reasons[name] for name in sorted(reasons))
