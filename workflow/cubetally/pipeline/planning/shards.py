"""Plans the jobs that make a cube's shards, each under a key made of all that it depends on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

from cubetally.config.specs import TableSpec
from cubetally.engine.cubes.planning import CubePlan, RegionTasks
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.cache.manifests import Job, PlannedPartial, ShardItem, ShardParams
from cubetally.pipeline.planning.jobs import READ_PER_SECOND, SECONDS_PER_FILE, DatasetJobs, file_passes
from cubetally.query.tasks import TablePlan
from cubetally.system import serialization
from cubetally.tables.shards import is_whole

ROWS_PER_SECOND = {True: 1e9, False: 5e6}  # by whether the regions are dense; many dense ones are empty
CHECKED_BYTES = 2**28  # of a table's shards; beyond these, damage shows only in the job that reads it


@dataclass(frozen=True)
class PlannedShards:
    """A cube's shards, and a partial for each task, which stands for that task and is never made."""

    shards: list[ShardItem]
    tasks: list[PlannedPartial]


def plan_shards(spec: TableSpec, plan: TablePlan, cube: CubePlan, partials: Sequence[PlannedPartial]) -> PlannedShards:
    """A shard's key holds its own levels and files alone, so that files for later times leave it as it is."""
    tasks = [replace(each, slab=(0, 1), rollup=None) for each in partials if each.slab[0] == 0]
    region_tasks, grid, shards = RegionTasks(cube, plan), cube.grid, []
    common = serialization.digest(
        spec.columns, "zarr" in spec.formats, grid.order, cube.is_dense, cube.summary.steps, cube.window
    )
    for indexes in cube.shards():
        regions = tuple((index, tuple(region_tasks.of(index))) for index in indexes)
        spans = zip(grid.axes, grid.box(indexes[0]), grid.box(indexes[-1]), strict=True)
        levels = serialization.digest([key.levels[first.start : last.stop] for key, first, last in spans], grid.chunks)
        used = sorted({at for _, own in regions for at in own})
        shards.append(ShardItem(key_of(common, levels, *(tasks[at].key for at in used)), regions))
    return PlannedShards(shards, tasks)


def intact_shards(folder: Path, names: Sequence[str]) -> set[str]:
    """Those of the shards that exist, and show no damage."""
    sizes = {name: path.stat().st_size for name in names if (path := folder / name).exists()}
    return {name for name in sizes if is_whole(folder / name, with_arrays=sum(sizes.values()) <= CHECKED_BYTES)}


def plan_shard_jobs(
    missing: Sequence[ShardItem], planned: PlannedShards, cube: CubePlan, jobs: DatasetJobs
) -> list[str]:
    """Schedules the reduce jobs that make the missing shards, and returns their names."""
    if not missing:
        return []
    by_task = file_passes(planned.tasks, jobs.dataset, {})
    by_key = {task.key: replace(each, partials=(task,)) for each in by_task for task in each.partials}
    passes = [by_key[task.key] for task in planned.tasks]
    readers = Counter(at for shard in planned.shards for _, own in shard.regions for at in own)  # regions, by task
    file_sizes = [sum(file.size for file in file_pass.files) for file_pass in passes]
    sizes = [sum(file_sizes[at] // readers[at] for _, own in shard.regions for at in own) for shard in missing]
    per_region = SECONDS_PER_FILE + prod(cube.grid.chunks) / ROWS_PER_SECOND[cube.is_dense]
    seconds = [
        size / READ_PER_SECOND + len(each.regions) * per_region for each, size in zip(missing, sizes, strict=True)
    ]
    names = []
    for batch in jobs.schedule.divide(seconds):
        shards = [missing[at] for at in batch.items]
        used = sorted({at for shard in shards for _, own in shard.regions for at in own}) or [0]
        common = jobs.reduce_params([planned.tasks[at] for at in used])
        params = ShardParams(common, cube, {at: passes[at].to_plain() for at in used}, shards[-1].key)
        job = Job(
            "reduce",
            serialization.dumps(params),
            tuple(map(serialization.dumps, shards)),
            jobs.reduce_inputs([passes[at] for at in used], common),
            threads=batch.threads,
            seconds=batch.seconds,
            sizes=tuple(sizes[at] for at in batch.items),
            files=tuple(sum(1 / readers[at] for _, own in shard.regions for at in own) for shard in shards),
        )
        names.append(jobs.schedule.add(job))
    return names
