"""Lists a dataset's files, from patterns or a sheet, each once and with its labels."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice

from cubetally.config.naming import FILE_KEY
from cubetally.config.paths import expanded, path_problem
from cubetally.config.specs import DatasetSpec, Label
from cubetally.config.urls import Storage, absolute, holds_secret, is_url, split_url, use_storage
from cubetally.dataset.labels import Labeller
from cubetally.dataset.search import Found, Search, has_wildcards
from cubetally.dataset.sheets import read_rows
from cubetally.errors import UserError, listing
from cubetally.io.bytestores.base import CannotList, Entry
from cubetally.io.bytestores.registry import store_of
from cubetally.system.threads import WAITING_THREADS, map_ahead


@dataclass(frozen=True)
class LabelledPath:
    """A file of a dataset, which has not been opened yet."""

    path: str  # as matched, with `~` and environment variables expanded
    labels: dict[str, Label] = field(default_factory=dict)
    listed: Entry | None = field(default=None, compare=False)  # what a server said of it


Labelled = tuple[Found, dict[str, Label]]
PATHS_SHOWN = 5


def list_files(dataset: DatasetSpec, output: str | None, passed_over: list[str] | None = None) -> list[LabelledPath]:
    """The dataset's files, sorted by path. Those under the folder `output` are no inputs, and go into `passed_over`."""
    key = "sheet" if dataset.sheet else "files"
    try:
        if dataset.sheet:
            inputs = list(_from_sheet(dataset.sheet, dataset.capitalised, output, dataset.storage))
        else:
            inputs = list(_from_patterns(dataset.files, output, passed_over))
        if dataset.labels:
            key = "labels"
            inputs = _with_path_labels(inputs, dataset.labels)
    except UserError as error:
        raise UserError(f"datasets.{dataset.name}.{key}: {error}") from None
    return _each_once(inputs)


def _from_patterns(patterns: tuple[str, ...], output: str | None, passed_over: list[str] | None) -> Iterator[Labelled]:
    search, failures = Search(output), []
    for typed, found in zip(patterns, _search_each(search, list(map(expanded, patterns))), strict=True):
        if not found:
            failures.append(_no_match(typed, output if search.met_output else None))
        elif search.met_output and passed_over is not None:
            passed_over += {each.path for each in Search(None).inputs(expanded(typed))} - {each.path for each in found}
        yield from ((each, {}) for each in found)
    if failures:
        raise UserError("\n".join(failures))


def _search_each(search: Search, patterns: list[str]) -> Iterator[list[Found]]:
    """What each pattern matches. Servers are asked side by side."""
    return map_ahead(search.inputs, patterns, WAITING_THREADS if all(map(is_url, patterns)) else 1)


def _from_sheet(path: str, capitalised: tuple[str, ...], output: str | None, storage: Storage) -> Iterator[Labelled]:
    sheet, search = read_rows(path, [FILE_KEY]), Search(output)
    spelling = {name.lower(): name for name in capitalised}
    columns = {spelling.get(name, name): sheet.labels(name) for name in sheet.names if name != FILE_KEY}
    if "" in (typed := sheet.texts(FILE_KEY)):
        raise UserError(f"{path}, line {sheet.lines[typed.index('')]}: this row has no file.")
    patterns = [_as_path(text) for text in typed]
    for bucket in {split_url(pattern)[0] for pattern in patterns if is_url(pattern)}:
        use_storage(bucket, storage)
    start = os.path.dirname(path) if is_url(path) else _starting_folder(patterns, os.path.dirname(path), search)
    if start is None:
        raise UserError(f"{path}, line {sheet.lines[0]}: {_no_match(typed[0], output if search.met_output else None)}")
    first_rows: dict[str, tuple[int, dict[str, Label]]] = {}
    patterns = [_from(start, pattern) for pattern in patterns]
    for row, found in enumerate(_search_each(search, patterns)):
        labels, pattern, line = {name: column[row] for name, column in columns.items()}, patterns[row], sheet.lines[row]
        if not found and (has_wildcards(pattern) or os.path.lexists(pattern)):
            raise UserError(f"{path}, line {line}: {_no_match(pattern, output if search.met_output else None)}")
        # A listed file that is not there is a bad file, which `on_bad_file` decides about.
        for each in found or [search.at(pattern)]:
            first_line, first_labels = first_rows.setdefault(absolute(each.path), (line, labels))
            if first_labels != labels:
                raise UserError(f"{path}: lines {first_line} and {line} give {each.path} different labels. Keep one.")
            yield each, labels


