"""Reads what describes the axes that a table keeps: auxiliary latitudes and longitudes, bounds and the grid mapping."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod

import numpy as np

from cubetally.cf.dataset import Dataset, Variable, read_vertices
from cubetally.cf.groups import GroupView, RawVariable
from cubetally.cf.lookup import lookup
from cubetally.cf.opening import decode_source
from cubetally.cf.roles import Roles
from cubetally.config.naming import FILE_KEY, key_columns, split_part, table_names
from cubetally.config.specs import Reading, TableSpec
from cubetally.dataset.header import Header
from cubetally.engine.cubes.planning import ROW_FORMATS
from cubetally.io.opening import open_source
from cubetally.tables.table import GridMetadata

COPIED = ("standard_name", "long_name", "axis", "positive")
MOST_CELLS = 2**26  # of one variable


def plain_keys(spec: TableSpec) -> dict[str, str]:
    """The column of each name in `by` that may be an axis of the files."""
    pairs = zip(spec.by, key_columns(spec), strict=True)
    others = (*spec.groupings, FILE_KEY, "time")
    return {name: column for name, column in pairs if name not in others and not split_part(name)[1]}


def has_grid_metadata(spec: TableSpec, headers: Iterable[Header]) -> bool:
    """Whether the table may be used as a grid, and its files agree in their coordinates, so that one speaks for all."""
    is_only_rows = bool(spec.formats) and set(spec.formats) <= set(ROW_FORMATS)
    if len(plain_keys(spec)) < (2 if is_only_rows else 1):
        return False

    def grid(header: Header) -> tuple[bytes, ...]:
        fixed = (found.name for found in header.schema.variables if found.dims and found.meta.kind != "time")
        return tuple(header.coordinates[name].rough for name in sorted(fixed) if name in header.coordinates)

    return len(set(map(grid, headers))) == 1


def inherited_grid_metadata(spec: TableSpec, metadata: Sequence[GridMetadata]) -> tuple[GridMetadata, ...]:
    """The part of a source table's grid metadata whose axes the table over it keeps."""
    return tuple(each for each in metadata if set(each.keys) <= set(plain_keys(spec).values()))


def read_grid_metadata(spec: TableSpec, path: str, reading: Reading) -> tuple[GridMetadata, ...]:
    """The metadata of the axes that the table keeps, as the file at `path` has it."""
    with open_source(path) as source:
        view = GroupView(source, reading)
        return tuple(_GridMetadataReader(spec, decode_source(source, reading), view, Roles(view, reading)).all())


class _GridMetadataReader:
    def __init__(self, spec: TableSpec, ds: Dataset, view: GroupView, roles: Roles) -> None:
        self._ds, self._view, self._roles = ds, view, roles
        named = ds.data_variables() if spec.per_variable and not spec.variables else table_names(spec)
        data = (found for name in named if (found := ds.find(name)) and found.role == "data")
        self._lead = max(data, key=lambda found: len(found.dims), default=None)
        self._dims = self._lead.dims if self._lead else ()
        self._axes: dict[str, tuple[str, Variable]] = {}  # each kept dimension's key column, and its coordinate
        for name, column in plain_keys(spec).items():
            found = None if name in ds.unusable else lookup(ds, name, self._dims)
            if found and found.dims == (found.name,) and found.meta.kind in ("float", "integer"):
                self._axes[found.name] = column, found

    def all(self) -> Iterator[GridMetadata]:
        for dim, (column, axis) in self._axes.items():
            if raw := self._view.variables.get(dim):
                yield self._on(column, (dim,), None, _copied(raw), "axis")
                yield from self._bounds(raw, axis, column)
        horizontal = [found for name in ("lat", "lon") if (found := self._horizontal(name))]
        for found in horizontal:
            raw = self._view.variables.get(found.name)
            if raw and found.name not in self._axes and set(found.dims) <= set(self._axes) and found.dims:
                units = "degrees_north" if found.meta.axis == "lat" else "degrees_east"
                name = "latitude" if found.meta.axis == "lat" else "longitude"
                attributes = {"standard_name": name, "long_name": name, "units": units}
                yield self._on(found.name, found.dims, found.read().data, attributes, "coordinate")
                yield from self._bounds(raw, found, found.name)
        # Without a latitude and longitude, the grid is taken to be the last two dimensions, as CF advises.
        grid = tuple(dict.fromkeys(dim for found in horizontal for dim in found.dims)) or self._dims[-2:]
        lead = self._lead and self._view.variables.get(self._lead.name)
        if lead and grid and set(grid) <= set(self._axes):
            for mapping in self._view.listed(lead, "grid_mapping"):
                if "grid_mapping_name" in mapping.array.attrs:
                    kept = {name: value for name, value in mapping.array.attrs.items() if not name.startswith("_")}
                    plain = {name: np.asarray(value).tolist() for name, value in kept.items()}
                    texts = {name: each.decode() if isinstance(each, bytes) else each for name, each in plain.items()}
                    yield self._on(mapping.name, grid, None, texts, "grid_mapping")

    def _horizontal(self, name: str) -> Variable | None:
        found = None if name in self._ds.unusable else lookup(self._ds, name, self._dims)
        return found if found and found.meta.axis == name and prod(found.shape) <= MOST_CELLS else None

    def _bounds(self, raw: RawVariable, owner: Variable, name: str) -> Iterator[GridMetadata]:
        bounds = self._roles.bounds.get(raw)
        if bounds and (found := self._ds.variables.get(bounds.name)) and prod(found.shape) <= MOST_CELLS:
            spans = {dim: slice(0, size) for dim, size in zip(owner.dims, owner.shape, strict=True)}
            vertices = read_vertices(found.reader, found.dims, prod(found.shape) // max(prod(owner.shape), 1), spans)
            # A table's axes ascend, whichever way the file's run.
            values = np.sort(vertices.data) if vertices.data.shape[1:] == (2,) else vertices.data
            yield self._on(name, owner.dims, values, {}, "bounds")

    def _on(
        self, name: str, dims: Sequence[str], values: np.ndarray | None, attributes: dict, role: str
    ) -> GridMetadata:
        keys = {self._axes[dim][0]: self._axes[dim][1].read().data for dim in dims}
        return GridMetadata(name, role, keys, values, attributes)


def _copied(raw: RawVariable) -> dict[str, str]:
    return {name: value for name in COPIED if isinstance(value := raw.array.attrs.get(name), str)}
