"""The interface of every grouper: what a name in a table's `by` does with cells."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from cubetally.cf.categorical import Categorical
from cubetally.cf.dataset import Dataset, Variable, VariableMeta
from cubetally.cf.lookup import lookup
from cubetally.config.specs import Selection
from cubetally.dataset.indexing import spread
from cubetally.expressions.values import Values
from cubetally.query.predicates import FindVariable, Predicate
from cubetally.tables.table import Key, Table

if TYPE_CHECKING:
    from cubetally.query.shares.matrix import Shares

TEXT = VariableMeta("text")


@dataclass(frozen=True, eq=False)
class EncodedGroups(Categorical):
    """The group of each cell. The levels are sorted, and a code of -1 means that the cell is in no group."""

    members: np.ndarray | None = None  # where groups overlap, a code stands for the levels flagged in its row here
    shares: "Shares | None" = None  # where cells have shares, a code is a row here, and the columns are the levels

    @classmethod
    def of_members(cls, name: str, levels: np.ndarray, codes: np.ndarray, members: np.ndarray) -> "EncodedGroups":
        """Named groups, from codes that are rows of `members`. The matrix is dropped unless groups do overlap."""
        counts = members.sum(axis=1)
        overlap = bool((counts > 1).any())
        targets = np.arange(len(members)) if overlap else members.argmax(axis=1)
        recoding = np.append(np.where(counts > 0, targets, -1), -1)
        return cls(name, levels, np.asarray(recoding[codes]), TEXT, members if overlap else None)

    def memberships(self) -> tuple[np.ndarray, ...] | None:
        """Each pair of a code and a level that it stands for. None if each code is a level."""
        if self.shares:
            return np.repeat(np.arange(len(self.shares.cells)), np.diff(self.shares.offsets)), self.shares.columns
        return None if self.members is None else np.nonzero(self.members)


class Grouper(ABC):
    """Puts cells into groups. All that differs between kinds of key is a member here, so no caller asks the kind."""

    may_overlap: ClassVar[bool] = False  # whether a cell can be in several groups
    narrows_plan: ClassVar[bool] = False  # whether planning factorizes coordinates to find the cells in no group
    shares: "Shares | None" = None  # of a grouper that gives cells shares, once it is bound to a grid

    def __init__(self, name: str, inputs: tuple[str, ...]) -> None:
        self.name = name  # as `by` has it
        self.inputs = inputs  # the variables, coordinates and labels that decide a cell's group

    @abstractmethod
    def factorize(self, values: Sequence[Values], metas: Sequence[VariableMeta]) -> EncodedGroups:
        """The groups of some cells, from the values of `inputs`, which broadcast against each other."""

    @property
    def level_count(self) -> int | None:
        """How many groups there can be, or None if only the data tell."""
        return None

    def levels_over(self, variables: Sequence[Variable]) -> int | None:
        """As `level_count`, for one file with these inputs, as its header describes them."""
        return self.level_count

    @property
    def groups_per_cell(self) -> int:
        """The most groups that one cell can count in."""
        return (self.level_count or 1) if self.may_overlap else 1

    @property
    def files(self) -> tuple[str, ...]:
        """The files that define the groups. Results are out of date once one of them changes."""
        return ()

    @property
    def selections(self) -> Mapping[str, Selection]:
        """The groups that are selections, by name, for checking against headers."""
        return {}

    def check(self, metas: Sequence[VariableMeta]) -> None:  # noqa: B027
        """Raises a UserError if inputs of these kinds cannot be grouped."""

    def relative_to(self, folder: Path) -> "Grouper":
        """The same grouper, with relative paths taken from `folder`."""
        return self

    def partition(self, label: Callable[["Grouper"], Hashable]) -> list["Grouper"]:
        """Where groups have inputs of their own: one grouper for each set of groups that `label` finds equal."""
        return [self]

    def key_columns(self, found: Categorical, column_name: str, source: Table | None) -> tuple[Key, ...]:
        """The finished table's columns for the rows' groups. `source` is the table that it is over, if any."""
        return (self._column(found, column_name),)

    def absent_groups(self, table: Table) -> list[str]:
        """Warnings of the groups that the user named and that have no row."""
        return []

    def resolve(self, find: FindVariable) -> "ResolvedGrouper | None":
        """With the variables of one dataset, or None if an input is not found."""
        variables = tuple(variable for name in self.inputs if (variable := find(name)) is not None)
        return ResolvedGrouper(self, variables) if len(variables) == len(self.inputs) else None

    def bind(self, ds: Dataset) -> "ResolvedGrouper | None":
        """As `resolve`, for a dataset whose cells are about to be grouped. Its variables may be read."""
        return self.resolve(partial(lookup, ds))

    def _column(self, found: Categorical, column_name: str) -> Key:
        return Key(column_name, found.levels, found.codes, found.meta, self.name)

    def _levels_in(self, table: Table) -> set[object]:
        return {level for key in table.keys if key.origin == self.name for level in key.levels.tolist()}


@dataclass(frozen=True, eq=False)
class ResolvedGrouper:
    """A grouper with the variables of one dataset that are its inputs."""

    grouper: Grouper
    variables: tuple[Variable, ...]

    @property
    def dims(self) -> set[str]:
        """The dimensions along which the group may vary."""
        return {dim for variable in self.variables for dim in variable.dims}

    def factorize(self, *values: Values) -> EncodedGroups:
        """The groups of some cells, from their values of `variables`."""
        return self.grouper.factorize(values, [variable.meta for variable in self.variables])

    def factorize_whole(self, dims: Sequence[str]) -> EncodedGroups:
        """Reads the variables whole. The codes have an axis for each of `dims`, or none."""
        return self.factorize(*(spread(variable.read(), variable.dims, dims) for variable in self.variables))

    def predicate(self) -> Predicate:
        """Passes the cells that are in some group."""
        return Predicate(self.variables, lambda *values: self.factorize(*values).codes >= 0)
