"""Finds the inputs that a path, folder or glob pattern names. A Zarr store is one input, and is never searched."""

import fnmatch
import os
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from cubetally.config.urls import is_url, split_url
from cubetally.errors import UserError
from cubetally.io.bytestores.base import Entry
from cubetally.io.bytestores.registry import store_of
from cubetally.io.formats import GRIB_SUFFIXES, NETCDF_SUFFIXES, PACKED_SUFFIXES, is_data_file, unpacked_names
from cubetally.io.opening import is_zarr_store

# Made by file systems and archivers, and often closed to users.
_NEVER_SEARCHED = ("lost+found", "__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information")
# What lies beside data, and is not meant by a bare `*`.
_COMPANION = re.compile(
    r"(?:\.(?:txt|md|rst|pdf|png|jpe?g|[ct]sv|xml|ya?ml|(?:geo)?json|log|md5|sha\d*|sh|py|ipynb|idx|index)"
    r"|(?:^|/)(?:readme|licen[cs]e|\w+sums))\Z",
    re.IGNORECASE,
)


class Found(NamedTuple):
    """A file, store or folder that a search has met."""

    path: str  # as matched
    real: str  # with links followed
    is_folder: bool
    listed: Entry | None = None  # what a server said of it


def has_wildcards(pattern: str) -> bool:
    """Whether a path is a glob pattern."""
    return any(symbol in pattern for symbol in "*?[")


class Search:
    """Finds the inputs that patterns name, but none under the folder `output`."""

    def __init__(self, output: str | None) -> None:
        self._output = None if output is None else os.path.join(os.path.realpath(output), "")
        self._real_folder = cache(os.path.realpath)
        self.met_output = False  # with the last pattern

    def inputs(self, pattern: str) -> list[Found]:
        """The data files and stores that a path, folder, pattern or URL names."""
        self.met_output = False
        if is_url(pattern):
            return _UrlSearch(pattern).found()
        path = pattern.rstrip("/") or "/"
        return self._inputs_among([self.at(path)] if os.path.lexists(path) else self._glob(pattern, self._top(pattern)))

    def _top(self, pattern: str) -> Found:
        return self.at("/" if pattern.startswith("/") else "")._replace(is_folder=True)

    def _inputs_among(self, matches: list[Found]) -> list[Found]:
        found: list[Found] = []
        for match in filter(self._is_outside_output, matches):
            found += self._data_in(match, ()) if _is_plain_folder(match) else [match]
        return found

    def at(self, path: str) -> Found:
        """What lies at this very path, which need not exist."""
        if is_url(path):
            return Found(path, path, False)
        folder, name = os.path.split(path)
        is_indirect = name in ("", ".", "..") or os.path.islink(path)
        real = os.path.realpath(path) if is_indirect else os.path.join(self._real_folder(folder), name)
        return Found(path, real, os.path.isdir(path))

    def _is_outside_output(self, found: Found) -> bool:
        is_inside = self._output is not None and (found.real + "/").startswith(self._output)
        self.met_output |= is_inside
        return not is_inside

    def _glob(self, pattern: str, top: Found) -> list[Found]:
        parts = [part for part in pattern.split("/") if part]
        if parts[-1] == "**":  # as a folder does, this stands for the data files in it
            parts.pop()
        matches = [top]
        for part in parts:
            matches = [match for folder in matches if folder.is_folder for match in self._matches(folder, part)]
        if pattern.endswith("/"):
            return [match for match in matches if match.is_folder]
        return [match for match in matches if not _is_companion(match)] if parts[-1:] == ["*"] else matches

    def _matches(self, folder: Found, part: str) -> Iterator[Found]:
        literal = os.path.join(folder.path, part)
        if part == "**":
            yield from self._tree(folder, ())
        elif os.path.lexists(literal):
            yield self.at(literal)
        elif has_wildcards(part):
            yield from self._children(folder, re.compile(fnmatch.translate(part)), hidden=part.startswith("."))
        elif os.path.isdir(folder.path or ".") and not os.access(folder.path or ".", os.X_OK):
            raise _unsearchable(folder.path, "Permission denied")

    def _children(self, folder: Found, wanted: re.Pattern[str] | None = None, hidden: bool = False) -> Iterator[Found]:
        """What lies in a folder. It takes no system call for each file, unless that is a link."""
        start, real_start = os.path.join(folder.path, ""), os.path.join(folder.real, "")
        try:
            with os.scandir(folder.path or ".") as entries:
                listed = [entry for entry in entries if wanted is None or wanted.match(entry.name)]
        except OSError as error:
            raise _unsearchable(folder.path, error.strerror) from None
        for entry in listed:
            name = entry.name
            if _is_searched(name, hidden):
                path = start + name
                yield self.at(path) if entry.is_symlink() else Found(path, real_start + name, entry.is_dir())

    def _leads_on(self, child: Found, above: tuple[str, ...]) -> bool:
        """False for a link back up the tree, which would never end."""
        return not any(os.path.join(real, "").startswith(os.path.join(child.real, "")) for real in above)

    def _tree(self, folder: Found, above: tuple[str, ...]) -> Iterator[Found]:
        yield folder
        above = (*above, folder.real)
        for child in self._children(folder):
            if _is_plain_folder(child) and self._leads_on(child, above) and self._is_outside_output(child):
                yield from self._tree(child, above)

    def _data_in(self, folder: Found, above: tuple[str, ...]) -> Iterator[Found]:
        above = (*above, folder.real)
        data: list[Found] = []
        others: list[Found] = []
        folders: list[Found] = []
        for child in filter(self._is_outside_output, self._children(folder)):
            if not _is_plain_folder(child):
                (data if child.is_folder or is_data_file(child.path) else others).append(child)
            elif self._leads_on(child, above):
                folders.append(child)
                yield from self._data_in(child, above)
        names = {os.path.basename(each.path) for each in (*data, *folders)}
        yield from (each for each in data if not _has_copy(each, names))
        if others:  # an empty wrfout_0002 beside wrfout_0001 is a bad file, and must be reported
            series = set(map(_without_digits, data))
            yield from (other for other in others if _without_digits(other) in series)


