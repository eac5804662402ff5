"""An axis of a combined dataset, and the ways to make one of the files' dimensions: by value, by position, stacked."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cubetally.cf.dataset import Variable, VariableMeta
from cubetally.cf.levels import unify
from cubetally.combined.file_parts import FilePart
from cubetally.dataset.archive import Archive


class Span(NamedTuple):
    """The selected positions of a file's dimension, and where each lies on the axis."""

    targets: np.ndarray  # on the axis, ascending
    sources: np.ndarray  # in the file


class FileDimension(NamedTuple):
    """The dimension, scalar coordinate or label with which one file part lies along an axis."""

    part: FilePart
    dim: str | None  # None for a scalar coordinate or a label
    coordinate: Variable | None  # the index, whose values identify its positions


@dataclass(eq=False)
class Axis:
    """A dimension of the combined dataset, and where each file part lies on it."""

    key: str  # the name that all files share: "lat" for "latitude"
    name: str  # in the result
    file_dims: dict[FilePart, FileDimension]
    spans: list[Span]  # each distinct one once
    span_of: dict[FilePart, int]  # indexes `spans`
    ranks: np.ndarray  # each position's number before the selection
    values: np.ndarray | None = None  # the coordinate, if the files are aligned by value
    meta: VariableMeta | None = None
    is_stacked: bool = False

    @property
    def size(self) -> int:
        return len(self.ranks)

    @property
    def is_time(self) -> bool:
        return self.meta is not None and self.meta.kind == "time"

    @property
    def is_horizontal(self) -> bool:
        return self.meta is not None and self.meta.axis is not None

    @cached_property
    def segments(self) -> list[list[int]]:
        """For each span, the numbers of the segments that it covers. See `segments_of`."""
        return segments_of([span.targets for span in self.spans], self.size)


def segments_of(sets: Sequence[np.ndarray], size: int) -> list[list[int]]:
    """Divides `size` positions into segments that each set holds whole or not at all, and lists each set's segments.

    Two sets overlap exactly if they have a segment in common, and there are far fewer segments than positions.
    """
    segments, count = np.zeros(size, np.int64), 1
    for targets in sets:
        touched, places = np.unique(segments[targets], return_inverse=True)
        segments[targets], count = count + places, count + len(touched)
    return [np.unique(segments[targets]).tolist() for targets in sets]


def length_of(archive: Archive, file_dim: FileDimension) -> int:
    """The length of a file's dimension before the selection: 1 for a scalar or a label."""
    return archive.sizes(file_dim.part.file)[file_dim.dim] if file_dim.dim else 1


def digest_of(archive: Archive, part: FilePart, name: str) -> bytes | None:
    """A digest of a coordinate's values in the part's file. None for a data variable."""
    coordinate = archive.coordinate(part.file, name)
    return coordinate and coordinate.digest


def by_value(archive: Archive, key: str, name: str, file_dims: Sequence[FileDimension]) -> Axis | None:
    """An axis with the union of the files' coordinate values.

    None if a file lacks the coordinate, or has a value twice or missing.
    """
    distinct: dict[Hashable, tuple[np.ndarray, VariableMeta]] = {}
    identity_of = {}
    for part, _, index in file_dims:
        if index is None or (digest := digest_of(archive, part, index.name)) is None:
            return None
        if (identity := (digest, index.meta)) not in distinct:
            values = archive.values(part.file, index.name)
            if values.missing().any():
                return None
            distinct[identity] = values.data.reshape(-1), index.meta
        identity_of[part] = identity
    levels, meta, places = unify(list(distinct.values()), name)
    if any(len(own) > 1 and len(np.unique(own)) < len(own) for own in places):
        return None
    order = np.arange(len(levels)) if meta.kind == "time" else _file_order(places, len(levels), meta)
    if meta.axis == "lon" and len(places[0]) == len(levels):  # files of another convention follow the first
        first = next(iter(distinct.values()))[0]
        levels = levels.copy()
        levels[places[0]] += (360 * np.round((first - levels[places[0]]) / 360)).astype(levels.dtype)
    moved = np.argsort(order)
    positions = {identity: moved[own] for identity, own in zip(distinct, places, strict=True)}
    axis = _selected(key, name, file_dims, positions, identity_of)
    axis.values, axis.meta = levels[order][axis.ranks], meta
    return axis


