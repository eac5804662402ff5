"""From the config as YAML gives it to checked settings."""

import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from cubetally.config import checks, models, specs
from cubetally.config.definitions import parse_definitions, with_definitions
from cubetally.config.messages import explained, refusal
from cubetally.config.naming import GRID_COLUMNS, SHARE, has_fractions, split_part, table_names
from cubetally.config.paths import concealed, expanded, storage_from
from cubetally.config.urls import use_storage
from cubetally.config.yaml_aliases import require_few_repeats
from cubetally.errors import UserError, listing, unknown
from cubetally.expressions.durations import parse_duration
from cubetally.expressions.parser import parse_column, parse_condition
from cubetally.expressions.tree import Node, Signature
from cubetally.statistics.registry import SIGNATURES


def load_settings(raw: Mapping[str, Any]) -> specs.Settings:
    """The settings, or a UserError that names all the mistakes. Opens no file, but sets how URLs are reached."""
    require_few_repeats(raw)
    try:
        config = models.Config.model_validate(concealed(dict(raw) if isinstance(raw, Mapping) else raw))
    except ValidationError as error:
        raise refusal(explained(error)) from None
    if not config.tables:
        config.tables = {
            f"{name}_summary": models.TableSection.model_validate({"from": name}) for name in config.datasets
        }
    problems: list[str] = []
    tables = {name: _table(name, config, problems) for name in config.tables}
    if problems:
        raise refusal(problems)
    defined = {
        name: parse_definitions(each.define, f"datasets.{name}.define") for name, each in config.datasets.items()
    }
    tables = {name: with_definitions(table, defined.get(table.source, {})) for name, table in tables.items()}
    settings = specs.Settings(
        datasets={name: _dataset(name, config, tables, defined[name]) for name in config.datasets},
        tables=tables,
        grouping_names=tuple(config.groupings),
        output=expanded(config.output).rstrip(os.sep) or os.sep,
        memory_mb=config.memory_mb,
        scratch=config.scratch and expanded(config.scratch),
        resolved=_resolved(config, tables),
    )
    if problems := list(dict.fromkeys(checks.problems(settings))):
        raise refusal(problems)
    for dataset in settings.datasets.values():
        for path in checks.named_paths(settings, dataset):
            use_storage(path, dataset.storage)
    return replace(settings, tables=checks.in_running_order(settings))


def _reading(dataset: models.DatasetSection) -> specs.Reading:
    return specs.Reading(
        group=dataset.group,
        rename=dataset.rename,
        time=dataset.time,
        units=dataset.units,
        missing_values={variable: tuple(values) for variable, values in dataset.missing_values.items()},
        apply_valid_range=dataset.valid_range == "apply",
        time_shift=parse_duration(dataset.time_shift or "0h"),
        year_start=dataset.year_start,
        dims=tuple(dataset.dims),
        lat=dataset.lat,
        lon=dataset.lon,
        attributes=dataset.attributes,
    )


def _dataset(
    name: str, config: models.Config, tables: dict[str, specs.TableSpec], define: dict[str, Node]
) -> specs.DatasetSpec:
    dataset = config.datasets[name]
    own = (config.tables[table.name] for table in tables.values() if table.source == name)
    attached = [*dataset.attach.values(), *(source for table in own for source in table.attach.values())]
    used = [split_part(each)[0] for table in tables.values() if table.source == name for each in table_names(table)]
    used += [dataset.time or "", *(key for source in attached for key in source.pairs.values())]
    # Stores keep the files' names for dimensions.
    lengths = dataset.zarr.chunks
    chunks = lengths | {old: lengths[new] for old, new in dataset.rename.items() if new in lengths}
    return specs.DatasetSpec(
        name=name,
        files=tuple(dataset.files or ()),
        sheet=dataset.sheet and expanded(dataset.sheet),
        after=tuple(dataset.after),
        labels=dataset.labels,
        reading=_reading(dataset),
        attach={key: _attachment(key, source, config) for key, source in dataset.attach.items()},
        overlap=dataset.overlap,
        on_bad_file=dataset.on_bad_file,
        convert=dataset.convert,
        store=specs.StoreOptions(dataset.zarr.format, chunks, dataset.zarr.combine),
        fingerprint=dataset.fingerprint,
        storage=storage_from(dataset.storage.model_dump()),
        rollups=tuple(tuple(rollup) for rollup in dataset.rollups),
        define=define,
        capitalised=tuple(sorted({each for each in used if dataset.sheet and each != each.lower()})),
    )


def load_attachment(resolved: Mapping[str, Any], dataset: str, name: str) -> specs.Attachment:
    """One attachment of a finished run's config. The files and variables of the environment of others may be gone."""
    config = models.Config.model_validate({"datasets": resolved["datasets"]})
    return _attachment(name, config.datasets[dataset].attach[name], config)


def _attachment(name: str, source: models.AttachmentSection, config: models.Config) -> specs.Attachment:
    match, unmatched = tuple(source.pairs.items()), source.unmatched
    if source.table:
        return specs.TableAttachment(source.table, source.column or name, match, unmatched)
    if source.dataset:
        other = config.datasets.get(source.dataset)  # an unknown one is refused later, with the other mistakes
        reading, overlap = (_reading(other), other.overlap) if other else (specs.Reading(), "stop")
        return specs.DatasetAttachment(source.dataset, source.variable or name, match, unmatched, reading, overlap)
    path = expanded(str(source.file))
    if source.is_csv:
        headers = tuple(source.match) if isinstance(source.match, dict) else ()
        return specs.CsvAttachment(path, tuple(source.pairs.values()), source.column or name, headers, unmatched)
    return specs.FileAttachment(path, source.variable or name, match, unmatched)


