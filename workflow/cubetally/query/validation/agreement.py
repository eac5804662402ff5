"""Checks that the files of a table agree on the units of its variables, and on the names of its coordinates."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from cubetally.cf import stamps
from cubetally.cf.dataset import VariableMeta
from cubetally.cf.doubts import warn_or_stop
from cubetally.cf.levels import KIND_WORDS, comparable_units
from cubetally.cf.lookup import lookup
from cubetally.cf.units import Conversion, conversion
from cubetally.config.naming import FILE_KEY, split_part
from cubetally.config.specs import Attachment, CsvAttachment, DatasetSpec, FileAttachment, TableSpec
from cubetally.dataset.archive import Archive
from cubetally.dataset.coordinates import shared_name
from cubetally.dataset.sheets import read_rows
from cubetally.errors import UserError
from cubetally.expressions.tree import COMPARISONS, Aggregate, Name, Node, Operation, show, walk
from cubetally.query.attachments.from_file import header_doubts, open_variable
from cubetally.query.attachments.paths import attachment_paths, attachment_place
from cubetally.query.tasks import FileSet
from cubetally.query.validation.names import is_attached, key_inputs
from cubetally.query.validation.needs import FileGroup, Need
from cubetally.statistics.registry import STATISTICS


@dataclass
class _Usage:
    """The type and units that a variable has in some files."""

    meta: VariableMeta
    holder: int | str  # which file of each set has it, or the path of an attachment
    filesets: list[FileSet] = field(default_factory=list)


class AgreementChecker:
    """Raises UserError where one row would mix files that disagree, and collects `warnings` of lesser differences."""

    def __init__(self, table: TableSpec, dataset: DatasetSpec, archive: Archive, attached: Collection[str]) -> None:
        self._table, self._dataset, self._archive, self._attached = table, dataset, archive, attached
        self.warnings: list[str] = []
        self._dated: set[str] = set()  # attachments whose single time has been warned of

    def variable_units(self, needs: Sequence[Need]) -> dict[str, str | None]:
        """The units of each variable that is read, also in a condition or as a weight. None where rows differ."""
        usages: dict[str, list[_Usage]] = {}
        for need in needs:
            for name in need.variables:
                usages.setdefault(name, []).extend(self._usages(name, need.selected_groups))
        return {name: self._common_units(name, found) for name, found in usages.items()}

    def check_keys(self, needs: Sequence[Need]) -> None:
        """Checks that the selected files have the coordinates of `by`, under one name and in the same units."""
        groups = [group for need in needs for group in need.selected_groups]
        for name in key_inputs(self._table):
            if is_attached(name, self._attached):
                continue
            self._require_alike(name, list(self._usages(name, groups)))
            self._require_one_name("by", name, groups)
            if not any(lookup(group.ds, name, group.dims) for group in groups):
                raise UserError(
                    f"tables.{self._table.name}.by: '{name}' is in none of the files that hold {needs[0].title}, "
                    f"such as {groups[0].ds.path}. If another file has it for them, use the dataset's `attach`."
                )
            for need in needs:
                self._warn_if_some_lack("by", name, need, "so their rows have that key empty")

    def check_selection(self, needs: Sequence[Need]) -> None:
        """Checks the names and units of the coordinates of `select`.

        It must run before the selection is applied: 500 matches nothing in a file whose levels are in Pa, and that
        file must not pass for unselected.
        """
        groups = [group for need in needs for group in need.groups]
        for name in self._table.select:
            if is_attached(name, self._attached):
                continue
            self._require_one_name("select", name, groups)
            usages = self._usages(name, groups)
            self._require_alike(name, [usage for usage in usages if usage.meta.units or usage.meta.kind == "time"])
            for need in needs:
                self._warn_if_some_lack("select", name, need, "so all of their cells are kept")

    def attachment_units(self, specs: dict[str, Attachment], filesets: Sequence[FileSet]) -> dict[str, str | None]:
        """The units of each attachment. Opens the attached files, so that a bad one stops the run before any work."""
        found = {}
        for name, spec in specs.items():
            if not isinstance(spec, FileAttachment | CsvAttachment):
                continue
            usages: dict[str, _Usage] = {}
            paths: dict[int, str] = {}
            try:
                for fileset in filesets:
                    if (labels := self._archive.label_group[fileset[0]]) not in paths:
                        (paths[labels],) = attachment_paths(spec, self._archive.files[fileset[0]].labels)
                    if (path := paths[labels]) not in usages:
                        usages[path] = _Usage(self._attached_meta(path, name, spec, fileset[0]), path)
                    usages[path].filesets.append(fileset)
            except UserError as error:
                raise UserError(f"{attachment_place(self._table, name)}: {error}") from None
            found[name] = self._common_units(name, list(usages.values()))
        return found

    def _attached_meta(self, path: str, name: str, spec: FileAttachment | CsvAttachment, at: int) -> VariableMeta:
        """Also reports the doubts about it, and warns if it is for one time, and file `at` for others."""
        if isinstance(spec, CsvAttachment):
            read_rows(path, [spec.column])
            return VariableMeta("float")
        source, variable = open_variable(path, spec.variable, name, self._dataset.reading)
        self.warnings += warn_or_stop(header_doubts(source, variable))
        is_matched = any(source.find(own) is source.find("time") for own, _ in spec.match)
        theirs, ours = source.find("time"), self._archive.group_of[at].ds.find("time")
        if (
            theirs
            and ours
            and not theirs.dims
            and not is_matched
            and theirs.meta.kind == "time"
            and name not in self._dated
        ):
            span, stamp = self._archive.coordinate(at, ours.name), theirs.read().data
            if span is not None and not span.low == span.high == stamp:
                self._dated.add(name)
                self.warnings.append(
                    f"{attachment_place(self._table, name)}: {path} holds one time only "
                    f"({stamps.formatted(stamp)}), and is used for all the times of {self._archive.path(at)}."
                )
        return variable.meta

    def _usages(self, name: str, groups: Iterable[FileGroup]) -> Iterator[_Usage]:
        for group in groups:
            if (found := lookup(group.ds, name, group.dims)) is not None:
                schemas = (self._archive.group_of[at] for at in group.filesets[0])
                holder = next((place for place, schema in enumerate(schemas) if schema.ds.find(name)), 0)
                yield _Usage(found.meta, holder, list(group.selected))

    def _common_units(self, name: str, usages: list[_Usage]) -> str | None:
        """The units that all agree on. None if they differ, but only between rows."""
        if (pair := _disagreement(usages)) is None:
            return usages[0].meta.units if usages else None
        # Rows that are keyed on the file or on a label pool only some of the files.
        apart: dict[Hashable, dict[int, _Usage]] = {}
        for place, usage in enumerate(usages):
            for fileset in usage.filesets:
                apart.setdefault(self._row(fileset[0]), {}).setdefault(
                    place, _Usage(usage.meta, usage.holder, [fileset])
                )
        for pooled in apart.values():
            self._require_alike(name, list(pooled.values()))
        self.warnings.append(f"tables.{self._table.name}: rows differ in their units. {self._difference(name, *pair)}")
        return None

    def _row(self, at: int) -> Hashable:
        """Equal for files whose cells may meet in a row."""
        labels = self._archive.files[at].labels
        return at if FILE_KEY in self._table.by else tuple(labels.get(key) for key in self._table.by)

    def _require_alike(self, name: str, usages: list[_Usage]) -> None:
        if (pair := _disagreement(usages)) is not None:
            raise UserError(f"tables.{self._table.name}: {self._difference(name, *pair)}")

    def _difference(self, name: str, one: _Usage, other: _Usage) -> str:
        first, second = (
            usage.holder if isinstance(usage.holder, str) else self._archive.path(usage.filesets[0][usage.holder])
            for usage in (one, other)
        )
        words = [KIND_WORDS[usage.meta.kind] for usage in (one, other)]
        if words[0] != words[1]:
            return f"'{name}' holds {words[0]} in {first} but {words[1]} in {second}. Put them in separate datasets."
        shown = [f"is in '{usage.meta.units}'" if usage.meta.units else "has no units" for usage in (one, other)]
        member = one.holder if isinstance(one.holder, int) else None
        variable = None if member is None else self._archive.group_of[one.filesets[0][member]].ds.find(name)
        remedy = f"units: {{{variable.name if variable else name}: {one.meta.units or other.meta.units}}}"
        return (
            f"'{name}' {shown[0]} in {first} but {shown[1]} in {second}. "
            f"Give all the same units with `{remedy}` under datasets.{self._dataset.name}."
        )

    def _require_one_name(self, place: str, name: str, groups: Sequence[FileGroup]) -> None:
        """Refuses `latitude` where some files say `lat`: they would seem to have no such dimension."""
        whole = split_part(name)[0]
        for alias in {shared_name(group.ds, whole) for group in groups} - {whole}:
            for ds in (group.ds for group in groups):
                if ds.find(whole) is None and (found := ds.find(alias)) is not None:
                    raise UserError(
                        f"tables.{self._table.name}.{place}: '{whole}' is called '{found.name}' in {ds.path}. "
                        f"Write '{alias}', which finds both."
                    )

    def check_arithmetic(self, units: dict[str, str | None]) -> None:
        """Warns where an expression adds or compares different units, such as kelvins and degrees Celsius."""

        def units_of(node: Node) -> str | None:
            if isinstance(node, Aggregate) and STATISTICS[node.function].keeps_units:
                node = node.operands[0]
            return units.get(node.name) if isinstance(node, Name) else None

        table = self._table
        for tree in (*(column.tree for column in table.columns), *filter(None, [table.where])):
            for node in walk(tree):
                if isinstance(node, Operation) and node.operator in (*COMPARISONS, "+", "-", "minimum", "maximum"):
                    one, other = map(units_of, node.operands)
                    if one and other and conversion(one, other) not in (None, Conversion()):
                        self.warnings.append(
                            f"tables.{table.name}: {show(node)} mixes '{one}' with '{other}', and nothing converts "
                            "them. The dataset's `units` can."
                        )

    def _warn_if_some_lack(self, place: str, name: str, need: Need, effect: str) -> None:
        groups = need.selected_groups
        lacking = [group for group in groups if lookup(group.ds, name, group.dims) is None]
        if 0 < len(lacking) < len(groups):
            example = self._archive.path(next(iter(lacking[0].selected))[0])
            self.warnings.append(
                f"tables.{self._table.name}.{place}: some files with {need.title}, such as {example}, have "
                f"no '{name}', {effect}. If it has another name there, use the dataset's `rename`."
            )


def _disagreement(usages: Sequence[_Usage]) -> tuple[_Usage, _Usage] | None:
    """Two that differ in type or units, if there are any."""
    for usage in usages[1:]:
        first, other = usages[0].meta, usage.meta
        if KIND_WORDS[first.kind] != KIND_WORDS[other.kind] or (
            first.kind != "text" and not comparable_units(first, other)
        ):
            return usages[0], usage
    return None
