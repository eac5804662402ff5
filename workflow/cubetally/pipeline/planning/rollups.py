"""Which variables a file's rollup holds, and which tables it can answer."""

from collections.abc import Collection

from cubetally.cf.dataset import Dataset
from cubetally.cf.lookup import known_names, lookup
from cubetally.config.naming import FILE_KEY, has_shares, mentions, split_part
from cubetally.config.specs import DatasetSpec, Settings, TableSpec
from cubetally.engine.rollups import ROLLED_UP
from cubetally.errors import UserError, unknown
from cubetally.expressions.tree import Name, leaf_names, names
from cubetally.query.tasks import FileTask


def rollup_tables(dataset: DatasetSpec) -> list[TableSpec]:
    """A dataset's rollups as tables. Each is named by its place in the config, which no table's name can be."""
    return [
        TableSpec(f"datasets.{dataset.name}.rollups[{at}]", dataset.name, (), by=tuple(coordinates))
        for at, coordinates in enumerate(dataset.rollups)
    ]


def keyed_on(rollup: TableSpec, labels: Collection[str]) -> tuple[str, ...]:
    """The coordinates that a rollup is grouped by. Labels are left out, since a file has one value of each."""
    return tuple(name for name in rollup.by if name != FILE_KEY and not {name, split_part(name)[0]} & set(labels))


def rolled_variables(ds: Dataset, coordinates: tuple[str, ...]) -> tuple[str, ...]:
    """The variables with a key for every cell. A rollup would lose the cells of a missing coordinate."""
    variables = [lookup(ds, name) for name in coordinates]
    try:
        if any(variable is None or variable.read().missing().any() for variable in variables):
            return ()
    except LookupError:  # too large to be in the header, and so to roll up along
        return ()
    dims = {dim for variable in variables if variable for dim in variable.dims}
    return tuple(name for name in ds.data_variables() if dims <= set(ds.variables[name].dims))


def refuse_unused(rollup: TableSpec, ds: Dataset, coordinates: tuple[str, ...]) -> None:
    """Raises the UserError for a rollup that holds no variable of any file."""
    for name in coordinates:
        if lookup(ds, name) is None:
            raise UserError(f"{rollup.name}: {unknown('coordinate', name, known_names(ds))}")
    raise UserError(
        f"{rollup.name}: no variable has a value of {', '.join(coordinates)} for each of its cells. "
        "List coordinates of one variable, without gaps."
    )


def may_answer(table: TableSpec, coordinates: tuple[str, ...], labels: Collection[str]) -> bool:
    """Whether a table selects and groups by nothing but a rollup's coordinates and the labels."""
    offered = {*coordinates, *labels, FILE_KEY}
    wanted = [name for place, name in mentions(table) if place in ("select", "where", "by", "interval.over")]
    is_plain = not (
        table.weights or table.attach or table.define or (table.where and leaf_names(table.where) != names(table.where))
    )
    if any(map(has_shares, table.groupings.values())):  # a rollup does not know the cells' bounds
        return False
    return is_plain and all(name in offered or split_part(name)[0] in offered for name in wanted)


def lends_areas(settings: Settings, name: str) -> bool:
    """Whether a table over this one weighs by area. A rollup cannot add its cells' areas up to those of the rows."""
    over = [table for table in settings.tables.values() if table.source == name and name not in settings.datasets]
    return any("area" in table.weights or lends_areas(settings, table.name) for table in over)


def answers(task: FileTask, variables: tuple[str, ...]) -> bool:
    """Whether a rollup of these variables holds all that a task needs."""
    is_plain = all(found.function in ROLLED_UP and isinstance(found.operands[0], Name) for found in task.aggregates)
    is_held = set(task.variables or names(*task.aggregates)) <= set(variables)
    return is_plain and is_held and len(task.members) == 1 and not task.exclusions
