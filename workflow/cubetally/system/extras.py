"""Imports the libraries that only the package's extras install."""

from importlib import import_module
from types import ModuleType

from cubetally.errors import UserError


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """The module, or an error that gives the install command. `purpose` starts that message: "Reading GRIB"."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{purpose} needs {error.name}, which is not installed. Install the extra `{extra}`: "
            f"pip install 'cubetally[{extra}]', or in a checkout, pip install '.[{extra}]'."
        ) from None
