"""Which attachments a table uses, and which files they are."""

import os
from collections.abc import Collection, Mapping

from cubetally.config.naming import FILE_KEY, attachable_names, split_part
from cubetally.config.specs import Attachment, DatasetAttachment, Label, TableAttachment, TableSpec
from cubetally.config.urls import is_url
from cubetally.dataset.labels import fill
from cubetally.errors import UserError
from cubetally.io.bytestores.registry import store_of
from cubetally.io.fingerprints import fingerprint
from cubetally.io.xarray_source import is_lent

CELL_AREAS = ("areacella", "areacello", "areacellr", "cell_area")


def used_attachments(specs: Mapping[str, Attachment], table: TableSpec) -> dict[str, Attachment]:
    """The attachments that the table names, and those that may give it cell areas. `specs` are its dataset's."""
    if not (specs := {**specs, **table.attach}):
        return {}
    names = attachable_names(table)
    # A table that may be keyed on the grid keeps its cells' areas.
    plain_keys = [key for key in table.by if key not in (*table.groupings, FILE_KEY, "time") and not split_part(key)[1]]
    areas = area_names(specs)
    if "area" in table.weights or (plain_keys and len(areas) == 1):
        names.update(name for name in areas if not isinstance(specs[name], TableAttachment))
    return {name: spec for name, spec in specs.items() if name in names}


def attachment_place(table: TableSpec, name: str) -> str:
    """Where the config defines an attachment that the table uses."""
    return f"tables.{table.name}.attach.{name}" if name in table.attach else f"datasets.{table.source}.attach.{name}"


def area_names(attached: Collection[str]) -> list[str]:
    """The attachments that `weights: area` could mean."""
    return ["area"] if "area" in attached else [name for name in attached if name in CELL_AREAS]


def attachment_paths(spec: Attachment, labels: dict[str, Label]) -> list[str]:
    """The one file that these labels choose; none for a table or a dataset."""
    if isinstance(spec, TableAttachment | DatasetAttachment):
        return []
    return [fill(spec.file, labels)]


def file_version(path: str) -> tuple[object, ...]:
    """A value that changes with the file, as a key for caches in memory."""
    if is_lent(path):  # such a path is never used twice
        return ()
    if is_url(path):
        if (found := store_of(path).find(path)) is None:
            raise UserError(f"cannot open {path}: the server has no such file.")
        return found.info or (fingerprint(path, "metadata").digest,)
    try:
        status = os.stat(path)
    except OSError as error:
        raise UserError(f"cannot open {path}: {error.strerror}.") from None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
