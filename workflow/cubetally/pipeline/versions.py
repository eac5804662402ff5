"""The versions that cached results depend on: those stated here, and those of the libraries that do the work.

Raise a number whenever the same inputs would give another result, be it by the mending of a bug, and users' caches are
made anew. tests/versions notices such a change in common cases only.
"""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import PackageNotFoundError, version

HEADERS = 2  # what is read from a file's header and coordinates
ARITHMETIC = 3  # the values that are decoded, the states in partials, and the tables made of them
DRAWING = 2  # the figures and the report

COMPUTING_LIBRARIES = ("numpy", "numba", "cftime", "cf-units", "shapely", "pyarrow")


def headers_version() -> str:
    """Part of the key of cached headers."""
    return f"headers {HEADERS}, {_described(COMPUTING_LIBRARIES)}"


def arithmetic_version() -> str:
    """Part of the key of partials and tables, which rest on headers."""
    return f"arithmetic {ARITHMETIC}, {headers_version()}"


def drawing_version() -> str:
    """A param of the rules that draw, so that Snakemake runs them again when it changes."""
    return f"drawing {DRAWING}, {_described(('numpy', 'matplotlib', 'basemap-data'))}"


def driver_versions() -> dict[str, str]:
    """The versions, for the provenance, of the packages that a job's conda environment does not hold."""
    return installed_versions(("cubetally", "snakemake"))


def installed_versions(packages: Iterable[str]) -> dict[str, str]:
    """The versions of those of the packages that are installed."""
    return {name: found for name in packages if (found := _installed(name))}


@cache
def _described(libraries: tuple[str, ...]) -> str:
    return ", ".join(f"{library} {_installed(library)}" for library in libraries)


def _installed(library: str) -> str | None:
    try:
        return version(library)
    except PackageNotFoundError:  # with `--sdm conda`, only the jobs need it
        return None
