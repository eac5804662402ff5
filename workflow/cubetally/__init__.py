"""Statistics tables from archives of netCDF and Zarr files."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cubetally.errors import UserError
    from cubetally.ml.samples import Samples
    from cubetally.pipeline.results import open_dataset, open_table

__all__ = ["Samples", "UserError", "open_dataset", "open_table"]

# Every job imports this package, and must not pay for xarray or pandas.
_MODULES = {
    "Samples": "ml.samples",
    "UserError": "errors",
    "open_dataset": "pipeline.results",
    "open_table": "pipeline.results",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cubetally' has no attribute '{name}'")
    return getattr(import_module(f"cubetally.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
