"""Small JSON files that say what a job did."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cubetally.errors import UserError
from cubetally.pipeline.paths import OutputPaths
from cubetally.system.atomic import write_bytes

MARKER_FORMAT = 1


def write_marker(path: Path, **content: Any) -> None:
    write_bytes(path, json.dumps({"format": MARKER_FORMAT, **content}).encode())


def read_marker(path: Path) -> dict[str, Any]:
    """Empty if there is none to trust, which makes the work count as not done."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return content if isinstance(content, dict) and content.get("format") == MARKER_FORMAT else {}


def checksum(path: Path) -> str | None:
    """A file's SHA-256; for a folder, that of its files' names and checksums."""
    if path.is_dir():
        lines = [f"{checksum(file)}  {file.relative_to(path)}\n" for file in sorted(path.rglob("*")) if file.is_file()]
        return hashlib.sha256("".join(lines).encode()).hexdigest()
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except FileNotFoundError:
        return None


def checksums(output: OutputPaths, paths: list[Path]) -> dict[str, str | None]:
    return {output.relative(path): checksum(path) for path in paths}


def are_unchanged(paths: OutputPaths, recorded: dict[str, str]) -> bool:
    return all(checksum(paths.output / path) == wanted for path, wanted in recorded.items())


def table_keys(paths: OutputPaths, tables: Iterable[str]) -> list[str]:
    """The keys of tables that must be finished by now."""
    keys = {name: read_marker(paths.table_marker(name)).get("key", "") for name in tables}
    if gone := [name for name, key in keys.items() if not key]:
        raise UserError(f"The table '{gone[0]}' vanished from {paths.output} during the run. Run again.")
    return list(keys.values())
