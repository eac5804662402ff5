"""Checks a table against the headers of all its files, and says what each file must give it."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cache, partial

from cubetally.cf.dataset import Dataset
from cubetally.config.specs import DatasetSpec, Reading, Subsets, TableSpec
from cubetally.dataset.archive import Archive, ArchiveFile, pool_of
from cubetally.dataset.header import header_of
from cubetally.dataset.masks import Cells, Exclusion
from cubetally.errors import UserError, listing
from cubetally.expressions.tree import Aggregate, aggregates
from cubetally.expressions.values import Values
from cubetally.query.attachments.paths import used_attachments
from cubetally.query.tasks import FileTask, TablePlan, no_rows_for
from cubetally.query.validation.agreement import Agreement
from cubetally.query.validation.covering import FILES_SHOWN, Binding, Cover, Coverer, Members, is_of_data
from cubetally.query.validation.needs import check_names, check_reading, left_out, needs_of
from cubetally.query.validation.overlap import OverlapFinder, Overlaps, repeats
from cubetally.query.validation.pairing import require_pairs
from cubetally.query.validation.partners import nowhere_together
from cubetally.query.validation.selecting import Selector
from cubetally.query.validation.sizing import RowCounter, cell_count, decoded_bytes

Selected = dict[Binding, dict[Members, Cells]]


def plan_table(
    table: TableSpec, dataset: DatasetSpec, files: Sequence[ArchiveFile], grouping_names: Collection[str]
) -> TablePlan:
    """`files` are the dataset's good files, in path order."""
    archive = Archive(files, dataset.reading, partial(_read_coordinate, dataset.reading))
    check_reading(dataset, archive)
    return TablePlanner(table, dataset, archive).plan(grouping_names)


def plan_over_table(table: TableSpec, ds: Dataset) -> TablePlan:
    """For a table over another, whose rows are the cube's cells."""
    if 0 in ds.sizes.values():
        return TablePlan(())
    archive = Archive([ArchiveFile(ds.path, {}, header_of(ds))], None, lambda _, name: ds.variables[name].read())
    return TablePlanner(table, DatasetSpec(table.source), archive).plan(())


def _read_coordinate(reading: Reading, path: str, name: str) -> Values:
    from cubetally.cf.opening import decode_source
    from cubetally.io.opening import open_source

    with open_source(path) as source:
        return decode_source(source, reading).variables[name].read()


