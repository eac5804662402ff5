"""A dataset as this run finds it: its files, their headers, and which of them are bad."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

from cubetally.config.specs import DatasetSpec, Settings, TableSpec
from cubetally.dataset.archive import ArchiveFile
from cubetally.dataset.header import Header
from cubetally.errors import UserError, bad_files, unknown
from cubetally.io.fingerprints import fingerprint
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.cache.manifests import FailureScope, InputFile
from cubetally.pipeline.cache.markers import CHANGED, forget_failures, load_failures
from cubetally.pipeline.input_files import current_inputs
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.planning.definitions import partial_definition
from cubetally.pipeline.planning.headers import HeaderCache
from cubetally.pipeline.planning.rollups import rollup_tables
from cubetally.pipeline.planning.schedule import RunOptions

MOST_HEADERS_OF_A_DRY_RUN = 2500


def _with_linked_files(file: InputFile, header: Header | None) -> InputFile:
    """The file with a new origin, if it keeps values in other files or has a layout that release 1 misread.

    Its store is then converted anew when one of those files changes, and once after an upgrade.
    """
    if header is None or not (header.extents.linked or header.extents.irregular):
        return file
    origin = key_of(file.origin, "read by the libraries", *(fingerprint(path).digest for path in header.extents.linked))
    return replace(file, origin=origin, key=key_of(file.key, origin))


class PlannedDataset:
    """A dataset's files and their headers, and the tables and rollups that read them."""

    def __init__(self, settings: Settings, dataset: DatasetSpec, paths: OutputPaths, options: RunOptions) -> None:
        self.spec = dataset
        self.passed_over: list[str] = []  # what its patterns match under `output`
        self.files = current_inputs(dataset, settings.output, self.passed_over)
        self.rollups = rollup_tables(dataset)
        own = [table for table in settings.tables.values() if table.source == dataset.name]
        self.tables: dict[str, TableSpec] = {table.name: table for table in (*own, *self.rollups)}
        self.definitions = {name: partial_definition(settings, table, options) for name, table in self.tables.items()}
        self.scope = FailureScope(dataset.name, frozenset(self.definitions.values()))
        self.bad = self._known_failures(paths, options)  # causes, by key
        self.headers: dict[str, Header] | None = None  # by key; None if the headers were not read
        has_stores = (paths.output / "zarr" / dataset.name).exists()  # only headers show that some are out of date
        if not options.stores_only or dataset.store.chunks or dataset.store.combine or has_stores:
            self._read_headers(paths, options)
        if not self.good:
            raise UserError(f"datasets.{dataset.name}: none of its files can be read.\n{bad_files(self.bad_paths())}")

    @property
    def skips(self) -> bool:
        """Whether bad files are left out, rather than stopping the run."""
        return self.spec.on_bad_file == "skip"

    @cached_property
    def good(self) -> list[InputFile]:
        """The files that are not known to be bad. `FileTask.members` are positions in this list."""
        return [file for file in self.files if file.key not in self.bad]

    @cached_property
    def archive_files(self) -> list[ArchiveFile]:
        """The good files with their headers, which must have been read."""
        assert self.headers is not None
        return [ArchiveFile(file.path, file.labels, self.headers[file.key]) for file in self.good]

    @cached_property
    def by_path(self) -> dict[str, InputFile]:
        """The good files."""
        return {file.path: file for file in self.good}

    def bad_paths(self) -> dict[str, str]:
        """Why files are bad, by path."""
        return {file.path: self.bad[file.key] for file in self.files if file.key in self.bad}

    def _known_failures(self, paths: OutputPaths, options: RunOptions) -> dict[str, str]:
        """The bad files that earlier jobs met. A run that would stop for them tries them again instead."""
        if self.skips and not options.forced:
            causes = load_failures(paths, self.scope)
            return {file.key: causes[file.key] for file in self.files if causes.get(file.key, CHANGED) != CHANGED}
        if options.executes:
            forget_failures(paths, self.spec.name)
        return {}

    def _read_headers(self, paths: OutputPaths, options: RunOptions) -> None:
        cache = HeaderCache(paths, self.spec, self.files, options)
        unread = [file for file in cache.unread() if file.key not in self.bad]
        if not options.executes and len(unread) > MOST_HEADERS_OF_A_DRY_RUN:
            options.say(
                f"'{self.spec.name}' has {len(unread):,} new files. Only a real run reads so many headers, "
                "so its tables have not been checked against the files."
            )
            return
        cache.read(unread)
        self.bad |= cache.causes
        headers, listed = cache.by_key(), self.files
        self.files = [_with_linked_files(file, headers.get(file.key)) for file in listed]
        self.headers = {
            new.key: headers[old.key] for old, new in zip(listed, self.files, strict=True) if old.key in headers
        }
        if self.files != listed:
            self.bad |= self._known_failures(paths, options)
        if not self.spec.store.combine:  # that store may have further dimensions, such as labels, and checks them
            self._check_chunks(self.headers.values())

    def _check_chunks(self, headers: Collection[Header]) -> None:
        dims = {dim for extents in {found.extents for found in headers} for dim in extents.sizes}
        dims |= {old for old, new in self.spec.reading.rename.items() if new in dims}
        for dim in self.spec.store.chunks if headers else ():
            if dim not in dims:
                raise UserError(f"datasets.{self.spec.name}.zarr.chunks: {unknown('dimension', dim, dims)}")
