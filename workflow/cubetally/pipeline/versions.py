"""A digest of the code that computes, so that a change in its arithmetic makes old results stale."""

from functools import cache
from hashlib import blake2b
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
READING = ("io", "cf", "dataset")
COMPUTING = (*READING, "expressions", "statistics", "config", "tables", "query", "engine", "pipeline")
DRAWING = ("tables", "report")
LIBRARIES = ("numpy", "numba", "cftime", "cf-units", "shapely", "pyarrow")


@cache
def code_digest(layers: tuple[str, ...]) -> str:
    hashed = blake2b(repr(_library_versions()).encode(), digest_size=12)
    for layer in layers:
        for path in sorted((PACKAGE / layer).glob("**/[!._]*.*")):
            if "__pycache__" not in path.parts:
                hashed.update(path.read_bytes())
    return hashed.hexdigest()


def driver_versions() -> dict[str, str]:
    return {name: found for name in ("cubetally", "snakemake") if (found := _installed(name))}


@cache
def _library_versions() -> list[str | None]:
    return list(map(_installed, LIBRARIES))


def _installed(library: str) -> str | None:
    try:
        return version(library)
    except PackageNotFoundError:  # with `--sdm conda`, only the jobs need it
        return None