def _selection(selection: models.Selection) -> specs.Selection:
    return {
        name: tuple(
            specs.Range(item.min, item.max) if isinstance(item, models.RangeSection) else item for item in items
        )
        for name, items in selection.items()
    }


def _grouping(grouping: models.GroupingSection) -> specs.Grouping:
    if grouping.subsets:
        return specs.Subsets({name: _selection(selection) for name, selection in grouping.subsets.items()})
    if grouping.of and grouping.edges:
        return specs.Bins(grouping.of, tuple(grouping.edges))
    if isinstance(grouping.grid, str):
        return specs.Regridding(path=expanded(grouping.grid))
    if grouping.grid:
        return specs.Regridding(grouping.grid)
    if grouping.points:
        return specs.Points(expanded(grouping.points), str(grouping.name), grouping.method or "nearest")
    return specs.Shapes(expanded(str(grouping.shapes)), str(grouping.name), grouping.cells or "centre")


def _weights(named: Sequence[str], groupings: Collection[specs.Grouping]) -> tuple[str, ...]:
    """The weights that the table names, and those that come with its keys' shares."""
    if "area" not in named and any(isinstance(grouping, specs.Regridding) for grouping in groupings):
        return ("area", *named)
    return (SHARE,) if not named and any(map(has_fractions, groupings)) else tuple(named)


def _keys(table: models.TableSection, config: models.Config) -> Iterator[str]:
    """Over a table that is keyed on a `grid`, the name of that grouping means its two columns."""
    for key in table.by:
        is_inherited_grid = (
            key in config.groupings and config.groupings[key].grid and not _is_grouping(key, table, config)
        )
        yield from GRID_COLUMNS if is_inherited_grid else [key]


def _table(name: str, config: models.Config, problems: list[str]) -> specs.TableSpec:
    """The table's spec, without the parts whose mistakes it adds to `problems`."""
    table = config.tables[name]

    def parsed(key: str, parse: Callable[[str, Mapping[str, Signature]], Node], text: str) -> Node | None:
        try:
            return parse(text, SIGNATURES)
        except UserError as error:
            problems.append(f"tables.{name}.{key}: {error}")
            return None

    if problem := _source_problem(name, config):
        problems.append(f"tables.{name}.from: {problem}")
    strays = {each: problem for each in table.statistics if (problem := _statistic_problem(each))}
    problems += [f"tables.{name}.statistics: {problem}" for problem in strays.values()]
    given = table.columns or {}
    metadata = {key: found.model_dump() for key, found in given.items() if isinstance(found, models.ColumnSection)}
    texts = {key: metadata[key].pop("expression") if key in metadata else str(found) for key, found in given.items()}
    texts = texts or {each: f"{each}({specs.EACH_VARIABLE})" for each in table.statistics if each not in strays}
    trees = {column: parsed(f"columns.{column}", parse_column, text) for column, text in texts.items()}
    overrides = table.plot.model_dump(exclude_none=True) if isinstance(table.plot, models.PlotSection) else {}
    groupings = {key: _grouping(config.groupings[key]) for key in table.by if _is_grouping(key, table, config)}
    return specs.TableSpec(
        name=name,
        source=table.source or next(iter(config.datasets)),
        columns=tuple(
            specs.ColumnSpec(column, texts[column], tree, **metadata.get(column, {}))
            for column, tree in trees.items()
            if tree
        ),
        per_variable=not table.columns,
        variables=tuple(table.variables) if table.variables else None,
        select=_selection(table.select),
        where=parsed("where", parse_condition, table.where) if table.where else None,
        by=tuple(_keys(table, config)),
        groupings=groupings,
        weights=_weights(table.weights, groupings.values()),
        window={key: size for key, size in table.window.items() if size > 1},
        min_coverage=table.min_coverage,
        attach={key: _attachment(key, source, config) for key, source in table.attach.items()},
        interval=specs.Interval(**table.interval.model_dump()) if table.interval else None,
        formats=tuple(table.formats),
        plot=None if table.plot is False else overrides,
    )


def _is_grouping(key: str, table: models.TableSection, config: models.Config) -> bool:
    """Over a table that is keyed on a grouping, its name means that key."""
    source = None if table.source in config.datasets else config.tables.get(table.source or "")
    return key in config.groupings and not (source and key in source.by)


def _source_problem(name: str, config: models.Config) -> str | None:
    source = config.tables[name].source
    if source is None:
        return f"say which dataset to read: {listing(config.datasets)}." if len(config.datasets) > 1 else None
    if source in config.datasets and source in config.tables and source != name:
        return f"'{source}' is both a dataset and a table. Rename one."
    if source not in config.datasets and source not in config.tables:
        return unknown("dataset or table", source, [*config.datasets, *(config.tables.keys() - {name})])
    return None


def _statistic_problem(name: str) -> str | None:
    simple = [
        function
        for function, signature in SIGNATURES.items()
        if signature.operands == 1 and all(default is not None for _, default in signature.options)
    ]
    if name in simple:
        return None
    if name.partition("(")[0] in SIGNATURES:
        return f"'{name}' takes arguments, so it belongs in `columns`. Known here: {listing(simple)}."
    return unknown("statistic", name, simple)


def _resolved(config: models.Config, tables: dict[str, specs.TableSpec]) -> dict[str, Any]:
    """The config with its defaults. Loading it gives the same settings."""
    resolved = config.model_dump(by_alias=True, exclude_none=True)
    for name, table in tables.items():
        entry = {"from": table.source} | resolved["tables"][name]
        if not table.per_variable:
            del entry["statistics"]
        resolved["tables"][name] = entry
    return _finite(resolved)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
