"""Which variables a table needs, and which files hold them."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.lookup import lookup, require_one_grid
from cubetally.cf.snapshots import timed_as
from cubetally.config.naming import FILE_KEY, MEASURES, regrids
from cubetally.config.specs import EACH_VARIABLE, DatasetAttachment, DatasetSpec, TableSpec
from cubetally.dataset.archive import Archive, SchemaGroup
from cubetally.dataset.joining import joined
from cubetally.dataset.masks import CellSet
from cubetally.dataset.partners import PartnerFinder
from cubetally.errors import UserError, listing
from cubetally.expressions.tree import Aggregate, Name, names, show
from cubetally.query.attachments.paths import area_names
from cubetally.query.groupers.registry import groupers_of
from cubetally.query.tasks import FileSet
from cubetally.query.validation.names import check_types, is_attached, key_inputs

FILES_SHOWN = 5


@dataclass(eq=False)
class FileGroup:
    """Files that hold a need's variables and have one schema, so that one look at a header serves them all."""

    schema: SchemaGroup  # of each file set's lead
    ds: Dataset  # the first file set, as its headers describe it
    dims: tuple[str, ...]  # of the cells that are aggregated, after broadcasting
    lead_dims: tuple[str, ...]  # of the need's lead variable
    filesets: list[FileSet]
    # The file sets that give the table cells, and which cells. At first all; `select` and `overlap` narrow it.
    selected: dict[FileSet, CellSet] = field(init=False)

    def __post_init__(self) -> None:
        self.selected = dict.fromkeys(self.filesets, ())


@dataclass(eq=False)
class Need:
    """The variables that one group of aggregates reads, and the files that hold them all.

    Attachments are not among the variables, for they come from other files than the dataset's.
    """

    aggregates: list[Aggregate]
    row_variables: list[str]  # what EACH_VARIABLE stands for, in a table with a row per variable
    variables: list[str]  # the aggregates' operands, and what `select`, `where`, `weights` and `by` read
    lead: str | None  # the variable that the others are broadcast against; None if there are only attachments
    titles: list[str]  # what messages call it: one for each set of operands
    groups: list[FileGroup] = field(default_factory=list)
    incomplete: dict[int, str] = field(default_factory=dict)  # files with no partner for a variable, and its name
    passed_over: dict[int, int] = field(default_factory=dict)  # partners that `overlap` gave up, and for which

    @property
    def title(self) -> str:
        """What a message calls it."""
        return self.titles[0]

    @property
    def filesets(self) -> list[FileSet]:
        """All that hold the variables, selected or not."""
        return [fileset for group in self.groups for fileset in group.filesets]

    @property
    def selected_groups(self) -> list[FileGroup]:
        """The groups that give the table a cell."""
        return [group for group in self.groups if group.selected]

    @property
    def reads_data(self) -> bool:
        """False for aggregates of nothing but coordinates, labels and attachments."""
        return self.lead is not None and any(_is_data(group.ds.find(self.lead)) for group in self.groups)


