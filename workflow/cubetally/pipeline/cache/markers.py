"""Small JSON files in which jobs record what they made, and which input files they found bad."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cubetally.errors import UserError
from cubetally.pipeline.cache.manifests import FailureScope
from cubetally.pipeline.paths import OutputPaths, names_in
from cubetally.system import checksummed
from cubetally.system.atomic import remove, write_bytes

MARKER_FORMAT = 1
TIMESTAMP = ".snakemake_timestamp"  # which Snakemake puts into a folder that is an output
CHANGED = "it changed while it was being read"


def write_marker(path: Path, **content: Any) -> None:
    """Writes a marker atomically."""
    write_bytes(path, checksummed.to_json({"format": MARKER_FORMAT, **content}))


def read_marker(path: Path) -> dict[str, Any]:
    """A marker's content. It is empty if the marker is gone or damaged, so that the work counts as not done."""
    try:
        content = checksummed.from_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return content if content.get("format") == MARKER_FORMAT else {}


def checksum(path: Path) -> str | None:
    """A file's SHA-256; for a folder, that of its files' names and checksums."""
    if path.is_dir():
        files = [file for file in sorted(path.rglob("*")) if file.is_file() and file.name != TIMESTAMP]
        lines = [f"{checksum(file)}  {file.relative_to(path)}\n" for file in files]
        return hashlib.sha256("".join(lines).encode()).hexdigest()
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (FileNotFoundError, NotADirectoryError):
        return None


def checksums(paths: OutputPaths, files: list[Path]) -> dict[str, str | None]:
    """The checksums of files, by their path in the output folder."""
    return {paths.relative(file): checksum(file) for file in files}


def are_unchanged(paths: OutputPaths, recorded: dict[str, str]) -> bool:
    """Whether files still have the checksums that `checksums` gave."""
    return all(checksum(paths.output / path) == wanted for path, wanted in recorded.items())


def table_keys(paths: OutputPaths, tables: Iterable[str]) -> list[str]:
    """The keys of tables that must be finished by now."""
    keys = {name: read_marker(paths.table_marker(name)).get("key", "") for name in tables}
    if gone := [name for name, key in keys.items() if not key]:
        raise UserError(f"The table '{gone[0]}' vanished from {paths.output} during the run. Run again.")
    return list(keys.values())


@dataclass(frozen=True)
class Failure:
    """An input file that a job found bad. The job carries on, so that one run can name all bad files."""

    file: str  # its key
    cause: str
    # The tables that were being computed. Without one of them, the damaged chunk might not have been read.
    definitions: tuple[str, ...] = ()


def save_failures(paths: OutputPaths, job: str, dataset: str, failures: list[Failure]) -> None:
    """Records the bad files that a job met, if any."""
    if failures:
        write_marker(paths.failures / job, dataset=dataset, failures=list(map(asdict, failures)))


def load_failures(paths: OutputPaths, scope: FailureScope) -> dict[str, str]:
    """Why files are bad, by file key."""
    return {
        failure["file"]: failure["cause"]
        for job in names_in(paths.failures)
        if (noted := read_marker(paths.failures / job)).get("dataset") == scope.dataset
        for failure in noted["failures"]
        if scope.definitions.issuperset(failure["definitions"])
    }


def forget_failures(paths: OutputPaths, dataset: str) -> None:
    """Removes a dataset's recorded failures, so that its files are tried again."""
    for job in names_in(paths.failures):
        if read_marker(paths.failures / job).get("dataset") == dataset:
            remove(paths.failures / job)
