"""Which cells of each file a selection keeps, as far as headers tell. In doubt, a cell is kept."""

from collections.abc import Collection, Hashable, Iterator
from functools import cache
from itertools import pairwise

import numpy as np

from cubetally.cf.dataset import VariableMeta
from cubetally.cf.lookup import lookup
from cubetally.cf.snapshots import name_in_file
from cubetally.config.specs import Condition, Range, Selection
from cubetally.dataset.archive import Archive, ResolvedName, SchemaGroup
from cubetally.dataset.concatenation import Concatenate, ConcatenatedCoordinate
from cubetally.dataset.header import CoordinateSummary
from cubetally.dataset.masks import CellSet, Mask, merged
from cubetally.dataset.mismatches import nearest, shown
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.query.comparison import number, period
from cubetally.query.selection import applies, extent, matches
from cubetally.query.tasks import FileSet
from cubetally.query.validation.names import is_attached
from cubetally.query.validation.needs import FileGroup

LONGEST_CHECKED_LIST = 100  # in a longer list of values, those that match nothing are not looked for


class _SchemaCondition:
    """One condition of a selection, evaluated at once for all the files of one schema.

    `masks` is shared between conditions, so that equal masks are the same object.
    """

    def __init__(
        self,
        condition: Condition,
        place: str,
        resolved: ResolvedName,
        coordinate: ConcatenatedCoordinate | None,
        masks: dict[Hashable, Mask],
    ) -> None:
        self._condition, self._place = condition, place
        self.resolved = resolved
        self.coordinate = coordinate  # None for a data variable, of which headers tell nothing
        self._kept = [] if coordinate is None else list(self._evaluate(coordinate, masks))

    def kept(self, at: int) -> Mask | bool | None:
        """Which cells of the file match: some, all (True), none (False), or None if its header does not tell."""
        return None if self.coordinate is None else self._kept[self.coordinate.entry[at]]

    def matches_any(self, archive: Archive, files: Collection[int]) -> bool:
        """Whether it may match a cell of these files. Reads large coordinates if nothing else matches."""
        if self.coordinate is None or any(map(self.kept, files)):
            return True
        unknown = {self.coordinate.entry[at]: at for at in sorted(files) if self.kept(at) is None}
        if not all(archive.has_room(archive.distinct_values([at], self.resolved.source)) for at in unknown.values()):
            return True  # the finished table tells
        large = (archive.values(at, self.resolved.source) for at in unknown.values())
        return any(self._matches(values, self._condition).any() for values in large)

    def rules_out(self, part: Condition) -> bool:
        """Whether the headers show that a part of the condition matches in none of the schema's files."""
        if self.coordinate is None or None in self._kept:
            return False
        return not self._matches(self.coordinate.values, part).any()

    def samples(self, archive: Archive, files: Collection[int]) -> Iterator[tuple[Values, VariableMeta]]:
        """The values that these files offer, for a message. Of a large coordinate, its ends will do."""
        if self.coordinate is None:
            return
        resolved = self.resolved
        for entry, at in {self.coordinate.entry[at]: at for at in files}.items():
            summary = self.coordinate.coordinates[entry]
            if summary.low is None:
                continue
            if summary.data is None and not resolved.part and resolved.meta.kind != "text":
                values = Values(np.array([summary.low, summary.high]))
            else:
                values = archive.values(at, resolved.source)
            yield resolved.of(values), resolved.variable.meta

    def _matches(self, values: Values, condition: Condition) -> np.ndarray:
        return matches(self.resolved.of(values), self.resolved.variable.meta, condition, self._place)

    def _evaluate(
        self, coordinate: ConcatenatedCoordinate, masks: dict[Hashable, Mask]
    ) -> Iterator[Mask | bool | None]:
        """What `kept` gives, for each distinct version of the coordinate."""
        flags, dims = self._matches(coordinate.values, self._condition), self.resolved.variable.dims
        counts = np.diff(np.concatenate(([0], np.cumsum(flags)))[coordinate.ends]).tolist()
        for summary, count, (start, end) in zip(coordinate.coordinates, counts, pairwise(coordinate.ends), strict=True):
            if start == end:
                yield None if self._may_match(summary) else False
            elif count in (0, end - start):
                yield count > 0
            else:
                own = flags[start:end].reshape(summary.shape)
                yield masks.setdefault((dims, summary.shape, own.tobytes()), Mask(dims, own))

    def _may_match(self, summary: CoordinateSummary) -> bool:
        """Judges a coordinate by its least and greatest value alone."""
        low, high, meta, place = summary.low, summary.high, self.resolved.meta, self._place
        if low is None:
            return False
        if self.resolved.part or meta.kind == "text":
            return True
        if self._matches(Values(np.array([low, high])), self._condition).any():
            return True
        starts = [item.low if isinstance(item, Range) else item for item in self._condition]
        if meta.kind == "time":
            return any(low <= period(start, meta, place)[0] <= high for start in starts if start is not None)
        numbers = np.array([number(start, place) for start in starts if start is not None], np.float64)
        return bool(matches(Values(numbers), meta, (Range(low, high),), place).any())