class NeedFinder:
    """Sorts a table's aggregates into needs, and finds the files of each. `attached` names the attachments."""

    def __init__(self, table: TableSpec, dataset: DatasetSpec, archive: Archive, attached: Collection[str]) -> None:
        self._table, self._dataset, self._archive, self._attached = table, dataset, archive, attached
        self._groupers = list(groupers_of(table).values())
        self._key_inputs = key_inputs(table)
        self._partners = PartnerFinder(archive)
        self._schemas_with = cache(self._find_schemas_with)
        self._joined: dict[tuple[SchemaGroup, ...], Dataset] = {}
        self._data_names = {
            name
            for schema in archive.schema_groups
            for name, found in schema.ds.variables.items()
            if found.role == "data"
        }

    def needs(self) -> list[Need]:
        """Aggregates over the same cells of the same files share a need. One that no file meets has no groups."""
        distinct: dict[Hashable, Need] = {}
        for own, row_variable in self._aggregates_by_operands():
            need = self._need(own, row_variable)
            key: Hashable = need
            if need.groups and not need.incomplete and all(len(group.filesets[0]) == 1 for group in need.groups):
                key = (
                    need.reads_data,
                    *(
                        (group.schema, group.dims, group.lead_dims, group.ds.aliases.get("time"))
                        for group in need.groups
                    ),
                )
            if (first := distinct.setdefault(key, need)) is not need:
                first.row_variables += need.row_variables
                first.titles += need.titles
                first.variables = list(dict.fromkeys(first.variables + need.variables))
                if row_variable is None:
                    first.aggregates += need.aggregates
        return list(distinct.values())

    def _aggregates_by_operands(self) -> list[tuple[list[Aggregate], str | None]]:
        """Each set of aggregates that read the same names, with what EACH_VARIABLE stands for in it."""
        every = self._table.aggregates
        if self._table.per_variable:
            return [(list(every), variable) for variable in self._row_variables()]
        by_names: dict[frozenset[str], list[Aggregate]] = {}
        for aggregate in every:
            by_names.setdefault(frozenset(names(aggregate)), []).append(aggregate)
        return [(own, None) for own in by_names.values()]

    def _row_variables(self) -> list[str]:
        table, schemas = self._table, self._archive.schema_groups
        found = table.variables or {name for schema in schemas for name in schema.ds.data_variables()}
        if not found:
            known = sorted({name for schema in schemas for name in schema.ds.variables} - {FILE_KEY})
            raise UserError(
                f"tables.{table.name}: the files hold no numeric data variable. Name some in `variables`, or set the "
                f"dataset's `group`. They hold: {listing(known) or 'nothing'}."
            )
        return sorted(found)

    def _need(self, own: list[Aggregate], row_variable: str | None) -> Need:
        operands = [row_variable if row_variable and name == EACH_VARIABLE else name for name in names(*own)]
        operands = self._inputs(operands)
        operands = [name for name in operands if not is_attached(name, self._attached)] or self._stand_in(operands)
        variables = self._variables(operands)
        title = f"'{row_variable}'" if row_variable else show(own[0])
        need = Need(own, [row_variable] if row_variable else [], variables, next(iter(variables), None), [title])

        lacking = []
        for schema in self._schemas_with(need.lead) if need.lead else self._archive.schema_groups:
            if all(_holds(schema.ds, name) for name in variables):
                need.groups.append(self._group(need, operands, schema.ds, [(at,) for at in schema.files]))
            else:
                lacking += schema.files
        by_schemas: dict[tuple[SchemaGroup, ...], list[FileSet]] = {}
        for fileset in self._with_partners(need, sorted(lacking)):
            by_schemas.setdefault(tuple(self._archive.group_of[at] for at in fileset), []).append(fileset)
        for schemas, filesets in by_schemas.items():
            if schemas not in self._joined:
                lead, *partners = filesets[0]
                self._joined[schemas] = joined([self._archive.ds(lead), *map(self._archive.unlabelled, partners)])
            need.groups.append(self._group(need, operands, self._joined[schemas], filesets))
        self._note_unused_partners(need, operands)
        return need

    def _stand_in(self, attachments: Sequence[str]) -> list[str]:
        """For an aggregate of another dataset alone, the table's main variable, whose files then give the cells.

        So `mean(truth)` takes each time once, from the same files as `mean(tas)`.
        """
        specs = self._dataset.attach | self._table.attach
        if not any(isinstance(specs.get(name), DatasetAttachment) for name in attachments):
            return []
        table = self._table
        named = self._inputs(table.variables or names(*(column.tree for column in table.columns)))
        data = [name for name in named if name in self._data_names]
        return [max(data, key=lambda name: self._rank(name, True))] if data else []

    def _inputs(self, wanted: Iterable[str]) -> list[str]:
        """The names, with those that a defined variable is made of in its place."""
        return list(names(*(self._table.define.get(name) or Name(name) for name in wanted)))

    def _variables(self, operands: Sequence[str]) -> list[str]:
        """The operands and whatever else must be read with them, the lead first."""
        table, dims = self._table, self._dims(operands)
        wanted = [
            *operands,
            *(names(table.where) if table.where else ()),
            *self._inputs(name for name in table.weights if name not in MEASURES),
            *self._inputs(name for name in (*self._key_inputs, *table.select) if name in table.define),
            *(name for name in self._key_inputs if name in self._data_names),
            *(name for name in table.select if name in self._data_names and dims & self._dims([name])),
        ]
        found = [name for name in dict.fromkeys(wanted) if not is_attached(name, self._attached)]
        return sorted(found, key=lambda name: self._rank(name, name in operands), reverse=True)

    def _dims(self, wanted: Sequence[str]) -> set[str]:
        found = (schema.ds.find(name) for name in wanted for schema in self._archive.schema_groups)
        return {dim for variable in found if variable for dim in variable.dims}

    def _rank(self, name: str, is_operand: bool) -> tuple[bool, int, bool, int]:
        """Highest for the lead: the data variable with most dimensions, whose files are the ones to go through."""
        holders = [
            (found, schema) for schema in self._archive.schema_groups if (found := schema.ds.find(name)) is not None
        ]
        return (
            any(_is_data(found) for found, _ in holders),
            max((len(found.dims) for found, _ in holders), default=0),
            is_operand,
            sum(len(schema.files) for _, schema in holders) if is_operand else 0,
        )

    def _find_schemas_with(self, name: str) -> list[SchemaGroup]:
        schemas = self._archive.schema_groups
        is_of_all_variables = self._table.per_variable and self._table.variables is None
        if is_of_all_variables and (as_data := [schema for schema in schemas if name in schema.ds.data_variables()]):
            return as_data
        return [schema for schema in schemas if _holds(schema.ds, name)]

    def _with_partners(self, need: Need, leads: list[int]) -> list[FileSet]:
        """Joins each lead with files that hold the variables it lacks. Notes those that stay incomplete."""
        if not leads:
            return []
        group_of = self._archive.group_of
        filesets: dict[int, FileSet] = {lead: (lead,) for lead in leads}
        for name in need.variables[1:]:
            holding = {schema for schema in self._archive.schema_groups if _holds(schema.ds, name)}
            lacking = [lead for lead, files in filesets.items() if holding.isdisjoint(group_of[at] for at in files)]
            holders = [at for schema in holding if _is_data(schema.ds.find(name)) for at in schema.files]
            for lead, candidates in self._partners.find(lacking, holders, name).items():
                if candidates:
                    filesets[lead] = (*filesets[lead], self._choose_partner(need, lead, candidates, name))
                else:
                    del filesets[lead]
                    need.incomplete[lead] = name
        return list(filesets.values())

    def _choose_partner(self, need: Need, lead: int, candidates: list[int], name: str) -> int:
        policy = self._dataset.overlap
        if len(candidates) > 1 and policy not in ("first", "last"):
            raise UserError(
                f"tables.{self._table.name}: {need.title} joins {self._archive.path(lead)} with a file that holds "
                f"'{name}', but several overlap there: {listing(map(self._archive.path, candidates), FILES_SHOWN)}. "
                "Tell them apart with the dataset's `labels`, or set its `overlap` to first or last."
            )
        chosen = candidates[-1 if policy == "last" else 0]
        need.passed_over.update((other, chosen) for other in candidates if other != chosen)
        return chosen

    def _note_unused_partners(self, need: Need, operands: Sequence[str]) -> None:
        """A file that holds another operand, and that no lead was joined with, lacks the lead variable."""
        others = [name for name in operands if name != need.lead]
        if need.lead is None or not others:
            return
        used = {at for fileset in need.filesets for at in fileset}.union(need.passed_over)
        for name in others:
            holders = (schema for schema in self._schemas_with(name) if _is_data(schema.ds.find(name)))
            unused = (at for schema in holders for at in schema.files if at not in used)
            need.incomplete = dict.fromkeys(unused, need.lead) | need.incomplete

    def _group(self, need: Need, operands: Sequence[str], ds: Dataset, filesets: list[FileSet]) -> FileGroup:
        """Checks that the variables of `ds` can be computed with, and works out the dimensions of their cells."""
        table, ds = self._table, timed_as(ds, operands)
        lead_dims = found.dims if need.lead and (found := lookup(ds, need.lead)) else ()
        variables = {name: found for name in need.variables if (found := lookup(ds, name, lead_dims)) is not None}
        check_types(table, need.aggregates, next(iter(need.row_variables), None), variables, ds.path)
        only_keys = set(self._key_inputs).difference(operands, table.weights)
        broadcast = [found for name, found in variables.items() if name not in only_keys]
        require_one_grid(ds, broadcast, f"tables.{table.name}")
        weighted = max(operands, key=lambda name: len(variables[name].dims), default="")
        for measure in table.weights:
            # Regridding may estimate areas, from coordinates that headers do not hold.
            if measure in ds.measures and not (measure == "area" and (area_names(self._attached) or regrids(table))):
                broadcast.append(ds.measures[measure](weighted))
        dims = dict.fromkeys([*lead_dims, *(dim for found in broadcast for dim in found.dims)])
        for grouper in self._groupers:
            keyed = [lookup(ds, name, dims) for name in grouper.inputs if not is_attached(name, self._attached)]
            if not table.per_variable and all(keyed):
                dims |= dict.fromkeys(dim for found in keyed if found for dim in found.dims)
        return FileGroup(self._archive.group_of[filesets[0][0]], ds, tuple(dims), lead_dims, filesets)


def _holds(ds: Dataset, name: str) -> bool:
    """Whether the file has the name. An unusable variable counts, so that using it says what is wrong with it."""
    whole = name.rpartition(".")[0]
    return any(each in ds.unusable or ds.find(each) for each in (name, whole)) or name in ds.sizes


def _is_data(found: Variable | None) -> bool:
    return found is not None and found.role != "coordinate"
