"""What a combined dataset is made from: a dataset's spec, its files' headers, and a way to read the files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from cubetally.combined.open_files import OpenFiles, locate_all
from cubetally.config.keywords import DATASET, TABLE, config_of, reworded, rewording_errors
from cubetally.config.loading import load_settings
from cubetally.config.specs import DatasetSpec
from cubetally.config.urls import absolute
from cubetally.dataset.archive import Archive, ArchiveFile
from cubetally.dataset.scanning import scan_files, skip_or_stop
from cubetally.errors import UserError, warn
from cubetally.system.threads import core_count


@dataclass(frozen=True)
class DatasetInputs:
    """A dataset's files, ready to be read. `archive` and `files` number them alike."""

    spec: DatasetSpec
    archive: Archive
    files: OpenFiles
    attached: Collection[str]  # the names of the dataset's attachments


def dataset_inputs(
    spec: DatasetSpec,
    listed: Sequence[ArchiveFile],
    files: OpenFiles | None = None,
    attached: Collection[str] | None = None,
) -> DatasetInputs:
    """The inputs of a dataset whose headers have been read.

    Args:
        spec: The dataset's settings.
        listed: Each file's path, labels and header.
        files: Where to read them, in the same order, if not at their paths: in converted stores, say.
        attached: The names of the attachments, if `spec` leaves them out.
    """
    opened = files or OpenFiles(locate_all([absolute(file.path) for file in listed]), spec.reading)
    numbers = {file.path: at for at, file in enumerate(listed)}
    archive = Archive(listed, spec.reading, lambda path, variable: opened.read(numbers[path], variable))
    return DatasetInputs(spec, archive, opened, tuple(spec.attach) if attached is None else attached)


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
        return dataset_inputs(dataset, files)