class _UrlSearch(Search):
    """The search for one pattern on a server. Only the folders from its first wildcard on are listed."""

    def __init__(self, pattern: str) -> None:
        super().__init__(None)
        self._pattern, self._store = pattern, store_of(pattern)

    def found(self) -> list[Found]:
        """The inputs that the pattern names."""
        root, path = split_url(self._pattern)
        if not has_wildcards(path):
            return self._inputs_among(self._lookup(self._pattern))
        fixed = re.sub(r"[^/]*[*?[].*", "", path)
        top = f"{root}/{fixed}".rstrip("/")
        matches = self._glob(path.removeprefix(fixed), Found(top, top, True))
        return self._inputs_among(matches or ([] if "*" in path else self._lookup(self._pattern)))

    def _lookup(self, url: str) -> list[Found]:
        entry, path = self._store.find(url), url.rstrip("/")
        return [Found(path, path, entry.is_folder, entry)] if entry else []

    def _matches(self, folder: Found, part: str) -> Iterator[Found]:
        if part == "**":
            yield from self._tree(folder, ())
        elif has_wildcards(part):
            prefix = re.split(r"[*?[]", part)[0]
            yield from self._children(folder, re.compile(fnmatch.translate(part)), part.startswith("."), prefix)
        else:
            yield from self._lookup(f"{folder.path}/{part}")

    def _children(
        self, folder: Found, wanted: re.Pattern[str] | None = None, hidden: bool = False, prefix: str = ""
    ) -> Iterator[Found]:
        for entry in self._store.list(folder.path, prefix):
            if (wanted is None or wanted.match(entry.name)) and _is_searched(entry.name, hidden):
                path = f"{folder.path}/{entry.name}"
                yield Found(path, path, entry.is_folder, entry)


def _is_searched(name: str, hidden: bool) -> bool:
    return (hidden or name[0] != ".") and name not in _NEVER_SEARCHED


def _without_digits(found: Found) -> str:
    return re.sub("[0-9]+", "0", os.path.basename(found.path))


def _has_copy(found: Found, beside: set[str]) -> bool:
    """Whether it is an archive or a GRIB file that was unpacked or converted to some of the names `beside` it."""
    stem, suffix = os.path.splitext(os.path.basename(found.path))
    if found.is_folder or suffix.lower() not in (*PACKED_SUFFIXES, *GRIB_SUFFIXES):
        return False
    if any(stem + other in beside for other in (*NETCDF_SUFFIXES, ".zarr")):
        return True
    if suffix.lower() in GRIB_SUFFIXES:
        return False
    members = unpacked_names(found.path) if suffix.lower() == ".zip" and stem not in beside else [stem]
    return bool(members) and beside.issuperset(members)


def _is_companion(found: Found) -> bool:
    return not found.is_folder and bool(_COMPANION.search(found.path)) and not is_data_file(found.path)


def _is_plain_folder(found: Found) -> bool:
    """Whether it is a folder but no Zarr store. A store that has lost its metadata is known by its name."""
    return found.is_folder and not found.path.endswith(".zarr") and not is_zarr_store(found.path or ".")


def _unsearchable(folder: str, cause: str | None) -> UserError:
    return UserError(f"cannot search the folder '{folder}': {cause}. Make it readable, or name only the others.")
