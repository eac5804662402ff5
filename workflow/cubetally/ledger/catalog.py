"""The files of the last run, as plain JSON: what `open_dataset`, `Samples`, `verify` and `clean` start from."""

import os
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from cubetally.config.specs import Label
from cubetally.errors import UserError
from cubetally.ledger.keys import listing_key
from cubetally.ledger.orders import RecordOrder
from cubetally.ledger.places import Places
from cubetally.ledger.receipts import read_receipt, write_receipt


@dataclass(frozen=True)
class CataloguedFile:
    path: str  # as matched
    source: Path  # the same, from here
    store: Path | None  # its converted copy
    labels: dict[str, Label]
    fingerprint: str
    origin: str
    skipped: str | None  # why


@dataclass(frozen=True)
class Catalog:
    config: dict[str, Any]  # resolved
    working_directory: Path  # where the config's relative paths start
    datasets: dict[str, list[CataloguedFile]]


def write_catalog(places: Places, order: RecordOrder) -> None:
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
        for listed in order.datasets
    }
    # The relative way survives moving the project as a whole; the absolute one, moving the output alone.
    directories = [os.path.relpath(Path.cwd(), places.output.resolve()), str(Path.cwd())]
    write_receipt(
        places.catalog, key=listing_key(order), config=order.config, directories=directories, datasets=datasets
    )


def read_catalog(output: str | Path) -> Catalog:
    places = Places(output)
    if not (content := read_receipt(places.catalog)):
        raise UserError(
            f"{output} holds no finished run of cubetally. Name the `output` folder of one, such as results."
        )
    paths = [file["file"] for files in content["datasets"].values() for file in files[:1]]
    directories = [(places.output / directory).resolve() for directory in content["directories"]]
    start = max(directories, key=lambda directory: sum((directory / path).exists() for path in paths))
    datasets = {name: [_file(plain, start, places) for plain in files] for name, files in content["datasets"].items()}
    return Catalog(content["config"], start, datasets)


def _plain(label: Label) -> Any:
    return {"time": label.isoformat()} if isinstance(label, datetime) else label


def _file(plain: dict[str, Any], start: Path, places: Places) -> CataloguedFile:
    labels = {
        name: datetime.fromisoformat(label["time"]) if isinstance(label, dict) else label
        for name, label in plain["labels"].items()
    }
    store = places.output / plain["store"] if plain["store"] else None
    path = plain["file"]
    return CataloguedFile(path, start / path, store, labels, plain["fingerprint"], plain["origin"], plain["skipped"])
