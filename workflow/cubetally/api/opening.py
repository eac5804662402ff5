"""Files and finished tables as pandas and xarray objects."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

from cubetally.pipeline.finished.tables import Folder, output_paths, read_frame, read_grid

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from cubetally.api.computing import Files, Names


def open_table(output: Folder, name: str) -> "pd.DataFrame":
    """A table of a finished run as a pandas DataFrame, whichever `formats` it was written in.

    Args:
        output: The run's `output` folder, such as `results`.
        name: The table's name in the config.
    """
    return read_frame(output_paths(output), name)


def open_grid(output: Folder, name: str) -> "xr.Dataset":
    """A table of a finished run as an xarray Dataset with a dimension for each key, whichever its `formats`.

    Args:
        output: The run's `output` folder, such as `results`.
        name: The table's name in the config.
    """
    return read_grid(output_paths(output), name)


def open_dataset(
    output: Folder, name: str, select: Mapping[str, Any] | None = None, variables: "Names | None" = None
) -> "xr.Dataset":
    """All files of a finished run's dataset as one lazy, dask-backed xarray Dataset, decoded as the tables read them.

    Args:
        output: The run's `output` folder, such as `results`.
        name: The dataset's name in the config.
        select: For each coordinate or label, a value, a slice, `{"min": ..., "max": ...}`, or a list of these.
        variables: A name or a list. By default, all numeric data variables.
    """
    from cubetally.combined.to_xarray import to_xarray
    from cubetally.pipeline.finished.datasets import inputs_of_run

    return to_xarray(inputs_of_run(output_paths(output), name), select, variables)


def open_files(
    files: "Files | None" = None,
    select: Mapping[str, Any] | None = None,
    variables: "Names | None" = None,
    *,
    sheet: str | PathLike[str] | None = None,
    storage: Mapping[str, Any] | None = None,
    labels: str | None = None,
    group: str | None = None,
    rename: Mapping[str, str] | None = None,
    time: str | None = None,
    time_shift: str | None = None,
    year_start: int | None = None,
    lat: str | None = None,
    lon: str | None = None,
    dims: "Names | None" = None,
    attributes: Mapping[str, Mapping[str, Any]] | None = None,
    units: Mapping[str, str] | None = None,
    missing_values: Mapping[str, float | Sequence[float]] | None = None,
    valid_range: Literal["apply", "ignore"] | None = None,
    overlap: Literal["stop", "first", "last", "keep"] | None = None,
    on_bad_file: Literal["stop", "skip"] | None = None,
    cores: int | None = None,
    **dataset_keys: Any,
) -> "xr.Dataset":
    """Files as one lazy, dask-backed xarray Dataset: what `open_dataset` gives, with no run before it.

        cubetally.open_files("cmip/*.nc", labels="tas_{model}_*.nc", select={"time": slice("2000", "2010")})

    Args:
        files: A path, folder or pattern, or a list of them.
        select: For each coordinate or label, a value, a slice, `{"min": ..., "max": ...}`, or a list of these.
        variables: A name or a list. By default, all numeric data variables.
        cores: The cores that read the headers; by default all.

    The other keywords are the config's keys for a dataset, as in `cubetally.table`.
    """
    keywords = {key: value for key, value in locals().items() if key not in ("select", "variables")}
    keywords |= keywords.pop("dataset_keys")
    from cubetally.combined.inputs import inputs_of_files
    from cubetally.combined.to_xarray import to_xarray

    return to_xarray(inputs_of_files(**keywords), select, variables)
