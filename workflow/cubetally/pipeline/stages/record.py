"""Closes a run with files.csv and provenance.json."""

import json
import platform
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from cubetally.errors import listing
from cubetally.pipeline.cache.keys import record_key
from cubetally.pipeline.cache.markers import checksums, read_marker, table_keys, write_marker
from cubetally.pipeline.cache.orders import Listed
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.stages.listing import write_listing
from cubetally.pipeline.stages.running import Running
from cubetally.query.tasks import unforeseen
from cubetally.system.atomic import write_bytes

PROVENANCE_FORMAT = 1
PACKAGES = ["numpy", "numba", "numcodecs", "zarr", "netCDF4", "h5py", "deflate", "cftime"]
PACKAGES += ["cf-units", "shapely", "pyarrow"]


def run(running: Running) -> str:
    paths = running.paths
    order, omissions = write_listing(paths, running.order())
    names = order.tables or ()
    key = record_key(order, table_keys(paths, names))
    tables = {name: read_marker(paths.table_marker(name)) for name in names}
    warnings = [*filter(None, map(_skipped, order.datasets)), *omissions, *order.warnings]
    warnings += unforeseen([text for table in tables.values() for text in table["warnings"]], order.warnings)
    provenance = {
        "format": PROVENANCE_FORMAT,
        "config": order.config,
        "versions": {"python": platform.python_version(), **order.versions, **_versions()},
        "platform": f"{platform.system()} {platform.machine()}",
        "inputs": {listed.scope.dataset: _inputs(listed) for listed in order.datasets},
        "attachments": order.attachments,
        "tables": {name: {"rows": table["rows"], "files": table["files"]} for name, table in tables.items()},
        "warnings": warnings,
        "timings": _timings(paths, order.jobs),
    }
    write_bytes(paths.provenance, json.dumps(provenance, indent=1, allow_nan=False).encode() + b"\n")
    files = checksums(paths, [paths.file_list, paths.provenance, paths.catalog])
    rows = {name: table["rows"] for name, table in tables.items() if table["files"]}
    write_marker(paths.record, key=key, job=running.name, files=files, rows=rows, warnings=warnings)
    return "\n".join([f"recorded {len(tables):,} tables", *warnings])


def _skipped(listed: Listed) -> str | None:
    skipped = [f"{file.path} ({listed.skipped[file.key]})" for file in listed.files if file.key in listed.skipped]
    if not skipped:
        return None
    return (
        f"datasets.{listed.scope.dataset}: skipped {len(skipped):,} of {len(listed.files):,} files, "
        f"which files.csv lists: {listing(skipped, 10)}"
    )


def _inputs(listed: Listed) -> list[dict[str, Any]]:
    return [
        {
            "file": file.path,
            "fingerprint": file.fingerprint,
            "bytes": file.size,
            "status": "skipped" if file.key in listed.skipped else "ok",
        }
        for file in listed.files
    ]


def _versions() -> dict[str, str]:
    versions = {}
    for package in PACKAGES:
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            continue
    return versions


def _timings(paths: OutputPaths, jobs: tuple[str, ...]) -> dict[str, dict[str, float]]:
    seconds: dict[str, list[float]] = {}
    for job in jobs:
        if marker := read_marker(paths.marker(job)):
            seconds.setdefault(job.partition("-")[0], []).append(marker["seconds"])
    return {stage: {"jobs": len(each), "seconds": round(sum(each), 3)} for stage, each in seconds.items()}
