"""A table as cubetally keeps it for other tables, figures and the report: exact, and loaded without copying.

The file holds mappings, lists and arrays under the names spelt out here, and no name of a Python class. An entry may be
added within a format, if files that lack it still load. Any other change needs a new format, and a reader for the old.
"""

import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from cubetally.cf.dataset import VariableMeta
from cubetally.expressions.values import Values
from cubetally.system import checksummed, serialization
from cubetally.tables.cube import PRESENT, Cube, CubeGrid
from cubetally.tables.shards import PieceOnDisk, pieces_of
from cubetally.tables.table import Column, GridMetadata, Key, Table

MARK = "cubetally table 2"
CUBE_FORMAT = 1  # of the entry "cube", and of the shards that it refers to
MARK_1 = checksummed.padded_mark("cubetally table 1")

Plain = dict[str, Any]


def shard_folder(path: Path) -> Path:
    """The folder with the shards of the table at `path`, if it is made region by region."""
    return path.with_suffix(".shards")


def save_table(table: Table | Cube, path: Path) -> None:
    """Write the table in the current format, whole or not at all. A cube's chunks must lie in its `shard_folder`."""
    plain: Plain = {
        "name": table.name,
        "keys": list(map(_plain_key, table.keys)),
        "columns": list(map(_plain_column, table.columns)),
        "area": table.area,
        "grid_metadata": [dict(vars(each)) for each in table.grid_metadata],
    }
    if isinstance(table, Cube):
        plain["cube"] = _plain_cube(table)
    checksummed.save(Path(path), MARK, plain)


def load_table(path: Path) -> Table | Cube:
    """Read a table of any released format, or raise DamagedFile. Its arrays are read-only views of the file."""
    with open(path, "rb") as file:
        is_format_1 = file.read(len(MARK_1)) == MARK_1
    plain = _read_format_1(Path(path)) if is_format_1 else checksummed.load(Path(path), MARK)
    keys, columns = tuple(map(_key, plain["keys"])), tuple(map(_column, plain["columns"]))
    grid_metadata = tuple(GridMetadata(**each) for each in plain.get("grid_metadata", ()))
    table = Table(name=plain["name"], keys=keys, columns=columns, area=plain["area"], grid_metadata=grid_metadata)
    return _cube(table, plain["cube"], Path(path)) if "cube" in plain else table


def _plain_cube(cube: Cube) -> Plain:
    chunks = []
    for index, pieces in cube.chunks.items():
        stored = cast(Mapping[str, PieceOnDisk], pieces)
        chunks.append((index, stored[PRESENT].path.name, {name: (p.data, p.mask) for name, p in stored.items()}))
    layout = {"format": CUBE_FORMAT, "order": cube.grid.order, "chunk_shape": cube.grid.chunks}
    return layout | {"rows": cube.rows, "fills": cube.fills, "chunks": chunks}


def _cube(outline: Table, plain: Plain, path: Path) -> Cube:
    if plain["format"] != CUBE_FORMAT:
        raise checksummed.OtherFormat(f"{path} was written by a newer cubetally. Upgrade to read it.")
    shards = {name: shard_folder(path) / name for _, name, _ in plain["chunks"]}
    chunks = {index: pieces_of(shards[name], entries) for index, name, entries in plain["chunks"]}
    grid = CubeGrid(outline.keys, plain["order"], plain["chunk_shape"])
    return Cube(
        outline.name, grid, outline.columns, chunks, plain["rows"], plain["fills"], outline.area, outline.grid_metadata
    )


def _plain_key(key: Key) -> Plain:
    return {
        "name": key.name,
        "origin": key.origin,
        "levels": key.levels,
        "codes": key.codes,
        "edges": key.edges,
        "bounds": key.bounds,
        "level_units": key.level_units,
        "kind": key.meta.kind,
        "units": key.meta.units,
        "calendar": key.meta.calendar,
        "axis": key.meta.axis,
        "is_float32": key.meta.is_float32,
        "year_start": key.meta.year_start,
        "period": key.meta.period,
    }


def _key(plain: Plain) -> Key:
    meta = VariableMeta(
        kind=plain["kind"],
        units=plain["units"],
        calendar=plain["calendar"],
        axis=plain["axis"],
        is_float32=plain["is_float32"],
        year_start=plain.get("year_start", 1),
        period=plain.get("period"),
    )
    return Key(
        name=plain["name"],
        origin=plain["origin"],
        levels=plain["levels"],
        codes=plain["codes"],
        meta=meta,
        edges=plain["edges"],
        bounds=plain.get("bounds"),
        level_units=plain["level_units"],
    )


def _plain_column(column: Column) -> Plain:
    return {
        "name": column.name,
        "expression": column.expression,
        "data": column.values.data,
        "mask": column.values.mask,
        "units": column.units,
        "long_name": column.long_name,
        "dtype": column.dtype,
        "interval_of": column.interval_of,
        "level": column.level,
    }


def _column(plain: Plain) -> Column:
    values = Values(plain["data"], plain["mask"])
    metadata = {name: plain.get(name) for name in ("units", "long_name", "dtype", "interval_of", "level")}
    return Column(name=plain["name"], expression=plain["expression"], values=values, **metadata)


def _read_format_1(path: Path) -> Plain:
    """Format 1 in today's layout. It holds release 1's dataclasses, field by field, and has no checksum."""
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        table = serialization.loads(memoryview(mapped)[len(MARK_1) :], dataclasses_as_dicts=True)
        keys = [key | key["traits"] | {"is_float32": key["traits"]["narrow"]} for key in table["keys"]]
        columns = [each | {"data": each["values"]["data"], "mask": each["values"]["gaps"]} for each in table["columns"]]
        return {"name": table["name"], "keys": keys, "columns": columns, "area": table["area"]}
    except (KeyError, TypeError, ValueError) as error:
        raise checksummed.DamagedFile(path) from error