class Selector:
    """Applies one selection to groups of files, and then explains what matched nothing.

    `place` is the selection's key in the config. Conditions on the `attached` names are left to the jobs.
    """

    def __init__(
        self, selection: Selection, place: str, archive: Archive, concatenate: Concatenate, attached: Collection[str]
    ) -> None:
        self._selection = {name: found for name, found in selection.items() if not is_attached(name, attached)}
        self._place, self._archive, self._concatenate = place, archive, concatenate
        self._conditions: dict[tuple[str, SchemaGroup, str], _SchemaCondition] = {}
        # For each name, the files that its condition has been applied to.
        self._applied: dict[str, dict[_SchemaCondition, set[int]]] = {name: {} for name in self._selection}
        self._masks: dict[Hashable, Mask] = {}
        self._merged = cache(merged)

    def selected(self, group: FileGroup) -> dict[FileSet, CellSet]:
        """The file sets that may have a selected cell, and those cells. Equal cells are the same object."""
        conditions = []
        for name in self._selection:
            found = lookup(group.ds, name, group.dims)
            if found is not None and applies(found, group.dims):
                conditions.append(self._apply(name, group))
        result = {}
        for fileset in group.filesets:
            masks = []
            for member, condition in conditions:
                kept = condition.kept(fileset[member])
                if kept is False:
                    break
                if member == 0 and isinstance(kept, Mask):  # a partner's dimensions may run the other way
                    masks.append(kept)
            else:
                if (cells := self._merged(tuple(masks))) is not None:
                    result[fileset] = cells
        return result

    def meets(self, group: FileGroup) -> bool:
        """Whether it may keep any of the cells that are already selected in the group."""
        own = self.selected(group)
        return any(
            fileset in own and self._merged((*cells, *own[fileset])) is not None
            for fileset, cells in group.selected.items()
        )

    def was_applied(self, name: str) -> bool:
        """Whether the variables of some group lay along this coordinate."""
        return bool(self._applied.get(name))

    def require_matches(self) -> None:
        """Raises UserError if a condition matches nothing in the files it was applied to, or failing those, in any."""
        for name, condition in self._selection.items():
            applied = self._applied[name] or self._everywhere(name)
            if applied and not any(each.matches_any(self._archive, files) for each, files in applied.items()):
                raise UserError(self._matches_nothing(name, condition, applied))

    def unmatched_items(self) -> Iterator[str]:
        """Warnings of items in a list that match nothing, which are mostly misspelt."""
        for name, condition in self._selection.items():
            applied = self._applied[name]
            if applied and 1 < len(condition) <= LONGEST_CHECKED_LIST:
                unmatched = tuple(item for item in condition if all(each.rules_out((item,)) for each in applied))
                if unmatched:
                    yield self._matches_nothing(name, unmatched, applied)

    def ranges(self) -> str:
        """A sentence that says which values the files have of each coordinate."""
        ranges = (f"{name} is {self._extent(applied)}" for name, applied in self._applied.items() if applied)
        return f"In the files, {'; '.join(ranges)}."

    def _apply(self, name: str, group: FileGroup) -> tuple[int, _SchemaCondition]:
        """Which file of each set has the coordinate, and the condition for the schema of those files."""
        meant = name_in_file(name, group.ds)
        for member, at in enumerate(group.filesets[0]):
            schema = self._archive.group_of[at]
            if (resolved := schema.resolve(meant, group.dims)) is not None:
                condition = self._condition(name, schema, resolved)
                self._applied[name].setdefault(condition, set()).update(fileset[member] for fileset in group.filesets)
                return member, condition
        raise AssertionError(f"no file joined with {group.ds.path} has '{name}'")

    def _condition(self, name: str, schema: SchemaGroup, resolved: ResolvedName) -> _SchemaCondition:
        if (key := (name, schema, resolved.source)) not in self._conditions:
            place, coordinate = f"{self._place}.{name}", self._concatenate(schema, resolved.source)
            self._conditions[key] = _SchemaCondition(self._selection[name], place, resolved, coordinate, self._masks)
        return self._conditions[key]

    def _everywhere(self, name: str) -> dict[_SchemaCondition, set[int]]:
        return {
            self._condition(name, schema, resolved): set(schema.files)
            for schema in self._archive.schema_groups
            if name not in schema.ds.unusable and (resolved := schema.resolve(name)) is not None
        }

    def _matches_nothing(self, name: str, condition: Condition, applied: dict[_SchemaCondition, set[int]]) -> str:
        start = f"{self._place}.{name}: {_shown(condition)} matches nothing."
        return f"{start} In the files, {name} is {self._extent(applied)}.{self._nearest(name, condition, applied)}"

    def _nearest(self, name: str, condition: Condition, applied: dict[_SchemaCondition, set[int]]) -> str:
        """A sentence that names the nearest number or time to the first value of the condition, if there is one."""
        value, place = next((item for item in condition if not isinstance(item, Range)), None), f"{self._place}.{name}"
        best = []
        for each, files in applied.items():
            meta = each.resolved.variable.meta
            if value is None or each.coordinate is None or meta.kind == "text":
                return ""
            wanted = period(value, meta, place)[0] if meta.kind == "time" else number(value, place)
            for at in {each.coordinate.entry[at]: at for at in files}.values():
                values = each.resolved.of(self._archive.values(at, each.resolved.source))
                if (present := values.data[~values.missing()]).size:
                    best.append(nearest(wanted, present, meta))
        return (
            f" The nearest to {value} is {shown(nearest(wanted, np.concatenate(best), meta), meta)[0]}." if best else ""
        )

    def _extent(self, applied: dict[_SchemaCondition, set[int]]) -> str:
        return extent([sample for each, files in applied.items() for sample in each.samples(self._archive, files)])


def _shown(condition: Condition) -> str:
    """The condition as a config would have it."""

    def item_text(item: object) -> str:
        if not isinstance(item, Range):
            return str(item)
        ends = {"min": item.low, "max": item.high}
        return "{" + ", ".join(f"{end}: {value}" for end, value in ends.items() if value is not None) + "}"

    return item_text(condition[0]) if len(condition) == 1 else f"[{', '.join(map(item_text, condition))}]"
