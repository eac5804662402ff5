"""Lists a dataset's files, from patterns or a sheet, each once and with its labels."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches

from cubetally.config.naming import FILE_KEY
from cubetally.config.paths import expanded, path_problem
from cubetally.config.specs import DatasetSpec, Label
from cubetally.dataset.labels import Labeller
from cubetally.dataset.search import Found, Search, has_wildcards
from cubetally.dataset.sheets import read_rows
from cubetally.errors import UserError, listing


@dataclass(frozen=True)
class LabelledPath:
    """A file of a dataset, which has not been opened yet."""

    path: str  # as matched, with `~` and environment variables expanded
    labels: dict[str, Label] = field(default_factory=dict)


Labelled = tuple[Found, dict[str, Label]]
PATHS_SHOWN = 5


def list_files(dataset: DatasetSpec, output: str | None, passed_over: list[str] | None = None) -> list[LabelledPath]:
    """The dataset's files, sorted by path. Those under the folder `output` are no inputs, and go into `passed_over`."""
    key = "sheet" if dataset.sheet else "files"
    try:
        if dataset.sheet:
            inputs = list(_from_sheet(dataset.sheet, dataset.capitalised, output))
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
    for typed in patterns:
        found = search.inputs(expanded(typed))
        if not found:
            failures.append(_no_match(typed, output if search.met_output else None))
        elif search.met_output and passed_over is not None:
            passed_over += {each.path for each in Search(None).inputs(expanded(typed))} - {each.path for each in found}
        yield from ((each, {}) for each in found)
    if failures:
        raise UserError("\n".join(failures))


def _from_sheet(path: str, capitalised: tuple[str, ...], output: str | None) -> Iterator[Labelled]:
    sheet, search = read_rows(path, [FILE_KEY]), Search(output)
    spelling = {name.lower(): name for name in capitalised}
    columns = {spelling.get(name, name): sheet.labels(name) for name in sheet.names if name != FILE_KEY}
    if "" in (typed := sheet.texts(FILE_KEY)):
        raise UserError(f"{path}, line {sheet.lines[typed.index('')]}: this row has no file.")
    patterns = [_as_path(text) for text in typed]
    start = _starting_folder(patterns, os.path.dirname(path), search)
    if start is None:
        raise UserError(f"{path}, line {sheet.lines[0]}: {_no_match(typed[0], output if search.met_output else None)}")
    first_rows: dict[str, tuple[int, dict[str, Label]]] = {}
    for row, line in enumerate(sheet.lines):
        labels, pattern = {name: column[row] for name, column in columns.items()}, os.path.join(start, patterns[row])
        found = search.inputs(pattern)
        if not found and (has_wildcards(pattern) or os.path.lexists(pattern)):
            raise UserError(f"{path}, line {line}: {_no_match(pattern, output if search.met_output else None)}")
        # A listed file that is not there is a bad file, which `on_bad_file` decides about.
        for each in found or [search.at(pattern)]:
            first_line, first_labels = first_rows.setdefault(os.path.abspath(each.path), (line, labels))
            if first_labels != labels:
                raise UserError(f"{path}: lines {first_line} and {line} give {each.path} different labels. Keep one.")
            yield each, labels


def _as_path(text: str) -> str:
    """A sheet made on Windows has backslashes."""
    return expanded(text if "\\" not in text or os.path.lexists(text) else text.replace("\\", "/"))


def _starting_folder(patterns: list[str], beside_sheet: str, search: Search) -> str | None:
    """The working directory, unless the files are only found from the sheet's folder."""
    relative = [pattern for pattern in patterns if not os.path.isabs(pattern)]
    for start, tried in (("", relative), (beside_sheet, relative), ("", patterns)):
        if any(search.inputs(os.path.join(start, pattern)) for pattern in tried):
            return start
    return None


def _with_path_labels(inputs: list[Labelled], pattern: str) -> list[Labelled]:
    labeller, here = Labeller(pattern), os.getcwd()
    labelled, misfits = [], []
    for found, given in inputs:
        try:
            labels = labeller.labels(os.path.normpath(os.path.join(here, found.path)))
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
        chosen.setdefault((found.real, *labels.values()), LabelledPath(found.path, labels))
    return list(chosen.values())


def _no_match(typed: str, output: str | None) -> str:
    """The message for a pattern that matches nothing, with the likely cause."""
    pattern = expanded(typed)
    shown = f"'{typed}'" if pattern == typed else f"'{typed}' ({pattern})"
    cause = path_problem(pattern) or _nearest_folder(pattern)
    if output is not None:
        cause += f" Nothing under the output folder, '{output}', counts as input: `output` needs a folder of its own."
    start = "" if os.path.isabs(pattern) or "://" in pattern else f" Relative paths start at {os.getcwd()}."
    return f"no file matches {shown}. {cause}{start}"


def _nearest_folder(pattern: str) -> str:
    if os.path.isdir(pattern):
        return "Found no netCDF files or Zarr stores in that folder."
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
