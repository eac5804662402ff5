"""Statistics tables from archives of netCDF and Zarr files.

`table` and `grid` compute a table in one call, and `run` starts the workflow. `open_table`, `open_grid` and
`open_dataset` read what a run left, and `open_files` reads files without one. `Samples` feeds training.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cubetally.api.computing import grid, table
    from cubetally.api.opening import open_dataset, open_files, open_grid, open_table
    from cubetally.api.running import run
    from cubetally.errors import DataWarning, UserError
    from cubetally.ml.samples import Samples

__all__ = [
    "DataWarning",
    "Samples",
    "UserError",
    "grid",
    "open_dataset",
    "open_files",
    "open_grid",
    "open_table",
    "run",
    "table",
]

# Every job imports this package, and must not pay for xarray or pandas.
_MODULES = {
    **dict.fromkeys(("DataWarning", "UserError"), "errors"),
    **dict.fromkeys(("grid", "table"), "api.computing"),
    **dict.fromkeys(("open_dataset", "open_files", "open_grid", "open_table"), "api.opening"),
    "run": "api.running",
    "Samples": "ml.samples",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cubetally' has no attribute '{name}'")
    return getattr(import_module(f"cubetally.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
