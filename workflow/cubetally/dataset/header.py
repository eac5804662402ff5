"""A file's header: its variables, sizes and coordinates, small enough to hold for every file of a dataset."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from cubetally.cf.dataset import Dataset, Role, Variable, VariableMeta, in_memory, part_of
from cubetally.cf.doubts import Doubt
from cubetally.cf.levels import NOISE
from cubetally.dataset.latitudes import latitude_doubts
from cubetally.dataset.repeats import Repeat, repeats_of
from cubetally.errors import BadFile, UserError
from cubetally.expressions.values import Values
from cubetally.io.source import Box, Source

# Cells up to which a coordinate's values are kept. Files share their axes, but each has its own times and swath.
AXIS_CELLS = 10_000
TIME_CELLS = 800
AUXILIARY_CELLS = 200
SUMMARISED_CELLS = 200_000_000  # beyond this, a coordinate is not read at all
SLAB_CELLS = 2_000_000  # read at a time, of a coordinate that is too large to keep
SLAB_TIMES = 2**18  # the same for times, which take many temporaries to decode
PATH_MARK = "\0"  # stands for the file's path in messages, so that files can share a schema


class VariableHeader(NamedTuple):
    """What a header says of one variable."""

    name: str
    dims: tuple[str, ...]
    meta: VariableMeta
    role: Role
    item_size: int  # 0 if it is not read by chunks
    measures: tuple[tuple[str, tuple[str, ...] | str], ...]  # each measure's dimensions, or why there is none


@dataclass(frozen=True, eq=False)
class Schema:
    """The part of a header that most files of a dataset share: all but sizes and values."""

    digest: bytes
    variables: tuple[VariableHeader, ...]
    aliases: tuple[tuple[str, str], ...]  # such as ("lat", "latitude")
    unusable: tuple[tuple[str, str], ...]  # variables that cannot be decoded, and why
    doubts: tuple[Doubt, ...]
    repeats: tuple[Repeat, ...]


@dataclass(frozen=True, eq=False)
class Extents:
    """The lengths of a file's dimensions, the chunk shape of each variable, and what is unusual in its storage."""

    digest: bytes
    sizes: dict[str, int]
    chunks: dict[str, tuple[int, ...]]
    linked: tuple[str, ...] = ()  # these two as in `io.source.Source`
    irregular: bool = False


class CoordinateSummary(NamedTuple):
    """A coordinate's digests and range, and its values if they are few."""

    digest: bytes  # equal for identical values
    rough: bytes  # equal for values that are equal as float32, whatever their type, shape and direction
    dtype: str
    shape: tuple[int, ...]
    data: bytes | None  # None if it is too large to keep
    mask: bytes | None
    low: Any  # None if no value is valid
    high: Any

    def flat(self) -> Values:
        """The values, flattened. They must have been kept."""
        assert self.data is not None
        return Values(np.frombuffer(self.data, self.dtype), np.frombuffer(self.mask, bool) if self.mask else None)

    def values(self) -> Values:
        """The values in their shape. They must have been kept."""
        return self.flat().rearranged(lambda array: array.reshape(self.shape))


class Header(NamedTuple):
    """All that planning knows of one file."""

    schema: Schema
    extents: Extents
    coordinates: dict[str, CoordinateSummary]  # and scalars

    def skeleton(self, path: str, fetch: Callable[[str], Values] | None = None) -> Dataset:
        """The file as a dataset without data. Only coordinates can be read, if kept or if `fetch` gives them."""
        variables = {}
        for name, dims, meta, role, _, _ in self.schema.variables:
            coordinate = self.coordinates.get(name)
            if coordinate is not None and coordinate.data is not None:
                variables[name] = in_memory(name, dims, coordinate.values(), meta, role)
            else:
                variables[name] = _unreadable(name, dims, self.extents.sizes, meta, role)
                if coordinate is not None and fetch is not None:
                    variables[name] = replace(variables[name], reader=partial(_fetched, fetch, name))
        unusable = {name: why.replace(PATH_MARK, path) for name, why in self.schema.unusable}
        measured = {measure for found in self.schema.variables for measure, _ in found.measures}
        measures = {measure: partial(self._measure, path, measure) for measure in sorted(measured)}
        return Dataset(path, variables, dict(self.extents.sizes), dict(self.schema.aliases), unusable, measures)

    def _measure(self, path: str, kind: str, variable: str) -> Variable:
        measured = [found for found in self.schema.variables if found.measures]
        own = [found for found in measured if found.name == variable]
        answers = [dict(found.measures).get(kind, "") for found in own or measured]
        for answer in answers:
            if not isinstance(answer, str):
                return _unreadable(kind, answer, self.extents.sizes, VariableMeta("float"), "other")
        raise UserError(str(answers[0]).replace(PATH_MARK, path))


