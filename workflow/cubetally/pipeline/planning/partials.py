"""Lists the partials that a dataset's tables are made of, each under a key made of all that it depends on."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property

from cubetally.cf.dataset import Dataset
from cubetally.config.specs import Attachment, DatasetAttachment, Settings, TableSpec
from cubetally.dataset.archive import ArchiveFile
from cubetally.dataset.scanning import skip_or_stop
from cubetally.engine.budget import decoded_bytes, slab_count
from cubetally.engine.rollups import rollup_aggregates
from cubetally.errors import UserError, bad_files
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.cache.links import attachment_digest
from cubetally.pipeline.cache.manifests import PlannedPartial
from cubetally.pipeline.planning import rollups
from cubetally.pipeline.planning.definitions import grouping_files
from cubetally.pipeline.planning.inputs import PlannedDataset
from cubetally.query.attachments.paths import attachment_paths, used_attachments
from cubetally.query.planning import plan_table
from cubetally.query.tasks import FileTask, TablePlan
from cubetally.system import serialization


class PartialPlanner:
    """Turns the tables and rollups of one dataset into partials, and collects the attachments that they read."""

    def __init__(self, settings: Settings, dataset: PlannedDataset, datasets: Mapping[str, PlannedDataset]) -> None:
        self._settings, self.dataset, self._datasets = settings, dataset, datasets
        self._files = dataset.good
        self._labels = tuple(self._files[0].labels)
        self.attachments: dict[str, str] = {}  # fingerprints, by path
        self._digest = cache(serialization.digest)
        self._rollups = {table.name: self._roll_up(table) for table in dataset.rollups} if dataset.headers else {}

    @cached_property
    def _decoded(self) -> list[int]:
        headers = self.dataset.headers
        return [decoded_bytes(headers[file.key]) if headers else 0 for file in self._files]

    def rollups(self) -> list[PlannedPartial]:
        """The partials of all the dataset's rollups."""
        return [partial for by_file in self._rollups.values() for slabs in by_file.values() for partial in slabs]

    def plan(self, table: TableSpec) -> tuple[TablePlan, list[PlannedPartial]]:
        """Checks a table against the headers, and gives its plan and its partials in the order of the files."""
        table_plan = self._plan_table(table)
        self.attachments |= grouping_files(table)
        attachments = used_attachments(self.dataset.spec.attach, table)
        may_roll_up = self._rollups and not rollups.lends_areas(self._settings, table.name)
        usable = [
            self._rollups[rollup.name]
            for rollup in self.dataset.rollups
            if may_roll_up and rollups.may_answer(table, rollups.keyed_on(rollup, self._labels), self._labels)
        ]
        partials: list[PlannedPartial] = []
        for task in table_plan.tasks:
            labels = self._files[task.members[0]].labels
            # A neighbour's date may choose another attachment.
            halo = [self.dataset.by_path[path].labels for path in task.neighbours]
            paths = [
                path
                for source in attachments.values()
                for own in (labels, *halo)
                for path in attachment_paths(source, own)
            ]
            rolled = (found for by_file in usable if (found := by_file.get(task.members[0])))
            answering = next((slabs for slabs in rolled if rollups.answers(task, slabs[0].task.variables)), None)
            partials += self._slabs(
                table, task, [*map(self._fingerprint, paths), *self._attached_keys(task, attachments)], answering
            )
        return table_plan, partials

    def attached_to_rows(self, table: TableSpec) -> list[str]:
        """The versions of all the files that a table over a table attaches. Any dataset's planner will do."""
        found: list[str] = []
        for source in used_attachments({}, table).values():
            found += map(self._fingerprint, attachment_paths(source, {}))
            if isinstance(source, DatasetAttachment):
                found += (self._attached_key(source, file.path) for file in self._datasets[source.dataset].good)
        return found

    def _attached_keys(self, task: FileTask, attachments: Mapping[str, Attachment]) -> Iterator[str]:
        """What a task reads of attached datasets: how their files are matched, and the version of each."""
        for name, source in attachments.items():
            if isinstance(source, DatasetAttachment):
                for attached in task.attached.get(name, {}).values():
                    yield repr((attached.scalars, attached.has_floats))
                    yield from (self._attached_key(source, file.path) for file in attached.files)

    def _attached_key(self, source: DatasetAttachment, path: str) -> str:
        file = self._datasets[source.dataset].by_path[path]
        if self._datasets[source.dataset].spec.fingerprint == "chunks":  # the audit compares this kind
            self.attachments[path] = file.fingerprint
        return file.key

    def _attached_files(self, name: str) -> list[ArchiveFile]:
        other = self._datasets[name]
        skip_or_stop(other.spec, other.archive_files, other.bad_paths())
        return other.archive_files

    def _plan_table(self, table: TableSpec) -> TablePlan:
        dataset, attached = self.dataset, used_attachments(self.dataset.spec.attach, table).values()
        others = (self._datasets[source.dataset] for source in attached if isinstance(source, DatasetAttachment))
        if any(each.headers is None for each in (dataset, *others)):
            return TablePlan(tuple(FileTask((at,), ()) for at in range(len(self._files))))
        try:
            return plan_table(
                table,
                dataset.spec,
                dataset.archive_files,
                self._settings.grouping_names,
                self._attached_files,
                self._settings.memory_mb,
            )
        except UserError as error:
            if not dataset.bad:
                raise
            raise UserError(f"{error}\nThese files could not be read:\n{bad_files(dataset.bad_paths())}") from None

    def files_read(self, tasks: Iterable[FileTask]) -> set[int]:
        """The positions of the tasks' files, and of their neighbours."""
        return {at for task in tasks for at in (*task.members, *(self._positions[path] for path in task.neighbours))}

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {file.path: at for at, file in enumerate(self._files)}

    def _fingerprint(self, path: str) -> str:
        if path not in self.attachments:
            self.attachments[path] = attachment_digest(path)
        return self.attachments[path]

    def _slabs(
        self, table: TableSpec, task: FileTask, attachments: list[str], rolled: list[PlannedPartial] | None = None
    ) -> Iterator[PlannedPartial]:
        """A partial for each slab of a task. `rolled` holds the slabs of the rollup that answers the task, if any."""
        aggregates_key = self._digest(task.aggregates, task.variables)
        files = [self._files[member] for member in task.members]
        count = slab_count(sum(file.size for file in files), sum(self._decoded[member] for member in task.members))
        excluded = serialization.digest(task.exclusions) if task.exclusions else ""
        definition = self.dataset.definitions[table.name]
        inputs = (definition, aggregates_key, excluded, *(file.key for file in files), *attachments)
        if task.tracks:
            inputs += (
                serialization.digest(task.tracks),
                *(self.dataset.by_path[path].key for path in task.neighbours),
            )
        for at in range(count):
            rollup = rolled[at].key if rolled else None
            key = key_of(*inputs, f"{at}/{count}", rollup or "")
            yield PlannedPartial(key, table.name, task, aggregates_key, (at, count), rollup)

    def _roll_up(self, rollup: TableSpec) -> dict[int, list[PlannedPartial]]:
        """A rollup's partials, by the position of each file that has a variable to roll up."""
        coordinates = rollups.keyed_on(rollup, self._labels)
        aggregates = cache(rollup_aggregates)
        by_file = {}
        for at in range(len(self._files)):
            if variables := rollups.rolled_variables(self._skeleton(at), coordinates):
                task = FileTask((at,), aggregates(variables), variables, decoded_bytes=self._decoded[at])
                by_file[at] = list(self._slabs(rollup, task, []))
        if not by_file:
            rollups.refuse_unused(rollup, self._skeleton(0), coordinates)
        return by_file

    def _skeleton(self, at: int) -> Dataset:
        assert self.dataset.headers is not None
        return self.dataset.headers[self._files[at].key].skeleton(self._files[at].path)
