"""Checks every file in `output/.cubetally/` against its checksum, for `cubetally verify`."""

import re
from collections.abc import Iterator
from pathlib import Path

from cubetally.pipeline.cache import packs
from cubetally.pipeline.cache.markers import read_marker
from cubetally.pipeline.paths import OutputPaths, names_in
from cubetally.system import checksummed
from cubetally.tables import shards
from cubetally.tables.stored import shard_folder

RELEASE_1 = re.compile(rb"cubetally [a-z]+ 1|\x93")  # how its files start, which no run uses now


def damaged_files(paths: OutputPaths) -> Iterator[Path]:
    """The manifests, headers, partials, tables, shards and markers that are not as they were written."""
    tables = sorted(paths.results.glob("[!.]*.table"))
    for path in filter(_has_checksum, [*_files_in(paths.jobs, paths.headers), *tables]):
        if checksummed.is_damaged(path):
            yield path
    for path in filter(_has_checksum, _files_in(paths.packs)):
        if not packs.is_whole(path):
            yield path
    yield from (path for path in _files_in(*map(shard_folder, tables)) if not shards.is_whole(path))
    markers = [*_files_in(paths.markers, paths.failures, paths.written), *sorted(paths.results.glob("[!.]*.json"))]
    yield from (path for path in markers if path.stat().st_size and not read_marker(path))


def _files_in(*folders: Path) -> list[Path]:
    return [folder / name for folder in folders for name in names_in(folder)]


def _has_checksum(path: Path) -> bool:
    with path.open("rb") as file:
        return not RELEASE_1.match(file.read(checksummed.MARK_BYTES))
