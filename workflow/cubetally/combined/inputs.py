"""The files that a finished run left of a dataset, with their headers."""

from dataclasses import dataclass

from cubetally.combined.open_files import Location, OpenFiles, locate
from cubetally.config.loading import load_settings
from cubetally.config.specs import DatasetSpec
from cubetally.dataset.archive import Archive, ArchiveFile
from cubetally.dataset.header import header_of
from cubetally.errors import UserError, unknown
from cubetally.io.fingerprints import fingerprint
from cubetally.io.store_manifest import read_manifest
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.catalog import Catalog, CataloguedFile, read_catalog
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.planning.headers import cached_headers

# The others name files and environment variables, which need not exist any more.
READING_KEYS = ("labels", "group", "rename", "time", "units", "missing_values", "valid_range", "overlap")


@dataclass(frozen=True)
class RunInputs:
    dataset: DatasetSpec
    archive: Archive
    files: OpenFiles
    catalog: Catalog


def inputs_of_run(paths: OutputPaths, name: str) -> RunInputs:
    catalog = read_catalog(paths.output)
    if name not in catalog.datasets:
        raise UserError(f"{paths.output}: {unknown('dataset', str(name), catalog.datasets)}")
    entry = {key: value for key, value in catalog.config["datasets"][name].items() if key in READING_KEYS}
    dataset = load_settings({"datasets": {name: {"files": ".", **entry}}}).datasets[name]
    listed = [file for file in catalog.datasets[name] if not file.skipped]
    files = OpenFiles([_location(file) for file in listed], dataset.reading)
    cached = cached_headers(paths, dataset)
    surveyed = []
    for at, file in enumerate(listed):
        header = cached.get(key_of(file.path, file.fingerprint))
        if header is None or not _is_as_surveyed(file, files.locations[at]):
            with files.opened(at) as (_, ds):
                header = header_of(ds)
        surveyed.append(ArchiveFile(file.path, file.labels, header))
    places_by_path = {file.path: at for at, file in enumerate(listed)}
    archive = Archive(surveyed, dataset.reading, lambda path, variable: files.read(places_by_path[path], variable))
    return RunInputs(dataset, archive, files, catalog)


def _location(file: CataloguedFile) -> Location:
    """The source stands in for a store that was deleted."""
    for path in filter(None, (file.store, file.source)):
        if (location := locate(str(path))).version:
            return location
    lost = f"{file.store} and its source, {file.source}, are" if file.store else f"{file.source} is"
    raise UserError(f"{lost} gone. Run the workflow again, so that it knows the files that there are now.")


def _is_as_surveyed(file: CataloguedFile, location: Location) -> bool:
    if not location.is_store:
        return fingerprint(location.path).digest == file.fingerprint
    if file.store is None:
        return False  # opening a Zarr input is quicker than its fingerprint
    try:
        manifest = read_manifest(location.path)
    except (ValueError, TypeError):
        return False
    return manifest is not None and manifest.origin == file.origin
