"""The inputs that a config names, before any search: the paths to wait for, and what its patterns would match."""

import fnmatch
import os
from collections.abc import Iterator
from contextlib import suppress

from cubetally.config.naming import FILE_KEY
from cubetally.config.paths import expanded
from cubetally.config.specs import DatasetSpec, Settings
from cubetally.dataset.search import has_wildcards
from cubetally.dataset.sheets import read_rows
from cubetally.errors import UserError
from cubetally.io.formats import DATA_SUFFIXES
from cubetally.query.groupers.registry import groupers_of


def plain_paths(settings: Settings) -> list[str]:
    """The files, sheets, attachments and files of groupings that are named without a wildcard or a label."""
    paths = []
    for dataset in settings.datasets.values():
        paths += [*map(expanded, dataset.files), dataset.sheet or ""]
        paths += [getattr(source, "file", "") for source in dataset.attach.values()]
    for table in settings.tables.values():
        paths += [getattr(source, "file", "") for source in table.attach.values()]
        paths += [path for grouper in groupers_of(table).values() for path in grouper.files]
    return [path for path in dict.fromkeys(paths) if _is_plain(path)]


def paths_in_sheets(settings: Settings) -> Iterator[tuple[list[str], list[str]]]:
    """The plain paths that each sheet lists: from the working directory, and from the sheet's folder."""
    for sheet in filter(None, (dataset.sheet for dataset in settings.datasets.values())):
        with suppress(UserError):  # the plan explains it
            paths = list(filter(_is_plain, map(expanded, read_rows(sheet, [FILE_KEY]).texts(FILE_KEY))))
            yield paths, [os.path.join(os.path.dirname(sheet), path) for path in paths]


def would_match(dataset: DatasetSpec, path: str) -> bool:
    """Whether `files` would find a file or folder at `path`, or something in it. It need not exist."""
    parts = os.path.abspath(path).split(os.sep)
    return any(_matches(os.path.abspath(expanded(pattern)).split(os.sep), parts) for pattern in dataset.files)


def _matches(pattern: list[str], parts: list[str]) -> bool:
    if not parts:
        return True
    if parts[0].startswith(".") and not (pattern and pattern[0].startswith(".")):
        return False
    if not pattern or pattern in (["**"], ["*"]):  # these stand for data files
        return parts[-1].lower().endswith((*DATA_SUFFIXES, ".zarr"))
    if pattern[0] == "**":
        return _matches(pattern[1:], parts) or (len(parts) > 1 and _matches(pattern, parts[1:]))
    if len(parts) == 1 and len(pattern) > 1:  # a folder on the way, if the pattern spells it out
        return parts[0] == pattern[0]
    is_match = parts[0] == pattern[0] or fnmatch.fnmatchcase(parts[0], pattern[0])
    return is_match and _matches(pattern[1:], parts[1:])


def _is_plain(path: str) -> bool:
    return bool(path) and not has_wildcards(path) and "{" not in path and "://" not in path
