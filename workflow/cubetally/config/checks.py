"""What can be found wrong with a config before any data file is opened. Each problem starts with its place."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from cubetally.config.label_patterns import label_names, placeholders
from cubetally.config.naming import (
    AXES,
    FILE_KEY,
    PERIODS,
    has_fractions,
    has_shares,
    key_columns,
    mentions,
    needed_tables,
    output_columns,
    split_part,
    value_columns,
)
from cubetally.config.paths import expanded, path_problem
from cubetally.config.specs import (
    Attachment,
    Bins,
    CsvAttachment,
    DatasetAttachment,
    DatasetSpec,
    FileAttachment,
    Points,
    Regridding,
    Settings,
    Shapes,
    TableAttachment,
    TableSpec,
)
from cubetally.config.urls import is_url, is_web, split_url
from cubetally.errors import UserError, unknown
from cubetally.expressions.tree import aggregates
from cubetally.statistics.registry import STATISTICS


def problems(settings: Settings) -> Iterator[str]:
    """The mistakes in how the datasets, groupings and tables refer to each other."""
    yield from _path_problems({"output": settings.output})  # a variable in `scratch` may exist only on the nodes
    yield from _storage_clashes(settings)
    yield from _case_clashes("datasets", settings.datasets)
    yield from _case_clashes("tables", settings.tables)
    if FILE_KEY in settings.grouping_names:
        yield f"groupings.{FILE_KEY}: '{FILE_KEY}' is the key for each file's path. Choose another name."
    for dataset in settings.datasets.values():
        yield from (f"datasets.{dataset.name}.{problem}" for problem in _dataset_problems(settings, dataset))
    for table in settings.tables.values():
        yield from (f"tables.{table.name}.{problem}" for problem in _table_problems(settings, table))
        for name, grouping in table.groupings.items():
            if isinstance(grouping, Shapes | Points | Regridding):
                key = {Shapes: "shapes", Points: "points", Regridding: "grid"}[type(grouping)]
                yield from _path_problems({f"groupings.{name}.{key}": grouping.path})


def in_running_order(settings: Settings) -> dict[str, TableSpec]:
    """The order of the config, except that a table follows those that it needs."""
    needs = {name: needed_tables(settings, table) for name, table in settings.tables.items()}
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise UserError(
            f"tables.{cycle[0]}: these tables need each other in a cycle: {' -> '.join(cycle)}. "
            "Change a `from`, or take the attached column out of one of them."
        ) from None
    ordered: dict[str, TableSpec] = {}
    pending = list(needs)[::-1]
    while pending:
        if waiting := [name for name in needs[pending[-1]] if name not in ordered]:
            pending += waiting[::-1]
        else:
            name = pending.pop()
            ordered[name] = settings.tables[name]
    return ordered


def named_paths(settings: Settings, dataset: DatasetSpec) -> list[str]:
    """The patterns, the sheet and the attached files of a dataset and its tables."""
    own = (
        source for table in settings.tables.values() if table.source == dataset.name for source in table.attach.values()
    )
    attached = (
        each.file for each in (*dataset.attach.values(), *own) if isinstance(each, FileAttachment | CsvAttachment)
    )
    return [*map(expanded, dataset.files), *filter(None, [dataset.sheet]), *attached]


def _storage_clashes(settings: Settings) -> Iterator[str]:
    """Datasets that reach one bucket in different ways. A URL must mean one thing in a run."""
    firsts: dict[str, DatasetSpec] = {}
    for dataset in settings.datasets.values():
        for bucket in (
            split_url(path)[0] for path in named_paths(settings, dataset) if is_url(path) and not is_web(path)
        ):
            if (first := firsts.setdefault(bucket, dataset)).storage != dataset.storage:
                yield f"datasets.{dataset.name}.storage: '{first.name}' also reads {bucket}. Give both the same."


def _path_problems(paths: dict[str, str | None], may_be_url: bool = False) -> Iterator[str]:
    for place, path in paths.items():
        if path and (problem := path_problem(path, may_be_url)):
            yield f"{place}: cannot use '{path}'. {problem}"


def _case_clashes(place: str, names: Iterable[str]) -> Iterator[str]:
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.setdefault(name.casefold(), name)) != name:
            yield f"{place}: '{other}' and '{name}' would share their files on some file systems. Rename one."


def _dataset_problems(settings: Settings, dataset: DatasetSpec) -> Iterator[str]:
    try:
        labels = label_names(dataset.labels) if dataset.labels else []
    except UserError as error:
        yield f"labels: {error}"
        return
    yield from _path_problems({"sheet": dataset.sheet}, may_be_url=True)
    yield from _path_problems({"storage.endpoint": dataset.storage.endpoint}, may_be_url=True)
    taken = {FILE_KEY: "the key for each file's path"} | dict.fromkeys(settings.grouping_names, "a grouping")
    given = [("labels", "a label", labels), ("attach", "an attachment", list(dataset.attach))]
    for key, what, names in [*given, ("define", "a defined variable", list(dataset.define))]:
        yield from (f"{key}: '{name}' is both {what} and {taken[name]}. Rename it." for name in names if name in taken)
        taken |= dict.fromkeys(names, what)
    yield from _attachment_problems(settings, dataset.attach, None if dataset.sheet else labels)


def _attachment_problems(settings: Settings, attach: dict[str, Attachment], labels: list[str] | None) -> Iterator[str]:
    """The mistakes in `attach`. `labels` is None for a sheet, whose labels are not known yet."""
    for name, source in attach.items():
        if isinstance(source, TableAttachment):
            yield from (f"attach.{name}.{problem}" for problem in _attached_table_problems(settings, source))
        elif isinstance(source, DatasetAttachment):
            if (other := settings.datasets.get(source.dataset)) is None:
                yield f"attach.{name}.dataset: {unknown('dataset', source.dataset, settings.datasets)}"
            elif source.variable in (*other.define, *other.attach):
                yield (
                    f"attach.{name}.variable: '{source.variable}' is not in the files of '{other.name}', but defined "
                    "or attached there. Attach what it is made from, or attach a table of it."
                )
        elif unusable := list(_path_problems({f"attach.{name}.file": source.file}, may_be_url=True)):
            yield from unusable
        else:
            yield from (f"attach.{name}.file: {problem}" for problem in _template_problems(source.file, labels))


def _own_attachment_problems(settings: Settings, table: TableSpec) -> Iterator[str]:
    dataset = settings.datasets.get(table.source) or DatasetSpec(table.source)
    for name in table.attach:
        if name in (FILE_KEY, *settings.grouping_names, *dataset.define):
            yield f"attach: '{name}' is also a key or a defined variable. Rename it."
    with suppress(UserError):  # a mistake in the labels is the dataset's
        labels = label_names(dataset.labels) if dataset.labels else []
        yield from _attachment_problems(settings, table.attach, None if dataset.sheet else labels)


def _attached_table_problems(settings: Settings, source: TableAttachment) -> Iterator[str]:
    if source.table not in settings.tables:
        yield f"table: {unknown('table', source.table, settings.tables)}"
    elif source.column not in (columns := value_columns(settings.tables[source.table])):
        yield f"column: in the table '{source.table}', {unknown('column', source.column, columns)}"


def _template_problems(template: str, labels: list[str] | None) -> Iterator[str]:
    try:
        used = [placeholder.name for placeholder in placeholders(template)]
    except UserError as error:
        yield str(error)
        return
    yield from (unknown("label", name, labels) for name in used if labels is not None and name not in labels)


def _table_problems(settings: Settings, table: TableSpec) -> Iterator[str]:
    for name, count in Counter(output_columns(table)).items():
        if count > 1:
            key = "by" if table.per_variable else "columns"
            yield f"{key}: the table would have two columns named '{name}', counting its keys. Rename one."
    for column in table.columns:
        for aggregate in aggregates(column.tree):
            if problem := STATISTICS[aggregate.function].problem(dict(aggregate.options), bool(table.weights)):
                has_parts = table.weights and any(map(has_fractions, table.groupings.values()))
                hint = " The cells' shares are weights too." if has_parts and "weights" in problem else ""
                yield f"columns.{column.name}: {problem}{hint}"
    if len(sharing := [name for name, grouping in table.groupings.items() if has_shares(grouping)]) > 1:
        yield (
            f"by: '{sharing[0]}' and '{sharing[1]}' both give cells shares, which do not say where in a cell the two "
            "meet. Make a table by the grid first, and one by the other `from` that."
        )
    yield from _window_problems(table)
    yield from _interval_problems(table)
    yield from _own_attachment_problems(settings, table)
    yield from _plot_problems(table)
    yield from _grouping_misuses(settings, table)
    if table.source not in settings.datasets:
        yield from _unknown_columns(table, settings.tables[table.source])


def _window_problems(table: TableSpec) -> Iterator[str]:
    for key in table.window:
        if key not in table.by:
            yield f"window: {unknown('key', key, table.by)}"
        elif key == FILE_KEY or (key in table.groupings and not isinstance(table.groupings[key], Bins)):
            yield f"window: the values of '{key}' have no neighbours. Name a time, a part of one, a number or bins."


def _interval_problems(table: TableSpec) -> Iterator[str]:
    if not table.interval:
        return
    over = table.interval.over
    if over in table.by:
        yield f"interval.over: each row has just one '{over}', so there is nothing to resample. Take it out of `by`."
    for column in table.columns:
        for aggregate in aggregates(column.tree):
            if why := STATISTICS[aggregate.function].why_not_resampled:
                yield (
                    f"interval: {aggregate.function} cannot be resampled, for {why}. Move '{column.name}' to a table "
                    f"by '{over}', and take the interval of its mean in a table `from` that."
                )


def _plot_problems(table: TableSpec) -> Iterator[str]:
    plot, columns = table.plot or {}, value_columns(table)
    yield from (f"plot.columns: {unknown('column', n, columns)}" for n in plot.get("columns", ()) if n not in columns)
    if "hatch" in plot and plot["hatch"]["column"] not in columns:
        yield f"plot.hatch.column: {unknown('column', plot['hatch']['column'], columns)}"
    if "colormap" in plot:
        from matplotlib import colormaps

        if plot["colormap"] not in colormaps:
            yield f"plot.colormap: {unknown('colour map', plot['colormap'], colormaps)}"
    keys = output_columns(table)[: -len(columns)]
    named = [(axis, plot[axis]) for axis in "xy" if axis in plot] + [("facet", key) for key in plot.get("facet", ())]
    renamed = dict(zip(table.by, key_columns(table), strict=True))
    if len({renamed.get(name, name) for _, name in named}) < len(named):
        yield "plot: x, y and facet must name different keys."
    for option, name in named:
        if name not in (*keys, *table.by, *AXES):
            hint = f" '{name}' is a column, and `columns` chooses among those." if name in columns else ""
            yield f"plot.{option}: {unknown('key', name, keys)}{hint}"


def _grouping_misuses(settings: Settings, table: TableSpec) -> Iterator[str]:
    if table.source not in settings.datasets:
        return  # there, the name may be a key of the source
    for key, name in dict.fromkeys(mentions(table)):
        if name in settings.grouping_names:
            remedy = "Give the grouping a name of its own." if key == "by" else "Only `by` can use a grouping."
            yield f"{key}: '{name}' is a grouping, but is used as a variable, coordinate or label. {remedy}"


def _unknown_columns(table: TableSpec, source: TableSpec) -> Iterator[str]:
    known = output_columns(source)
    # An axis can only be one of the source's plain keys.
    has_plain_key = any(split_part(key)[1] in (None, "date", *PERIODS) for key in source.by)
    times = (key.removesuffix(".date") for key in source.by)
    findable = {*known, *table.attach, *source.by, *times, *(AXES if has_plain_key else ())}
    for key, name in dict.fromkeys(mentions(table)):
        if name not in findable and split_part(name)[0] not in findable:
            yield f"{key}: in the table '{source.name}', {unknown('column', name, known)}"
