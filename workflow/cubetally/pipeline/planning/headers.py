"""The facts of a dataset's files. Each version of a file is opened for them once."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from math import ceil

import msgpack

from cubetally.config.specs import DatasetSpec
from cubetally.dataset.header import Header
from cubetally.dataset.header_codec import dump_headers, load_headers
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.cache.orders import InputFile
from cubetally.pipeline.options import RunOptions
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.versions import READING, code_digest
from cubetally.system import serialization
from cubetally.system.atomic import write_bytes
from cubetally.system.isolation import Crash, isolated

FILES_PER_PROCESS = 100  # at least, for each takes time to start
MOST_PROCESSES = 16  # this may be a login node
WORTH_MENTIONING = 500


class HeaderCache:
    def __init__(
        self, paths: OutputPaths, dataset: DatasetSpec, files: Sequence[InputFile], options: RunOptions
    ) -> None:
        self._path, self._dataset, self._options = paths.headers / dataset.name, dataset, options
        self._files = {_version(file): file for file in files}
        cached = {} if options.forced else cached_headers(paths, dataset)
        self._headers = {version: header for version, header in cached.items() if version in self._files}
        self.causes: dict[str, str] = {}  # why files are bad, by key. Never cached: permissions get mended.

    def unread(self) -> list[InputFile]:
        return [file for version, file in self._files.items() if version not in self._headers]

    def by_key(self) -> dict[str, Header]:
        return {self._files[version].key: header for version, header in self._headers.items()}

    def read(self, files: Sequence[InputFile]) -> None:
        if len(files) >= WORTH_MENTIONING:
            self._options.say(f"Reading the headers of {len(files):,} files of '{self._dataset.name}'.")
        count = max(min(self._options.cores, MOST_PROCESSES, ceil(len(files) / FILES_PER_PROCESS)), 1)
        known, stop = len(self._headers), threading.Event()
        try:
            with ThreadPoolExecutor(count) as pool:
                try:
                    list(pool.map(lambda first: self._read_share(files[first::count], stop), range(count)))
                finally:
                    stop.set()
        finally:
            if len(self._headers) > known and self._options.executes:
                content = [_validity(self._dataset), list(self._headers), dump_headers(list(self._headers.values()))]
                write_bytes(self._path, msgpack.packb(content))

    def _read_share(self, files: Sequence[InputFile], stop: threading.Event) -> None:
        paths = [serialization.dumps(file.path) for file in files]
        results = isolated("cubetally.dataset.header_reading", serialization.dumps(self._dataset.reading), paths)
        shared: dict[object, object] = {}
        with closing(results):
            for file, result in zip(files, results, strict=True):
                if isinstance(result, bytes):
                    self._headers[_version(file)] = _sharing(load_headers(result)[0], shared)
                else:
                    self.causes[file.key] = result.cause if isinstance(result, Crash) else result
                if stop.is_set():
                    return


def cached_headers(paths: OutputPaths, dataset: DatasetSpec) -> dict[str, Header]:
    """By `key_of` a file's path and fingerprint. Empty if they were read with other code or settings."""
    try:
        validity, versions, packed = msgpack.unpackb((paths.headers / dataset.name).read_bytes())
        return dict(zip(versions, load_headers(packed), strict=True)) if validity == _validity(dataset) else {}
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return {}


def _validity(dataset: DatasetSpec) -> str:
    return serialization.digest(code_digest(READING), dataset.reading)


def _version(file: InputFile) -> str:
    return key_of(file.path, file.fingerprint)


def _sharing(header: Header, shared: dict) -> Header:
    """The same facts, holding no second copy of what an earlier file had."""
    return header._replace(
        schema=shared.setdefault(("schema", header.schema.digest), header.schema),
        layout=shared.setdefault(("layout", header.layout.digest), header.layout),
        coordinates={name: shared.setdefault(found, found) for name, found in header.coordinates.items()},
    )
