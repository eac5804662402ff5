"""Which cells of each file a selection keeps, as far as headers tell. In doubt, a cell is kept."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from cubetally.cf.lookup import lookup
from cubetally.config.specs import Condition, Range, Selection
from cubetally.dataset.archive import Archive, ConcatenatedCoordinate, ResolvedName, SchemaGroup
from cubetally.dataset.header import CoordinateSummary
from cubetally.dataset.masks import Cells, Mask, merged
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.query.selection import applies, extent, matches, number, period
from cubetally.query.tasks import FileSet
from cubetally.query.validation.names import is_attached
from cubetally.query.validation.needs import FileGroup

Verdict = Mask | bool | None  # some of a file's cells, all or none, or unknown
Pools = Callable[[SchemaGroup, str], ConcatenatedCoordinate | None]
LONGEST_CHECKED_LIST = 100


@dataclass(eq=False)
class Trial:
    """One condition, on the files of one kind."""

    kind: SchemaGroup
    meaning: ResolvedName
    pool: ConcatenatedCoordinate | None
    verdicts: list[Verdict]  # for each of the pool's coordinates
    files: set[int] = field(default_factory=set)  # those that it has been applied to

    def verdict(self, at: int) -> Verdict:
        return None if self.pool is None else self.verdicts[self.pool.entry[at]]


class Selector:
    def __init__(self, selection: Selection, place: str, archive: Archive, pools: Pools, attached: Collection[str]):
        self._selection = {name: found for name, found in selection.items() if not is_attached(name, attached)}
        self._place, self._archive, self._pools = place, archive, pools
        self._tests: dict[str, dict[tuple[SchemaGroup, str], Trial]] = {name: {} for name in self._selection}
        self._masks: dict[tuple[tuple[str, ...], tuple[int, ...], bytes], Mask] = {}
        self._merged = cache(merged)

    def selected(self, group: FileGroup) -> dict[FileSet, Cells]:
        """The file sets that have a selected cell. Equal selections are the same object."""
        tests = []
        for name in self._selection:
            found = lookup(group.ds, name, group.dims)
            if found is not None and applies(found, group.dims):
                tests.append(self._applied(name, group))
        result = {}
        for fileset in group.filesets:
            masks = []
            for member, test in tests:
                verdict = test.verdict(fileset[member])
                if verdict is False:
                    break
                if member == 0 and isinstance(verdict, Mask):  # a partner's dimensions may run the other way
                    masks.append(verdict)
            else:
                if (cells := self._merged(tuple(masks))) is not None:
                    result[fileset] = cells
        return result

    def _applied(self, name: str, group: FileGroup) -> tuple[int, Trial]:
        for member, at in enumerate(group.filesets[0]):
            kind = self._archive.group_of[at]
            if (meaning := kind.meaning(name, group.dims)) is not None:
                test = self._test(name, kind, meaning)
                test.files.update(fileset[member] for fileset in group.filesets)
                return member, test
        raise AssertionError(f"no member of {group.ds.path} has '{name}'")

    def _test(self, name: str, kind: SchemaGroup, meaning: ResolvedName) -> Trial:
        tests = self._tests[name]
        if (kind, meaning.source) not in tests:
            pool = self._pools(kind, meaning.source)
            verdicts = [] if pool is None else self._verdicts(pool, meaning, name)
            tests[kind, meaning.source] = Trial(kind, meaning, pool, verdicts)
        return tests[kind, meaning.source]

    def _matches(
        self, values: Values, meaning: ResolvedName, name: str, condition: Condition | None = None
    ) -> np.ndarray:
        condition = condition or self._selection[name]
        return matches(meaning.of(values), meaning.variable.meta, condition, f"{self._place}.{name}")

    def _verdicts(self, pool: ConcatenatedCoordinate, meaning: ResolvedName, name: str) -> list[Verdict]:
        flags = self._matches(pool.values, meaning, name)
        counts = np.diff(np.concatenate(([0], np.cumsum(flags)))[pool.ends]).tolist()
        verdicts: list[Verdict] = []
        for entry, (coordinate, count) in enumerate(zip(pool.coordinates, counts, strict=True)):
            start, end = pool.ends[entry], pool.ends[entry + 1]
            if start == end:
                verdicts.append(None if self._may_match(coordinate, meaning, name) else False)
            elif count in (0, end - start):
                verdicts.append(count > 0)
            else:
                own = flags[start:end].reshape(coordinate.shape)
                key = (meaning.variable.dims, coordinate.shape, own.tobytes())
                verdicts.append(self._masks.setdefault(key, Mask(meaning.variable.dims, own)))
        return verdicts

    def _may_match(self, coordinate: CoordinateSummary, meaning: ResolvedName, name: str) -> bool:
        """Judged by the least and greatest value alone."""
        low, high, meta, place = coordinate.low, coordinate.high, meaning.meta, f"{self._place}.{name}"
        if low is None:
            return False
        if meaning.part or meta.kind == "text" or self._matches(Values(np.array([low, high])), meaning, name).any():
            return True
        starts = [item.low if isinstance(item, Range) else item for item in self._selection[name]]
        if meta.kind == "time":
            return any(low <= period(start, meta, place)[0] <= high for start in starts if start is not None)
        numbers = np.array([number(start, place) for start in starts if start is not None], np.float64)
        return bool(matches(Values(numbers), meta, (Range(low, high),), place).any())

    def require_matches(self) -> None:
        """Stops where a condition matches nothing in the files that it was applied to, or failing those, in any."""
        for name in self._selection:
            tests = self.tests(name) or self._everywhere(name)
            if tests and not any(self._has_match(test, name) for test in tests):
                raise UserError(
                    f"{self._place}.{name}: {_shown(self._selection[name])} matches nothing. "
                    f"In the files, {name} is {self._extent(tests)}."
                )

    def meets(self, group: FileGroup) -> bool:
        """Whether it may keep any of these cells."""
        own = self.selected(group)
        return any(
            fileset in own and self._merged((*cells, *own[fileset])) is not None
            for fileset, cells in group.selected.items()
        )

    def refuse_empty(self) -> None:
        raise UserError(
            f"{self._place}: each condition matches some cells, but no cell meets them all. {self.ranges()}"
        )

    def ranges(self) -> str:
        applied = [name for name in self._selection if self.tests(name)]
        return f"In the files, {'; '.join(f'{name} is {self._extent(self.tests(name))}' for name in applied)}."

    def idle_items(self) -> Iterator[str]:
        """Warnings of items in a list that match nothing, which are mostly misspelt."""
        for name, condition in self._selection.items():
            tests = self.tests(name)
            pools = [(test.pool, test.meaning) for test in tests if test.pool and None not in test.verdicts]
            if 1 < len(condition) <= LONGEST_CHECKED_LIST and tests and len(pools) == len(tests):
                idle = tuple(
                    item
                    for item in condition
                    if not any(self._matches(pool.values, meaning, name, (item,)).any() for pool, meaning in pools)
                )
                if idle:
                    yield (
                        f"{self._place}.{name}: {_shown(idle)} matches nothing. "
                        f"In the files, {name} is {self._extent(tests)}."
                    )

    def tests(self, name: str) -> list[Trial]:
        """Those that have been applied."""
        return [test for test in self._tests.get(name, {}).values() if test.files]

    def _everywhere(self, name: str) -> list[Trial]:
        tests = []
        for kind in self._archive.kinds:
            if name not in kind.ds.unusable and (meaning := kind.meaning(name)) is not None:
                test = self._test(name, kind, meaning)
                tests.append(Trial(kind, meaning, test.pool, test.verdicts, set(kind.files)))
        return tests

    def _has_match(self, test: Trial, name: str) -> bool:
        if test.pool is None or any(test.verdict(at) for at in test.files):
            return True
        unknown = {test.pool.entry[at]: at for at in sorted(test.files) if test.verdict(at) is None}
        large = (self._archive.values(at, test.meaning.source) for at in unknown.values())
        return any(self._matches(values, test.meaning, name).any() for values in large)

    def _extent(self, tests: list[Trial]) -> str:
        samples = []
        for test in tests:
            for at in {test.pool.entry[at]: at for at in test.files}.values() if test.pool else ():
                found = self._archive.coordinate(at, test.meaning.source)
                if found is not None and found.low is not None:
                    by_ends = found.data is None and not test.meaning.part and test.meaning.meta.kind != "text"
                    ends = Values(np.array([found.low, found.high]))
                    values = ends if by_ends else self._archive.values(at, test.meaning.source)
                    samples.append((test.meaning.of(values), test.meaning.variable.meta))
        return extent(samples)


def _shown(condition: Condition) -> str:
    def item_text(item: object) -> str:
        if not isinstance(item, Range):
            return str(item)
        ends = {"min": item.low, "max": item.high}
        return "{" + ", ".join(f"{end}: {value}" for end, value in ends.items() if value is not None) + "}"

    return item_text(condition[0]) if len(condition) == 1 else f"[{', '.join(map(item_text, condition))}]"
