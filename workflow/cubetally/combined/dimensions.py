"""Matches the dimensions, scalar coordinates and labels of different files, and makes an axis of each."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache

from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.lookup import known_names
from cubetally.combined.advice import cannot_combine
from cubetally.combined.axes import Axis, FileDimension, by_position, by_value, digest_of, length_of, stacked
from cubetally.combined.file_parts import FilePart
from cubetally.dataset.archive import Archive, SchemaGroup
from cubetally.dataset.coordinates import is_counter, is_reference_time, shared_name
from cubetally.errors import UserError, listing, unknown

REFERENCE_TIME = "reference_time"  # for a file's own `time`, where the dataset's `time` is another variable


def key_of(ds: Dataset, name: str) -> str:
    """The key of a file's coordinate or dimension, which is the same in all files and differs for each."""
    return REFERENCE_TIME if name == "time" and ds.aliases.get(name, name) != name else shared_name(ds, name)


class Dimensions:
    """The axes that the files' dimensions make, and those that their scalars could make.

    Attributes:
        axes: One for each dimension, by key.
        scalars: One for each label and scalar coordinate, by key. `Arrangement` chooses among them.
        along: The key of `wanted`, a coordinate or dimension that must become an axis.
    """

    def __init__(self, archive: Archive, parts: Sequence[FilePart], wanted: str | None) -> None:
        self._archive, self._wanted = archive, wanted
        self._schemas = list(dict.fromkeys(part.schema for part in parts))
        scalars = _scalar_dimensions(parts, cache(_scalars_of))
        self.scalars = {key: axis for key, file_dims in scalars.items() if (axis := self._scalar(key, file_dims))}
        self._are_forecasts = any(self._is_reference_time(axis) for axis in self.scalars.values())
        self._index = cache(self._index_of)
        file_dims: dict[str, list[FileDimension]] = {}
        for part in parts:
            for dim in part.dims:
                key, index = self._index(part.schema, dim)
                file_dims.setdefault(key, []).append(FileDimension(part, dim, index))
        for key, own in file_dims.items():
            # A file of one step may have a scalar where the others have a dimension.
            variables, present = {name for each in own for name in each.part.variables}, {each.part for each in own}
            singles = [each for each in scalars.get(key, ()) if each.part not in present]
            own += [each for each in singles if key == "time" or variables.intersection(each.part.variables)]
            self.scalars.pop(key, None)
        self.along = self._along([*file_dims, *self.scalars]) if wanted else None
        self.axes = {key: self._axis(key, own) for key, own in file_dims.items()}

    def _scalar(self, key: str, file_dims: list[FileDimension]) -> Axis | None:
        with suppress(UserError):  # one whose units differ cannot be an axis, and need not be
            return by_value(self._archive, key, _name(key, file_dims), file_dims)
        return None

    def _is_reference_time(self, axis: Axis) -> bool:
        """Whether a scalar is the start of a forecast."""
        is_label = axis.key in self._archive.files[next(iter(axis.file_dims)).file].labels
        return axis.is_time and axis.key != "time" and (axis.key == self._wanted or (axis.size > 1 and not is_label))

    def _index_of(self, schema: SchemaGroup, dim: str) -> tuple[str, Variable | None]:
        """The key of a dimension's axis, and the coordinate that identifies its positions."""
        ds = schema.ds
        along = [
            variable for variable in ds.variables.values() if variable.dims == (dim,) and variable.role == "coordinate"
        ]
        own = next((variable for variable in along if variable.name == dim), None)
        time = ds.find("time")
        if time in along and time and time.meta.kind == "time":
            is_lead = own is not None and own.meta.kind != "time" and self._are_forecasts
            if self._wanted in ("time", time.name) or not is_lead:
                return "time", time
        if dim in ds.variables and not ds.variables[dim].dims:  # a label gives the time that the file lacks
            return (dim, ds.variables[dim]) if ds.sizes[dim] == 1 else (f"{dim}_index", None)
        names = next((variable for variable in along if variable.meta.kind == "text"), None)
        if own is None or (names and own.meta.kind == "integer" and is_counter(own)):
            return key_of(ds, dim) if dim == "time" else dim, names
        return key_of(ds, dim), own

    def _along(self, keys: Collection[str]) -> str:
        assert self._wanted is not None
        if self._wanted == REFERENCE_TIME and REFERENCE_TIME in keys:
            return REFERENCE_TIME
        for schema in self._schemas:
            if resolved := schema.resolve(self._wanted):
                dims = resolved.variable.dims
                if len(dims) > 1 and self._wanted in dims:  # forecasts' starts, where `time` is their valid time
                    dims = (self._wanted,)
                if resolved.part or len(dims) > 1:
                    raise UserError(f"dim: '{self._wanted}' is no single dimension. Choose one of {listing(dims)}.")
                key = self._index(schema, dims[0])[0] if dims else key_of(schema.ds, resolved.source)
                if key in keys:
                    return key
        raise UserError(f"dim: no variable lies along '{self._wanted}'. Choose one of {listing(sorted(keys))}.")

    def _axis(self, key: str, file_dims: list[FileDimension]) -> Axis:
        """Joins the files' dimensions by value if possible, or else by position, or else one after another."""
        archive, name = self._archive, _name(key, file_dims)
        if axis := by_value(archive, key, name, file_dims):
            return axis
        times = {digest_of(archive, part, index.name) for part, _, index in file_dims if index and key == "time"}
        if len({length_of(archive, file_dim) for file_dim in file_dims}) == 1 and len(times) < 2:
            return by_position(archive, key, name, file_dims)
        if key in ("time", self.along) or all(_holds_records(file_dim) for file_dim in file_dims):
            return stacked(archive, key, name, file_dims)
        lengths = {file_dim.part: length_of(archive, file_dim) for file_dim in file_dims}
        difference = f"differ in the length of '{name}', which has no coordinate to align them by"
        raise cannot_combine(archive, lengths, difference, lengths.get)


