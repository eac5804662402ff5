"""The files of the last run, as plain JSON: what `open_dataset`, `Samples`, `verify` and `clean` start from."""

import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from cubetally.config.naming import FILE_KEY
from cubetally.config.paths import expanded, storage_from
from cubetally.config.specs import Label
from cubetally.config.urls import absolute, is_url, is_web, use_storage
from cubetally.dataset.sheets import read_rows
from cubetally.errors import UserError
from cubetally.pipeline.cache.keys import listing_key
from cubetally.pipeline.cache.manifests import RecordParams
from cubetally.pipeline.cache.markers import read_marker, write_marker
from cubetally.pipeline.paths import OutputPaths
from cubetally.system.checksummed import DamagedFile


@dataclass(frozen=True)
class CataloguedFile:
    """One input file of the last run."""

    path: str  # as matched
    source: str  # the same, from here
    store: Path | None  # its converted copy
    labels: dict[str, Label]
    fingerprint: str
    origin: str
    skipped: str | None  # why


@dataclass(frozen=True)
class Catalog:
    """The config and the input files of the last run."""

    config: dict[str, Any]  # resolved
    working_directory: Path  # where the config's relative paths start
    datasets: dict[str, list[CataloguedFile]]

    @property
    def combined(self) -> list[str]:
        """The datasets that have a combined store."""
        return [name for name in self.datasets if self.config["datasets"][name].get("zarr", {}).get("combine")]


def write_catalog(paths: OutputPaths, params: RecordParams) -> None:
    """Writes catalog.json."""
    datasets = {
        listed.scope.dataset: [
            {
                "file": file.path,
                "store": file.store,
                "labels": {name: _plain(label) for name, label in file.labels.items()},
                "fingerprint": file.fingerprint,
                "origin": file.origin,
                "skipped": listed.skipped.get(file.key),
            }
            for file in listed.files
        ]
        for listed in params.datasets
    }
    # The relative way survives moving the project as a whole; the absolute one, moving the output alone.
    directories = [os.path.relpath(Path.cwd(), paths.output.resolve()), str(Path.cwd())]
    write_marker(
        paths.catalog, key=listing_key(params), config=params.config, directories=directories, datasets=datasets
    )


def read_catalog(output: str | Path) -> Catalog:
    """Reads the catalog of an output folder, or raises a UserError if it has none."""
    paths = OutputPaths(output)
    if not (content := read_marker(paths.catalog)):
        if paths.catalog.exists():
            raise DamagedFile(paths.catalog)
        raise UserError(
            f"{output} holds no finished run of cubetally. Name the `output` folder of one, such as results."
        )
    samples = [file["file"] for files in content["datasets"].values() for file in files[:1]]
    directories = [(paths.output / directory).resolve() for directory in content["directories"]]
    start = max(directories, key=lambda directory: sum((directory / path).exists() for path in samples))
    datasets = {name: [_file(plain, start, paths) for plain in files] for name, files in content["datasets"].items()}
    for name, files in datasets.items():
        _restore_access(content["config"]["datasets"][name], files, start)
    return Catalog(content["config"], start, datasets)


def _restore_access(dataset: dict[str, Any], files: list[CataloguedFile], start: Path) -> None:
    """Reach a dataset's URLs as its run did: with its `storage`, and with the secrets that were not stored."""
    typed = [*dataset.get("files", ()), *(each.get("file", "") for each in dataset.get("attach", {}).values())]
    storage = storage_from(dataset.get("storage", {}))
    if (sheet := dataset.get("sheet")) and any(is_web(file.path) for file in files):
        with suppress(UserError):  # the URLs may need no secret
            use_storage(sheet := absolute(expanded(sheet), start), storage)
            typed += read_rows(sheet, [FILE_KEY]).texts(FILE_KEY)
    for path in [*map(expanded, typed), *(file.path for file in files)]:
        use_storage(path, storage)


def _plain(label: Label) -> Any:
    return {"time": label.isoformat()} if isinstance(label, datetime) else label


def _file(plain: dict[str, Any], start: Path, paths: OutputPaths) -> CataloguedFile:
    labels = {
        name: datetime.fromisoformat(label["time"]) if isinstance(label, dict) else label
        for name, label in plain["labels"].items()
    }
    store = paths.output / plain["store"] if plain["store"] else None
    path = plain["file"]
    source = path if is_url(path) else str(start / path)
    return CataloguedFile(path, source, store, labels, plain["fingerprint"], plain["origin"], plain["skipped"])
