"""`table` and `grid`: a table from one call, with no config file and no Snakemake."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeAlias, TypeVar

from cubetally.config.keywords import DATASET, TABLE, config_of, reworded, rewording_errors
from cubetally.config.loading import load_settings
from cubetally.engine.compute import compute
from cubetally.errors import UserError, warn
from cubetally.io.xarray_source import UNNAMED, lend
from cubetally.system.threads import core_count
from cubetally.tables.cube import Cube
from cubetally.tables.table import Table

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Files: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Names: TypeAlias = str | Sequence[str]
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def table(
    source: "Files | xr.Dataset | xr.DataArray | None" = None,
    *,
    columns: Mapping[str, Any] | None = None,
    by: Names | None = None,
    select: Mapping[str, Any] | None = None,
    where: str | None = None,
    weights: Names | None = None,
    window: Mapping[str, int] | None = None,
    min_coverage: float | None = None,
    interval: Mapping[str, Any] | None = None,
    variables: Names | None = None,
    statistics: Names | None = None,
    groupings: Mapping[str, Mapping[str, Any]] | None = None,
    sheet: str | os.PathLike[str] | None = None,
    storage: Mapping[str, Any] | None = None,
    labels: str | None = None,
    group: str | None = None,
    rename: Mapping[str, str] | None = None,
    time: str | None = None,
    time_shift: str | None = None,
    year_start: int | None = None,
    lat: str | None = None,
    lon: str | None = None,
    dims: Names | None = None,
    attributes: Mapping[str, Mapping[str, Any]] | None = None,
    attach: Mapping[str, Any] | None = None,
    define: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    missing_values: Mapping[str, float | Sequence[float]] | None = None,
    valid_range: Literal["apply", "ignore"] | None = None,
    overlap: Literal["stop", "first", "last", "keep"] | None = None,
    on_bad_file: Literal["stop", "skip"] | None = None,
    memory_mb: int | None = None,
    cores: int | None = None,
    **workflow_keys: Any,
) -> "pd.DataFrame":
    """Compute a table of statistics, and return it as a pandas DataFrame.

    The files are read in place, and nothing is written. The keywords are the config's keys for a dataset and a table,
    and the values are those that the workflow gives.

        cubetally.table("data/*.nc", by="time.year", weights="area", columns={"t": "mean(tas)"})

    Args:
        source: A path, folder or pattern, or a list of them; or an xarray Dataset or DataArray, which may be backed
            by dask. A DataArray without a name is called `data`.
        columns: An expression for each column, such as `{"p": "sum(master) / sum(counter)"}`.
        by: The keys of the rows: coordinates, labels, groupings, `file`, or parts of a time such as `time.month`.
        select: For each coordinate or label, a value, a slice, `{"min": ..., "max": ...}`, or a list of these.
        where: A condition on values. Cells where it is false or missing are left out.
        weights: `area`, `time` or variables, multiplied.
        window: For keys of `by`, the odd number of neighbouring values that each row pools.
        min_coverage: An aggregate is missing where its `coverage` is less. 0 only ends the warning of absent steps.
        interval: Such as `{"over": "file", "level": 0.95}`: adds NAME_low and NAME_high to each column, by bootstrap.
        variables: In place of `columns`: the variables that get a row each. By default, all numeric ones.
        statistics: The columns of those rows. By default count, missing, min, max, mean and std.
        groupings: Further keys for `by`, by name. A `grid` may be an xarray object on that grid.
        sheet: In place of `source`: a CSV file of files and their labels.
        storage: How `s3://`, `gs://` and `az://` are reached, such as `{"anonymous": True}`.
        labels: A pattern that reads labels from each path, such as `tas_{model}_*.nc`.
        group: The group that holds the variables.
        rename: For each name in the files, the name to use here.
        time: The variable or label that holds time.
        lat: The variable that holds latitude.
        lon: The variable that holds longitude.
        dims: The names of the axes of the arrays of this rank that have none.
        attributes: For each variable, attributes that replace the files'. False removes one.
        time_shift: A duration that is added to every time, such as `-8h`.
        year_start: The month in which `time.year` and `time.yearly` begin.
        attach: Further variables by name: each a DataArray, or a mapping as in the config. In that, `file` may be a
            DataArray, and `dataset` is what `files` takes or the keys of a dataset: `{"dataset": "era5/*.nc"}`.
        define: Variables that are made from others, such as `{"wind": "sqrt(u**2 + v**2)"}`.
        units: For each variable, the units to convert it to.
        missing_values: For each variable, further stored values that mean missing.
        valid_range: `ignore` keeps values outside a variable's valid range.
        overlap: What to do where two files hold the same cells, or one holds them twice. By default, stop.
        on_bad_file: `skip` leaves out files that cannot be read, with a warning. By default, stop.
        memory_mb: The memory that the call may use, 2,000 MB by default.
        cores: The cores to use; by default all.
        **workflow_keys: Keys such as `formats` and `convert` are accepted, and change nothing here.

    Raises:
        UserError: For a mistake in the call or a bad file. The message names the remedy.

    Warns:
        DataWarning: For each doubt about the numbers.
    """
    keywords = dict(locals())
    keywords |= keywords.pop("workflow_keys")
    made = computed(**keywords)
    from cubetally.tables.arrow import to_frame

    return to_frame(made)


def _with_parameters_of(
    model: Callable[Parameters, Any],
) -> Callable[[Callable[..., Result]], Callable[Parameters, Result]]:
    """Gives a function the parameters of `model`, for editors and for `help`."""

    def decorate(function: Callable[..., Result]) -> Callable[Parameters, Result]:
        returned = inspect.signature(function).return_annotation
        function.__signature__ = inspect.signature(model).replace(return_annotation=returned)  # type: ignore[attr-defined]
        return function

    return decorate


@_with_parameters_of(table)
def grid(source: Any = None, **keywords: Any) -> "xr.Dataset":
    """Compute a table of statistics, and return it as an xarray Dataset with a dimension for each key.

        cubetally.grid("data/*.nc", by=["time.month", "lat", "lon"], columns={"t": "mean(tas)"})

    The arguments are those of `cubetally.table`. The result is what opening the table's netCDF file would give.
    """
    made = _computed(source, True, **keywords)
    from cubetally.tables.xarray_dataset import to_dataset

    with rewording_errors():
        return to_dataset(made)


def computed(source: Any = None, **keywords: Any) -> Table:
    """The rows that `table` returns, with the warnings issued."""
    made = _computed(source, False, **keywords)
    assert isinstance(made, Table)
    return made


def _computed(source: Any, as_grid: bool, /, cores: int | None = None, **keywords: Any) -> Table | Cube:
    with ExitStack() as lent, rewording_errors():
        if source is not None:
            keywords["files"] = lent.enter_context(lend(_as_dataset(source))) if _is_xarray(source) else source
        if isinstance(attach := keywords.get("attach"), Mapping):
            keywords["attach"] = {name: _attachment(name, given, lent) for name, given in attach.items()}
        if isinstance(groupings := keywords.get("groupings"), Mapping):
            keywords["groupings"] = {name: _grouping(given, lent) for name, given in groupings.items()}
        config = config_of(keywords)
        config["datasets"] |= _attached_datasets(config["datasets"][DATASET].get("attach"))
        config["tables"][TABLE]["from"] = DATASET
        settings = load_settings(config)
        spec = settings.tables[TABLE]
        made, warnings = compute(
            replace(spec, formats=() if as_grid else (*spec.formats, "csv")),
            settings.datasets[DATASET],
            settings.memory_mb,
            core_count(cores),
            {name: other for name, other in settings.datasets.items() if name != DATASET},
        )
    for warning in warnings:
        warn(reworded(warning))
    return made


def _is_xarray(value: Any) -> bool:
    xarray = sys.modules.get("xarray")  # whoever holds such an object has imported it
    return xarray is not None and isinstance(value, xarray.Dataset | xarray.DataArray)


def _as_dataset(source: Any) -> "xr.Dataset":
    if hasattr(source, "data_vars"):
        return source
    if source.name is not None and source.name in source.coords:  # a coordinate, such as `ds.lat`
        return source.coords.to_dataset()
    return source.to_dataset(name=UNNAMED if source.name is None else source.name)


def _grouping(given: Any, lent: ExitStack) -> Any:
    if isinstance(given, Mapping) and _is_xarray(given.get("grid")):
        return {**given, "grid": lent.enter_context(lend(_as_dataset(given["grid"])))}
    return given


def _attached_datasets(attach: Any) -> dict[str, Any]:
    """Takes the datasets out of the attachments, and leaves their names there."""
    datasets = {}
    for at, (attached_as, given) in enumerate(attach.items() if isinstance(attach, dict) else ()):
        if isinstance(given, dict) and (keys := given.get("dataset")) is not None:
            is_usable = str(attached_as).isidentifier() and attached_as != DATASET and attached_as != TABLE
            name = given["dataset"] = attached_as if is_usable else f"attached-{at + 1}"
            datasets[name] = keys if isinstance(keys, dict) else {"files": keys}
    return datasets


def _attachment(name: str, given: Any, lent: ExitStack) -> Any:
    if isinstance(given, Mapping) and not _is_xarray(given):
        for key in ("file", "dataset"):
            if key in given and _is_xarray(source := given[key]):
                others = {each: value for each, value in given.items() if each != key}
                if hasattr(source, "data_vars"):
                    return {**others, "file": lent.enter_context(lend(source))}
                return {**others, **_attachment(name, source, lent), "variable": name}
    if not _is_xarray(given):
        return given
    if hasattr(given, "data_vars"):
        raise UserError(f"attach.{name}: this is a Dataset. Give one of its variables, as a DataArray.")
    return {"file": lent.enter_context(lend(_as_dataset(given.rename(name))))}
