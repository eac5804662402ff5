"""Plans the jobs that convert and reduce files, from rough estimates of their time on one core."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from cubetally.config.naming import needed_tables
from cubetally.config.specs import Settings
from cubetally.io.zarr.store_manifest import is_intact
from cubetally.pipeline.cache.manifests import FilePass, InputFile, Job, PlannedPartial, ReduceParams
from cubetally.pipeline.combined_store import combined_origin
from cubetally.pipeline.planning.inputs import PlannedDataset
from cubetally.pipeline.planning.rollups import keyed_on
from cubetally.pipeline.planning.schedule import Schedule
from cubetally.query.validation.memory import require_convertible
from cubetally.system import serialization

SECONDS_PER_FILE = 0.004
CONVERTED_PER_SECOND = 60e6  # bytes of the source
READ_PER_SECOND = 250e6  # bytes on disk
SKIPPED_PER_SECOND = 50e9  # decoded bytes that take next to no room on disk


class DatasetJobs:
    """Schedules the jobs that read one dataset's files. The conversions come first, as the others wait for them."""

    def __init__(self, dataset: PlannedDataset, settings: Settings, schedule: Schedule) -> None:
        self.dataset, self._settings, self.schedule = dataset, settings, schedule
        self.conversions = self._convert()

    def _convert(self) -> dict[str, str]:
        """Schedules the jobs that make missing, stale or damaged stores, and returns each file's job by its key."""
        dataset, schedule = self.dataset, self.schedule

        def is_missing(file: InputFile) -> bool:
            if file.store is None:
                return False
            return schedule.options.forced or not is_intact(schedule.paths.output / file.store, file.origin)

        files = list(filter(is_missing, dataset.good))
        if headers := dataset.headers:
            for file in {headers[file.key].extents.digest: file for file in files}.values():
                require_convertible(dataset.spec, file.path, headers[file.key], self._settings.memory_mb)
        jobs: dict[str, str] = {}
        for batch in schedule.divide(list(map(_conversion_seconds, files))):
            own = [files[at] for at in batch.items]
            job = Job(
                "convert",
                serialization.dumps(dataset.spec),
                tuple(map(serialization.dumps, own)),
                threads=batch.threads,
                seconds=batch.seconds,
                sizes=tuple(file.size for file in own),
                files=(1,) * len(own),
            )
            jobs |= dict.fromkeys((file.key for file in own), schedule.add(job))
        return jobs

    def combine(self) -> str | None:
        """Schedules the jobs for a combined store that is missing, stale or damaged, and returns the last one."""
        dataset, schedule = self.dataset, self.schedule
        spec, options = dataset.spec, schedule.options
        if not spec.store.combine or dataset.headers is None or (dataset.bad and not dataset.skips):
            return None
        is_forced = options.forced or "combine" in options.forced_steps
        if not is_forced and is_intact(schedule.paths.combined_store(spec.name), combined_origin(spec, dataset.good)):
            return None
        from cubetally.pipeline.planning.combining import StorePlanner

        planner = StorePlanner(spec, dataset.scope, dataset.good, schedule, self._settings.memory_mb)
        return planner.plan(dataset.headers, list(self.conversions.values()), is_forced)

    def reduce(self, missing: Iterable[PlannedPartial], packs: Mapping[str, str]) -> dict[str, str]:
        """Schedules the jobs that make the missing partials, and returns each partial's job by its key.

        `packs` gives the pack of each cached partial, by its key.
        """
        passes = file_passes(missing, self.dataset, packs)
        sizes = list(map(_bytes_read, passes))
        jobs: dict[str, str] = {}
        for batch in self.schedule.divide(list(map(_reduction_seconds, passes, sizes))):
            own = [passes[at] for at in batch.items]
            partials = [partial for file_pass in own for partial in file_pass.partials]
            params = self.reduce_params(partials)
            job = Job(
                "reduce",
                serialization.dumps(params),
                tuple(serialization.dumps(file_pass.to_plain()) for file_pass in own),
                self.reduce_inputs(own, params),
                threads=batch.threads,
                seconds=batch.seconds,
                sizes=tuple(sizes[at] for at in batch.items),
                files=tuple(len(file_pass.files) / file_pass.slab[1] for file_pass in own),
            )
            jobs |= dict.fromkeys((partial.key for partial in partials), self.schedule.add(job))
        return jobs

    def reduce_inputs(self, passes: Iterable[FilePass], params: ReduceParams) -> tuple[str, ...]:
        """What a reduce job waits for: the conversion of its files, and the tables that it attaches."""
        conversions, schedule = self.conversions, self.schedule
        read = (file for each in passes for file in (*each.files, *each.neighbours))
        converting = (conversions[file.key] for file in read if file.key in conversions)
        attached = sorted({name for names in params.attached.values() for name in names})
        tables = [schedule.paths.relative(schedule.paths.stored_table(name)) for name in attached]
        return (*schedule.markers(converting), *tables)

    def reduce_params(self, partials: list[PlannedPartial]) -> ReduceParams:
        """What a job must know to make these partials."""
        dataset, settings = self.dataset, self._settings
        tables = {partial.table: dataset.tables[partial.table] for partial in partials}
        for rollup in dataset.rollups:
            if rollup.name in tables:
                tables[rollup.name] = replace(rollup, by=keyed_on(rollup, dataset.good[0].labels))
        tasks = {partial.aggregates_key: partial.task for partial in partials}
        return ReduceParams(
            dataset.spec,
            tables,
            definitions={name: dataset.definitions[name] for name in tables},
            attached={name: needed_tables(settings, table) for name, table in tables.items()},
            aggregates={key: (task.aggregates, task.variables) for key, task in tasks.items()},
            groupings={name: found for table in settings.tables.values() for name, found in table.groupings.items()},
        )


