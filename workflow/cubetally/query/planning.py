"""Plans a table from headers alone: checks it against all its files, and gives each file its task.

A table's aggregates are sorted into `Need`s, each with the files that hold its variables. The selection and the
dataset's `overlap` narrow those files and their cells. What is left of each file becomes its `FileTask`.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

from cubetally.cf.dataset import Dataset
from cubetally.cf.doubts import warn_or_stop
from cubetally.config.naming import split_part, table_names
from cubetally.config.specs import DatasetAttachment, DatasetSpec, Reading, Selection, TableSpec
from cubetally.dataset.archive import Archive, ArchiveFile, SchemaGroup
from cubetally.dataset.concatenation import concatenated
from cubetally.dataset.header import header_of
from cubetally.dataset.masks import Exclusion
from cubetally.dataset.partners import why_not_joined
from cubetally.dataset.sheets import gap_warnings
from cubetally.errors import UserError, listing
from cubetally.expressions.tree import Aggregate
from cubetally.expressions.values import Values
from cubetally.query.accumulators import coverage_of
from cubetally.query.along.planning import TrackPlanner
from cubetally.query.attachments.dataset_files import AttachedFileFinder
from cubetally.query.attachments.paths import attachment_place, used_attachments
from cubetally.query.coverage.counting import count_steps
from cubetally.query.groupers.registry import groupers_of
from cubetally.query.key_levels import KeyLevelFinder
from cubetally.query.tasks import FileSet, FileTask, TablePlan, no_rows_for
from cubetally.query.validation.agreement import AgreementChecker
from cubetally.query.validation.doubts import header_doubts
from cubetally.query.validation.grids import crossed_coordinates, different_grids
from cubetally.query.validation.memory import require_readable
from cubetally.query.validation.names import check_names, check_reading, unusable_variables
from cubetally.query.validation.needs import FILES_SHOWN, FileGroup, Need, NeedFinder
from cubetally.query.validation.overlap import OverlapFinder, Overlaps, repeated_totals
from cubetally.query.validation.pairing import Unpaired, require_pairs
from cubetally.query.validation.repeats import RepeatFinder
from cubetally.query.validation.selecting import Selector
from cubetally.query.validation.sizing import RowCounter, cell_count, selected_bytes

FilesOf = Callable[[str], Sequence[ArchiveFile]]  # the readable files of an attached dataset, by its name


def plan_table(
    table: TableSpec,
    dataset: DatasetSpec,
    files: Sequence[ArchiveFile],
    grouping_names: Collection[str],
    datasets: FilesOf | None = None,
    memory_mb: int | None = None,
) -> TablePlan:
    """Plans a table over a dataset's readable `files`, given in path order. Raises UserError if it cannot be right.

    `grouping_names` are those of all the config's groupings, none of which may be the name of a coordinate. With
    `memory_mb`, planning stays within it, and refuses files that a job could not read within it.
    """
    archive = Archive(files, dataset.reading, partial(_read_coordinate, dataset.reading), memory_mb)
    check_reading(dataset, archive)
    used = [split_part(name)[0] for name in table_names(table)]
    gaps = gap_warnings(dataset.sheet, [*used, dataset.reading.time or ""]) if dataset.sheet else []
    try:
        plan = TablePlanner(table, dataset, archive, datasets=datasets).plan(grouping_names)
    except UserError as error:
        if gaps:  # the likely cause
            raise UserError("\n".join([str(error), *gaps])) from None
        raise
    return replace(plan, warnings=(*plan.warnings, *gaps))


def plan_over_table(table: TableSpec, ds: Dataset, datasets: FilesOf | None = None) -> TablePlan:
    """Plans a table over another table, whose rows are the cells of `ds`."""
    if 0 in ds.sizes.values():
        return TablePlan(())
    archive = Archive([ArchiveFile(ds.path, {}, header_of(ds))], None, lambda _, name: ds.variables[name].read())
    return TablePlanner(table, DatasetSpec(table.source), archive, ds, datasets).plan(())


def _read_coordinate(reading: Reading, path: str, name: str) -> Values:
    from cubetally.cf.opening import decode_source
    from cubetally.io.opening import open_source

    with open_source(path) as source:
        return decode_source(source, reading).variables[name].read()


class TablePlanner:
    """Plans one table over an archive, and collects the warnings and the notes on files that arise."""

    def __init__(
        self,
        table: TableSpec,
        dataset: DatasetSpec,
        archive: Archive,
        source: Dataset | None = None,
        datasets: FilesOf | None = None,
    ) -> None:
        """`source` is the archive's one dataset, if that is a table."""
        self._source, self._datasets = source, datasets
        self._table, self._dataset, self._archive = table, dataset, archive
        self._attached = used_attachments(dataset.attach, table)
        self._added = {*self._attached, *table.define}  # the variables that no header has
        self._place = f"tables.{table.name}"
        self._concatenate = cache(partial(concatenated, archive))
        self._overlap_finder = OverlapFinder(table, dataset, archive)
        self._repeat_finder = RepeatFinder(table, dataset, archive)
        self._warnings = list(unusable_variables(table, archive))
        self._notes: dict[int, str] = {}  # why a file may give the table nothing

    def plan(self, grouping_names: Collection[str], all_coordinates: bool = False) -> TablePlan:
        """Runs every check, and raises UserError at the first that fails.

        `all_coordinates` is for callers that hand out the cells with their coordinates, and so use them all.
        """
        table, archive = self._table, self._archive
        agreement = AgreementChecker(table, self._dataset, archive, self._added)
        check_names(table, archive, self._attached, grouping_names)
        needs = self._needs()
        agreement.check_selection(needs)

        self._select(needs)
        if archive.memory_mb is not None:
            require_readable(table, archive, needs)
        doubts = warn_or_stop(header_doubts(table, archive, needs, self._attached, all_coordinates))
        doubts += warn_or_stop([*crossed_coordinates(table, archive, needs), *different_grids(table, archive, needs)])
        self._check_subsets(needs)
        for need in needs:
            self._note_incomplete(need)
        overlaps = {need: self._resolve_overlaps(need) for need in needs}
        overlapping = {at for found in overlaps.values() for at in found.involved}
        paired = self._pair(needs, overlapping)
        self._warnings += repeated_totals(table, archive, needs, bool(overlapping))

        units = agreement.variable_units(needs)
        agreement.check_keys(needs)
        tasks, cells = self._tasks(overlaps)
        doubts += warn_or_stop(self._repeat_finder.doubts)
        units |= agreement.attachment_units(self._attached, [task.members for task in tasks])
        for name, spec in self._attached.items():
            if isinstance(spec, DatasetAttachment):
                tasks, units[name] = self._with_attached_files(tasks, name, spec)
        agreement.check_arithmetic(units)
        rows = self._row_count(needs)
        joined = {at for task in tasks if len(task.members) > 1 for at in task.members}
        joined |= self._sharing_halos(tasks)
        steps, lacking = ((), []) if all_coordinates else count_steps(table, archive, needs)
        self._warnings += lacking
        if any(coverage_of(each, table.min_coverage) for need in needs for each in need.aggregates):
            paired |= {at for task in tasks for at in task.members}  # the steps of each count for the others' rows
        levels = cache(partial(KeyLevelFinder(table, archive, self._added, self._open).levels, needs))
        windowed = [name for name in table.window if name not in table.groupings]
        return TablePlan(
            tasks=tasks,
            notes=self._unused_files(tasks, needs),
            warnings=tuple(dict.fromkeys([*self._warnings, *agreement.warnings, *doubts])),
            units=units,
            rows=rows,
            cells=cells,
            steps=steps,
            window_keys=tuple(known[name].key for name in windowed if (known := levels())),
            paired=frozenset(joined | overlapping | paired),
            float32=self._float32_variables(),
            levels=levels,
        )

    def _with_attached_files(
        self, tasks: Sequence[FileTask], name: str, spec: DatasetAttachment
    ) -> tuple[tuple[FileTask, ...], str | None]:
        """The tasks with the files that they read of an attached dataset, and the units of its variable."""
        assert self._datasets is not None
        archive, files = self._archive, self._datasets(spec.dataset)
        place_of = {file.path: at for at, file in enumerate(archive.files)}
        try:
            finder = AttachedFileFinder(spec, Archive(files, spec.reading, partial(_read_coordinate, spec.reading)))
            files_for = cache(lambda path: finder.files_for(archive.ds(place_of[path])))
            paths = ((archive.path(task.members[0]), *task.neighbours) for task in tasks)
            found = [{path: files_for(path) for path in own} for own in paths]
            units = finder.units()
        except UserError as error:
            raise UserError(f"{attachment_place(self._table, name)}: {error}") from None
        self._warnings += warn_or_stop(finder.doubts())
        pairs = zip(tasks, found, strict=True)
        return tuple(replace(task, attached={**task.attached, name: own}) for task, own in pairs), units

    @contextmanager
    def _open(self, at: int) -> Iterator[Dataset]:
        if self._source is not None:
            yield self._source
            return
        from cubetally.cf.labels import with_path
        from cubetally.cf.opening import decode_source
        from cubetally.io.opening import open_source

        path, labels, _ = self._archive.files[at]
        with open_source(path) as source:
            yield with_path(decode_source(source, self._dataset.reading), path, labels, self._dataset.reading)

    def _float32_variables(self) -> frozenset[str]:
        schemas = (self._archive.files[group.files[0]].header.schema for group in self._archive.schema_groups)
        found = [each for schema in schemas for each in schema.variables]
        others = {each.name for each in found if each.item_size != 4 or not each.meta.is_float32}
        return frozenset(each.name for each in found).difference(others, self._dataset.reading.units)

    def _needs(self) -> list[Need]:
        """Those that some files meet. Only a table of all variables may go without the others."""
        table = self._table
        needs = NeedFinder(table, self._dataset, self._archive, self._attached).needs()
        met = [need for need in needs if need.groups]
        for need in needs:
            if not need.groups:
                message = f"{self._place}: {need.title} {why_not_joined(need.variables, self._archive)}"
                if not met or not table.per_variable or table.variables is not None:
                    raise UserError(message)
                self._warnings.append(message)
        return met

    def _selector(self, selection: Selection, place: str) -> Selector:
        return Selector(selection, place, self._archive, self._concatenate, self._added)

    def _select(self, needs: Sequence[Need]) -> None:
        """Narrows each group to the cells that `select` keeps, and names the conditions that keep none or all."""
        select = self._table.select
        selector = self._selector(select, f"{self._place}.select")
        for need in needs:
            for group in need.groups:
                group.selected = selector.selected(group)
                self._drop_empty_files(group)
        selector.require_matches()
        if not any(need.selected_groups for need in needs):
            if select:
                raise UserError(
                    f"{self._place}.select: each condition matches some cells, but no cell meets them all. "
                    f"{selector.ranges()}"
                )
            raise UserError(f"{self._place}: its variables have no cells in any file, such as {self._archive.path(0)}.")
        self._warnings += selector.unmatched_items()
        for need in needs:
            if not need.selected_groups:
                self._warnings.append(f"{self._place}: no cell is selected for {listing(need.titles)}.")
        for name in () if self._added else select:
            if not selector.was_applied(name):
                self._warnings.append(
                    f"{self._place}.select.{name} changes nothing, for none of the table's variables lies along it."
                )

    def _drop_empty_files(self, group: FileGroup) -> None:
        files = self._archive.files
        layouts = {files[fileset[0]].header.extents for fileset in group.filesets}
        empty = {layout for layout in layouts if 0 in map(layout.sizes.get, group.dims)}
        for fileset in group.filesets if empty else ():
            if files[fileset[0]].header.extents in empty:
                group.selected.pop(fileset, None)
                self._notes.setdefault(fileset[0], "it has no cells")

    def _check_subsets(self, needs: Sequence[Need]) -> None:
        """Warns of each subset of a grouping that holds no selected cell."""
        groups = [group for need in needs for group in need.selected_groups]
        for name, grouper in groupers_of(self._table).items():
            for subset, selection in grouper.selections.items():
                selector = self._selector(selection, f"groupings.{name}.subsets.{subset}")
                if not any(map(selector.meets, groups)):
                    self._warnings.append(f"{no_rows_for(name, subset, self._table.name)} {selector.ranges()}")

    def _note_incomplete(self, need: Need) -> None:
        """Warns of files that are left out for want of a partner, unless the selection would leave them out anyway."""
        by_schema: dict[SchemaGroup, list[FileSet]] = {}
        for at in sorted(need.incomplete):
            by_schema.setdefault(self._archive.group_of[at], []).append((at,))
        missed = {}
        for schema, filesets in by_schema.items():
            held = filter(None, map(schema.ds.find, need.variables))
            dims = tuple(dict.fromkeys(dim for variable in held for dim in variable.dims))
            selector = self._selector(self._table.select, f"{self._place}.select")
            for (at,) in selector.selected(FileGroup(schema, schema.ds, dims, dims, filesets)):
                missed[at] = need.incomplete[at]
                self._notes.setdefault(at, f"no file with its labels and coordinates holds '{missed[at]}'")
        for at, chosen in need.passed_over.items():
            self._notes.setdefault(at, f"{self._archive.path(chosen)} holds the same cells")
        if missed:
            paths = listing(map(self._archive.path, sorted(missed)), FILES_SHOWN)
            self._warnings.append(
                f"{self._place}: {need.title} leaves out {paths}, for no file with equal labels and coordinates "
                f"holds {' or '.join(sorted(set(missed.values())))}."
            )

    def _resolve_overlaps(self, need: Need) -> Overlaps:
        """Finds the cells that several files hold, and drops the files that others replace entirely."""
        # The extremes of a coordinate are the same however often files repeat it.
        takes_extremes = all(aggregate.function in ("min", "max") for aggregate in need.aggregates)
        if need.lead is None or (takes_extremes and not need.reads_data):
            return Overlaps()
        overlaps = self._overlap_finder.find(need.groups, need.lead)
        for group in need.groups if overlaps.replaced else ():
            for fileset in [fileset for fileset in group.selected if fileset[0] in overlaps.replaced]:
                del group.selected[fileset]
                note = f"{self._archive.path(overlaps.replaced[fileset[0]])} holds the same cells"
                self._notes.update(dict.fromkeys(fileset, note))
        return overlaps

    def _pair(self, needs: Sequence[Need], overlapping: Collection[int]) -> set[int]:
        """`require_pairs`. If bad files are skipped, so are those that hold only one side of a column."""
        while True:
            try:
                return require_pairs(self._table, self._archive, needs, overlapping)
            except Unpaired as error:
                skipped = set(error.files)
                groups = [group for need in needs for group in need.groups]
                if self._dataset.on_bad_file != "skip" or not skipped.isdisjoint(overlapping):
                    raise
                for group in groups:
                    group.selected = {
                        files: cells for files, cells in group.selected.items() if files[0] not in skipped
                    }
                if not all(need.selected_groups for need in needs):
                    raise
                why = f"no file gives {error.lacking} for the same cells"
                self._notes.update(dict.fromkeys(skipped, why))
                paths = listing(map(self._archive.path, error.files), FILES_SHOWN)
                self._warnings.append(f"{self._place}: skipped {paths}, as {why}.")

    def _tasks(self, overlaps: dict[Need, Overlaps]) -> tuple[tuple[FileTask, ...], int]:
        """The tasks, and the number of selected cells of the need that has most.

        A file set has one task for all its needs, and a further one for each need that excludes cells or has tracks.
        """
        merged: dict[tuple[FileSet, int], tuple[tuple[Need, ...], tuple[Exclusion, ...], int]] = {}
        tracks = {}
        most_cells = 0
        for number, (need, found) in enumerate(overlaps.items(), 1):
            total, planner = 0, TrackPlanner(self._table, self._dataset, self._archive, need)
            tracks[number] = planner.tracks(found.excluded)
            self._warnings += planner.warnings
            copies = self._repeat_finder.exclusions(need)
            for fileset, cells, size in self._sizes(need):
                total += cells
                exclusions = (*map(Exclusion, found.excluded.get(fileset[0], ())), *copies.get(fileset[0], ()))
                key = (fileset, number if exclusions or tracks[number] else 0)
                needs, _, size_before = merged.get(key, ((), (), 0))
                merged[key] = ((*needs, need), exclusions, size_before + size)
            most_cells = max(most_cells, total)
        wanted_by = cache(self._aggregates_and_variables)
        tasks = []
        for key in sorted(merged):
            needs, exclusions, size = merged[key]
            tasks.append(FileTask(key[0], *wanted_by(needs), exclusions, size, tracks.get(key[1], {}).get(key[0], ())))
        return tuple(tasks), most_cells

    def _sharing_halos(self, tasks: Sequence[FileTask]) -> set[int]:
        """The files that hold the halo of another."""
        paths = {path for task in tasks for path in task.neighbours}
        return {at for at, file in enumerate(self._archive.files) if file.path in paths} if paths else set()

    def _sizes(self, need: Need) -> Iterator[tuple[FileSet, int, int]]:
        """Each selected file set, with its number of selected cells and the bytes that are decoded for them."""
        archive = self._archive
        for group in need.groups:
            known: dict[Hashable, tuple[int, int]] = {}
            for fileset, cells in group.selected.items():
                if (key := (archive.files[fileset[0]].header.extents.digest, cells)) not in known:
                    known[key] = (
                        cell_count(archive, group, fileset, cells),
                        selected_bytes(archive, fileset, need.variables, cells),
                    )
                yield fileset, *known[key]

    def _aggregates_and_variables(self, needs: tuple[Need, ...]) -> tuple[tuple[Aggregate, ...], tuple[str, ...]]:
        """The needs' aggregates in the order of the columns, and their row variables."""
        own = {aggregate for need in needs for aggregate in need.aggregates}
        every = self._table.aggregates
        row_variables = sorted(name for need in needs for name in need.row_variables)
        return tuple(aggregate for aggregate in every if aggregate in own), tuple(row_variables)

    def _row_count(self, needs: Sequence[Need]) -> int:
        counter = RowCounter(self._table, self._archive, self._concatenate)
        if self._table.per_variable:
            return max(1, sum(counter.rows(need.groups) * len(need.row_variables) for need in needs))
        return max(1, *(counter.rows(need.groups) for need in needs))

    def _unused_files(self, tasks: Sequence[FileTask], needs: Sequence[Need]) -> dict[int, str]:
        """The files that have no task, and why."""
        used = {at for task in tasks for at in task.members}
        if len(used) == len(self._archive.files):
            return {}
        holding = {at for need in needs for fileset in need.filesets for at in fileset}
        holding.update(at for need in needs for at in need.incomplete)
        return {
            at: self._notes.get(at) or ("none of its cells is selected" if at in holding else "it lacks the variables")
            for at in range(len(self._archive.files))
            if at not in used
        }
