"""Finds a dataset's files and reads their headers, for callers that keep nothing between runs."""

from collections.abc import Iterable, Mapping, Sequence

from cubetally.config.specs import DatasetSpec, Label, Reading
from cubetally.config.urls import is_url
from cubetally.dataset.archive import ArchiveFile
from cubetally.dataset.files import LabelledPath, list_files
from cubetally.dataset.header import Header
from cubetally.dataset.header_reading import FILES_PER_PROCESS, read_header, read_headers
from cubetally.errors import UserError, bad_files, counted
from cubetally.io.xarray_source import is_lent
from cubetally.system.progress import with_progress
from cubetally.system.threads import WAITING_THREADS, map_ahead

Listed = tuple[str, dict[str, Label]]  # a file's path and labels


def scan_files(dataset: DatasetSpec, cores: int) -> tuple[list[ArchiveFile], dict[str, str]]:
    """The good files in path order, and the cause for each bad one."""
    return scan_listed(listed_files(dataset), dataset.reading, cores)


def listed_files(dataset: DatasetSpec) -> list[Listed]:
    """The dataset's files in path order."""
    lent = [LabelledPath(path) for path in dataset.files if is_lent(path)]
    return [(file.path, file.labels) for file in lent or list_files(dataset, None)]


def scan_listed(found: Sequence[Listed], reading: Reading, cores: int) -> tuple[list[ArchiveFile], dict[str, str]]:
    """As `scan_files`, for these paths with their labels. A few files are read in this process."""
    paths = [path for path, _ in found]
    headers: Iterable[Header | str]
    if len(paths) <= FILES_PER_PROCESS:
        threads = WAITING_THREADS if any(map(is_url, paths)) else 1
        headers = map_ahead(lambda path: read_header(path, reading), paths, threads)
    else:
        headers = read_headers(paths, reading, cores)
    return good_and_bad(found, headers)


def good_and_bad(found: Sequence[Listed], headers: Iterable[Header | str]) -> tuple[list[ArchiveFile], dict[str, str]]:
    """The files that have a header, and the cause for each of the others."""
    good, bad = [], {}
    for (path, labels), header in zip(found, with_progress(headers, [1] * len(found), "Reading headers"), strict=True):
        if isinstance(header, str):
            bad[path] = header
        else:
            good.append(ArchiveFile(path, labels, header))
    return good, bad


def skip_or_stop(dataset: DatasetSpec, good: Sequence[ArchiveFile], bad: Mapping[str, str]) -> list[str]:
    """The warning that names the skipped files, if there are any. Raises UserError if they may not be skipped."""
    if not bad:
        return []
    place = f"datasets.{dataset.name}"
    if not good:
        raise UserError(f"{place}: no file can be read.\n{bad_files(bad)}")
    if dataset.on_bad_file == "stop":
        raise UserError(
            f"{place} has {counted(len(bad), 'bad file')}:\n{bad_files(bad)}\n"
            "Replace or remove each, or set `on_bad_file: skip` to leave them out."
        )
    return [f"{place}: skipped {len(bad):,} of {len(good) + len(bad):,} files:\n{bad_files(bad)}"]