def _as_path(text: str) -> str:
    """A sheet made on Windows has backslashes."""
    return expanded(text if "\\" not in text or os.path.lexists(text) else text.replace("\\", "/"))


def _from(start: str, pattern: str) -> str:
    return pattern if is_url(pattern) else os.path.join(start, pattern)


def _starting_folder(patterns: list[str], beside_sheet: str, search: Search) -> str | None:
    """The working directory, unless the files are only found from the sheet's folder."""
    relative = [pattern for pattern in patterns if not os.path.isabs(pattern) and not is_url(pattern)]
    for start, tried in (("", relative), (beside_sheet, relative), ("", patterns)):
        if any(search.inputs(_from(start, pattern)) for pattern in tried):
            return start
    return None


def _with_path_labels(inputs: list[Labelled], pattern: str) -> list[Labelled]:
    labeller, here = Labeller(pattern), os.getcwd()
    labelled, misfits = [], []
    for found, given in inputs:
        try:
            labels = labeller.labels(absolute(found.path, here))
        except UserError as error:
            raise UserError(f"in {found.path}, {error}") from None
        if labels is None:
            misfits.append(found)
        elif shared := labels.keys() & given.keys():
            raise UserError(f"'{min(shared)}' is also a column of the sheet. Rename one.")
        else:
            labelled.append((found, given | labels))
    # A link that fits may stand for a file that does not.
    fitting = {found.real for found, _ in labelled}
    if paths := sorted({found.path for found in misfits if found.real not in fitting}):
        raise UserError(
            f"'{pattern}' does not fit {len(paths):,} of the files: {listing(paths, PATHS_SHOWN)}. It must match the "
            "whole file name, and may start at any folder above. Use * for text that is no label, or narrow `files`."
        )
    return labelled


def _each_once(inputs: list[Labelled]) -> list[LabelledPath]:
    """Links to one file count once, unless their labels differ: archives store equal files as links to one copy."""
    chosen: dict[tuple[object, ...], LabelledPath] = {}
    for found, labels in sorted(inputs, key=lambda labelled: labelled[0].path):
        chosen.setdefault((found.real, *labels.values()), LabelledPath(found.path, labels, found.listed))
    return list(chosen.values())


def _no_match(typed: str, output: str | None) -> str:
    """The message for a pattern that matches nothing, with the likely cause."""
    pattern = expanded(typed)
    shown = f"'{pattern}'" if pattern == typed or holds_secret(typed) else f"'{typed}' ({pattern})"
    cause = path_problem(pattern, may_be_url=True) or (_nearest_url if is_url(pattern) else _nearest_folder)(pattern)
    if output is not None:
        cause += f" Nothing under the output folder, '{output}', counts as input: `output` needs a folder of its own."
    start = "" if os.path.isabs(pattern) or "://" in pattern else f" Relative paths start at {os.getcwd()}."
    return f"no file matches {shown}. {cause}{start}"


def _nearest_url(pattern: str) -> str:
    folder, store = os.path.dirname(pattern.rstrip("/")), store_of(pattern)
    with suppress(CannotList):
        while folder.count("/") >= 2:
            if not has_wildcards(split_url(folder)[1]) and (entries := list(islice(store.list(folder), 1000))):
                return f"The folder '{folder}' holds: {listing(sorted(each.name for each in entries), PATHS_SHOWN)}."
            folder = os.path.dirname(folder)
    return "The server has no such file."


def _nearest_folder(pattern: str) -> str:
    if os.path.isdir(pattern):
        return "Found no netCDF files, GRIB files or Zarr stores in that folder."
    folder, part = os.path.split(pattern.rstrip("/"))
    while folder and not os.path.isdir(folder):
        folder, part = os.path.split(folder)
    try:
        names = sorted(name for name in os.listdir(folder or ".") if not name.startswith("."))
    except OSError as error:
        return f"The folder '{folder}' cannot be read: {error.strerror}."
    hint = " Patterns have * ? [abc] and **, but no {a,b}: list several." if "{" in pattern else ""
    if not has_wildcards(part) and (nearest := get_close_matches(part, names[:10_000], n=1)):
        hint += f" Did you mean '{os.path.join(folder, nearest[0])}'?"
    return f"The folder '{folder or '.'}' holds: {listing(names, PATHS_SHOWN) or 'nothing'}.{hint}"
