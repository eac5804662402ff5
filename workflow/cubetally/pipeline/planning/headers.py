"""The facts of a dataset's files. Each version of a file is opened for them once."""

from collections.abc import Sequence

from cubetally.config.specs import DatasetSpec
from cubetally.dataset.header import Header
from cubetally.dataset.header_codec import HEADER_FIELDS, dump_headers, load_headers
from cubetally.dataset.header_reading import read_headers
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.cache.orders import InputFile
from cubetally.pipeline.options import RunOptions
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.versions import headers_version
from cubetally.system import checksummed, serialization

MARK = "cubetally headers 2"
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
        known = len(self._headers)
        headers = read_headers([file.path for file in files], self._dataset.reading, self._options.cores)
        try:
            for file, header in zip(files, headers, strict=True):
                if isinstance(header, str):
                    self.causes[file.key] = header
                else:
                    self._headers[_version(file)] = header
        finally:
            if len(self._headers) > known and self._options.executes:
                content = [_validity(self._dataset), list(self._headers), dump_headers(list(self._headers.values()))]
                checksummed.save(self._path, MARK, content)


def cached_headers(paths: OutputPaths, dataset: DatasetSpec) -> dict[str, Header]:
    """By `key_of` a file's path and fingerprint. Empty if damaged, or read with other versions or settings."""
    try:
        validity, versions, dumped = checksummed.load(paths.headers / dataset.name, MARK)
    except (FileNotFoundError, NotADirectoryError, checksummed.DamagedFile, checksummed.OtherFormat):
        return {}
    return dict(zip(versions, load_headers(dumped), strict=True)) if validity == _validity(dataset) else {}


def _validity(dataset: DatasetSpec) -> str:
    return serialization.digest(headers_version(), HEADER_FIELDS, dataset.reading)


def _version(file: InputFile) -> str:
    return key_of(file.path, file.fingerprint)
