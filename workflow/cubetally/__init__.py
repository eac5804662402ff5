"""Statistics tables from archives of netCDF and Zarr files."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cubetally.errors import UserError
    from cubetally.samples.dataset import open_dataset
    from cubetally.samples.results import open_table
    from cubetally.samples.samples import Samples

__all__ = ["Samples", "UserError", "open_dataset", "open_table"]

# Every job imports this package, and must not pay for xarray or pandas.
_MODULES = {
    "Samples": "samples.samples",
    "UserError": "errors",
    "open_dataset": "samples.dataset",
    "open_table": "samples.results",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cubetally' has no attribute '{name}'")
    return getattr(import_module(f"cubetally.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
