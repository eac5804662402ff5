"""Finds, from headers alone, the files of an attached dataset that each of a table's files may match.

They are judged by the least and greatest values of their coordinates. In doubt, a file may match.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from cubetally.cf.dataset import Dataset, Variable, VariableMeta
from cubetally.cf.doubts import Doubt
from cubetally.cf.levels import KIND_WORDS, comparable_units
from cubetally.cf.lookup import lookup
from cubetally.config.naming import FILE_KEY, TIME_PARTS
from cubetally.config.specs import DatasetAttachment
from cubetally.dataset.archive import Archive
from cubetally.dataset.coordinates import counterpart, is_counter, shared_name
from cubetally.dataset.header import CoordinateSummary
from cubetally.errors import UserError, unknown
from cubetally.query.attachments.from_dataset import with_scalars
from cubetally.query.tasks import AttachedFile, AttachedFiles

ROUNDING = 1e-6  # relative; more than any that still counts as a match


@dataclass(frozen=True)
class _Ranges:
    """The least and greatest value of one coordinate in each of the attached files."""

    meta: VariableMeta
    lows: np.ndarray
    highs: np.ndarray


class AttachedFileFinder:
    """Chooses among the files of `archive`, the attached dataset, those that hold the variable and may match."""

    def __init__(self, spec: DatasetAttachment, archive: Archive) -> None:
        self._spec, self._archive = spec, archive
        held = {group: found for group in archive.schema_groups if (found := lookup(group.ds, spec.variable))}
        if not held:
            known = {name for group in archive.schema_groups for name in group.ds.variables}
            problem = unknown("variable", spec.variable, known - {FILE_KEY})
            raise UserError(f"in dataset '{spec.dataset}', {problem} Name it with `variable`.")
        self._held = held
        self._files = [at for at, group in enumerate(archive.group_of) if group in held]
        self._source, self._variable = archive.ds(self._files[0]), held[archive.group_of[self._files[0]]]
        self._has_floats = any(found.meta.kind == "float" for found in held.values())
        self._axes = [shared_name(self._source, found.name) for found in self._matched_axes()]
        self._scalars = self._matched_scalars()
        names = (*dict(spec.match), *self._axes, *self._scalars)
        self._ranges = {name: ranges for name in names if (ranges := self._ranges_of(name))}
        self._touched: set[int] = set()

    def files_for(self, ds: Dataset) -> AttachedFiles:
        """The files that may match cells of `ds`, of which only coordinates are read."""
        keys = list(self._keys(ds))
        near = np.ones(len(self._files), bool)
        for ranges, _, values, _ in keys:
            near &= (ranges.lows <= values[-1]) & (ranges.highs >= values[0])
        spans = {place: _spans(keys, place) for place in np.flatnonzero(near).tolist()}
        chosen = {self._files[place]: found for place, found in spans.items() if found is not None}
        self._touched.update(chosen)
        files = self._archive.files
        listed = (AttachedFile(*files[at][:2], own) for at, own in (chosen or {self._files[0]: {}}).items())
        return AttachedFiles(tuple(listed), self._scalars, self._has_floats)

    def units(self) -> str | None:
        """The variable's units in the files that were chosen. Raises UserError if they differ."""
        usages = {self._held[self._archive.group_of[at]].meta: at for at in sorted(self._touched) or self._files[:1]}
        (first, at), *others = usages.items()
        for meta, other in others:
            if not comparable_units(first, meta):
                name = self._variable.name
                raise UserError(
                    f"'{name}' is in '{first.units}' in {self._archive.path(at)} but in '{meta.units}' in "
                    f"{self._archive.path(other)}. Give all the same units with `units: {{{name}: "
                    f"{first.units or meta.units}}}` under datasets.{self._spec.dataset}."
                )
        return first.units

    def doubts(self) -> Iterator[Doubt]:
        """Those of the chosen files' headers that concern the variable or its coordinates."""
        for at in sorted(self._touched):
            group, (path, _, header) = self._archive.group_of[at], self._archive.files[at]
            for doubt in header.schema.doubts:
                coordinates = (each.name for each in group.ds.variables.values() if each.role == "coordinate")
                if doubt.concerns([self._held[group].name, *coordinates], self._held[group].dims):
                    yield doubt.in_file(path)

    def _summaries(self, name: str) -> list[CoordinateSummary | None]:
        archive = self._archive
        found = {group: group.ds.find(name) for group in self._held}
        return [
            archive.coordinate(at, own.name) if (own := found[archive.group_of[at]]) else None for at in self._files
        ]

    def _matched_axes(self) -> Iterator[Variable]:
        """The time and the axes along the variable's dimensions, but for the dimensions that `match` settles."""
        source = self._source
        named = filter(None, (lookup(source, name) for name, _ in self._spec.match))
        free = set(self._variable.dims).difference(*(found.dims for found in named))
        for found in source.variables.values():
            is_axis = found is source.find("time") or found.dims == (found.name,)
            if is_axis and found.role == "coordinate" and found.dims and free.issuperset(found.dims):
                yield found

    def _matched_scalars(self) -> tuple[str, ...]:
        """The time and the labels, and of dates and other scalar coordinates just those that tell files apart."""
        source, labels = self._source, self._archive.files[self._files[0]].labels
        scalars = [each for each in source.variables.values() if each.role == "coordinate" and not each.dims]
        chosen = [
            shared_name(source, each.name)
            for each in scalars
            if each is source.find("time")
            or (each.name in labels and each.meta.kind != "time" and each.name not in TIME_PARTS)
        ]

        def digests(name: str) -> list[bytes | None]:
            return [summary and summary.digest for summary in self._summaries(name)]

        blank: list[bytes | None] = [None] * len(self._files)
        columns = [blank, *map(digests, (*dict(self._spec.match), *self._axes, *chosen))]
        distinct = len(set(zip(*columns, strict=True)))
        for name in (each.name for each in scalars if each.name != FILE_KEY and distinct < len(self._files)):
            if (count := len(set(zip(*columns, digests(name), strict=True)))) > distinct:
                columns.append(digests(name))
                chosen.append(name)
                distinct = count
        return tuple(chosen)

    def _ranges_of(self, name: str) -> _Ranges | None:
        """None where they do not tell which values the files can match."""
        summaries = [each for each in self._summaries(name) if each and each.low is not None]
        if len(summaries) < len(self._files) or len({(each.low, each.high) for each in summaries}) < 2:
            return None
        first, *others = (found for group in self._held if (found := group.ds.find(name)))
        if first.meta.axis == "lon" or not all(_are_alike(first.meta, other.meta) for other in others):
            return None
        if name in self._axes and any(is_counter(first, each) for each in summaries if len(each.shape) == 1):
            return None
        lows, highs = np.array([each.low for each in summaries]), np.array([each.high for each in summaries])
        if first.meta.kind in ("float", "integer"):
            lows, highs = lows - ROUNDING * (abs(lows) + 1), highs + ROUNDING * (abs(highs) + 1)
        return _Ranges(first.meta, lows, highs)

    def _keys(self, ds: Dataset) -> Iterator["_Key"]:
        source = self._source
        match = with_scalars(dict(self._spec.match), self._scalars, source, ds)
        for name, ranges in self._ranges.items():
            own = source.find(name)
            assert own is not None
            if (wanted := match.get(name) or match.get(own.name)) is not None:
                ours = lookup(ds, wanted)
            else:
                ours = counterpart(ds, source, own.name) if name in self._axes else None
                ours = None if ours and any(ours is ds.find(each) for each in match.values()) else ours
            if ours is not None and _are_alike(ours.meta, ranges.meta):
                with suppress(LookupError):  # no header has it
                    values = ours.read()
                    if values.data.size and not values.missing().any():
                        order = values.data.argsort(axis=None, kind="stable")
                        yield ranges, ours, values.data.ravel()[order], order


_Key = tuple[_Ranges, Variable, np.ndarray, np.ndarray]  # with our coordinate, its sorted values, and their places


def _are_alike(one: VariableMeta, other: VariableMeta) -> bool:
    return KIND_WORDS[one.kind] == KIND_WORDS[other.kind] and comparable_units(one, other)


def _spans(keys: list[_Key], place: int) -> dict[str, tuple[int, int]] | None:
    """The ranges of our dimensions outside which one attached file matches nothing. None if it matches nothing."""
    spans: dict[str, tuple[int, int]] = {}
    for ranges, ours, values, order in keys:
        inside = order[values.searchsorted(ranges.lows[place]) : values.searchsorted(ranges.highs[place], "right")]
        if not len(inside):
            return None
        for dim, positions in zip(ours.dims, np.unravel_index(inside, ours.shape) if ours.dims else (), strict=True):
            start, stop = spans.get(dim, (0, positions.max() + 1))
            spans[dim] = int(max(start, positions.min())), int(min(stop, positions.max() + 1))
    return spans if all(start < stop for start, stop in spans.values()) else None
