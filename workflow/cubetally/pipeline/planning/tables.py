"""Gives each table of the config its key, and finds those that are up to date."""

from dataclasses import dataclass, field

from cubetally.config.naming import needed_tables
from cubetally.config.specs import Settings, TableSpec
from cubetally.engine.budget import require_fit
from cubetally.engine.cubes.planning import CubePlan, plan_cube
from cubetally.pipeline.cache.keys import partial_key, table_key
from cubetally.pipeline.cache.manifests import (
    PlannedPartial,
)
from cubetally.pipeline.cache.markers import read_marker
from cubetally.pipeline.planning.attached_tables import check_attached_tables
from cubetally.pipeline.planning.definitions import table_definition
from cubetally.pipeline.planning.partials import PartialPlanner
from cubetally.pipeline.planning.schedule import Schedule
from cubetally.pipeline.planning.shards import intact_shards
from cubetally.query.tasks import TablePlan
from cubetally.system import checksummed, serialization
from cubetally.tables import stored

# Up to this size, a table that rollups answer is no cube, for its regions would read the files.
MOST_ROLLED_UP_ROWS = 2**20


@dataclass
class PlannedTable:
    """What a table should be made of, and whether it already is."""

    spec: TableSpec
    definition: str
    needs: tuple[str, ...]
    phase: int  # a table that attaches another is read from the files only once that one is made
    key: str = ""
    plan: TablePlan = field(default_factory=lambda: TablePlan(()))
    partials: list[PlannedPartial] = field(default_factory=list)
    partial_keys: list[str] = field(default_factory=list)  # of the partials, given the attached tables as planned
    cube: CubePlan | None = None  # if it is made region by region, in place of its partials
    job: str | None = None  # that made it, if it is up to date


def plan_tables(settings: Settings, planners: dict[str, PartialPlanner], schedule: Schedule) -> dict[str, PlannedTable]:
    """Every table with its key, each after the tables that it needs."""
    tables: dict[str, PlannedTable] = {}
    for name, spec in settings.tables.items():
        needs = needed_tables(settings, spec)
        needed = [tables[other] for other in needs]
        keys = [other.key for other in needed]
        reads_files = spec.source in settings.datasets
        phase = max((other.phase + reads_files for other in needed), default=0)
        tables[name] = table = PlannedTable(spec, table_definition(settings, spec, schedule.options), needs, phase)
        must_stop = False
        if reads_files:
            planner = planners[spec.source]
            must_stop = bool(planner.dataset.bad) and not planner.dataset.skips
            table.plan, table.partials = planner.plan(spec)
            if all(partial.rollup for partial in table.partials) and table.plan.rows <= MOST_ROLLED_UP_ROWS:
                require_fit(spec, table.plan.rows, settings.memory_mb)
            else:
                table.cube = plan_cube(spec, table.plan, settings.memory_mb)
            check_attached_tables(settings, spec, table.plan, {key: each.dataset for key, each in planners.items()})
            if table.plan.steps:  # files that give it no cell can decide which steps are expected
                table.definition = serialization.digest(table.definition, table.plan.steps)
            table.partial_keys = [partial_key(partial.key, keys) for partial in table.partials]
        elif spec.attach:
            table.definition = serialization.digest(
                table.definition, next(iter(planners.values())).attached_to_rows(spec)
            )
        table.key = table_key(table.definition, keys, table.partial_keys)
        is_forced = not schedule.options.forced_steps.isdisjoint(("reduce", "audit", f"aggregate_{name}"))
        if not must_stop and not is_forced and all(other.job for other in needed):
            job = schedule.finished_job(schedule.paths.table_marker(name), table.key)
            table.job = job if job and checksummed.is_whole(schedule.paths.stored_table(name), stored.MARK) else None
            shards = read_marker(schedule.paths.table_marker(name)).get("shards", ()) if table.job else ()
            if len(intact_shards(stored.shard_folder(schedule.paths.stored_table(name)), shards)) < len(shards):
                table.job = None
    return tables
