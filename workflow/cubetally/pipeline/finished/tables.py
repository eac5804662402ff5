"""The tables of a finished run, from the workflow's own copies or else from the public formats."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from cubetally import limits
from cubetally.config.loading import load_settings
from cubetally.errors import UserError, unknown
from cubetally.pipeline import ownership
from cubetally.pipeline.catalog import read_catalog
from cubetally.pipeline.paths import OutputPaths
from cubetally.query.groupers.base import Grouper
from cubetally.query.groupers.registry import groupers_of
from cubetally.system.checksummed import DamagedFile
from cubetally.tables.cube import Cube
from cubetally.tables.display import TABLE_FORMAT, field_text
from cubetally.tables.stored import load_table
from cubetally.tables.table import Table
from cubetally.tables.writing import SUFFIXES

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Folder = str | os.PathLike[str]
LAZY_CELLS = 2**24  # a cube of this size is opened with dask


def read_grid(paths: OutputPaths, name: str) -> "xr.Dataset":
    """A finished table with a dimension for each key. The workflow's copy gives it in any `formats`."""
    import xarray as xr

    from cubetally.tables.xarray_dataset import to_dataset

    _require_table(paths, name)
    for kind, engine in (("zarr", "zarr"), ("netcdf", "netcdf4")):
        path = paths.tables / f"{name}{SUFFIXES[kind]}"
        if path.exists() and not paths.stored_table(name).exists():
            return xr.open_dataset(_unaltered(paths, path), engine=engine, decode_timedelta=False)
    return to_dataset(stored_table_or_cube(paths, name), LAZY_CELLS)


def read_frame(paths: OutputPaths, name: str) -> "pd.DataFrame":
    """A finished table as a DataFrame. Parquet comes first, because every release can read it."""
    from cubetally.tables.arrow import to_frame

    _require_table(paths, name)
    parquet, csv = (paths.tables / f"{name}{SUFFIXES[each]}" for each in ("parquet", "csv"))
    if parquet.exists():
        frame = _from_parquet(parquet)
        if not paths.stored_table(name).exists():
            _unaltered(paths, parquet)
            return frame
        if ownership.owner(paths, parquet) is ownership.Owner.CUBETALLY:
            return frame
    try:
        return to_frame(stored_table(paths, name))
    except UserError:
        if not csv.exists():
            raise
    return _from_csv(_unaltered(paths, csv))


def _unaltered(paths: OutputPaths, path: Path) -> Path:
    if ownership.is_altered(paths, path):
        raise DamagedFile(path)
    return path


def output_paths(output: Folder) -> OutputPaths:
    """The paths in an output folder. They are absolute, so that they outlive a change of the working directory."""
    return OutputPaths(Path(output).expanduser().absolute())


def stored_table(paths: OutputPaths, name: str) -> Table:
    """The rows of the workflow's own copy of a table. Unlike the public formats, it records what the keys mean."""
    found = stored_table_or_cube(paths, name)
    if isinstance(found, Table):
        return found
    if len(found) > limits.TABLE_ROWS:
        raise UserError(
            f"the table '{name}' has {len(found):,} rows, and the limit for holding rows in memory is "
            f"{limits.TABLE_ROWS:,}. Open it with `cubetally.open_grid`, which reads it as it is used."
        )
    return found.to_table()


def stored_table_or_cube(paths: OutputPaths, name: str) -> Table | Cube:
    _require_table(paths, name)
    if not paths.stored_table(name).exists():
        raise UserError(f"{paths.hidden} lacks its copy of the table '{name}'. Run the workflow again to restore it.")
    return load_table(paths.stored_table(name))


def stored_groupers(paths: OutputPaths, table: Table | Cube) -> dict[str, Grouper]:
    """The groupers of the groupings that a finished table is keyed on, as its run defined them."""
    catalog = read_catalog(paths.output)
    defined = catalog.config.get("groupings", {})
    if not (used := {key.origin: defined[key.origin] for key in table.keys if key.origin in defined}):
        return {}
    settings = load_settings({"datasets": {"d": {"files": "."}}, "groupings": used, "tables": {"t": {"by": [*used]}}})
    groupers = groupers_of(settings.tables["t"])
    return {name: grouper.relative_to(catalog.working_directory) for name, grouper in groupers.items()}


def _require_table(output: OutputPaths, name: str) -> None:
    stored = output.stored_table("*")
    paths = [*output.tables.glob("[!.]*"), *stored.parent.glob(f"[!.]{stored.name}")]
    names = {path.stem for path in paths if path.suffix in (stored.suffix, *SUFFIXES.values())}
    if not names:
        raise UserError(f"{output.output} holds no tables. Name the `output` folder of a run, such as results.")
    if name not in names:
        raise UserError(f"{output.output}: {unknown('table', str(name), names)}")


def _from_parquet(path: Path) -> "pd.DataFrame":
    import pyarrow as pa
    import pyarrow.parquet as pq

    from cubetally.tables.arrow import to_pandas

    with path.open("rb") as file:  # Arrow would read some paths as addresses
        try:
            table = pq.ParquetFile(file).read()
        except (pa.ArrowInvalid, OSError) as error:
            raise UserError(f"{path} is damaged: {error}. Run the workflow again to restore it.") from None
    if int((table.schema.metadata or {}).get(b"cubetally_format", TABLE_FORMAT)) > TABLE_FORMAT:
        raise UserError(f"{path} was written by a newer cubetally. Upgrade to read it.")
    return to_pandas(table)


def _from_csv(path: Path) -> "pd.DataFrame":
    import pandas as pd

    is_exact = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)  # from then on, asking for it is deprecated
    exactly = {} if is_exact else {"float_precision": "round_trip"}
    frame = pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False, **exactly)
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].map(lambda cell: field_text(cell) if isinstance(cell, str) else cell)
    return frame.rename(columns=field_text)
