"""The plan of a run: convert, reduce, audit, aggregate, record.

Snakemake cannot see inside stores, nor tell which files a change concerns, so the plan decides what is out of date.
Every stale table waits for a new audit job, whose marker does not exist yet, so Snakemake makes the table again.
"""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from cubetally.config.naming import value_columns
from cubetally.config.specs import DatasetAttachment, Settings
from cubetally.engine.aggregate.finalize import partial_bytes
from cubetally.engine.aggregate.grid_metadata import has_grid_metadata
from cubetally.engine.cubes.planning import CubePlan, is_written_as_rows
from cubetally.errors import listing
from cubetally.pipeline import ownership
from cubetally.pipeline.cache.keys import RECORD, aggregate_name, listing_key, partial_key, record_key
from cubetally.pipeline.cache.manifests import (
    AggregateParams,
    AuditParams,
    DatasetAudit,
    DatasetListing,
    Job,
    PartialLocation,
    RecordParams,
)
from cubetally.pipeline.cache.markers import read_marker
from cubetally.pipeline.cache.packs import packs_by_key
from cubetally.pipeline.outputs import drawn_tables, table_files
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.planning.inputs import PlannedDataset
from cubetally.pipeline.planning.jobs import DatasetJobs, aggregation_seconds
from cubetally.pipeline.planning.partials import PartialPlanner
from cubetally.pipeline.planning.schedule import RunOptions, Schedule
from cubetally.pipeline.planning.shards import intact_shards, plan_shard_jobs, plan_shards
from cubetally.pipeline.planning.tables import PlannedTable, plan_tables
from cubetally.pipeline.versions import driver_versions
from cubetally.query.attachments.paths import used_attachments
from cubetally.system import serialization
from cubetally.tables import stored

CUBE_ROWS_PER_SECOND = 2e7  # that a job writes, or reads for a table over it
CHECKED_PACK_BYTES = 2**28  # beyond these, a damaged partial shows only in the job that reads it, and stops that run


