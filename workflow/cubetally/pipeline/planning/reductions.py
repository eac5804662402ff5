"""The jobs that make missing parts. One pass over a file serves all that is wanted of it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from cubetally.config.naming import needed_tables
from cubetally.config.specs import Settings
from cubetally.pipeline.cache.jobs import Job
from cubetally.pipeline.cache.orders import Demand, ReduceOrder, Request, Task
from cubetally.pipeline.planning.costs import SECONDS_PER_FILE, reduction_seconds
from cubetally.pipeline.planning.rollups import keyed_on
from cubetally.pipeline.planning.schedule import Schedule
from cubetally.pipeline.planning.wants import Want, Wants
from cubetally.system import serialization


def plan_reductions(
    missing: Iterable[Want],
    wants: Wants,
    packs: Mapping[str, str],
    conversions: Mapping[str, str],
    settings: Settings,
    schedule: Schedule,
) -> dict[str, str]:
    """The job that makes each part, by its key. `packs` holds the finished parts, and `conversions` is by file key."""
    passes: dict[tuple[tuple[int, ...], tuple[int, int]], dict[str, Want]] = {}
    for want in missing:
        passes.setdefault((want.work.members, want.slab), {})[want.key] = want
    groups = [list(passes[place].values()) for place in sorted(passes)]
    sizes = [_bytes_read(group, wants) for group in groups]
    seconds = [
        reduction_seconds(size, max(want.work.decoded_bytes for want in group) // group[0].slab[1])
        if size
        else 10 * SECONDS_PER_FILE
        for group, size in zip(groups, sizes, strict=True)
    ]
    jobs: dict[str, str] = {}
    for share in schedule.deal(seconds):
        demands: dict[int, tuple[int, Demand]] = {}
        tasks = [_task(groups[at], wants, demands, packs) for at in share.items]
        order = _order(tuple(demand for _, demand in demands.values()), wants, settings)
        converting = (conversions[file.key] for task in tasks for file in task.files if file.key in conversions)
        attached = sorted({name for names in order.attached.values() for name in names})
        tables = [schedule.paths.relative(schedule.paths.stored_table(name)) for name in attached]
        job = Job(
            "reduce",
            serialization.dumps(order),
            tuple(map(serialization.dumps, tasks)),
            (*schedule.markers(converting), *tables),
            threads=share.threads,
            seconds=share.seconds,
            sizes=tuple(sizes[at] for at in share.items),
            files=tuple(len(task.files) / task.slab[1] for task in tasks),
        )
        jobs |= dict.fromkeys((request.key for task in tasks for request in task.requests), schedule.add(job))
    return jobs


def _bytes_read(group: list[Want], wants: Wants) -> int:
    if all(want.rollup for want in group):
        return 0
    return sum(wants.archive.good[member].size for member in group[0].work.members) // group[0].slab[1]


def _task(group: list[Want], wants: Wants, demands: dict[int, tuple[int, Demand]], packs: Mapping[str, str]) -> Task:
    requests = tuple(
        Request(
            want.key,
            demands.setdefault(id(want.demand), (len(demands), want.demand))[0],
            want.work.exclusions,
            want.rollup.key if want.rollup else None,
            packs.get(want.rollup.key) if want.rollup else None,
        )
        for want in group
    )
    return Task(tuple(wants.archive.good[member] for member in group[0].work.members), group[0].slab, requests)


def _order(demands: tuple[Demand, ...], wants: Wants, settings: Settings) -> ReduceOrder:
    archive = wants.archive
    tables = {demand.table: archive.tables[demand.table] for demand in demands}
    for rollup in archive.rollups:
        if rollup.name in tables:
            tables[rollup.name] = replace(rollup, by=keyed_on(rollup, archive.good[0].labels))
    definitions = {name: archive.definitions[name] for name in tables}
    attached = {name: needed_tables(settings, table) for name, table in tables.items()}
    groupings = {name: found for table in settings.tables.values() for name, found in table.groupings.items()}
    return ReduceOrder(archive.dataset, tables, definitions, attached, demands, groupings)
