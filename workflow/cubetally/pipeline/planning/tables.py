"""What each table should be, and whether it already is."""

from dataclasses import dataclass, field

from cubetally.config.naming import needed_tables
from cubetally.config.specs import Settings, TableSpec
from cubetally.pipeline.cache.keys import part_key, table_key
from cubetally.pipeline.planning.definitions import table_definition
from cubetally.pipeline.planning.schedule import Schedule
from cubetally.pipeline.planning.wants import Want, Wants
from cubetally.query.tasks import TablePlan


@dataclass
class TableState:
    spec: TableSpec
    definition: str
    needs: tuple[str, ...]
    wave: int  # a table that attaches another is read from the files only once that one is made
    key: str = ""
    assignment: TablePlan = field(default_factory=lambda: TablePlan(()))
    wants: list[Want] = field(default_factory=list)
    part_keys: list[str] = field(default_factory=list)  # of the wants, given the attached tables as planned
    job: str | None = None  # that made it, if it is up to date


def plan_tables(settings: Settings, wants: dict[str, Wants], schedule: Schedule) -> dict[str, TableState]:
    plans: dict[str, TableState] = {}
    for name, spec in settings.tables.items():
        needs = needed_tables(settings, spec)
        needed = [plans[other] for other in needs]
        keys = [other.key for other in needed]
        reads_files = spec.source in settings.datasets
        wave = max((other.wave + reads_files for other in needed), default=0)
        plans[name] = plan = TableState(spec, table_definition(settings, spec, schedule.options), needs, wave)
        must_stop = False
        if reads_files:
            archive = wants[spec.source].archive
            must_stop = bool(archive.bad) and not archive.skips
            plan.assignment, plan.wants = wants[spec.source].of(spec)
            plan.part_keys = [part_key(want.key, keys) for want in plan.wants]
        plan.key = table_key(plan.definition, keys, plan.part_keys)
        if not must_stop and all(other.job for other in needed) and schedule.paths.stored_table(name).exists():
            plan.job = schedule.finished_job(schedule.paths.table_marker(name), plan.key)
    return plans
