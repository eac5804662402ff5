"""The levels that a table's keys will have, and which of them each file holds, as far as coordinates tell."""

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from math import prod

import numpy as np

from cubetally.cf.categorical import Categorical
from cubetally.cf.dataset import Dataset, Variable, VariableMeta
from cubetally.cf.levels import unify
from cubetally.cf.lookup import lookup
from cubetally.cf.snapshots import timed_as
from cubetally.config.specs import EACH_VARIABLE, TableSpec
from cubetally.dataset.archive import Archive
from cubetally.expressions.tree import names
from cubetally.expressions.values import Values
from cubetally.query.groupers.base import Grouper, ResolvedGrouper
from cubetally.query.groupers.registry import groupers_of
from cubetally.query.predicates import select_predicates, where_predicates
from cubetally.query.tasks import FileSet, KeyLevels
from cubetally.query.validation.names import is_attached
from cubetally.query.validation.needs import FileGroup, Need

Opener = Callable[[int], AbstractContextManager[Dataset]]  # of the archive's file at this place


@dataclass(eq=False)
class _Held:
    """The levels of one key in some files."""

    levels: np.ndarray
    meta: VariableMeta
    per_chunk: int | None  # the most levels that one chunk spans; None if a cell's level takes more than coordinates
    filesets: list[FileSet] = field(default_factory=list)


class KeyLevelFinder:
    """Finds the levels of a table's keys. `attached` names the variables that no header has."""

    def __init__(self, table: TableSpec, archive: Archive, attached: Collection[str], open_file: Opener) -> None:
        self._table, self._archive, self._attached, self._open_file = table, archive, attached, open_file

    def levels(self, needs: Sequence[Need]) -> dict[str, KeyLevels] | None:
        """The levels of each key. None if only the data tell those of some key, or if some rows would lack a key."""
        found = {}
        for name, grouper in groupers_of(self._table).items():
            held: list[_Held] = []
            for need in needs:
                for group in need.selected_groups:
                    if (more := self._in_group(grouper, need, group)) is None:
                        return None
                    held += more
            found[name] = _united(name, held)
        if self._table.per_variable:
            variables = np.array(
                sorted({name for need in needs if need.selected_groups for name in need.row_variables})
            )
            key = Categorical(EACH_VARIABLE, variables, np.arange(len(variables)), VariableMeta("text"))
            found[EACH_VARIABLE] = KeyLevels(key, {}, None)
        return found

    def _in_group(self, grouper: Grouper, need: Need, group: FileGroup) -> list[_Held] | None:
        """One entry for each distinct version of the coordinates that decide the key."""
        table, archive = self._table, self._archive
        if not grouper.inputs or any(is_attached(name, self._attached) for name in grouper.inputs):
            return None
        key = grouper.resolve(partial(lookup, group.ds, dims=group.dims))
        if key is None or not key.dims <= set(group.dims) or not all(map(group.schema.resolve, grouper.inputs)):
            return None

        def source(name: str) -> str | None:
            """The coordinate or label that a name is read from; None if headers do not hold it."""
            resolved = None if is_attached(name, self._attached) else group.schema.resolve(name, group.dims)
            is_known = resolved is not None and archive.coordinate(group.schema.files[0], resolved.source) is not None
            return resolved.source if resolved and is_known and set(resolved.variable.dims) <= key.dims else None

        if not all(map(source, grouper.inputs)):
            if grouper.level_count is None or len(grouper.inputs) > 1 or grouper.may_overlap:
                return None
            bins = key.factorize(Values(np.empty(0)))
            return [_Held(bins.levels, bins.meta, None, list(group.selected))]
        tested = [*table.select, *(names(table.where) if table.where else ())]
        sources = {name: found for name in (*grouper.inputs, *tested) if (found := source(name))}
        by_version: dict[Hashable, _Held] = {}
        for fileset in group.selected:
            at = fileset[0]
            summaries = (archive.coordinate(at, name) for name in sources.values())
            version = tuple(summary and summary.digest for summary in summaries)
            if version not in by_version and grouper.may_overlap:
                with self._open_file(at) as ds:  # shares may need the corners of the cells, which no header holds
                    if (bound := grouper.bind(ds)) is None:
                        return None
                    by_version[version] = _overlapping(bound)
            elif version not in by_version:
                by_version[version] = self._in_file(grouper, need, group, at, sources)
            by_version[version].filesets.append(fileset)
        return list(by_version.values())

    def _in_file(self, grouper: Grouper, need: Need, group: FileGroup, at: int, known: Collection[str]) -> _Held:
        """The levels that one file's selected cells have. `known` names the coordinates that its header holds."""
        table, ds = self._table, timed_as(self._archive.ds(at), need.variables)

        def find(name: str) -> Variable | None:
            return lookup(ds, name, group.dims) if name in known else None

        key = grouper.resolve(find)
        assert key is not None
        dims = tuple(dim for dim in group.dims if dim in key.dims)
        groups = key.factorize_whole(dims)
        codes, place = groups.codes, f"tables.{table.name}.select"
        for each in (*select_predicates(table.select, find, group.dims, place), *where_predicates(table.where, find)):
            codes = np.where(each.evaluate_whole(dims), codes, -1)
        used = np.arange(len(groups.levels)) if grouper.level_count else np.unique(codes[codes >= 0])
        return _Held(groups.levels[used], groups.meta, _per_chunk(self._archive, at, need, key, np.asarray(codes)))


def _united(name: str, held: Sequence[_Held]) -> KeyLevels:
    levels, meta, places = unify([(each.levels, each.meta) for each in held], name)
    of_files: dict[FileSet, np.ndarray] = {}
    for each, own in zip(held, places, strict=True):
        for fileset in each.filesets:
            of_files[fileset] = np.union1d(of_files[fileset], own) if fileset in of_files else own
    spans = [each.per_chunk for each in held]
    per_chunk = None if None in spans else max(filter(None, spans), default=1)
    return KeyLevels(Categorical(name, levels, np.arange(len(levels)), meta), of_files, per_chunk)


def _overlapping(key: ResolvedGrouper) -> _Held:
    """The levels that some cell counts in, for a key that may put a cell into several."""
    groups = key.factorize_whole(sorted(key.dims))
    used = np.unique(groups.codes[groups.codes >= 0])
    if (pairs := groups.memberships()) is not None:
        used = np.unique(pairs[1][np.isin(pairs[0], used)])
    return _Held(groups.levels[used], groups.meta, None)


def _per_chunk(archive: Archive, at: int, need: Need, key: ResolvedGrouper, codes: np.ndarray) -> int:
    """The most levels that one chunk of the need's lead variable holds."""
    header = archive.files[at].header
    lead = next((found for found in header.schema.variables if found.name == need.lead), None)
    chunks = dict(zip(lead.dims, header.extents.chunks.get(lead.name, ()), strict=False)) if lead else {}
    step = prod(chunks.get(dim, 1) for dim in key.dims)
    if step == 1 or codes.ndim != 1:
        return min(step, len(np.unique(codes)))
    pairs = np.unique(np.column_stack([np.arange(len(codes)) // step, codes])[codes >= 0], axis=0)
    return int(np.bincount(pairs[:, 0]).max(initial=1))
