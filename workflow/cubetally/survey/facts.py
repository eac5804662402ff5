"""What the checks across files need to know of one file: its header and its coordinates."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from cubetally.cf.cube import Cube
from cubetally.cf.field import Field, Role, Traits, held, part_of
from cubetally.cf.levels import NOISE
from cubetally.errors import BadFile, UserError
from cubetally.expressions.values import Values
from cubetally.storage.source import Box

# Cells up to which a coordinate's values are kept. Files share their axes, but each has its own times and swath.
AXIS_CELLS = 10_000
TIME_CELLS = 800
AUXILIARY_CELLS = 200
SUMMARISED_CELLS = 200_000_000  # beyond this, a coordinate is not read at all
SLAB_CELLS = 2_000_000
PATH_MARK = "\0"  # stands for the file's path in messages, so that files can share a schema


class FieldFacts(NamedTuple):
    name: str
    dims: tuple[str, ...]
    traits: Traits
    role: Role
    item_size: int  # 0 if it is not read by chunks
    measures: tuple[tuple[str, tuple[str, ...] | str], ...]  # each measure's dimensions, or why there is none


@dataclass(frozen=True, eq=False)
class Schema:
    """What most files of an archive have in common."""

    digest: bytes
    fields: tuple[FieldFacts, ...]
    aliases: tuple[tuple[str, str], ...]
    unusable: tuple[tuple[str, str], ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Layout:
    digest: bytes
    sizes: dict[str, int]
    chunks: dict[str, tuple[int, ...]]


class Coordinate(NamedTuple):
    digest: bytes
    rough: bytes  # equal for values that are equal as float32, whatever their type, shape and direction
    dtype: str
    shape: tuple[int, ...]
    data: bytes | None  # None if it is too large to keep
    gaps: bytes | None
    low: Any  # None if no value is valid
    high: Any

    def flat(self) -> Values:
        assert self.data is not None
        return Values(np.frombuffer(self.data, self.dtype), np.frombuffer(self.gaps, bool) if self.gaps else None)

    def values(self) -> Values:
        return self.flat().rearranged(lambda array: array.reshape(self.shape))


class Facts(NamedTuple):
    schema: Schema
    layout: Layout
    coordinates: dict[str, Coordinate]  # and scalars

    def skeleton(self, path: str, fetch: Callable[[str], Values] | None = None) -> Cube:
        """A cube with the file's fields. Only coordinates can be read: those that were kept, or that `fetch` gives."""
        fields = {}
        for name, dims, traits, role, _, _ in self.schema.fields:
            coordinate = self.coordinates.get(name)
            if coordinate is not None and coordinate.data is not None:
                fields[name] = held(name, dims, coordinate.values(), traits, role)
            else:
                fields[name] = _unread(name, dims, self.layout.sizes, traits, role)
                if coordinate is not None and fetch is not None:
                    fields[name] = replace(fields[name], reader=partial(_fetched, fetch, name))
        unusable = {name: why.replace(PATH_MARK, path) for name, why in self.schema.unusable}
        kinds = {kind for found in self.schema.fields for kind, _ in found.measures}
        measures = {kind: partial(self._measure, path, kind) for kind in sorted(kinds)}
        return Cube(path, fields, dict(self.layout.sizes), dict(self.schema.aliases), unusable, measures)

    def _measure(self, path: str, kind: str, variable: str) -> Field:
        measured = [found for found in self.schema.fields if found.measures]
        own = [found for found in measured if found.name == variable]
        answers = [dict(found.measures).get(kind, "") for found in own or measured]
        for answer in answers:
            if not isinstance(answer, str):
                return _unread(kind, answer, self.layout.sizes, Traits("float"), "other")
        raise UserError(str(answers[0]).replace(PATH_MARK, path))


def _unread(name: str, dims: tuple[str, ...], sizes: dict[str, int], traits: Traits, role: Role) -> Field:
    def refuse(box: Box) -> Values:
        raise LookupError(f"the values of '{name}' are not among a file's facts")

    return Field(name, dims, tuple(sizes[dim] for dim in dims), traits, role, refuse)


def _fetched(fetch: Callable[[str], Values], name: str, box: Box) -> Values:
    return part_of(fetch(name), box)


def facts_of(cube: Cube) -> Facts:
    """Reads the coordinates and scalars, and nothing else."""
    coordinates, unusable = {}, dict(cube.unusable)
    for name, found in cube.fields.items():
        cells = math.prod(found.shape)
        # Files often leave it undeclared that their times and their stations' names are coordinates.
        is_listing = len(found.dims) <= 1 and (
            found.traits.kind == "time" or (found.traits.kind == "text" and cells <= AXIS_CELLS)
        )
        scalar = not found.dims and found.role == "data"
        if (found.role == "coordinate" or is_listing or scalar) and cells <= SUMMARISED_CELLS:
            try:
                is_axis = found.dims == (name,)
                most = TIME_CELLS if found.traits.kind == "time" else AXIS_CELLS if is_axis else AUXILIARY_CELLS
                coordinates[name] = _kept(found, is_axis) if cells <= most else _summary(found)
            except BadFile:
                raise
            except UserError as error:
                unusable[name] = str(error)
    sizes = dict(cube.sizes)
    chunks = {}
    for name, found in cube.fields.items():
        sizes.update(zip(found.dims, found.shape, strict=True))
        if found.stored:
            chunks[name] = tuple(map(int, found.stored.array.chunks))
    return Facts(_schema_of(replace(cube, unusable=unusable)), _layout_of(sizes, chunks), coordinates)


