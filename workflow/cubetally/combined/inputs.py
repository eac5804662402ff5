"""What a combined dataset is made from: a dataset's spec, its files' headers, and a way to read the files."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

from cubetally.combined.open_files import OpenFiles, locate_all
from cubetally.config.keywords import DATASET, TABLE, config_of, reworded, rewording_errors
from cubetally.config.loading import load_settings
from cubetally.config.specs import Attachment, DatasetSpec
from cubetally.config.urls import absolute
from cubetally.dataset.archive import Archive, ArchiveFile
from cubetally.dataset.header import Schema
from cubetally.dataset.scanning import scan_files, skip_or_stop
from cubetally.errors import UserError, warn
from cubetally.query.groupers.base import Grouper
from cubetally.query.validation.names import check_reading
from cubetally.system.threads import core_count
from cubetally.tables.cube import Cube
from cubetally.tables.table import Table


class LoadedAttachment(NamedTuple):
    """An attachment, with the table or the dataset of a finished run that it names."""

    spec: Attachment
    table: Table | Cube | None = None
    groupers: Mapping[str, Grouper] = {}  # of that table's keys
    dataset: "DatasetInputs | None" = None


AttachmentLoaders = Mapping[str, Callable[[], LoadedAttachment]]  # each is loaded only if it is used


@dataclass(frozen=True)
class DatasetInputs:
    """A dataset's files, ready to be read. `archive` and `files` number them alike."""

    spec: DatasetSpec
    archive: Archive
    files: OpenFiles
    attached: AttachmentLoaders
    directory: str  # where the attachments' relative paths start


def dataset_inputs(
    spec: DatasetSpec,
    listed: Sequence[ArchiveFile],
    files: OpenFiles | None = None,
    attached: AttachmentLoaders | None = None,
    directory: str | None = None,
) -> DatasetInputs:
    """The inputs of a dataset whose headers have been read.

    Args:
        spec: The dataset's settings.
        listed: Each file's path, labels and header.
        files: Where to read them, in the same order, if not at their paths: in converted stores, say.
        attached: The attachments, if `spec` leaves them out.
        directory: Where their relative paths start, if not in the working directory.
    """
    opened = files or OpenFiles(locate_all([absolute(file.path) for file in listed]), spec.reading)
    numbers = {file.path: at for at, file in enumerate(listed)}
    on_one_time = cache(_on_one_time)
    listed = [file._replace(header=file.header._replace(schema=on_one_time(file.header.schema))) for file in listed]
    archive = Archive(listed, spec.reading, lambda path, variable: opened.read(numbers[path], variable))
    if attached is None:
        attached = {name: partial(LoadedAttachment, each) for name, each in spec.attach.items()}
    return DatasetInputs(spec, archive, opened, attached, directory or os.getcwd())


def _on_one_time(schema: Schema) -> Schema:
    """The schema with no variable marked as a snapshot, since all lie on one axis of time and are selected by it."""
    unmarked = (each._replace(meta=replace(each.meta, is_snapshot=False)) for each in schema.variables)
    return replace(schema, variables=tuple(unmarked))


def inputs_of_files(cores: int | None = None, **keywords: Any) -> DatasetInputs:
    """The files that a dataset's keys name, with their headers."""
    with rewording_errors():
        config = config_of(keywords)
        if config["tables"][TABLE]:
            raise UserError(f"`{next(iter(config['tables'][TABLE]))}` is for tables. Use cubetally.table or .grid.")
        dataset = load_settings(config).datasets[DATASET]
        files, bad = scan_files(dataset, core_count(cores))
        for warning in skip_or_stop(dataset, files, bad):
            warn(reworded(warning))
        inputs = dataset_inputs(dataset, files)
        check_reading(dataset, inputs.archive)
        return inputs