class Plan:
    """The jobs that bring the output folder up to date. Making a Plan for a real run writes their manifests."""

    def __init__(self, settings: Settings, options: RunOptions) -> None:
        self._settings, self.paths = settings, OutputPaths(settings.output)
        self.schedule = schedule = Schedule(self.paths, options, settings.memory_mb)
        self.datasets = {
            name: PlannedDataset(settings, spec, self.paths, options) for name, spec in settings.datasets.items()
        }
        self._planners: dict[str, PartialPlanner] = {}
        self._tables: dict[str, PlannedTable] = {}
        self._pending: dict[str, str] = {}  # the jobs that will make the missing partials, by their planned key
        self._shards: dict[str, tuple[str, ...]] = {}  # the planned keys of each cube that will be made
        if not options.stores_only:
            self._planners = {
                name: PartialPlanner(settings, dataset, self.datasets) for name, dataset in self.datasets.items()
            }
            self._tables = plan_tables(settings, self._planners, schedule)
        self._jobs = {name: DatasetJobs(dataset, settings, schedule) for name, dataset in self.datasets.items()}
        self.conversions = {name: jobs.conversions for name, jobs in self._jobs.items()}
        # The last job of each combined store that is written.
        self.combining = {name: last for name, jobs in self._jobs.items() if (last := jobs.combine())}
        self.job_by_table = {name: table.job for name, table in self._tables.items() if table.job}
        if not options.stores_only:
            self._schedule_tables()

    @cached_property
    def listing(self) -> tuple[str, ...]:
        """The markers that the target `zarr` waits for. Asking for them schedules its jobs."""
        params = replace(self.record_params, tables=None)
        is_listed = read_marker(self.paths.catalog).get("key") == listing_key(params)
        is_listed &= self.paths.file_list.exists() and not ownership.is_altered(self.paths, self.paths.file_list)
        is_listed &= self.schedule.options.forced_steps.isdisjoint(("audit", "listing"))
        if is_listed and not self._converting() and not self._must_stop():
            return ()
        audit = self._audit(0, self._converting(), {}, [])
        return self.schedule.markers([self._add("listing", params, self.schedule.markers([audit]))])

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """What the headers and the output folder gave reason to warn of."""
        of_tables = (text for table in self._tables.values() for text in table.plan.warnings)
        return tuple(dict.fromkeys([*of_tables, *self._passed_over(), *self._lingering()]))

    def _passed_over(self) -> list[str]:
        return [
            f"datasets.{name}.files also matches {listing(sorted(paths), 5)}, but nothing under `output` is read. "
            "Move them out, or give `output` a folder of its own."
            for name, dataset in self.datasets.items()
            if (paths := [path for path in dataset.passed_over if not ownership.is_output(self.paths, path)])
        ]

    def _lingering(self) -> list[str]:
        tables = self._settings.tables
        lingering = [
            path
            for path in ownership.written(self.paths)
            if path.stem not in tables
            or (path.parent == self.paths.figures and path.stem not in drawn_tables(self._settings))
            or (
                path.parent == self.paths.tables
                and path not in table_files(self.paths, tables[path.stem])
                and ownership.is_altered(self.paths, path)  # or the table's job removes it
            )
        ]
        combined = [name for name, dataset in self._settings.datasets.items() if dataset.store.combine]
        lingering += [store for store in ownership.combined_stores(self.paths) if store.stem not in combined]
        if not lingering:
            return []
        return [f"{listing(lingering, 10)}: left by an earlier config, and no longer kept up to date. Delete them."]

    def outputs(self) -> list[Path]:
        """The stores, tables and lists that the scheduled jobs replace."""
        stale = (table.spec for table in self._tables.values() if not table.job)
        outputs = [path for table in stale for path in table_files(self.paths, table)]
        for name, dataset in self.datasets.items():
            converted = (file for file in dataset.good if file.key in self.conversions[name])
            outputs += [self.paths.output / str(file.store) for file in converted]
        outputs += map(self.paths.combined_store, self.combining)
        stages = {job.stage for job in self.schedule.jobs.values()}
        if stages & {"listing", "record"}:
            outputs.append(self.paths.file_list)
        if "record" in stages:
            outputs.append(self.paths.provenance)
        return outputs

    def working_bytes(self) -> int:
        """An estimate of the disk that the missing partials, and the workflow's copies of new tables, will take."""
        total = 0.0
        for table in self._tables.values():
            if not table.job:
                total += table.plan.rows * 8 * len(value_columns(table.spec))
                if not table.cube and (missing := sum(each.key in self._pending for each in table.partials)):
                    count = len(table.partials)
                    total += partial_bytes(table.spec, table.plan, count) * missing / count
        return round(total)

    def inputs(self) -> list[str]:
        """The sheets and attachments that the run reads. Unlike a dataset's files, they may lie under `output`."""
        return [*filter(None, (dataset.sheet for dataset in self._settings.datasets.values())), *self._attachments()]

    def _schedule_tables(self) -> None:
        """Schedules reduce, audit and aggregate jobs for each phase, and then the record job."""
        audits: list[str] = []
        for phase in range(max(table.phase for table in self._tables.values()) + 1):
            stale = [table for table in self._tables.values() if table.phase == phase and not table.job]
            reading, jobs = self._reduce(phase, stale)
            if phase == 0:
                jobs += self._converting()
                if not jobs and all(table.job for table in self._tables.values()) and self._is_recorded():
                    return
            if phase == 0 or stale:
                audits.append(self._audit(phase, [*audits, *jobs], reading, stale))
            for table in stale:
                self._aggregate(table, audits[-1])
        tables = [self.paths.relative(self.paths.table_marker(name)) for name in self._tables]
        params = replace(self.record_params, jobs=tuple(self.schedule.jobs), versions=driver_versions())
        self.job_by_table[RECORD] = self._add("record", params, (*self.schedule.markers(audits), *tables))

    def _is_recorded(self) -> bool:
        key = record_key(self.record_params, (table.key for table in self._tables.values()))
        is_due = self._must_stop() or "record" in self.schedule.options.forced_steps
        if not is_due and (job := self.schedule.finished_job(self.paths.record, key)):
            self.job_by_table[RECORD] = job
        return RECORD in self.job_by_table

    def _must_stop(self) -> bool:
        return any(dataset.bad and not dataset.skips for dataset in self.datasets.values())

    def _converting(self) -> list[str]:
        converting = dict.fromkeys(job for jobs in self.conversions.values() for job in jobs.values())
        return [*converting, *self.combining.values()]

    @cached_property
    def _packs(self) -> dict[str, str]:
        """The pack of each cached partial, by the partial's key."""
        return {} if self.schedule.options.reduces_anew else packs_by_key(self.paths, CHECKED_PACK_BYTES)

    def _reduce(self, phase: int, stale: list[PlannedTable]) -> tuple[dict[str, set[int]], list[str]]:
        """Schedules a phase's reduce jobs. Returns the positions of the files read, by dataset, and the jobs."""
        reading: dict[str, set[int]] = {}
        names: list[str] = []
        for name, planner in self._planners.items():
            missing = [rollup for rollup in planner.rollups() if phase == 0 and rollup.key not in self._packs]
            for table in stale:
                if table.spec.source == name and not table.cube:
                    pairs, unsure = zip(table.partials, table.partial_keys, strict=True), self._keys_may_change(table)
                    missing += [partial for partial, key in pairs if unsure or key not in self._packs]
            jobs = self._jobs[name].reduce(missing, self._packs)
            self._pending.update(jobs)
            reading[name] = planner.files_read(partial.task for partial in missing)
            names += dict.fromkeys(jobs.values())
            for table in stale:
                if table.spec.source == name and table.cube:
                    names += self._make_shards(table, table.cube)
                    reading[name] |= planner.files_read(table.plan.tasks)
        return reading, names

    def _make_shards(self, table: PlannedTable, cube: CubePlan) -> list[str]:
        """Schedules the jobs for the shards that a cube lacks, and returns their names."""
        spec = table.spec
        planned = plan_shards(spec, table.plan, cube, table.partials)
        self._shards[spec.name] = tuple(shard.key for shard in planned.shards)
        needed = [self._tables[name].key for name in table.needs]
        names = [partial_key(shard.key, needed) for shard in planned.shards]
        intact = intact_shards(stored.shard_folder(self.paths.stored_table(spec.name)), names)
        if self.schedule.options.reduces_anew or self._keys_may_change(table):
            intact = set()
        missing = [shard for shard, name in zip(planned.shards, names, strict=True) if name not in intact]
        return plan_shard_jobs(missing, planned, cube, self._jobs[spec.source])

    def _keys_may_change(self, table: PlannedTable) -> bool:
        """Whether an attached table is being made from files of which one may yet be skipped."""
        return any(not self._tables[name].job and self._may_skip_files(name) for name in table.needs)

    def _may_skip_files(self, name: str) -> bool:
        table = self._tables[name]
        dataset = self.datasets.get(table.spec.source)
        return bool(dataset and dataset.skips) or any(map(self._may_skip_files, table.needs))

    def _audit(self, phase: int, after: list[str], reading: dict[str, set[int]], stale: list[PlannedTable]) -> str:
        audits = []
        for name, dataset in self.datasets.items():
            read = reading.get(name, set())
            if phase == 0 and name in self.combining:
                read = set(range(len(dataset.good)))
            converted = self.conversions[name] if phase == 0 else {}
            files = {file.key: file.path for at, file in enumerate(dataset.good) if at in read or file.key in converted}
            settled = (dataset.good[at].key for at in self._settled(name, phase)) if dataset.skips else ()
            kept = frozenset(key for key in settled if key in files)
            audits.append(DatasetAudit(dataset.scope, dataset.skips, dataset.bad_paths(), files, kept))
        params = AuditParams(tuple(audits), self._attachments(), {table.spec.name: table.key for table in stale})
        return self._add("audit", params, self.schedule.markers(after))

    def _settled(self, dataset: str, phase: int) -> set[int]:
        """Files in a table that will not be made after this phase's audit, and those that stand in for another."""
        members: set[int] = set()
        for table in self._tables.values():
            if table.spec.source == dataset:
                members |= table.plan.paired
                if table.job or table.phase < phase or table.cube:  # a cube's regions pool their files
                    members.update(member for task in table.plan.tasks for member in task.members)
        return members

    def _attachments(self) -> dict[str, str]:
        return {path: found for planner in self._planners.values() for path, found in planner.attachments.items()}

    def _aggregate(self, table: PlannedTable, audit: str) -> None:
        params = AggregateParams(table.spec, table.definition, table.needs)
        if dataset := self.datasets.get(table.spec.source):
            partials = tuple(
                PartialLocation(
                    partial.key,
                    "" if table.cube else self._pending.get(partial.key) or self._packs[key],
                    tuple(dataset.good[member].key for member in partial.task.members),
                )
                for partial, key in zip(table.partials, table.partial_keys, strict=True)
            )
            params = replace(params, scope=dataset.scope, partials=partials, summary=table.plan.summary)
            leads = [dataset.good[task.members[0]] for task in table.plan.tasks]
            if dataset.headers and has_grid_metadata(table.spec, (dataset.headers[file.key] for file in leads)):
                params = replace(params, described_by=(leads[0], dataset.spec.reading))
            params = replace(params, cube=table.cube, shards=self._shards.get(table.spec.name, ()))
        else:
            sources = used_attachments({}, table.spec).values()
            others = (self.datasets[each.dataset] for each in sources if isinstance(each, DatasetAttachment))
            params = replace(
                params,
                groupings={
                    key: found for name in table.needs for key, found in self._tables[name].spec.groupings.items()
                },
                datasets={other.spec.name: (tuple(other.good), other.spec.reading) for other in others},
            )
        needed = [self.paths.relative(self.paths.stored_table(name)) for name in table.needs]
        root = table
        while root.spec.source not in self.datasets:  # a table over a table has at most that one's rows to work through
            root = self._tables[root.spec.source]
        seconds = aggregation_seconds(len(params.partials), root.plan.rows, table.plan.cells)
        after = (*self.schedule.markers([audit]), *needed)
        threads = 1
        if root.cube and not is_written_as_rows(root.spec):
            seconds = root.plan.rows / CUBE_ROWS_PER_SECOND
            threads = 1 if root is table else self.schedule.divide([seconds])[0].threads
        job = Job("aggregate", self._serialized(params), after=after, threads=threads, seconds=seconds)
        self.job_by_table[table.spec.name] = self.schedule.add(job, aggregate_name(audit, table.spec.name))

    @cached_property
    def record_params(self) -> RecordParams:
        """What the record job writes down about the run."""
        datasets = []
        for name, dataset in self.datasets.items():
            notes: dict[str, list[str]] = {}
            for table in self._tables.values():
                for at, note in table.plan.notes.items() if table.spec.source == name else ():
                    notes.setdefault(dataset.good[at].key, []).append(f"{table.spec.name}: {note}")
            joined = {key: "; ".join(texts) for key, texts in notes.items()}
            datasets.append(DatasetListing(dataset.scope, tuple(dataset.files), dataset.bad, joined, dataset.spec))
        rollups = tuple(partial.key for planner in self._planners.values() for partial in planner.rollups())
        config, tables = self._settings.resolved, tuple(self._tables)
        return RecordParams(config, tuple(datasets), tables, self._attachments(), self.warnings, rollups)

    def _add(self, stage: str, params: Any, after: tuple[str, ...]) -> str:
        return self.schedule.add(Job(stage, self._serialized(params), after=after))

    def _serialized(self, params: Any) -> bytes:
        """A job's params as bytes. A dry run never reads them, so it saves the time that many files would take."""
        return serialization.dumps(params if self.schedule.options.executes else len(self.schedule.jobs))
