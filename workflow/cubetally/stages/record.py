"""Closes a run with files.csv and provenance.json."""

import json
import platform
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from cubetally.errors import listing
from cubetally.ledger.keys import record_key
from cubetally.ledger.orders import Listed
from cubetally.ledger.places import Places
from cubetally.ledger.receipts import checksums, read_receipt, table_keys, write_receipt
from cubetally.stages.listing import write_listing
from cubetally.stages.running import Running
from cubetally.storage.atomic import write_bytes
from cubetally.survey.work import unforeseen

PROVENANCE_FORMAT = 1
PACKAGES = ["numpy", "numba", "numcodecs", "zarr", "netCDF4", "h5py", "deflate", "cftime"]
PACKAGES += ["cf-units", "shapely", "pyarrow"]


def run(running: Running) -> str:
    places = running.places
    order, omissions = write_listing(places, running.order())
    names = order.tables or ()
    key = record_key(order, table_keys(places, names))
    tables = {name: read_receipt(places.table_receipt(name)) for name in names}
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
        "timings": _timings(places, order.jobs),
    }
    write_bytes(places.provenance, json.dumps(provenance, indent=1, allow_nan=False).encode() + b"\n")
    files = checksums(places, [places.file_list, places.provenance, places.catalog])
    rows = {name: table["rows"] for name, table in tables.items() if table["files"]}
    write_receipt(places.record, key=key, job=running.name, files=files, rows=rows, warnings=warnings)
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


def _timings(places: Places, jobs: tuple[str, ...]) -> dict[str, dict[str, float]]:
    seconds: dict[str, list[float]] = {}
    for job in jobs:
        if receipt := read_receipt(places.receipt(job)):
            seconds.setdefault(job.partition("-")[0], []).append(receipt["seconds"])
    return {stage: {"jobs": len(each), "seconds": round(sum(each), 3)} for stage, each in seconds.items()}
