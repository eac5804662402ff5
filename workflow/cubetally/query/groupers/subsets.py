"""Groups that are named selections."""

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from cubetally.cf.categorical import Categorical, distinct
from cubetally.cf.dataset import VariableMeta
from cubetally.config.naming import grouping_inputs
from cubetally.config.specs import Selection, Subsets
from cubetally.expressions.values import Values
from cubetally.query.groupers.base import EncodedGroups, Grouper
from cubetally.query.selection import matches
from cubetally.query.tasks import no_rows_for
from cubetally.tables.table import Key, Table


class SubsetGrouper(Grouper):
    """A cell is in every subset whose conditions it meets. Rows come in the order of the config."""

    may_overlap = True
    narrows_plan = True

    def __init__(self, name: str, spec: Subsets) -> None:
        super().__init__(name, grouping_inputs(spec))
        self._subsets = spec.subsets
        self._levels = np.array(sorted(spec.subsets))

    def factorize(self, values: Sequence[Values], metas: Sequence[VariableMeta]) -> EncodedGroups:
        inputs = dict(zip(self.inputs, zip(values, metas, strict=True), strict=True))
        codes, members = np.zeros((), np.intp), np.zeros((1, 0), bool)
        for subset in self._levels.tolist():
            inside = np.ones((), bool)
            for name, condition in self._subsets[subset].items():
                inside = inside & matches(*inputs[name], condition, f"groupings.{self.name}.subsets.{subset}.{name}")
            patterns, codes = distinct(np.asarray(codes * 2 + inside), 2 * len(members))
            members = np.column_stack([members[patterns // 2], patterns % 2 == 1])
        return EncodedGroups.of_members(self.name, self._levels, np.asarray(codes), members)

    @property
    def level_count(self) -> int:
        return len(self._subsets)

    @property
    def selections(self) -> Mapping[str, Selection]:
        return self._subsets

    def partition(self, label: Callable[[Grouper], Hashable]) -> list[Grouper]:
        alike: dict[Hashable, dict[str, Selection]] = {}
        for subset, selection in self._subsets.items():
            alone = SubsetGrouper(self.name, Subsets({subset: selection}))
            alike.setdefault(label(alone), {})[subset] = selection
        return [SubsetGrouper(self.name, Subsets(subsets)) for subsets in alike.values()]

    def key_columns(self, found: Categorical, column_name: str, source: Table | None) -> tuple[Key, ...]:
        return (self._column(found, column_name).in_order(list(self._subsets)),)

    def absent_groups(self, table: Table) -> list[str]:
        present = self._levels_in(table)
        return [no_rows_for(self.name, subset, table.name) for subset in self._subsets if subset not in present]
