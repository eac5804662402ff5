"""Gives h5py the filters that HDF5 does not come with, and names those that cannot be had.

The wheels of netCDF4-python and h5py each bring their own HDF5. LZF and hdf5plugin's filters are known only to h5py's.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from cubetally.errors import UserError

SZIP = 4  # part of HDF5, but left out of some builds
FIRST_PLUGIN = 256
_NOT_LOADED = re.compile(r"required filter.*not registered|can't (open|find).*(plugin|directory)", re.IGNORECASE)


def filters_of(dataset: Any) -> dict[int, str]:
    """The number and the recorded name of each filter of an `h5py.Dataset`, in order."""
    properties = dataset.id.get_create_plist()
    found = map(properties.get_filter, range(properties.get_nfilters()))
    return {number: name.decode(errors="replace") for number, _, _, name in found}


def needs_plugins(dataset: Any) -> bool:
    """Whether the dataset has a filter that netCDF4-python may lack. The sources of a virtual one may have any."""
    return dataset.is_virtual or any(number == SZIP or number >= FIRST_PLUGIN for number in filters_of(dataset))


@contextmanager
def with_plugins(path: str, dataset: Any) -> Iterator[None]:
    """For reading a dataset of the file at `path` with h5py. A missing filter is a UserError: the file is sound."""
    import h5py

    if needs_plugins(dataset):
        import_module("hdf5plugin")  # this registers its filters
    try:
        yield
    except OSError as error:
        missing = [
            f"the HDF5 filter {number}" + (f" ({name})" if name else "")
            for number, name in filters_of(dataset).items()
            if not h5py.h5z.filter_avail(number)
        ]
        if not missing and not (dataset.is_virtual and _NOT_LOADED.search(str(error))):
            raise
        raise UserError(
            f"{path}: '{dataset.name.lstrip('/')}' needs {missing[0] if missing else 'an HDF5 filter'}, which is not "
            "installed. Put its plugin in a folder that HDF5_PLUGIN_PATH names. With `convert: false`, tables of the "
            "other variables do not need it."
        ) from None