def _schema_of(cube: Cube) -> Schema:
    fields = tuple(
        FieldFacts(
            name,
            found.dims,
            replace(found.traits, units=None) if found.traits.kind == "time" else found.traits,
            found.role,
            found.stored.array.dtype.itemsize if found.stored else 0,
            tuple((kind, _measured(cube, name, measure)) for kind, measure in cube.measures.items())
            if found.role == "data"
            else (),
        )
        for name, found in cube.fields.items()
    )
    unusable = tuple((name, _marked(why, cube.path)) for name, why in cube.unusable.items())
    return _shared_schema(fields, tuple(cube.aliases.items()), unusable, tuple(cube.warnings()))


def _layout_of(sizes: dict[str, int], chunks: dict[str, tuple[int, ...]]) -> Layout:
    sizes = {dim: int(size) for dim, size in sizes.items()}
    return Layout(_digest(ascii((sizes, chunks)).encode()), sizes, chunks)


def coordinate_of(values: Values, traits: Traits, is_axis: bool = False) -> Coordinate:
    data = values.data
    if data.dtype.kind == "O":
        data = data.astype(np.float64)
    gaps = values.gaps if values.gaps is not None and values.gaps.any() else None
    stored, marks = data.tobytes(), None if gaps is None else gaps.tobytes()
    digest = _digest(f"{data.dtype.str}{data.shape}".encode(), stored, marks or b"")
    valid = data.reshape(-1) if gaps is None else data[~gaps]
    valid = np.sort(valid) if is_axis else valid
    low = high = None
    if traits.kind == "text":
        texts = valid.tolist()
        low, high = min(texts, default=None), max(texts, default=None)
        rough = "\0".join(texts).encode(errors="surrogatepass")
    else:
        if valid.size:
            low, high = np.fmin.reduce(valid).item(), np.fmax.reduce(valid).item()
            low, high = (None, None) if low != low else (low, high)
        if is_axis and traits.axis == "lon":
            with np.errstate(all="ignore"):
                valid = np.sort(np.frombuffer(_as_float32(valid.astype(np.float64), low, high), np.float32) % 360)
        is_exact = traits.kind == "time" or (traits.kind == "integer" and max(-(low or 0), high or 0) > 2**24)
        rough = valid.astype(np.int64).tobytes() if is_exact else _as_float32(valid.astype(np.float64), low, high)
    return Coordinate(digest, _digest(rough), data.dtype.str, data.shape, stored, marks, low, high)


def _as_float32(data: np.ndarray, low: Any, high: Any) -> bytes:
    zero = NOISE / 10 * min(1, max(abs(low or 0), abs(high or 0)))
    with np.errstate(over="ignore"):
        return np.where(np.abs(data) > zero, data, np.where(data == data, 0, np.nan)).astype(np.float32).tobytes()


def _kept(found: Field, is_axis: bool) -> Coordinate:
    values = found.read()
    if is_axis and values.data.dtype.kind in "iuf" and (values.gaps is None or not values.gaps.any()):
        return _shared_axis(values.data.tobytes(), values.data.dtype.str, found.traits)
    return coordinate_of(values, found.traits, is_axis)


@lru_cache(maxsize=32)
def _shared_axis(stored: bytes, dtype: str, traits: Traits) -> Coordinate:
    return coordinate_of(Values(np.frombuffer(stored, dtype)), traits, is_axis=True)


def _summary(found: Field) -> Coordinate:
    whole = (coordinate_of(found.read(box), found.traits, found.dims == (found.name,)) for box in _slabs(found))
    pieces = [piece._replace(data=None, gaps=None) for piece in whole]
    valid = [piece for piece in pieces if piece.low is not None]
    low, high = min((piece.low for piece in valid), default=None), max((piece.high for piece in valid), default=None)
    digest, rough = _digest(*(piece.digest for piece in pieces)), _digest(*(piece.rough for piece in pieces))
    rough = pieces[0].rough if len(pieces) == 1 else rough
    return Coordinate(digest, rough, pieces[0].dtype, found.shape, None, None, low, high)


def _slabs(found: Field) -> Iterator[Box]:
    length, *rest = found.shape
    step = max(1, SLAB_CELLS // math.prod(rest))
    for start in range(0, length, step):
        yield (slice(start, min(start + step, length)), *(slice(0, size) for size in rest))


def _measured(cube: Cube, variable: str, measure: Callable[[str], Field]) -> tuple[str, ...] | str:
    try:
        return measure(variable).dims
    except BadFile:
        raise
    except UserError as error:
        return _marked(str(error), cube.path)


def _marked(message: str, path: str) -> str:
    return message.replace(path, PATH_MARK) if path else message


@lru_cache(maxsize=256)
def _shared_schema(*content: Any) -> Schema:
    return Schema(_digest(ascii(content).encode()), *content)


def _digest(*pieces: bytes) -> bytes:
    return blake2b(b"".join(pieces), digest_size=12).digest()
