"""Digests of what a table's results depend on, apart from the input files themselves."""

from dataclasses import replace

from cubetally.config.specs import Interval, Settings, TableSpec
from cubetally.engine.budget import AMPLE_MB
from cubetally.pipeline.cache.links import attachment_digest
from cubetally.pipeline.planning.schedule import RunOptions
from cubetally.pipeline.versions import arithmetic_version
from cubetally.query.attachments.paths import used_attachments
from cubetally.query.groupers.registry import groupers_of
from cubetally.system import serialization


def grouping_files(table: TableSpec) -> dict[str, str]:
    """The fingerprints of a table's files of regions, by path."""
    paths = [path for grouper in groupers_of(table).values() for path in grouper.files]
    return {path: attachment_digest(path) for path in paths}


def partial_definition(settings: Settings, table: TableSpec, options: RunOptions) -> str:
    """What a table's partials depend on. The columns are left out, so that renaming one reads no file again."""
    dataset = settings.datasets.get(table.source)
    return serialization.digest(
        arithmetic_version(),
        options.environment,
        min(settings.memory_mb, AMPLE_MB),
        replace(
            table,
            name="",
            columns=(),
            formats=(),
            plot=None,
            attach={},
            interval=table.interval and Interval(table.interval.over),
        ),
        grouping_files(table),
        (dataset.reading, used_attachments(dataset.attach, table)) if dataset else used_attachments({}, table),
    )


def table_definition(settings: Settings, table: TableSpec, options: RunOptions) -> str:
    """What a table's own files depend on, apart from its partials."""
    return serialization.digest(
        partial_definition(settings, table, options), table.name, table.columns, table.formats, table.interval
    )
