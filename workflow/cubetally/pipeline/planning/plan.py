"""The plan of a run: convert, reduce, audit, aggregate, record.

Snakemake cannot see inside stores, nor tell which files a change concerns, so the plan decides what is out of date.
All that is comes after an audit job of this run, which Snakemake is forced to run, and whose receipt is yet to exist.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

from cubetally.config.specs import Settings
from cubetally.pipeline.cache.jobs import Job, aggregate_name
from cubetally.pipeline.cache.keys import RECORD, listing_key, record_key
from cubetally.pipeline.cache.markers import read_marker
from cubetally.pipeline.cache.orders import AggregateOrder, AuditOrder, DatasetAudit, Listed, Part, RecordOrder
from cubetally.pipeline.cache.packs import packs_by_key
from cubetally.pipeline.options import RunOptions
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.planning.conversions import plan_conversions
from cubetally.pipeline.planning.costs import aggregation_seconds
from cubetally.pipeline.planning.inputs import DatasetInputs
from cubetally.pipeline.planning.reductions import plan_reductions
from cubetally.pipeline.planning.schedule import Schedule
from cubetally.pipeline.planning.tables import TableState, plan_tables
from cubetally.pipeline.planning.wants import Want, Wants
from cubetally.pipeline.versions import driver_versions
from cubetally.system import serialization


class Plan:
    def __init__(self, settings: Settings, options: RunOptions) -> None:
        self._settings, self.paths = settings, OutputPaths(settings.output)
        self.schedule = schedule = Schedule(self.paths, options, settings.memory_mb)
        self.archives = {
            name: DatasetInputs(settings, dataset, self.paths, options) for name, dataset in settings.datasets.items()
        }
        self._wants: dict[str, Wants] = {}
        self._tables: dict[str, TableState] = {}
        self._coming: dict[str, str] = {}  # the jobs that will make the missing parts, by their planned key
        if not options.stores_only:
            self._wants = {name: Wants(settings, archive) for name, archive in self.archives.items()}
            self._tables = plan_tables(settings, self._wants, schedule)
        self.conversions = {name: plan_conversions(archive, schedule) for name, archive in self.archives.items()}
        self.makers = {name: table.job for name, table in self._tables.items() if table.job}  # jobs, by table
        if not options.stores_only:
            self._plan_tables()

    @cached_property
    def listing(self) -> tuple[str, ...]:
        """What the `zarr` target waits for."""
        order = replace(self._record_order, tables=None)
        is_listed = read_marker(self.paths.catalog).get("key") == listing_key(order)
        if is_listed and self.paths.file_list.exists() and not self._converting() and not self._must_stop():
            return ()
        audit = self._audit(0, self._converting(), {}, [])
        return self.schedule.markers([self._add("listing", order, self.schedule.markers([audit]))])

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(text for table in self._tables.values() for text in table.assignment.warnings))

    def _plan_tables(self) -> None:
        audits: list[str] = []
        for wave in range(max(table.wave for table in self._tables.values()) + 1):
            stale = [table for table in self._tables.values() if table.wave == wave and not table.job]
            reading, jobs = self._reduce(wave, stale)
            if wave == 0:
                jobs += self._converting()
                if not jobs and all(table.job for table in self._tables.values()) and self._is_recorded():
                    return
            if wave == 0 or stale:
                audits.append(self._audit(wave, [*audits, *jobs], reading, stale))
            for table in stale:
                self._aggregate(table, audits[-1])
        tables = [self.paths.relative(self.paths.table_marker(name)) for name in self._tables]
        order = replace(self._record_order, jobs=tuple(self.schedule.jobs), versions=driver_versions())
        self.makers[RECORD] = self._add("record", order, (*self.schedule.markers(audits), *tables))

    def _is_recorded(self) -> bool:
        key = record_key(self._record_order, (table.key for table in self._tables.values()))
        if not self._must_stop() and (job := self.schedule.finished_job(self.paths.record, key)):
            self.makers[RECORD] = job
        return RECORD in self.makers

    def _must_stop(self) -> bool:
        return any(archive.bad and not archive.skips for archive in self.archives.values())

    def _converting(self) -> list[str]:
        return list(dict.fromkeys(job for jobs in self.conversions.values() for job in jobs.values()))

    @cached_property
    def _packs(self) -> dict[str, str]:
        """Where the finished parts are, by key."""
        return {} if self.schedule.options.forced else packs_by_key(self.paths)

    def _reduce(self, wave: int, stale: list[TableState]) -> tuple[dict[str, set[int]], list[str]]:
        """The files that the wave reads, by dataset, and its jobs."""
        reading: dict[str, set[int]] = {}
        names: list[str] = []
        for dataset, wants in self._wants.items():
            missing: list[Want] = [want for want in wants.rollups() if wave == 0 and want.key not in self._packs]
            for table in stale:
                if table.spec.source == dataset:
                    pairs = zip(table.wants, table.part_keys, strict=True)
                    missing += [want for want, key in pairs if key not in self._packs or self._may_shift(table)]
            jobs = plan_reductions(
                missing, wants, self._packs, self.conversions[dataset], self._settings, self.schedule
            )
            self._coming.update(jobs)
            reading[dataset] = {member for want in missing for member in want.work.members}
            names += dict.fromkeys(jobs.values())
        return reading, names

    def _may_shift(self, table: TableState) -> bool:
        """Whether an attached table is being made from files of which one may yet be skipped."""
        return any(not self._tables[name].job and self._rests_on_skipping(name) for name in table.needs)

    def _rests_on_skipping(self, name: str) -> bool:
        table = self._tables[name]
        archive = self.archives.get(table.spec.source)
        return bool(archive and archive.skips) or any(map(self._rests_on_skipping, table.needs))

    def _audit(self, wave: int, after: list[str], reading: dict[str, set[int]], stale: list[TableState]) -> str:
        datasets = []
        for name, archive in self.archives.items():
            read = reading.get(name, set())
            converted = self.conversions[name] if wave == 0 else {}
            files = {file.key: file.path for at, file in enumerate(archive.good) if at in read or file.key in converted}
            settled = (archive.good[at].key for at in self._settled(name, wave)) if archive.skips else ()
            kept = frozenset(key for key in settled if key in files)
            datasets.append(DatasetAudit(archive.scope, archive.skips, archive.bad_paths(), files, kept))
        order = AuditOrder(tuple(datasets), self._attachments(), {table.spec.name: table.key for table in stale})
        return self._add("audit", order, self.schedule.markers(after))

    def _settled(self, dataset: str, wave: int) -> set[int]:
        """Files in a table that will not be made after this wave's audit, and those that stand in for another."""
        members: set[int] = set()
        for table in self._tables.values():
            if table.spec.source == dataset:
                members |= table.assignment.paired
                if table.job or table.wave < wave:
                    members.update(member for work in table.assignment.tasks for member in work.members)
        return members

    def _attachments(self) -> dict[str, str]:
        return {path: found for wants in self._wants.values() for path, found in wants.attachments.items()}

    def _aggregate(self, table: TableState, audit: str) -> None:
        order = AggregateOrder(table.spec, table.definition, table.needs)
        if archive := self.archives.get(table.spec.source):
            parts = tuple(
                Part(
                    want.key,
                    self._coming.get(want.key) or self._packs[key],
                    tuple(archive.good[member].key for member in want.work.members),
                )
                for want, key in zip(table.wants, table.part_keys, strict=True)
            )
            found = table.assignment
            order = replace(
                order, scope=archive.scope, parts=parts, cells_per_row=found.cells_per_row, units=found.units
            )
        needed = [self.paths.relative(self.paths.stored_table(name)) for name in table.needs]
        root = table
        while root.spec.source not in self.archives:  # a table over a table has at most that one's rows to work through
            root = self._tables[root.spec.source]
        seconds = aggregation_seconds(len(order.parts), root.assignment.rows, table.assignment.cells)
        after = (*self.schedule.markers([audit]), *needed)
        job = Job("aggregate", self._packed(order), after=after, seconds=seconds)
        self.makers[table.spec.name] = self.schedule.add(job, aggregate_name(audit, table.spec.name))

    @cached_property
    def _record_order(self) -> RecordOrder:
        datasets = []
        for name, archive in self.archives.items():
            notes: dict[str, list[str]] = {}
            for table in self._tables.values():
                for at, note in table.assignment.notes.items() if table.spec.source == name else ():
                    notes.setdefault(archive.good[at].key, []).append(f"{table.spec.name}: {note}")
            joined = {key: "; ".join(texts) for key, texts in notes.items()}
            datasets.append(Listed(archive.scope, tuple(archive.files), archive.bad, joined))
        rollups = tuple(want.key for wants in self._wants.values() for want in wants.rollups())
        config, tables = self._settings.resolved, tuple(self._tables)
        return RecordOrder(config, tuple(datasets), tables, self._attachments(), self.warnings, rollups)

    def _add(self, stage: str, order: Any, after: tuple[str, ...]) -> str:
        return self.schedule.add(Job(stage, self._packed(order), after=after))

    def _packed(self, order: Any) -> bytes:
        """Packing takes time with many files, and a dry run never reads the order."""
        return serialization.dumps(order if self.schedule.options.executes else len(self.schedule.jobs))