def require_dimension(archive: Archive, name: str) -> None:
    """Refuses a `dim` that no file has."""
    schemas = archive.schema_groups
    if any(schema.resolve(name) or name == key_of(schema.ds, "time") == REFERENCE_TIME for schema in schemas):
        return
    known = {
        each
        for schema in schemas
        for each in known_names(schema.ds)
        if each in schema.ds.sizes or ((found := schema.ds.find(each)) and found.role == "coordinate")
    }
    raise UserError(f"dim: {unknown('dimension', str(name), known)}")


def _scalars_of(schema: SchemaGroup) -> dict[str, Variable]:
    """The scalar coordinates and reference times of a schema, by key."""
    return {
        key_of(schema.ds, name): variable
        for name, variable in schema.ds.variables.items()
        if not variable.dims and (variable.role == "coordinate" or is_reference_time(variable))
    }


def _scalar_dimensions(
    parts: Sequence[FilePart], scalars_of: Callable[[SchemaGroup], dict[str, Variable]]
) -> dict[str, list[FileDimension]]:
    file_dims: dict[str, list[FileDimension]] = {}
    for part in parts:
        for key, variable in scalars_of(part.schema).items():
            file_dims.setdefault(key, []).append(FileDimension(part, None, variable))
    return file_dims


def _name(key: str, file_dims: Sequence[FileDimension]) -> str:
    """The name of an axis: the files' own if they agree on one, and otherwise its key."""
    names = {name for _, dim, index in file_dims for name in (dim, index and index.name) if name}
    if key.endswith("_index") or (key == REFERENCE_TIME and not any(dim for _, dim, _ in file_dims)):
        return key
    return names.pop() if len(names) == 1 else key


def _holds_records(file_dim: FileDimension) -> bool:
    """Whether a dimension is the leading one of a list or a swath, and not that of a grid without time."""
    part = file_dim.part
    lat = part.schema.ds.find("lat")
    return part.dims[:1] == (file_dim.dim,) and (lat is None or len(lat.dims) < 2)
