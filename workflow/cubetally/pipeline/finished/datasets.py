"""The files of a finished run's dataset, for `open_dataset` and `Samples`."""

from functools import partial
from typing import Any

from cubetally.combined.inputs import DatasetInputs, LoadedAttachment, dataset_inputs
from cubetally.combined.open_files import Location, OpenFiles, locate
from cubetally.config.loading import load_attachment, load_settings
from cubetally.config.specs import DatasetAttachment, TableAttachment
from cubetally.config.urls import is_url
from cubetally.dataset.archive import ArchiveFile
from cubetally.dataset.header import header_of
from cubetally.errors import UserError, unknown
from cubetally.io.fingerprints import fingerprint
from cubetally.io.zarr.store_manifest import read_manifest
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.catalog import CataloguedFile, read_catalog
from cubetally.pipeline.finished.tables import stored_groupers, stored_table_or_cube
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.planning.headers import cached_headers
from cubetally.system.threads import WAITING_THREADS, map_ahead

# The dataset keys that say how files are read. The others name files and environment variables, which may be gone.
READING_KEYS = (
    "dims",
    "lat",
    "lon",
    "attributes",
    "labels",
    "group",
    "rename",
    "time",
    "time_shift",
    "year_start",
    "units",
    "missing_values",
    "valid_range",
    "overlap",
    "define",
)


def inputs_of_run(paths: OutputPaths, name: str) -> DatasetInputs:
    """The files of a run's dataset, but for those that it skipped. Cached headers are used where they still hold."""
    catalog = read_catalog(paths.output)
    if name not in catalog.datasets:
        raise UserError(f"{paths.output}: {unknown('dataset', str(name), catalog.datasets)}")
    entry = catalog.config["datasets"][name]
    reading = {key: value for key, value in entry.items() if key in READING_KEYS}
    spec = load_settings({"datasets": {name: {"files": ".", **reading}}}).datasets[name]
    catalogued = [file for file in catalog.datasets[name] if not file.skipped]
    threads = WAITING_THREADS if any(is_url(file.path) for file in catalogued) else 1
    files = OpenFiles(list(map_ahead(_location, catalogued, threads)), spec.reading)
    cached = cached_headers(paths, spec)
    unchanged = list(
        map_ahead(lambda pair: _is_unchanged(*pair), zip(catalogued, files.locations, strict=True), threads)
    )
    listed = []
    for at, file in enumerate(catalogued):
        header = cached.get(key_of(file.path, file.fingerprint))
        if header is None or not unchanged[at]:
            with files.opened(at) as (_, ds):
                header = header_of(ds)
        listed.append(ArchiveFile(file.path, file.labels, header))
    attached = {key: partial(_attachment, paths, catalog.config, name, key) for key in entry.get("attach", ())}
    return dataset_inputs(spec, listed, files, attached, str(catalog.working_directory))


def _attachment(paths: OutputPaths, config: dict[str, Any], dataset: str, name: str) -> LoadedAttachment:
    spec = load_attachment(config, dataset, name)
    if isinstance(spec, TableAttachment):
        table = stored_table_or_cube(paths, spec.table)
        return LoadedAttachment(spec, table, stored_groupers(paths, table))
    if isinstance(spec, DatasetAttachment):
        return LoadedAttachment(spec, dataset=inputs_of_run(paths, spec.dataset))
    return LoadedAttachment(spec)


def _location(file: CataloguedFile) -> Location:
    """The file's converted store, or the file itself if it has none or that was deleted."""
    for path in filter(None, (file.store, file.source)):
        if (location := locate(str(path))).version:
            return location
    lost = f"{file.store} and its source, {file.source}, are" if file.store else f"{file.source} is"
    raise UserError(f"{lost} gone. Run the workflow again, so that it knows the files that there are now.")


def _is_unchanged(file: CataloguedFile, location: Location) -> bool:
    """Whether the header that the run cached is known to describe what is at `location` now."""
    if not location.is_store:
        return fingerprint(location.path).digest == file.fingerprint
    if file.store is None:
        return False  # opening a Zarr input is quicker than its fingerprint
    try:
        manifest = read_manifest(location.path)
    except (ValueError, TypeError):
        return False
    return manifest is not None and manifest.origin == file.origin