def file_passes(missing: Iterable[PlannedPartial], dataset: PlannedDataset, packs: Mapping[str, str]) -> list[FilePass]:
    """One pass for each slab that any of the partials needs, in the order of the files."""
    by_slab: dict[tuple[tuple[int, ...], tuple[int, int]], dict[str, PlannedPartial]] = {}
    for partial in missing:
        by_slab.setdefault((partial.task.members, partial.slab), {})[partial.key] = partial
    passes = []
    for members, slab in sorted(by_slab):
        partials = tuple(by_slab[members, slab].values())
        rollup_packs = {each.rollup: packs[each.rollup] for each in partials if each.rollup and each.rollup in packs}
        paths = sorted({path for each in partials for path in each.task.neighbours})
        neighbours = tuple(dataset.by_path[path] for path in paths)
        passes.append(FilePass(tuple(dataset.good[member] for member in members), partials, rollup_packs, neighbours))
    return passes


def _bytes_read(file_pass: FilePass) -> int:
    if all(partial.rollup for partial in file_pass.partials):
        return 0
    return sum(file.size for file in file_pass.files) // file_pass.slab[1]


def _conversion_seconds(file: InputFile) -> float:
    return SECONDS_PER_FILE + file.size / CONVERTED_PER_SECOND


def _reduction_seconds(file_pass: FilePass, size: int) -> float:
    if not size:  # only rollups are read
        return 10 * SECONDS_PER_FILE
    decoded = max(partial.task.decoded_bytes for partial in file_pass.partials) // file_pass.slab[1]
    return SECONDS_PER_FILE + size / READ_PER_SECOND + decoded / SKIPPED_PER_SECOND


def aggregation_seconds(partials: int, rows: int, cells: int) -> float:
    """The time to merge and write a table. Each partial may hold every row, but no more rows than cells."""
    return partials * SECONDS_PER_FILE / 10 + min(partials * rows, cells) * 5e-8 + rows * 1e-5
