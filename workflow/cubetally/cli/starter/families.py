"""Sorts files into families, each of which can be one dataset, and finds a pattern and a name for each."""

import os
import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from glob import escape
from itertools import takewhile

from cubetally.cf.dataset import Dataset
from cubetally.cli.starter.headers import arrays_of, schema_examples, series_of
from cubetally.dataset.header import Header
from cubetally.dataset.search import Search
from cubetally.errors import UserError

FEW_VARIABLES = 2  # as in archives that have a file for each variable
# Downloads of one archive have these dimensions in some files only.
OCCASIONAL_DIMENSIONS = frozenset({"expver", "number", "realization", "surface"})
LONGEST_NAME = 24


def families_of(paths: Sequence[str], headers: dict[str, Header]) -> list[list[str]]:
    """The paths, grouped into families. A file without a header goes with its series, or else is left out."""
    examples = schema_examples(headers)
    parents: dict[Hashable, Hashable] = {}

    def root(key: Hashable) -> Hashable:
        while (above := parents.setdefault(key, key)) != key:
            key = above
        return key

    for path, found in headers.items():
        for signature in _signatures(path, examples[found.schema.digest], found.extents.sizes):
            parents[root(series_of(path))] = root(signature)
    families: dict[Hashable, list[str]] = {}
    for path in paths:
        if series_of(path) in parents:
            families.setdefault(root(series_of(path)), []).append(path)
    return list(families.values())


def _signatures(path: str, ds: Dataset, sizes: dict[str, int]) -> Iterator[Hashable]:
    """Descriptions of a file, such that two files with any one in common belong to one family."""
    if not (arrays := arrays_of(ds)):
        return
    dims, time = frozenset(ds.variables[arrays[0]].dims) - OCCASIONAL_DIMENSIONS, ds.find("time")
    grid = frozenset((dim, sizes[dim]) for dim in dims.difference(time.dims if time else ()))
    separators = re.sub("[^_.]", "", os.path.basename(path))
    yield dims, frozenset(arrays), grid
    if lengthy := frozenset((dim, size) for dim, size in grid if size > 1):  # a single level may be a dimension or not
        yield bool(time), frozenset(arrays), lengthy
    yield dims, frozenset(arrays), separators
    if len(arrays) <= FEW_VARIABLES:
        yield dims, separators


def patterns_for(paths: Sequence[str], output: str, allowed: Collection[str] = ()) -> tuple[list[str], list[str]]:
    """Patterns for these files, and the paths that they match.

    That is one glob, if one matches these files and no others but the `allowed`. Otherwise it is the paths themselves.
    """
    for pattern in _globs(paths) if len(paths) > 1 else ():
        try:
            matched = {found.path for found in Search(output).inputs(pattern)}
        except UserError:
            continue
        if matched.difference(allowed) == set(paths).difference(allowed) and matched.issuperset(paths):
            return [pattern], sorted(matched)
    return list(paths), list(paths)


def _globs(paths: Sequence[str]) -> Iterator[str]:
    folders, names = zip(*map(os.path.split, paths), strict=True)
    folder = escape(folders[0])
    if len(set(folders)) > 1:
        folder = os.path.join(escape(os.path.dirname(_common_start([f"{each}/" for each in folders]))), "**")
    start, suffix = _common_start(names), os.path.splitext(names[0])[1]
    suffix = suffix if all(name.endswith(suffix) for name in names) else ""
    end = _common_start([name[len(start) :][::-1] for name in names])[::-1]
    for before, after in (("", suffix), (re.sub("[0-9]+$", "", start), suffix), (start, end)):
        yield os.path.join(folder, f"{escape(before)}*{escape(after)}")


def name_for(paths: Sequence[str], taken: Collection[str], is_alone: bool) -> str:
    """A dataset's name: that of its folder if it `is_alone` there, and otherwise the start of its files' names."""
    absolute = [os.path.abspath(path) for path in paths]
    folder = os.path.basename(os.path.commonpath([os.path.dirname(path) for path in absolute]))
    start = _common_start([os.path.splitext(os.path.basename(path))[0] for path in absolute])
    for text in (folder, start) if is_alone and len(paths) > 1 else (start, folder):
        words = re.findall("(?<![a-z0-9])[a-z][a-z0-9]+", text.lower())
        if name := "_".join(words[:3])[:LONGEST_NAME].rstrip("_"):
            break
    name = name or "data"
    return next(free for free in (name, *(f"{name}{at}" for at in range(2, len(taken) + 3))) if free not in taken)


def _common_start(texts: Sequence[str]) -> str:
    return "".join(
        first for first, _ in takewhile(lambda pair: pair[0] == pair[1], zip(min(texts), max(texts), strict=False))
    )
