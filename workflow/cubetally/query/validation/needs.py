"""What a table needs of the files, and whether the names that it uses exist."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cubetally.cf.dataset import Variable
from cubetally.cf.lookup import known_names, lookup
from cubetally.config.naming import AXES, FILE_KEY, MEASURES, grouping_inputs, mentions, split_part
from cubetally.config.specs import EACH_VARIABLE, DatasetSpec, FileAttachment, TableSpec
from cubetally.dataset.archive import Archive, SchemaGroup
from cubetally.errors import UserError, listing, unknown
from cubetally.expressions.evaluator import evaluate, holds
from cubetally.expressions.tree import Aggregate, Node, aggregates, names, show, substitute
from cubetally.expressions.values import Values
from cubetally.query.attachments.attaching import require_unused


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
        ds = kind.ds
        for name in groupings:
            found = ds.find(name)
            if found.role == "coordinate" if found else name in ds.sizes:
                raise UserError(
                    f"groupings.{name}: '{name}' is also a label, coordinate or dimension of {ds.path}. "
                    "Give the grouping another name."
                )
        if FILE_KEY in table.by and archive.hides_file_key(kind):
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
        if not is_attached(name, attached) and not _exists(name, archive.kinds):
            known = {*attached, *(each for kind in archive.kinds for each in known_names(kind.ds))}
            what = "coordinate or label" if place in ("select", "by") else "variable"
            known |= set(groupings) if place == "by" else set(MEASURES) if place == "weights" else set()
            lacks_time = split_part(name)[0] == "time"
            hint = " If the date is in the files' names, read it with `labels`, and name it in `time`." * lacks_time
            raise UserError(f"tables.{table.name}.{place}: {unknown(what, name, known)}{hint}")


def check_reading(dataset: DatasetSpec, archive: Archive) -> None:
    """A misspelt name under `units` or `missing_values` would do nothing, and leave wrong numbers."""
    known = {name for kind in archive.kinds for name in (*kind.ds.variables, *kind.ds.unusable)}
    for name, spec in dataset.attach.items():
        if isinstance(spec, FileAttachment):
            known |= {name, dataset.reading.rename.get(spec.variable, spec.variable)}
    for key, given in (("units", dataset.reading.units), ("missing_values", dataset.reading.missing_values)):
        for name in given:
            if name not in known:
                raise UserError(f"datasets.{dataset.name}.{key}: {unknown('variable', name, known - {FILE_KEY})}")


def _exists(name: str, kinds: Sequence[SchemaGroup]) -> bool:
    errors = []
    for kind in kinds:
        try:
            if lookup(kind.ds, name) is not None:
                return True
        except UserError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return False


def needs_of(table: TableSpec, archive: Archive, attached: Collection[str]) -> list[Need]:
    every = aggregates(*(column.tree for column in table.columns))
    data = {name for kind in archive.kinds for name, found in kind.ds.variables.items() if found.role == "data"}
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


def _dims(wanted: Sequence[str], kinds: Sequence[SchemaGroup]) -> set[str]:
    return {dim for name in wanted for kind in kinds if (found := kind.ds.find(name)) for dim in found.dims}


def _variables(table: TableSpec, archive: Archive) -> list[str]:
    found = table.variables or {name for kind in archive.kinds for name in kind.ds.data_variables()}
    if not found:
        known = sorted({name for kind in archive.kinds for name in kind.ds.variables} - {FILE_KEY})
        raise UserError(
            f"tables.{table.name}: the files hold no numeric data variable. Name some in `variables`, or set the "
            f"dataset's `group`. They hold: {listing(known) or 'nothing'}."
        )
    return sorted(found)


def _rank(name: str, is_operand: bool, kinds: Sequence[SchemaGroup]) -> tuple[bool, int, bool, int]:
    """Others broadcast against the variable with most dimensions, so its files are the ones to go through."""
    variables = [(found, kind) for kind in kinds if (found := kind.ds.find(name)) is not None]
    return (
        any(found.role != "coordinate" for found, _ in variables),
        max((len(found.dims) for found, _ in variables), default=0),
        is_operand,
        sum(len(kind.files) for _, kind in variables) if is_operand else 0,
    )


def check_types(table: TableSpec, need: Need, variables: dict[str, Variable], path: str) -> None:
    """Text where a number belongs, found by computing on one made-up cell."""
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
        for aggregate in need.aggregates:
            for operand in aggregate.operands:
                operand = substitute(operand, {EACH_VARIABLE: need.variable}) if need.variable else operand
                if (result := tried(operand)) is not None and result.data.dtype.kind == "U":
                    raise UserError(f"{aggregate.function} needs numbers, but {show(operand)} is text.")
        for name in table.weights:
            if name in variables and variables[name].meta.kind == "text":
                raise UserError(f"`weights` needs numbers, but {name} is text.")
    except UserError as error:
        raise UserError(f"tables.{table.name}, in {path}: {error}") from None


def left_out(table: TableSpec, archive: Archive) -> Iterator[str]:
    """Warnings of variables that a table of all variables cannot include."""
    if table.per_variable and table.variables is None:
        reasons = {
            name: f"tables.{table.name} leaves out '{name}' of {kind.ds.path}: {why}"
            for kind in reversed(archive.kinds)
            for name, why in kind.ds.unusable.items()
            if name not in AXES
        }
        yield from (reasons[name] for name in sorted(reasons))