def _unreadable(name: str, dims: tuple[str, ...], sizes: dict[str, int], meta: VariableMeta, role: Role) -> Variable:
    def refuse(box: Box) -> Values:
        raise LookupError(f"the values of '{name}' are not in the file's header")

    return Variable(name, dims, tuple(sizes[dim] for dim in dims), meta, role, refuse)


def _fetched(fetch: Callable[[str], Values], name: str, box: Box) -> Values:
    return part_of(fetch(name), box)


def header_of(ds: Dataset) -> Header:
    """The header of an open file. Reads its coordinates and scalars, and nothing else."""
    coordinates, unusable = {}, dict(ds.unusable)
    for name, found in ds.variables.items():
        cells = math.prod(found.shape)
        # Files often leave it undeclared that their times and their stations' names are coordinates.
        is_listing = len(found.dims) <= 1 and (
            found.meta.kind == "time" or (found.meta.kind == "text" and cells <= AXIS_CELLS)
        )
        scalar = not found.dims and found.role == "data"
        if (found.role == "coordinate" or is_listing or scalar) and cells <= SUMMARISED_CELLS:
            try:
                is_axis = found.dims == (name,)
                most = TIME_CELLS if found.meta.kind == "time" else AXIS_CELLS if is_axis else AUXILIARY_CELLS
                coordinates[name] = _with_values(found, is_axis) if cells <= most else _without_values(found)
            except BadFile:
                raise
            except UserError as error:
                unusable[name] = str(error)
    sizes = dict(ds.sizes)
    chunks = {}
    for name, found in ds.variables.items():
        sizes.update(zip(found.dims, found.shape, strict=True))
        if found.stored:
            chunks[name] = tuple(map(int, found.stored.array.chunks))
    return Header(_schema_of(replace(ds, unusable=unusable), coordinates), _extents_of(sizes, chunks), coordinates)


def _schema_of(ds: Dataset, coordinates: dict[str, CoordinateSummary]) -> Schema:
    variables = tuple(
        VariableHeader(
            name,
            found.dims,
            _shared_meta(found),
            found.role,
            found.stored.array.dtype.itemsize if found.stored else 0,
            tuple((kind, _measure_dims(ds, name, measure)) for kind, measure in ds.measures.items())
            if found.role == "data"
            else (),
        )
        for name, found in ds.variables.items()
    )
    unusable = tuple((name, _without_path(why, ds.path)) for name, why in ds.unusable.items())
    doubts = (*ds.doubts(), *latitude_doubts(ds, coordinates))
    return _shared_schema(variables, tuple(ds.aliases.items()), unusable, doubts, tuple(repeats_of(ds, coordinates)))


def with_storage(header: Header, source: Source) -> Header:
    """The header, with what is unusual in how its file stores values."""
    if not (source.linked or source.irregular):
        return header
    digest = _digest(header.extents.digest, ascii((source.linked, source.irregular)).encode())
    return header._replace(
        extents=replace(header.extents, digest=digest, linked=source.linked, irregular=source.irregular)
    )


def _shared_meta(found: Variable) -> VariableMeta:
    """The meta without what planning does not need and files differ in: a time's origin, and the packing of data."""
    if found.meta.rounding and found.dims and found.role != "coordinate":
        return replace(found.meta, rounding=None)
    return replace(found.meta, units=None) if found.meta.kind == "time" else found.meta


def _extents_of(sizes: dict[str, int], chunks: dict[str, tuple[int, ...]]) -> Extents:
    sizes = {dim: int(size) for dim, size in sizes.items()}
    return Extents(_digest(ascii((sizes, chunks)).encode()), sizes, chunks)