class TablePlanner:
    def __init__(self, table: TableSpec, dataset: DatasetSpec, archive: Archive) -> None:
        self._table, self._dataset, self._archive = table, dataset, archive
        self._attached = used_attachments(dataset.attach, table)
        self._place = f"tables.{table.name}"
        self._pools = cache(partial(pool_of, archive))
        self._selector = Selector(table.select, f"{self._place}.select", archive, self._pools, self._attached)
        self._warnings = list(left_out(table, archive))
        self._notes: dict[int, str] = {}

    def plan(self, grouping_names: Collection[str]) -> TablePlan:
        table, archive = self._table, self._archive
        check_names(table, archive, self._attached, grouping_names)
        covers = self._covers()
        agreement = Agreement(table, self._dataset, archive, self._attached)
        agreement.selections(covers)
        selected = {cover: {each: self._selected(each) for each in cover.bindings} for cover in covers}
        self._check_selection(selected)
        self._check_subsets(selected)
        for cover in covers:
            self._note_strays(cover)
        overlaps = self._overlaps(selected)
        involved = {at for found in overlaps.values() for at in found.involved}
        counted: dict[Cover, Collection[Members]] = {
            cover: [members for units in found.values() for members in units] for cover, found in selected.items()
        }
        paired = require_pairs(table, archive, counted, involved)
        self._warnings += repeats(table, archive, selected, bool(involved))

        flat: dict[Binding, Collection[Members]] = {b: units for each in selected.values() for b, units in each.items()}
        units = agreement.variables(covers, flat)
        agreement.coordinates(covers, flat)
        work, cells = self._work(selected, overlaps)
        units |= agreement.attachments(self._attached, [found.members for found in work])
        agreement.arithmetic(units)
        counter = RowCounter(table, archive, self._pools)
        rows = [
            counter.rows(found) * (len(cover.needs) if table.per_variable else 1) for cover, found in selected.items()
        ]
        joined = {at for found in work if len(found.members) > 1 for at in found.members}
        return TablePlan(
            work,
            self._all_notes(work, covers),
            tuple(dict.fromkeys([*self._warnings, *agreement.warnings, *self._doubts(work)])),
            units,
            max(sum(rows) if table.per_variable else max(rows), 1),
            cells,
            frozenset(joined | involved | paired),
        )

    def _covers(self) -> list[Cover]:
        table = self._table
        needs = needs_of(table, self._archive, self._attached)
        covers = Coverer(table, self._dataset, self._archive, self._attached).covers(needs)
        found = [cover for cover in covers if cover.bindings]
        for cover in (cover for cover in covers if not cover.bindings):
            message = f"{self._place}: {nowhere_together(cover.needs[0], self._archive)}"
            if not found or not table.per_variable or table.variables is not None:
                raise UserError(message)
            self._warnings.append(message)
        return found

    def _selected(self, binding: Binding) -> dict[Members, Cells]:
        units = self._selector.selected(binding)
        files = self._archive.files
        layouts = {files[members[0]].header.layout.digest: members[0] for members in binding.units}
        empty = {key for key, at in layouts.items() if any(self._archive.sizes(at).get(d) == 0 for d in binding.dims)}
        for members in binding.units if empty else ():
            if files[members[0]].header.layout.digest in empty:
                units.pop(members, None)
                self._notes.setdefault(members[0], "it has no cells")
        return units

    def _check_selection(self, selected: dict[Cover, Selected]) -> None:
        self._selector.require_matches()
        if not any(units for found in selected.values() for units in found.values()):
            if self._table.select:
                self._selector.refuse_empty()
            raise UserError(f"{self._place}: its variables have no cells in any file, such as {self._archive.path(0)}.")
        self._warnings += self._selector.idle_items()
        for cover, found in selected.items():
            if not any(found.values()):
                self._warnings.append(f"{self._place}: no cell is selected for {listing(n.text for n in cover.needs)}.")
        for name in () if self._attached else self._table.select:
            if not self._selector.tests(name):
                self._warnings.append(
                    f"{self._place}.select.{name} changes nothing, for none of the table's variables lies along it."
                )

    def _check_subsets(self, selected: dict[Cover, Selected]) -> None:
        bindings = {binding: units for found in selected.values() for binding, units in found.items() if units}
        for name, grouping in self._table.groupings.items():
            for subset, selection in grouping.subsets.items() if isinstance(grouping, Subsets) else ():
                place = f"groupings.{name}.subsets.{subset}"
                selector = Selector(selection, place, self._archive, self._pools, self._attached)
                if not any(selector.meets(binding, units) for binding, units in bindings.items()):
                    self._warnings.append(f"{no_rows_for(name, subset, self._table.name)} {selector.ranges()}")

    def _note_strays(self, cover: Cover) -> None:
        """Files that the selection would leave out anyway are not missed."""
        need, strays = cover.needs[0], {}
        by_kind: dict[Hashable, list[Members]] = {}
        for at in sorted(cover.strays):
            by_kind.setdefault(self._archive.group_of[at], []).append((at,))
        for units in by_kind.values():
            kind = self._archive.group_of[units[0][0]]
            dims = tuple({dim: 0 for name in need.required if (found := kind.ds.find(name)) for dim in found.dims})
            selector = Selector(self._table.select, f"{self._place}.select", self._archive, self._pools, self._attached)
            for (at,) in selector.selected(Binding(kind, kind.ds, dims, dims, units)):
                strays[at] = cover.strays[at]
                self._notes.setdefault(at, f"no file with its labels and coordinates holds '{strays[at]}'")
        for at, chosen in cover.spares.items():
            self._notes.setdefault(at, f"{self._archive.path(chosen)} holds the same cells")
        if strays:
            self._warnings.append(
                f"{self._place}: {need.text} leaves out {listing(map(self._archive.path, sorted(strays)), FILES_SHOWN)}"
                f", for no file with equal labels and coordinates holds {' or '.join(sorted(set(strays.values())))}."
            )

    def _overlaps(self, selected: dict[Cover, Selected]) -> dict[Cover, Overlaps]:
        """Also takes the files that others replace out of `selected`."""
        finder, overlaps = OverlapFinder(self._table, self._dataset, self._archive), {}
        for cover, found in selected.items():
            need = cover.needs[0]
            # The extremes of a coordinate are the same however often a file repeats it.
            functions = {aggregate.function for each in cover.needs for aggregate in each.aggregates}
            matters = need.required and (is_of_data(need, cover) or not functions <= {"min", "max"})
            overlaps[cover] = finder.find(found, need.required[0]) if matters else Overlaps()
            for units in found.values() if (replaced := overlaps[cover].replaced) else ():
                for members in [members for members in units if members[0] in replaced]:
                    del units[members]
                    note = f"{self._archive.path(replaced[members[0]])} holds the same cells"
                    self._notes.update(dict.fromkeys(members, note))
        return overlaps

    def _work(
        self, selected: dict[Cover, Selected], overlaps: dict[Cover, Overlaps]
    ) -> tuple[tuple[FileTask, ...], int]:
        """Also gives the cells of the cover that has most."""
        shares: dict[tuple[Members, int], tuple[tuple[Cover, ...], tuple[Exclusion, ...], int]] = {}
        most = 0
        for number, (cover, found) in enumerate(selected.items(), 1):
            total, excluded = 0, overlaps[cover].excluded
            for members, cells, size in self._measured(cover, found):
                total += cells
                exclusions = tuple(map(Exclusion, excluded.get(members[0], ())))
                key = (members, number if exclusions else 0)
                covers, _, before = shares.get(key, ((), (), 0))
                shares[key] = ((*covers, cover), exclusions, before + size)
            most = max(most, total)
        asked = cache(self._asked)
        work = (FileTask(key[0], *asked(shares[key][0]), *shares[key][1:]) for key in sorted(shares))
        return tuple(work), most

    def _measured(self, cover: Cover, selected: Selected) -> Iterator[tuple[Members, int, int]]:
        """Each unit's cells and decoded bytes."""
        archive, names = self._archive, {name for need in cover.needs for name in need.required}
        for binding, units in selected.items():
            known: dict[Hashable, tuple[int, int]] = {}
            for members, cells in units.items():
                if (key := (archive.files[members[0]].header.layout.digest, cells)) not in known:
                    known[key] = (
                        cell_count(archive, binding, members, cells),
                        decoded_bytes(archive, members, names, cells),
                    )
                yield members, *known[key]

    def _asked(self, covers: tuple[Cover, ...]) -> tuple[tuple[Aggregate, ...], tuple[str, ...]]:
        needs = [need for cover in covers for need in cover.needs]
        own = {aggregate for need in needs for aggregate in need.aggregates}
        every = aggregates(*(column.tree for column in self._table.columns))
        return tuple(each for each in every if each in own), tuple(sorted(n.variable for n in needs if n.variable))

    def _all_notes(self, work: Sequence[FileTask], covers: Sequence[Cover]) -> dict[int, str]:
        used = {at for found in work for at in found.members}
        if len(used) == len(self._archive.files):
            return {}
        holding = {at for cover in covers for binding in cover.bindings for unit in binding.units for at in unit}
        holding.update(at for cover in covers for at in cover.strays)
        return {
            at: self._notes.get(at) or ("none of its cells is selected" if at in holding else "it lacks the variables")
            for at in range(len(self._archive.files))
            if at not in used
        }

    def _doubts(self, work: Sequence[FileTask]) -> Iterator[str]:
        """What the files that are read give reason to doubt, each said once."""
        files = self._archive.files
        firsts: dict[str, str] = {}
        for at in sorted({at for found in work for at in found.members if files[at].header.schema.warnings}):
            for doubt in files[at].header.schema.warnings:
                firsts.setdefault(doubt, files[at].path)
        return (f"{path}: {doubt}" for doubt, path in firsts.items())
