"""Sorts files into those that belong in one dataset, and finds a pattern and a name for each lot."""

import os
import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from glob import escape
from itertools import takewhile

from cubetally.cf.dataset import Dataset
from cubetally.cli.starter.headers import arrays_of, kinds_of, series_of
from cubetally.dataset.header import Header
from cubetally.dataset.search import Search
from cubetally.errors import UserError

FEW_VARIABLES = 2  # as in archives that have a file for each variable
LONGEST_NAME = 24


def families_of(paths: Sequence[str], header: dict[str, Header]) -> list[list[str]]:
    """A file whose header is not known goes with its series, or else is left out."""
    kinds = kinds_of(header)
    leaders: dict[Hashable, Hashable] = {}

    def leader(key: Hashable) -> Hashable:
        while (above := leaders.setdefault(key, key)) != key:
            key = above
        return key

    for path, found in header.items():
        for trait in _meta(path, kinds[found.schema.digest], found.layout.sizes):
            leaders[leader(series_of(path))] = leader(trait)
    families: dict[Hashable, list[str]] = {}
    for path in paths:
        if series_of(path) in leaders:
            families.setdefault(leader(series_of(path)), []).append(path)
    return list(families.values())


def _meta(path: str, ds: Dataset, sizes: dict[str, int]) -> Iterator[Hashable]:
    """Files that share any one of these belong together."""
    if not (arrays := arrays_of(ds)):
        return
    dims, time = frozenset(ds.variables[arrays[0]].dims), ds.find("time")
    grid = frozenset((dim, sizes[dim]) for dim in dims.difference(time.dims if time else ()))
    separators = re.sub("[^_.]", "", os.path.basename(path))
    yield dims, frozenset(arrays), grid
    yield dims, frozenset(arrays), separators
    if len(arrays) <= FEW_VARIABLES:
        yield dims, separators


def patterns_for(paths: Sequence[str], output: str, allowed: Collection[str] = ()) -> tuple[list[str], list[str]]:
    """One glob if any matches these files and none but the `allowed` beside, else the files; and what that matches."""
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
    """After the folder, unless other datasets share it; then after the start of the file names."""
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