def _file_order(places: list[np.ndarray], count: int, meta: VariableMeta) -> np.ndarray:
    """The order of an axis's values: that of the first file that has them all, or else sorted as the files are."""
    if (whole := next((own for own in places if len(own) == count), None)) is not None:
        return whole
    longest = max(places, key=len)
    descends = meta.kind != "text" and len(longest) > 1 and (np.diff(longest) < 0).all()
    return np.arange(count)[:: -1 if descends else 1]


def by_position(archive: Archive, key: str, name: str, file_dims: Sequence[FileDimension]) -> Axis:
    """An axis on which the nth positions of all files coincide. Their dimensions must have one length."""
    size = length_of(archive, file_dims[0])
    return _selected(key, name, file_dims, {0: np.arange(size)}, {file_dim.part: 0 for file_dim in file_dims})


def stacked(archive: Archive, key: str, name: str, file_dims: Sequence[FileDimension]) -> Axis:
    """An axis on which the files follow each other.

    Files with the same coordinates but other variables or labels get the same positions.
    """
    seen: dict[Hashable, dict[int, int]] = {}
    blocks: dict[int, Hashable] = {}
    starts: dict[Hashable, tuple[int, int]] = {}  # the first time, and the length
    for file_dim in file_dims:
        part, _, index = file_dim
        file = archive.files[part.file]
        if part.file not in blocks:
            everything = tuple(sorted((each, found.digest) for each, found in file.header.coordinates.items()))
            duplicates = seen.setdefault((part.variables, tuple(file.labels.items()), everything), {})
            length = length_of(archive, file_dim)
            blocks[part.file] = (
                signature(archive, file_dim),
                length,
                duplicates.setdefault(part.file, len(duplicates)),
            )
            first = archive.coordinate(part.file, index.name) if index and index.meta.kind == "time" else None
            starts.setdefault(blocks[part.file], ((first and first.low) or 0, length))
    positions, size = {}, 0
    for block in sorted(starts, key=lambda block: starts[block][0]):
        positions[block] = np.arange(size, size + starts[block][1])
        size += starts[block][1]
    axis = _selected(key, name, file_dims, positions, {each.part: blocks[each.part.file] for each in file_dims})
    axis.is_stacked = True
    return axis


def signature(archive: Archive, file_dim: FileDimension) -> frozenset[bytes | None]:
    """A value that is equal for files with the same coordinates along the dimension."""
    variables = file_dim.part.schema.ds.variables.values()
    along = (
        variable
        for variable in variables
        if variable is file_dim.coordinate or (file_dim.dim in variable.dims and variable.role == "coordinate")
    )
    return frozenset(digest_of(archive, file_dim.part, variable.name) for variable in along)


def _selected(
    key: str,
    name: str,
    file_dims: Sequence[FileDimension],
    positions: dict[Hashable, np.ndarray],
    identity_of: Mapping[FilePart, Hashable],
) -> Axis:
    """The axis that remains once the positions that no part selects are dropped.

    `positions[identity_of[part]]` says where a part's positions lie before that.
    """
    numbers: dict[Hashable, int] = {}
    distinct: dict[tuple[bytes, bytes], int] = {}
    spans: list[Span] = []
    size = max(int(own.max(initial=-1)) for own in positions.values()) + 1
    span_of, used = {}, np.zeros(size, bool)
    for part, dim, _ in file_dims:
        kept = part.kept.get(dim or "")
        if (cut := (identity_of[part], id(kept))) not in numbers:
            own = positions[identity_of[part]]
            sources = np.arange(len(own)) if kept is None else np.flatnonzero(kept)
            sources = sources[np.argsort(own[sources], kind="stable")]
            numbers[cut] = distinct.setdefault((own[sources].tobytes(), sources.tobytes()), len(spans))
            if numbers[cut] == len(spans):
                spans.append(Span(own[sources], sources))
                used[own[sources]] = True
        span_of[part] = numbers[cut]
    moved = np.cumsum(used) - 1
    spans = [Span(moved[targets], sources) for targets, sources in spans]
    return Axis(key, name, {file_dim.part: file_dim for file_dim in file_dims}, spans, span_of, np.flatnonzero(used))
