"""Finished tables. The public formats come first, because every release can read them."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from cubetally.errors import UserError, unknown
from cubetally.pipeline.paths import OutputPaths
from cubetally.tables.display import TABLE_FORMAT, field_text
from cubetally.tables.stored import load_table
from cubetally.tables.table import Table
from cubetally.tables.writing import SUFFIXES

if TYPE_CHECKING:
    import pandas as pd

Folder = str | os.PathLike[str]


def open_table(output: Folder, name: str) -> "pd.DataFrame":
    """The table `name` of the run whose `output` folder is given, whichever `formats` it was written in."""
    from cubetally.tables.frames import to_frame

    paths = output_paths(output)
    _require(paths, name)
    parquet, csv = (paths.tables / f"{name}{SUFFIXES[kind]}" for kind in ("parquet", "csv"))
    if parquet.exists():
        return _from_parquet(parquet)
    try:
        return to_frame(stored_table(paths, name))
    except UserError:
        if not csv.exists():
            raise
    return _from_csv(csv)


def output_paths(output: Folder) -> OutputPaths:
    """Absolute, so that what was opened outlives a change of the working directory."""
    return OutputPaths(Path(output).expanduser().absolute())


def stored_table(paths: OutputPaths, name: str) -> Table:
    """With the meaning of its keys, which only the workflow's own copy has."""
    _require(paths, name)
    if not paths.stored_table(name).exists():
        raise UserError(f"{paths.hidden} lacks its copy of the table '{name}'. Run the workflow again to restore it.")
    return load_table(paths.stored_table(name))


def _require(output: OutputPaths, name: str) -> None:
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

    with path.open("rb") as file:  # Arrow would read some paths as addresses
        try:
            table = pq.ParquetFile(file).read()
        except (pa.ArrowInvalid, OSError) as error:
            raise UserError(f"{path} is damaged: {error}. Run the workflow again to restore it.") from None
    if int((table.schema.metadata or {}).get(b"cubetally_format", TABLE_FORMAT)) > TABLE_FORMAT:
        raise UserError(f"{path} was written by a newer cubetally. Upgrade to read it.")
    return table.to_pandas()


def _from_csv(path: Path) -> "pd.DataFrame":
    import pandas as pd

    is_exact = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)  # from then on, asking for it is deprecated
    exactly = {} if is_exact else {"float_precision": "round_trip"}
    frame = pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False, **exactly)
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].map(lambda cell: field_text(cell) if isinstance(cell, str) else cell)
    return frame.rename(columns=field_text)
