"""One dimension of many files as one axis."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cubetally.cf.dataset import Variable, VariableMeta
from cubetally.cf.levels import unify
from cubetally.combined.contributions import Contribution
from cubetally.dataset.archive import Archive


class Span(NamedTuple):
    """Where a file's positions along one dimension go."""

    targets: np.ndarray  # on the axis, ascending
    sources: np.ndarray  # in the file


class Member(NamedTuple):
    """A share's part in an axis."""

    share: Contribution
    dim: str | None  # None for a scalar coordinate or a label
    coordinate: Variable | None  # the one that tells its positions apart


@dataclass(eq=False)
class Axis:
    key: str  # the name that all files share: "lat" for "latitude"
    name: str
    members: dict[Contribution, Member]
    spans: list[Span]  # distinct
    span_of: dict[Contribution, int]
    ranks: np.ndarray  # rise by one between positions that are neighbours in the files
    values: np.ndarray | None = None  # None unless the files are aligned by these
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
    def atoms(self) -> list[list[int]]:
        """For each span, the stretches that it consists of. Two spans meet exactly if they share one."""
        return atoms_of([span.targets for span in self.spans], self.size)


def atoms_of(sets: Sequence[np.ndarray], size: int) -> list[list[int]]:
    atoms, count = np.zeros(size, np.int64), 1
    for targets in sets:
        touched, places = np.unique(atoms[targets], return_inverse=True)
        atoms[targets], count = count + places, count + len(touched)
    return [np.unique(atoms[targets]).tolist() for targets in sets]


def length_of(archive: Archive, member: Member) -> int:
    return archive.sizes(member.share.file)[member.dim] if member.dim else 1


def digest_of(archive: Archive, share: Contribution, name: str) -> bytes | None:
    coordinate = archive.coordinate(share.file, name)
    return coordinate and coordinate.digest


def by_value(archive: Archive, key: str, name: str, members: Sequence[Member]) -> Axis | None:
    """Aligned on the index. None if some file has none, or has a value twice or missing."""
    parts: dict[Hashable, tuple[np.ndarray, VariableMeta]] = {}
    part_of = {}
    for share, _, index in members:
        if index is None or (digest := digest_of(archive, share, index.name)) is None:
            return None
        if (part := (digest, index.meta)) not in parts:
            values = archive.values(share.file, index.name)
            if values.missing().any():
                return None
            parts[part] = values.data.reshape(-1), index.meta
        part_of[share] = part
    levels, meta, places = unify(list(parts.values()), name)
    if any(len(own) > 1 and len(np.unique(own)) < len(own) for own in places):
        return None
    order = np.arange(len(levels)) if meta.kind == "time" else _file_order(places, len(levels), meta)
    if meta.axis == "lon" and len(places[0]) == len(levels):  # files of another convention follow the first
        first = next(iter(parts.values()))[0]
        levels = levels.copy()
        levels[places[0]] += (360 * np.round((first - levels[places[0]]) / 360)).astype(levels.dtype)
    moved = np.argsort(order)
    positions = {part: moved[own] for part, own in zip(parts, places, strict=True)}
    axis = _selected(key, name, members, positions, part_of, len(levels))
    axis.values, axis.meta = levels[order][axis.ranks], meta
    return axis


def _file_order(places: list[np.ndarray], count: int, meta: VariableMeta) -> np.ndarray:
    """That of the first file that has all the values. Otherwise sorted: numbers in the direction of the files."""
    if (whole := next((own for own in places if len(own) == count), None)) is not None:
        return whole
    longest = max(places, key=len)
    descends = meta.kind != "text" and len(longest) > 1 and (np.diff(longest) < 0).all()
    return np.arange(count)[:: -1 if descends else 1]


def by_position(archive: Archive, key: str, name: str, members: Sequence[Member]) -> Axis:
    """The members have one length."""
    size = length_of(archive, members[0])
    return _selected(key, name, members, {0: np.arange(size)}, {member.share: 0 for member in members}, size)


def stacked(archive: Archive, key: str, name: str, members: Sequence[Member]) -> Axis:
    """File after file. Files that hold different variables or labels at the same coordinates lie side by side."""
    seen: dict[Hashable, dict[int, int]] = {}
    blocks: dict[int, Hashable] = {}
    starts: dict[Hashable, tuple[int, int]] = {}  # the first time, and the length
    for member in members:
        share, _, index = member
        file = archive.files[share.file]
        if share.file not in blocks:
            everything = tuple(sorted((each, found.digest) for each, found in file.header.coordinates.items()))
            twins = seen.setdefault((share.variables, tuple(file.labels.items()), everything), {})
            length = length_of(archive, member)
            blocks[share.file] = (signature(archive, member), length, twins.setdefault(share.file, len(twins)))
            first = archive.coordinate(share.file, index.name) if index and index.meta.kind == "time" else None
            starts.setdefault(blocks[share.file], ((first and first.low) or 0, length))
    positions, size = {}, 0
    for block in sorted(starts, key=lambda block: starts[block][0]):
        positions[block] = np.arange(size, size + starts[block][1])
        size += starts[block][1]
    axis = _selected(key, name, members, positions, {each.share: blocks[each.share.file] for each in members}, size)
    axis.is_stacked = True
    return axis


def signature(archive: Archive, member: Member) -> frozenset[bytes | None]:
    """Equal for files that have the same coordinates along the dimension."""
    variables = member.share.kind.ds.variables.values()
    along = (
        variable
        for variable in variables
        if variable is member.coordinate or (member.dim in variable.dims and variable.role == "coordinate")
    )
    return frozenset(digest_of(archive, member.share, variable.name) for variable in along)


def _selected(
    key: str,
    name: str,
    members: Sequence[Member],
    positions: dict[Hashable, np.ndarray],
    part_of: Mapping[Contribution, Hashable],
    size: int,
) -> Axis:
    """The axis of those `positions` that some share keeps."""
    numbers: dict[Hashable, int] = {}
    distinct: dict[tuple[bytes, bytes], int] = {}
    spans: list[Span] = []
    span_of, used = {}, np.zeros(size, bool)
    for share, dim, _ in members:
        kept = share.kept.get(dim or "")
        if (cut := (part_of[share], id(kept))) not in numbers:
            own = positions[part_of[share]]
            sources = np.arange(len(own)) if kept is None else np.flatnonzero(kept)
            sources = sources[np.argsort(own[sources], kind="stable")]
            numbers[cut] = distinct.setdefault((own[sources].tobytes(), sources.tobytes()), len(spans))
            if numbers[cut] == len(spans):
                spans.append(Span(own[sources], sources))
                used[own[sources]] = True
        span_of[share] = numbers[cut]
    moved = np.cumsum(used) - 1
    spans = [Span(moved[targets], sources) for targets, sources in spans]
    return Axis(key, name, {member.share: member for member in members}, spans, span_of, np.flatnonzero(used))
