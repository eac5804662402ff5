"""Whether the files that a table pools agree on units, and on the coordinates that they have."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from cubetally.cf import stamps
from cubetally.cf.dataset import VariableMeta
from cubetally.cf.levels import KIND_WORDS, comparable_units
from cubetally.cf.lookup import lookup
from cubetally.cf.units import Conversion, conversion
from cubetally.config.naming import FILE_KEY, split_part
from cubetally.config.specs import Attachment, CsvAttachment, DatasetSpec, FileAttachment, TableSpec
from cubetally.dataset.alignment import shared_name
from cubetally.dataset.archive import Archive
from cubetally.dataset.sheets import read_rows
from cubetally.errors import UserError
from cubetally.expressions.tree import COMPARISONS, Aggregate, Name, Node, Operation, show, walk
from cubetally.query.attachments.from_file import open_variable
from cubetally.query.attachments.paths import attachment_paths
from cubetally.query.validation.covering import Binding, Cover, Members
from cubetally.query.validation.needs import is_attached, key_inputs
from cubetally.statistics.registry import STATISTICS


@dataclass
class UnitsUsage:
    """The units of work that have a name in one form."""

    meta: VariableMeta
    holder: int | str  # which of a unit's members has it, or the path of an attachment
    units: list[Members] = field(default_factory=list)


class Agreement:
    def __init__(self, table: TableSpec, dataset: DatasetSpec, archive: Archive, attached: Collection[str]) -> None:
        self._table, self._dataset, self._archive, self._attached = table, dataset, archive, attached
        self.warnings: list[str] = []
        self._dated: set[str] = set()  # attachments whose single time has been warned of

    def variables(self, covers: Sequence[Cover], selected: dict[Binding, Collection[Members]]) -> dict[str, str | None]:
        """The units of each. Thresholds and weights must agree as well, or they mean another thing in each file."""
        usages: dict[str, list[UnitsUsage]] = {}
        for cover in covers:
            for name in dict.fromkeys(name for need in cover.needs for name in need.required):
                usages.setdefault(name, []).extend(self._usages(name, cover.bindings, selected))
        return {name: self._common_units(name, found) for name, found in usages.items()}

    def coordinates(self, covers: Sequence[Cover], selected: dict[Binding, Collection[Members]]) -> None:
        bindings = [binding for cover in covers for binding in cover.bindings]
        for name in key_inputs(self._table):
            if not is_attached(name, self._attached):
                self._require_alike(name, list(self._usages(name, bindings, selected)))
                self._require_one_name("by", name, [binding for binding in bindings if selected[binding]])
                self._require_present(name, covers, selected)

    def selections(self, covers: Sequence[Cover]) -> None:
        """Over unselected files too: 500 matches nothing in Pa, and that must not pass for a selection."""
        every: dict[Binding, Collection[Members]] = {each: each.units for cover in covers for each in cover.bindings}
        for name in (name for name in self._table.select if not is_attached(name, self._attached)):
            self._require_one_name("select", name, list(every))
            usages = self._usages(name, list(every), every)
            self._require_alike(name, [usage for usage in usages if usage.meta.units or usage.meta.kind == "time"])
            for cover in covers:
                self._warn_if_uneven("select", name, cover, every, "so all of their cells are kept")

    def attachments(self, specs: dict[str, Attachment], units: Sequence[Members]) -> dict[str, str | None]:
        """Opens the attached files, so that one that is absent or lacks its variable stops the run now."""
        found = {}
        for name, spec in specs.items():
            if not isinstance(spec, FileAttachment | CsvAttachment):
                continue
            usages: dict[str, UnitsUsage] = {}
            paths: dict[int, str] = {}
            try:
                for members in units:
                    if (group := self._archive.label_group[members[0]]) not in paths:
                        (paths[group],) = attachment_paths(spec, self._archive.files[members[0]].labels)
                    if (path := paths[group]) not in usages:
                        usages[path] = UnitsUsage(self._attached_meta(path, name, spec, members[0]), path)
                    usages[path].units.append(members)
            except UserError as error:
                raise UserError(f"datasets.{self._dataset.name}.attach.{name}: {error}") from None
            found[name] = self._common_units(name, list(usages.values()))
        return found

    def _attached_meta(self, path: str, name: str, spec: FileAttachment | CsvAttachment, at: int) -> VariableMeta:
        if isinstance(spec, CsvAttachment):
            read_rows(path, [spec.column])
            return VariableMeta("float")
        source, variable = open_variable(path, spec.variable, name, self._dataset.reading)
        theirs, ours = source.find("time"), self._archive.group_of[at].ds.find("time")
        if theirs and ours and not theirs.dims and theirs.meta.kind == "time" and name not in self._dated:
            span, stamp = self._archive.coordinate(at, ours.name), theirs.read().data
            if span is not None and not span.low == span.high == stamp:
                self._dated.add(name)
                self.warnings.append(
                    f"datasets.{self._dataset.name}.attach.{name}: {path} holds one time only "
                    f"({stamps.formatted(stamp)}), and is used for all the times of {self._archive.path(at)}."
                )
        return variable.meta

    def _usages(
        self, name: str, bindings: Iterable[Binding], selected: dict[Binding, Collection[Members]]
    ) -> Iterator[UnitsUsage]:
        for binding in bindings:
            if selected[binding] and (found := lookup(binding.ds, name, binding.dims)) is not None:
                kinds = (self._archive.group_of[at] for at in binding.units[0])
                holder = next((place for place, kind in enumerate(kinds) if kind.ds.find(name)), 0)
                yield UnitsUsage(found.meta, holder, list(selected[binding]))

    def _common_units(self, name: str, usages: list[UnitsUsage]) -> str | None:
        if (pair := _disagreement(usages)) is None:
            return usages[0].meta.units if usages else None
        # Rows that are keyed on the file or on a label pool only some of the files.
        apart: dict[Hashable, dict[int, UnitsUsage]] = {}
        for place, usage in enumerate(usages):
            for members in usage.units:
                apart.setdefault(self._row(members[0]), {}).setdefault(
                    place, UnitsUsage(usage.meta, usage.holder, [members])
                )
        for pooled in apart.values():
            self._require_alike(name, list(pooled.values()))
        self.warnings.append(f"tables.{self._table.name}: rows differ in their units. {self._difference(name, *pair)}")
        return None

    def _row(self, at: int) -> Hashable:
        labels = self._archive.files[at].labels
        return at if FILE_KEY in self._table.by else tuple(labels.get(key) for key in self._table.by)

    def _require_alike(self, name: str, usages: list[UnitsUsage]) -> None:
        if (pair := _disagreement(usages)) is not None:
            raise UserError(f"tables.{self._table.name}: {self._difference(name, *pair)}")

    def _difference(self, name: str, one: UnitsUsage, other: UnitsUsage) -> str:
        first, second = (
            usage.holder if isinstance(usage.holder, str) else self._archive.path(usage.units[0][usage.holder])
            for usage in (one, other)
        )
        words = [KIND_WORDS[usage.meta.kind] for usage in (one, other)]
        if words[0] != words[1]:
            return f"'{name}' holds {words[0]} in {first} but {words[1]} in {second}. Put them in separate datasets."
        shown = [f"is in '{usage.meta.units}'" if usage.meta.units else "has no units" for usage in (one, other)]
        member = one.holder if isinstance(one.holder, int) else None
        variable = None if member is None else self._archive.group_of[one.units[0][member]].ds.find(name)
        remedy = f"units: {{{variable.name if variable else name}: {one.meta.units or other.meta.units}}}"
        return (
            f"'{name}' {shown[0]} in {first} but {shown[1]} in {second}. "
            f"Give all the same units with `{remedy}` under datasets.{self._dataset.name}."
        )

    def _require_one_name(self, place: str, name: str, bindings: Sequence[Binding]) -> None:
        """`latitude` would pass over the files that say `lat`, as if they had no such dimension."""
        whole = split_part(name)[0]
        for alias in {shared_name(binding.ds, whole) for binding in bindings} - {whole}:
            for ds in (binding.ds for binding in bindings):
                if ds.find(whole) is None and (found := ds.find(alias)) is not None:
                    raise UserError(
                        f"tables.{self._table.name}.{place}: '{whole}' is called '{found.name}' in {ds.path}. "
                        f"Write '{alias}', which finds both."
                    )

    def arithmetic(self, units: dict[str, str | None]) -> None:
        """Warns where kelvins are taken from degrees Celsius, say."""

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

    def _require_present(
        self, name: str, covers: Sequence[Cover], selected: dict[Binding, Collection[Members]]
    ) -> None:
        bindings = [binding for cover in covers for binding in cover.bindings if selected[binding]]
        if not any(lookup(binding.ds, name, binding.dims) for binding in bindings):
            raise UserError(
                f"tables.{self._table.name}.by: '{name}' is in none of the files that hold {covers[0].needs[0].text}, "
                f"such as {bindings[0].ds.path}. If another file has it for them, use the dataset's `attach`."
            )
        for cover in covers:
            self._warn_if_uneven("by", name, cover, selected, "so their rows have that key empty")

    def _warn_if_uneven(
        self, place: str, name: str, cover: Cover, selected: dict[Binding, Collection[Members]], effect: str
    ) -> None:
        bindings = [binding for binding in cover.bindings if selected[binding]]
        lacking = [binding for binding in bindings if lookup(binding.ds, name, binding.dims) is None]
        if 0 < len(lacking) < len(bindings):
            example = self._archive.path(next(iter(selected[lacking[0]]))[0])
            self.warnings.append(
                f"tables.{self._table.name}.{place}: some files with {cover.needs[0].text}, such as {example}, have "
                f"no '{name}', {effect}. If it has another name there, use the dataset's `rename`."
            )


def _disagreement(usages: Sequence[UnitsUsage]) -> tuple[UnitsUsage, UnitsUsage] | None:
    for usage in usages[1:]:
        first, other = usages[0].meta, usage.meta
        if KIND_WORDS[first.kind] != KIND_WORDS[other.kind] or (
            first.kind != "text" and not comparable_units(first, other)
        ):
            return usages[0], usage
    return None
