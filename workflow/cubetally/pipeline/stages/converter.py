"""Converts one file after another, in the child process of a convert job."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cubetally.config.specs import DatasetSpec
from cubetally.errors import BadFile
from cubetally.io.conversion import convert
from cubetally.io.fingerprints import fingerprint
from cubetally.io.store_manifest import MANIFEST, is_intact
from cubetally.pipeline.cache.failures import CHANGED
from cubetally.pipeline.cache.orders import InputFile
from cubetally.system import serialization
from cubetally.system.isolation import patience

# Thousands of times the usual, for a small file may hold a vast, nearly constant array.
PATIENCE_SECONDS, BYTES_PER_SECOND = 120, 1e4


def start(context: dict[str, Any]) -> Callable[[InputFile], str | None]:
    dataset, output = serialization.loads(context["order"]), Path(context["output"])

    def convert_once(file: InputFile) -> str | None:
        """A job that is tried again keeps the stores of its earlier attempt."""
        store = output / str(file.store)
        if is_intact(store, file.origin) and (store / MANIFEST).stat().st_mtime_ns > context["planned_ns"]:
            return None
        return convert_file(output, dataset, context["threads"], context["memory_mb"], file)

    return convert_once


def convert_file(output: Path, dataset: DatasetSpec, threads: int, memory_mb: int, file: InputFile) -> str | None:
    """Why the file is bad, if it is."""
    assert file.store
    if has_changed(file, dataset):
        return CHANGED
    try:
        with patience(file.path, PATIENCE_SECONDS, BYTES_PER_SECOND):
            convert(file.path, output / file.store, dataset.store, file.origin, threads, memory_mb)
    except BadFile as error:
        return error.cause
    return None


def has_changed(file: InputFile, dataset: DatasetSpec) -> bool:
    return fingerprint(file.path, dataset.fingerprint).digest != file.fingerprint
