"""Converts one file after another, in the child process of a convert job."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from cubetally.config.specs import DatasetSpec
from cubetally.errors import BadFile
from cubetally.ledger.failures import CHANGED
from cubetally.ledger.orders import InputFile
from cubetally.storage import packing
from cubetally.storage.conversion import convert
from cubetally.storage.fingerprints import fingerprint


def start(context: dict[str, Any]) -> Callable[[InputFile], str | None]:
    dataset = packing.loads(context["order"])
    return partial(convert_file, Path(context["output"]), dataset, context["threads"], context["memory_mb"])


def convert_file(output: Path, dataset: DatasetSpec, threads: int, memory_mb: int, file: InputFile) -> str | None:
    """Why the file is bad, if it is."""
    assert file.store
    if has_changed(file, dataset):
        return CHANGED
    try:
        convert(file.path, output / file.store, dataset.store, file.origin, threads, memory_mb)
    except BadFile as error:
        return error.cause
    return None


def has_changed(file: InputFile, dataset: DatasetSpec) -> bool:
    return fingerprint(file.path, dataset.fingerprint).digest != file.fingerprint
