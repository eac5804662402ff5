"""The stages `listing` and `record`: write files.csv, the catalog and provenance.json."""

import json
import platform
import sys
from dataclasses import replace
from typing import Any

from cubetally.errors import UserError, listing
from cubetally.io.faults import loses_values
from cubetally.io.zarr.store_manifest import read_manifest
from cubetally.pipeline.cache.keys import record_key
from cubetally.pipeline.cache.links import attachment_digest
from cubetally.pipeline.cache.manifests import DatasetListing, InputFile, RecordParams
from cubetally.pipeline.cache.markers import checksums, load_failures, read_marker, table_keys, write_marker
from cubetally.pipeline.catalog import write_catalog
from cubetally.pipeline.combined_store import manifest_of
from cubetally.pipeline.input_files import current_inputs
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.stages.main import RunningJob
from cubetally.pipeline.versions import installed_versions
from cubetally.query.tasks import unforeseen
from cubetally.system.atomic import write_bytes
from cubetally.tables.display import csv_field

FILE_LIST_COLUMNS = ("dataset", "file", "status", "note", "store")
PROVENANCE_FORMAT = 1
PACKAGES = [
    "numpy",
    "numba",
    "numcodecs",
    "zarr",
    "netCDF4",
    "h5py",
    "deflate",
    "cftime",
    "cf-units",
    "shapely",
    "pyarrow",
]


def run_listing(running: RunningJob) -> str:
    """Ends the target `zarr` with files.csv and the catalog, and returns a line for the log."""
    params, warnings = write_listing(running.paths, running.params())
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    return f"listed {sum(len(listed.files) for listed in params.datasets):,} files"


def write_listing(paths: OutputPaths, planned: RecordParams) -> tuple[RecordParams, list[str]]:
    """Writes files.csv and the catalog. Returns the params with the files that jobs found bad, and warnings."""
    params = replace(planned, datasets=tuple(_with_late_failures(paths, listed) for listed in planned.datasets))
    rows = [FILE_LIST_COLUMNS]
    omissions: dict[str, list[str]] = {}
    for listed in params.datasets:
        for file in listed.files:
            if file.key in listed.skipped:
                rows.append((listed.scope.dataset, file.path, "skipped", listed.skipped[file.key], ""))
            else:
                store = file.store or (file.path if file.is_store else "")
                if omission := _omission(paths, file):
                    omissions.setdefault(omission, []).append(file.path)
                note = "; ".join(filter(None, [listed.notes.get(file.key), omission]))
                rows.append((listed.scope.dataset, file.path, "ok", note, store))
    text = "".join(",".join(map(csv_field, row)) + "\n" for row in rows)
    write_bytes(paths.file_list, text.encode(errors="backslashreplace"))
    write_catalog(paths, params)
    warnings = [f"{listing(files, 3)}: {omission}." for omission, files in omissions.items()]
    return params, [*warnings, *_combined_warnings(paths, params), *changed_inputs(paths, params)]


def _combined_warnings(paths: OutputPaths, params: RecordParams) -> list[str]:
    """The warnings that writing the combined stores gave."""
    warnings = []
    for spec in (listed.spec for listed in params.datasets if listed.spec.store.combine):
        store = paths.combined_store(spec.name)
        by_file = manifest.warnings if (manifest := manifest_of(store)) else None
        warnings += [f"{store}: {text}" for texts in (by_file or {}).values() for text in texts]
    return list(dict.fromkeys(warnings))


def changed_inputs(paths: OutputPaths, params: RecordParams) -> list[str]:
    """A warning if inputs differ from those that the run was planned for."""
    changed = {path for path, digest in params.attachments.items() if attachment_digest(path) != digest}
    for listed in params.datasets:
        try:
            now = current_inputs(listed.spec, str(paths.output))
        except UserError:
            changed.add(f"the files of '{listed.spec.name}'")
            continue
        differing = {(file.path, file.key) for file in now} ^ {(file.path, file.key) for file in listed.files}
        changed.update(path for path, _ in differing)
    if not changed:
        return []
    return [
        f"these inputs appeared, changed or went during the run: {listing(sorted(changed), 10)}. "
        "The results are those of the inputs as they were at its start. Run again."
    ]


def _omission(paths: OutputPaths, file: InputFile) -> str | None:
    """A note on the variables that a file's store lacks, because Zarr cannot hold them."""
    manifest = read_manifest(f"{paths.output}/{file.store}") if file.store else None
    if not manifest:
        return None
    lost = [
        f"'{name}' ({why})" for name, why in manifest.unreadable.items() if loses_values(name, why, manifest.checksums)
    ]
    return f"the store lacks {listing(lost)}" if lost else None


def _with_late_failures(paths: OutputPaths, listed: DatasetListing) -> DatasetListing:
    skipped = load_failures(paths, listed.scope) | listed.skipped
    notes = {key: note for key, note in listed.notes.items() if key not in skipped}
    return replace(listed, skipped=skipped, notes=notes)


def run(running: RunningJob) -> str:
    """Ends a run with files.csv, the catalog and provenance.json, and returns the lines for the log."""
    paths = running.paths
    params, omissions = write_listing(paths, running.params())
    names = params.tables or ()
    key = record_key(params, table_keys(paths, names))
    tables = {name: read_marker(paths.table_marker(name)) for name in names}
    warnings = [*filter(None, map(_skipped, params.datasets)), *omissions, *params.warnings]
    warnings += unforeseen([text for table in tables.values() for text in table["warnings"]], params.warnings)
    provenance = {
        "format": PROVENANCE_FORMAT,
        "config": params.config,
        "versions": {"python": platform.python_version(), **params.versions, **installed_versions(PACKAGES)},
        "platform": f"{platform.system()} {platform.machine()}",
        "inputs": {listed.scope.dataset: _inputs(listed) for listed in params.datasets},
        "attachments": params.attachments,
        "tables": {name: {"rows": table["rows"], "files": table["files"]} for name, table in tables.items()},
        "warnings": warnings,
        "timings": _timings(paths, params.jobs),
    }
    write_bytes(paths.provenance, json.dumps(provenance, indent=1, allow_nan=False).encode() + b"\n")
    files = checksums(paths, [paths.file_list, paths.provenance, paths.catalog])
    rows = {name: table["rows"] for name, table in tables.items() if table["files"]}
    write_marker(paths.record, key=key, job=running.name, files=files, rows=rows, warnings=warnings)
    return "\n".join([f"recorded {len(tables):,} tables", *warnings])


def _skipped(listed: DatasetListing) -> str | None:
    skipped = [f"{file.path} ({listed.skipped[file.key]})" for file in listed.files if file.key in listed.skipped]
    if not skipped:
        return None
    return (
        f"datasets.{listed.scope.dataset}: skipped {len(skipped):,} of {len(listed.files):,} files, "
        f"which files.csv lists: {listing(skipped, 10)}"
    )


def _inputs(listed: DatasetListing) -> list[dict[str, Any]]:
    return [
        {
            "file": file.path,
            "fingerprint": file.fingerprint,
            "bytes": file.size,
            "status": "skipped" if file.key in listed.skipped else "ok",
        }
        for file in listed.files
    ]


def _timings(paths: OutputPaths, jobs: tuple[str, ...]) -> dict[str, dict[str, float]]:
    seconds: dict[str, list[float]] = {}
    for job in jobs:
        if marker := read_marker(paths.marker(job)):
            seconds.setdefault(job.partition("-")[0], []).append(marker["seconds"])
    return {stage: {"jobs": len(each), "seconds": round(sum(each), 3)} for stage, each in seconds.items()}
