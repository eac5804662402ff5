"""Cells that several files hold, and that a row would count twice."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.dataset import Variable
from cubetally.cf.lookup import lookup, own_axis
from cubetally.config.naming import FILE_KEY
from cubetally.config.specs import DatasetSpec, TableSpec
from cubetally.dataset.archive import Archive
from cubetally.dataset.footprints import Comparer, Footprint, frame_of, neighbourhoods
from cubetally.dataset.gathering import HELD_CELLS
from cubetally.dataset.indexing import spread
from cubetally.dataset.masks import Cells, Mask, merged
from cubetally.errors import UserError
from cubetally.expressions.tree import show
from cubetally.expressions.values import Values
from cubetally.query.groupers.registry import groupers_of
from cubetally.query.predicates import select_predicates, where_predicates
from cubetally.query.validation.needs import FileGroup, Need
from cubetally.statistics.registry import STATISTICS

PAIRS_SHOWN = 5
TOTALS = ("sum", "count", "missing")


@dataclass
class Overlaps:
    """By lead file."""

    excluded: dict[int, list[Cells]] = field(default_factory=dict)
    replaced: dict[int, int] = field(default_factory=dict)  # files all of whose cells another supplies
    involved: set[int] = field(default_factory=set)


class OverlapFinder:
    def __init__(self, table: TableSpec, dataset: DatasetSpec, archive: Archive) -> None:
        self._table, self._dataset, self._archive = table, dataset, archive
        self._comparer = Comparer(archive)
        self._groupers = list(groupers_of(table).values())

    def find(self, groups: Sequence[FileGroup], variable: str) -> Overlaps:
        """Stops the run if the dataset says so."""
        overlaps, policy = Overlaps(), self._dataset.overlap
        if policy == "keep" or FILE_KEY in self._table.by:
            return overlaps
        complaints = []
        counted = cache(self._counted)
        group_of = {fileset[0]: group for group in groups for fileset in group.selected}
        for own, other in self._meetings(groups, overlaps):
            cells = self._comparer.shared(own, other)
            twice = None if cells is None else merged([*cells, *counted(own.file, group_of[own.file].dims)])
            if cells is None or twice is None:
                continue
            overlaps.involved |= {own.file, other.file}
            if policy == "stop":
                complaints.append(self._complaint(own, other, twice))
                if len(complaints) > PAIRS_SHOWN:
                    break
            elif cells:
                overlaps.excluded.setdefault(own.file, []).append(cells)
            else:
                overlaps.replaced[own.file] = other.file
        if complaints:
            complaints[PAIRS_SHOWN:] = ["  and more"] * (len(complaints) > PAIRS_SHOWN)
            raise UserError(
                f"tables.{self._table.name}: files overlap in time, so '{variable}' would be counted twice:\n"
                + "\n".join(complaints)
                + f"\nSet datasets.{self._dataset.name}.overlap to first or last (in path order), or to keep (both). "
                "If the files are different models or fileset, tell them apart with `labels`."
            )
        return overlaps

    def _meetings(self, groups: Sequence[FileGroup], overlaps: Overlaps) -> Iterator[tuple[Footprint, Footprint]]:
        """Files whose times may meet; the second has precedence. Skips those that were replaced meanwhile."""
        sign = -1 if self._dataset.overlap == "last" else 1
        for footprints in self._by_labels(groups):
            for near in neighbourhoods(footprints):
                near.sort(key=_times)
                starts, ends = np.array(list(map(_times, near))).T
                reach, ranks = np.maximum.accumulate(ends), np.array([sign * each.file for each in near])
                standing = np.ones(len(near), bool)
                for own in np.argsort(ranks).tolist():
                    span = slice(reach.searchsorted(starts[own]), starts.searchsorted(ends[own], "right"))
                    meets = standing[span] & (ranks[span] < ranks[own]) & (ends[span] >= starts[own])
                    for other in sorted((np.flatnonzero(meets) + span.start).tolist(), key=ranks.__getitem__):
                        yield near[own], near[other]
                        if near[own].file in overlaps.replaced:
                            standing[own] = False
                            break

    def _by_labels(self, groups: Sequence[FileGroup]) -> Iterator[list[Footprint]]:
        archive = self._archive
        by_labels: dict[int, list[tuple[int, FileGroup]]] = {}
        for group in groups:
            for fileset in group.selected:
                by_labels.setdefault(archive.label_group[fileset[0]], []).append((fileset[0], group))
        frames = {each: frame_of(each.schema.ds, each.lead_dims, self._table.by) for each in groups}
        for files in (files for files in by_labels.values() if len(files) > 1):
            footprints = []
            for at, group in files:
                if (frame := frames[group]) is not None:
                    known = archive.files[at].header.coordinates
                    found = {name: known[each.name] for name, each in frame.variables.items() if each.name in known}
                    if time := found.get(frame.time) or archive.coordinate(at, frame.variables[frame.time].name):
                        found[frame.time] = time
                        footprints += [Footprint(at, frame, found)] * (time.low is not None)
            yield footprints

    def _counted(self, at: int, dims: tuple[str, ...]) -> list[Mask]:
        """The cells that reach a row, by the conditions and groupings that need nothing but coordinates."""
        table = self._table
        if not (table.select or table.where or table.groupings):
            return []
        ds = self._archive.ds(at)
        unread = {name for name in ds.variables if self._archive.coordinate(at, name) is None}

        def coordinate(name: str) -> Variable | None:
            found = lookup(ds, name, dims)
            if found is None or not set(found.dims) <= set(dims) or {found.name, name.rpartition(".")[0]} & unread:
                return None
            return found

        predicates = select_predicates(table.select, coordinate, dims, f"tables.{table.name}.select")
        predicates += where_predicates(table.where, coordinate)
        for grouper in self._groupers:
            if grouper.narrows_plan and (key := grouper.resolve(coordinate)):
                predicates.append(key.predicate())
        masks = []
        for predicate in predicates:
            shape = [ds.sizes[dim] for dim in predicate.dims]
            if len(predicate.variables) == 1 or math.prod(shape) <= HELD_CELLS:
                masks.append(Mask(predicate.dims, np.broadcast_to(predicate.evaluate_whole(predicate.dims), shape)))
        return masks

    def _complaint(self, own: Footprint, other: Footprint, cells: Cells) -> str:
        time = own.frame.variables[own.frame.time]
        times = self._archive.values(own.file, time.name)
        flags = ~times.missing()
        for mask in cells:
            dims = tuple(dim for dim in mask.dims if dim in time.dims)
            others = tuple(axis for axis, dim in enumerate(mask.dims) if dim not in dims)
            flags = flags & spread(Values(np.asarray(mask.flags.any(others))), dims, time.dims).data
        found = times.data[flags]
        ends = dict.fromkeys(stamps.formatted(np.array([found.min(), found.max()])).tolist())
        return f"  {self._archive.path(other.file)} and {self._archive.path(own.file)} both hold {' to '.join(ends)}"


def repeats(table: TableSpec, archive: Archive, needs: Sequence[Need], has_overlap: bool) -> Iterator[str]:
    """Warnings of what `overlap` cannot put right: the total of a mask, say, that each month's file repeats."""
    for need in needs if not table.per_variable and FILE_KEY not in table.by else ():
        is_attached = need.lead is None
        functions = STATISTICS.keys() - {"min", "max"} if is_attached and has_overlap else TOTALS
        totals = [each for each in need.aggregates if each.function in functions]
        counts = Counter(
            archive.label_group[fileset[0]]
            for group in need.groups
            if totals and (time := own_axis(group.ds, "time", group.dims)) and time.meta.kind == "time"
            if time.dims and (is_attached or set(time.dims).isdisjoint(group.dims))
            for fileset in group.selected
        )
        if (most := max(counts.values(), default=0)) > 1:
            yield (
                f"tables.{table.name}: {show(totals[0])} reads no variable of the files that has a time, so it takes "
                f"its cells from each of {most:,} files with equal labels, even where they repeat each other."
            )


def _times(footprint: Footprint) -> tuple[int, int]:
    time = footprint.coordinates[footprint.frame.time]
    return time.low, time.high
