"""Finds the cells that several files hold, and that a row would count twice."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.dataset import Variable
from cubetally.cf.lookup import lookup, own_axis
from cubetally.cf.snapshots import timed_like
from cubetally.config.naming import FILE_KEY
from cubetally.config.specs import DatasetSpec, TableSpec
from cubetally.dataset.archive import Archive
from cubetally.dataset.footprints import Comparer, Footprint, footprint_of, frame_of, neighbourhoods
from cubetally.dataset.indexing import HELD_CELLS, spread
from cubetally.dataset.masks import CellSet, Mask, merged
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
    """How the dataset's `overlap` settles the cells that files share. File sets are named by their leads."""

    excluded: dict[int, list[CellSet]] = field(default_factory=dict)  # the cells of a file that others supply
    replaced: dict[int, int] = field(default_factory=dict)  # files that another supplies whole, and that other
    involved: set[int] = field(default_factory=set)  # every file that shares a cell with another


class OverlapFinder:
    """Compares the files that have equal labels and whose times may meet."""

    def __init__(self, table: TableSpec, dataset: DatasetSpec, archive: Archive) -> None:
        self._table, self._dataset, self._archive = table, dataset, archive
        self._comparer = Comparer(archive)
        self._groupers = list(groupers_of(table).values())

    def find(self, groups: Sequence[FileGroup], variable: str) -> Overlaps:
        """The overlaps of the selected files that hold `variable`. With `overlap: stop`, raises UserError instead."""
        overlaps, policy = Overlaps(), self._dataset.overlap
        if policy == "keep" or FILE_KEY in self._table.by:
            return overlaps
        lines = []
        counted = cache(self._counted_cells)
        group_of = {fileset[0]: group for group in groups for fileset in group.selected}
        for own, other in self._candidate_pairs(groups, overlaps):
            cells = self._comparer.shared(own, other)
            twice = None if cells is None else merged([*cells, *counted(own.file, group_of[own.file])])
            if cells is None or twice is None:
                continue
            overlaps.involved |= {own.file, other.file}
            if policy == "stop":
                lines.append(self._describe(own, other, twice))
                if len(lines) > PAIRS_SHOWN:
                    break
            elif cells:
                overlaps.excluded.setdefault(own.file, []).append(cells)
            else:
                overlaps.replaced[own.file] = other.file
        if lines:
            if len(lines) > PAIRS_SHOWN:
                lines[PAIRS_SHOWN:] = ["  and more"]
            raise UserError(
                f"tables.{self._table.name}: files overlap in time, so '{variable}' would be counted twice:\n"
                + "\n".join(lines)
                + f"\nSet datasets.{self._dataset.name}.overlap to first or last (in path order), or to keep (both). "
                "If the files are different models or members, tell them apart with `labels`."
            )
        return overlaps

    def _candidate_pairs(
        self, groups: Sequence[FileGroup], overlaps: Overlaps
    ) -> Iterator[tuple[Footprint, Footprint]]:
        """Pairs of files whose times may meet, the second with precedence.

        A file that the caller has meanwhile entered in `overlaps.replaced` is in no further pair.
        """
        sign = -1 if self._dataset.overlap == "last" else 1
        for footprints in self._footprints_by_labels(groups):
            for near in neighbourhoods(footprints):
                near.sort(key=_times)
                starts, ends = np.array(list(map(_times, near))).T
                reach, ranks = np.maximum.accumulate(ends), np.array([sign * each.file for each in near])
                remaining = np.ones(len(near), bool)
                for own in np.argsort(ranks).tolist():
                    span = slice(reach.searchsorted(starts[own]), starts.searchsorted(ends[own], "right"))
                    meets = remaining[span] & (ranks[span] < ranks[own]) & (ends[span] >= starts[own])
                    for other in sorted((np.flatnonzero(meets) + span.start).tolist(), key=ranks.__getitem__):
                        yield near[own], near[other]
                        if near[own].file in overlaps.replaced:
                            remaining[own] = False
                            break

    def _footprints_by_labels(self, groups: Sequence[FileGroup]) -> Iterator[list[Footprint]]:
        """For each set of labels that several files have, the footprints of those with a time."""
        archive = self._archive
        by_labels: dict[int, list[tuple[int, FileGroup]]] = {}
        for group in groups:
            for fileset in group.selected:
                by_labels.setdefault(archive.label_group[fileset[0]], []).append((fileset[0], group))
        frames = {
            group: frame_of(timed_like(group.schema.ds, group.ds), group.lead_dims, self._table.by) for group in groups
        }
        for files in by_labels.values():
            if len(files) > 1:
                found = (footprint_of(archive, at, frame) for at, group in files if (frame := frames[group]))
                yield [footprint for footprint in found if footprint is not None]

    def _counted_cells(self, at: int, group: FileGroup) -> list[Mask]:
        """The cells that reach a row, by the conditions and groupings that need nothing but coordinates."""
        table = self._table
        if not (table.select or table.where or table.groupings):
            return []
        ds, dims = timed_like(self._archive.ds(at), group.ds), group.dims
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

    def _describe(self, own: Footprint, other: Footprint, cells: CellSet) -> str:
        """A line that names the two files, and the times of the cells that both hold."""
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


def repeated_totals(table: TableSpec, archive: Archive, needs: Sequence[Need], has_overlap: bool) -> Iterator[str]:
    """Warnings of what `overlap` cannot put right: the total of a mask, say, that each month's file repeats."""
    if table.per_variable or FILE_KEY in table.by:
        return
    for need in needs:
        only_attachments = need.lead is None
        functions = STATISTICS.keys() - {"min", "max"} if only_attachments and has_overlap else TOTALS
        totals = [each for each in need.aggregates if each.function in functions]
        counts = Counter(
            archive.label_group[fileset[0]]
            for group in need.groups
            if totals and (time := own_axis(group.ds, "time", group.dims)) and time.meta.kind == "time"
            if time.dims and (only_attachments or set(time.dims).isdisjoint(group.dims))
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
