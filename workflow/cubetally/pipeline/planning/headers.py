"""A cache of the headers of a dataset's files, so that each version of a file is opened for its header once."""

from collections.abc import Sequence

from cubetally.config.specs import DatasetSpec
from cubetally.dataset.header import Header
from cubetally.dataset.header_codec import HEADER_FIELDS, dump_headers, load_headers
from cubetally.dataset.header_reading import read_headers
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.cache.manifests import InputFile
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.planning.schedule import RunOptions
from cubetally.pipeline.versions import headers_version
from cubetally.system import checksummed, serialization

MARK = "cubetally headers 2"
WORTH_MENTIONING = 500


class HeaderCache:
    """The headers of a dataset's current files."""

    def __init__(
        self, paths: OutputPaths, dataset: DatasetSpec, files: Sequence[InputFile], options: RunOptions
    ) -> None:
        self._path, self._dataset, self._options = paths.headers / dataset.name, dataset, options
        self._files = {_version(file): file for file in files}
        # A file that keeps values in others is read anew, for those may have changed or gone.
        cached = {} if options.forced else cached_headers(paths, dataset)
        self._headers = {
            version: header
            for version, header in cached.items()
            if version in self._files and not header.extents.linked
        }
        self.causes: dict[str, str] = {}  # why files are bad, by key. Never cached: permissions get mended.

    def unread(self) -> list[InputFile]:
        """The files whose header is not cached."""
        return [file for version, file in self._files.items() if version not in self._headers]

    def by_key(self) -> dict[str, Header]:
        """The known headers, by file key."""
        return {self._files[version].key: header for version, header in self._headers.items()}

    def read(self, files: Sequence[InputFile]) -> None:
        """Reads headers. A real run saves those that it got, even if it is interrupted."""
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
    """Headers by `key_of` a file's path and fingerprint. Empty if damaged, or read with other versions or settings."""
    try:
        validity, versions, dumped = checksummed.load(paths.headers / dataset.name, MARK)
    except (FileNotFoundError, NotADirectoryError, checksummed.DamagedFile, checksummed.OtherFormat):
        return {}
    return dict(zip(versions, load_headers(dumped), strict=True)) if validity == _validity(dataset) else {}


def _validity(dataset: DatasetSpec) -> str:
    return serialization.digest(headers_version(), HEADER_FIELDS, dataset.reading)


def _version(file: InputFile) -> str:
    return key_of(file.path, file.fingerprint)
