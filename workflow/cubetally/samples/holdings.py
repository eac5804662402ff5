"""The files that a finished run left of a dataset, with their headers."""

from dataclasses import dataclass

from cubetally.config.loading import load_settings
from cubetally.config.specs import DatasetSpec
from cubetally.errors import UserError, unknown
from cubetally.ledger.catalog import Catalog, CataloguedFile, read_catalog
from cubetally.ledger.keys import key_of
from cubetally.ledger.places import Places
from cubetally.planning.headers import cached_facts
from cubetally.samples.open_files import Location, OpenFiles, locate
from cubetally.storage.fingerprints import fingerprint
from cubetally.storage.manifest import read_manifest
from cubetally.survey.archive import Archive, Surveyed
from cubetally.survey.facts import facts_of

# The others name files and environment variables, which need not exist any more.
READING_KEYS = ("labels", "group", "rename", "time", "units", "missing_values", "valid_range", "overlap")


@dataclass(frozen=True)
class Holdings:
    dataset: DatasetSpec
    archive: Archive
    files: OpenFiles
    catalog: Catalog


def holdings_of(places: Places, name: str) -> Holdings:
    catalog = read_catalog(places.output)
    if name not in catalog.datasets:
        raise UserError(f"{places.output}: {unknown('dataset', str(name), catalog.datasets)}")
    entry = {key: value for key, value in catalog.config["datasets"][name].items() if key in READING_KEYS}
    dataset = load_settings({"datasets": {name: {"files": ".", **entry}}}).datasets[name]
    listed = [file for file in catalog.datasets[name] if not file.skipped]
    files = OpenFiles([_location(file) for file in listed], dataset.reading)
    cached = cached_facts(places, dataset)
    surveyed = []
    for at, file in enumerate(listed):
        facts = cached.get(key_of(file.path, file.fingerprint))
        if facts is None or not _is_as_surveyed(file, files.locations[at]):
            with files.opened(at) as (_, cube):
                facts = facts_of(cube)
        surveyed.append(Surveyed(file.path, file.labels, facts))
    places_by_path = {file.path: at for at, file in enumerate(listed)}
    archive = Archive(surveyed, dataset.reading, lambda path, field: files.read(places_by_path[path], field))
    return Holdings(dataset, archive, files, catalog)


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