def coordinate_of(values: Values, meta: VariableMeta, is_axis: bool = False) -> CoordinateSummary:
    """Summarises a coordinate, and keeps its values. The order of an axis does not count in its `rough` digest."""
    data = values.data
    if data.dtype.kind == "O":
        data = data.astype(np.float64)
    mask = values.mask if values.mask is not None and values.mask.any() else None
    stored, marks = data.tobytes(), None if mask is None else mask.tobytes()
    digest = _digest(f"{data.dtype.str}{data.shape}".encode(), stored, marks or b"")
    valid = data.reshape(-1) if mask is None else data[~mask]
    valid = np.sort(valid) if is_axis else valid
    low = high = None
    if meta.kind == "text":
        texts = valid.tolist()
        low, high = min(texts, default=None), max(texts, default=None)
        rough = "\0".join(texts).encode(errors="surrogatepass")
    else:
        if valid.size:
            low, high = np.fmin.reduce(valid).item(), np.fmax.reduce(valid).item()
            low, high = (None, None) if low != low else (low, high)
        if is_axis and meta.axis == "lon":
            with np.errstate(all="ignore"):
                valid = np.sort(np.frombuffer(_as_float32(valid.astype(np.float64), low, high), np.float32) % 360)
        is_exact = meta.kind == "time" or (meta.kind == "integer" and max(-(low or 0), high or 0) > 2**24)
        rough = valid.astype(np.int64).tobytes() if is_exact else _as_float32(valid.astype(np.float64), low, high)
    return CoordinateSummary(digest, _digest(rough), data.dtype.str, data.shape, stored, marks, low, high)


def _as_float32(data: np.ndarray, low: Any, high: Any) -> bytes:
    zero = NOISE / 10 * min(1, max(abs(low or 0), abs(high or 0)))
    with np.errstate(over="ignore"):
        return np.where(np.abs(data) > zero, data, np.where(data == data, 0, np.nan)).astype(np.float32).tobytes()


def _with_values(found: Variable, is_axis: bool) -> CoordinateSummary:
    values = found.read()
    if is_axis and values.data.dtype.kind in "iuf" and (values.mask is None or not values.mask.any()):
        return _shared_axis(values.data.tobytes(), values.data.dtype.str, found.meta)
    return coordinate_of(values, found.meta, is_axis)


@lru_cache(maxsize=32)
def _shared_axis(stored: bytes, dtype: str, meta: VariableMeta) -> CoordinateSummary:
    return coordinate_of(Values(np.frombuffer(stored, dtype)), meta, is_axis=True)


def _without_values(found: Variable) -> CoordinateSummary:
    whole = (coordinate_of(found.read(box), found.meta, found.dims == (found.name,)) for box in _slabs(found))
    pieces = [piece._replace(data=None, mask=None) for piece in whole]
    valid = [piece for piece in pieces if piece.low is not None]
    low, high = min((piece.low for piece in valid), default=None), max((piece.high for piece in valid), default=None)
    digest, rough = _digest(*(piece.digest for piece in pieces)), _digest(*(piece.rough for piece in pieces))
    rough = pieces[0].rough if len(pieces) == 1 else rough
    return CoordinateSummary(digest, rough, pieces[0].dtype, found.shape, None, None, low, high)


def _slabs(found: Variable) -> Iterator[Box]:
    length, *rest = found.shape
    step = max(1, (SLAB_TIMES if found.meta.kind == "time" else SLAB_CELLS) // math.prod(rest))
    for start in range(0, length, step):
        yield (slice(start, min(start + step, length)), *(slice(0, size) for size in rest))


def _measure_dims(ds: Dataset, variable: str, measure: Callable[[str], Variable]) -> tuple[str, ...] | str:
    """The dimensions of a variable's cell measure, or why it has none."""
    try:
        return measure(variable).dims
    except BadFile:
        raise
    except UserError as error:
        return _without_path(str(error), ds.path)


def _without_path(message: str, path: str) -> str:
    return message.replace(path, PATH_MARK) if path else message


@lru_cache(maxsize=256)
def _shared_schema(*content: Any) -> Schema:
    return Schema(_digest(ascii(content).encode()), *content)


def _digest(*pieces: bytes) -> bytes:
    return blake2b(b"".join(pieces), digest_size=12).digest()
