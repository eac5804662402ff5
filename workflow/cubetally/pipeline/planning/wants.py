"""The parts that a dataset's tables are made of, each named by all that it depends on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from cubetally.cf.dataset import Dataset
from cubetally.config.specs import Settings, TableSpec
from cubetally.dataset.archive import ArchiveFile
from cubetally.engine.budget import decoded_bytes, require_fit, slab_count
from cubetally.engine.rollups import rollup_aggregates
from cubetally.errors import UserError, bad_files
from cubetally.expressions.tree import Aggregate
from cubetally.io.fingerprints import fingerprint
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.cache.orders import Demand
from cubetally.pipeline.planning import rollups
from cubetally.pipeline.planning.definitions import shape_files
from cubetally.pipeline.planning.inputs import DatasetInputs
from cubetally.query.attachments.paths import attachment_paths, used_attachments
from cubetally.query.planning import plan_table
from cubetally.query.tasks import FileTask, TablePlan
from cubetally.system import serialization


@dataclass(frozen=True, slots=True)
class Want:
    key: str
    demand: Demand
    work: FileTask
    slab: tuple[int, int]
    rollup: "Want | None" = None  # answers it


class Wants:
    """`Work.members` are places among the archive's good files."""

    def __init__(self, settings: Settings, archive: DatasetInputs) -> None:
        self._settings, self.archive = settings, archive
        self._files = archive.good
        self._labels = tuple(self._files[0].labels)
        self.attachments: dict[str, str] = {}  # fingerprints, by path
        self._demand = cache(_demand)
        self._rolled = {table.name: self._roll_up(table) for table in archive.rollups} if archive.header else {}

    @cached_property
    def decoded(self) -> list[int]:
        header = self.archive.header
        return [decoded_bytes(header[file.key]) if header else 0 for file in self._files]

    def rollups(self) -> list[Want]:
        return [want for by_file in self._rolled.values() for slabs in by_file.values() for want in slabs]

    def of(self, table: TableSpec) -> tuple[TablePlan, list[Want]]:
        assignment = self._assign(table)
        require_fit(table, assignment.rows, self._settings.memory_mb)
        self.attachments |= shape_files(table)
        attachments = list(used_attachments(self.archive.dataset.attach, table).values())
        may_roll_up = self._rolled and not rollups.lends_areas(self._settings, table.name)
        usable = [
            self._rolled[rollup.name]
            for rollup in self.archive.rollups
            if may_roll_up and rollups.may_answer(table, rollups.keyed_on(rollup, self._labels), self._labels)
        ]
        wants: list[Want] = []
        for work in assignment.tasks:
            labels = self._files[work.members[0]].labels
            paths = [path for source in attachments for path in attachment_paths(source, labels)]
            rolled = (found for by_file in usable if (found := by_file.get(work.members[0])))
            answering = next((slabs for slabs in rolled if rollups.answers(work, slabs[0].demand.variables)), None)
            wants += self._slabs(table, work, list(map(self._fingerprint, paths)), answering)
        return assignment, wants

    def _assign(self, table: TableSpec) -> TablePlan:
        archive = self.archive
        if archive.header is None:
            return TablePlan(tuple(FileTask((at,), ()) for at in range(len(self._files))))
        try:
            return plan_table(table, archive.dataset, self._surveyed, self._settings.grouping_names)
        except UserError as error:
            if not archive.bad:
                raise
            raise UserError(f"{error}\nThese files could not be read:\n{bad_files(archive.bad_paths())}") from None

    @cached_property
    def _surveyed(self) -> list[ArchiveFile]:
        assert self.archive.header is not None
        return [ArchiveFile(file.path, file.labels, self.archive.header[file.key]) for file in self._files]

    def _fingerprint(self, path: str) -> str:
        if path not in self.attachments:
            self.attachments[path] = fingerprint(path, "chunks").digest
        return self.attachments[path]

    def _slabs(
        self, table: TableSpec, work: FileTask, attachments: list[str], rolled: list[Want] | None = None
    ) -> Iterator[Want]:
        demand, asked = self._demand(table.name, work.aggregates, work.variables)
        files = [self._files[member] for member in work.members]
        count = slab_count(sum(file.size for file in files), sum(self.decoded[member] for member in work.members))
        excluded = serialization.digest(work.exclusions) if work.exclusions else ""
        inputs = (self.archive.definitions[table.name], asked, excluded, *(file.key for file in files), *attachments)
        for at in range(count):
            rollup = rolled[at] if rolled else None
            key = key_of(*inputs, f"{at}/{count}", rollup.key if rollup else "")
            yield Want(key, demand, work, (at, count), rollup)

    def _roll_up(self, rollup: TableSpec) -> dict[int, list[Want]]:
        """The slabs of each file that has a variable to roll up."""
        coordinates = rollups.keyed_on(rollup, self._labels)
        aggregates = cache(rollup_aggregates)
        by_file = {}
        for at in range(len(self._files)):
            if variables := rollups.rolled_variables(self._skeleton(at), coordinates):
                work = FileTask((at,), aggregates(variables), variables, decoded_bytes=self.decoded[at])
                by_file[at] = list(self._slabs(rollup, work, []))
        if not by_file:
            rollups.refuse_unused(rollup, self._skeleton(0), coordinates)
        return by_file

    def _skeleton(self, at: int) -> Dataset:
        assert self.archive.header is not None
        return self.archive.header[self._files[at].key].skeleton(self._files[at].path)


def _demand(table: str, aggregates: tuple[Aggregate, ...], variables: tuple[str, ...]) -> tuple[Demand, str]:
    return Demand(table, aggregates, variables), serialization.digest(aggregates, variables)
