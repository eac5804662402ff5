"""The partial: a table that is not yet finalized, for some part of the data."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from cubetally.cf.categorical import Categorical
from cubetally.cf.dataset import VariableMeta
from cubetally.statistics.registry import STATES
from cubetally.statistics.state import State

Keys = tuple[Categorical, ...]


@dataclass(frozen=True, eq=False)
class Partial:
    """The keys of some rows of a table, and the rows' states."""

    keys: Keys  # rows are distinct, and sorted by their codes
    size: int  # the number of rows
    states: dict[str, State]  # by the accumulator's name; one that is absent has seen no cell

    @property
    def nbytes(self) -> int:
        """About the memory that the partial takes."""
        return 4 * self.size * len(self.keys) + sum(state.nbytes for state in self.states.values())

    def take(self, rows: np.ndarray | slice) -> "Partial":
        """The partial of these rows alone."""
        size = len(range(self.size)[rows]) if isinstance(rows, slice) else len(rows)
        keys = tuple(key.with_codes(key.codes[rows]) for key in self.keys)
        return Partial(keys, size, {name: state.take(rows) for name, state in self.states.items()})

    def pruned(self) -> "Partial":
        """The partial without the levels that none of its rows has."""
        return Partial(tuple(key.pruned() for key in self.keys), self.size, self.states)

    def to_plain(self) -> dict[str, Any]:
        """The partial as lists, numbers and arrays, for storing."""
        return {
            "keys": [[key.name, key.levels, list(vars(key.meta).values()), key.codes] for key in self.keys],
            "size": self.size,
            "states": [[name, state.name, state.arrays()] for name, state in self.states.items()],
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Partial":
        """The inverse of `to_plain`."""
        keys = tuple(
            Categorical(name, levels, codes, VariableMeta(*meta)) for name, levels, meta, codes in plain["keys"]
        )
        states = {name: STATES[kind].from_arrays(arrays) for name, kind, arrays in plain["states"]}
        return cls(keys, plain["size"], states)


class PartialRef(Protocol):
    """A partial that may be in memory or on disk. Its size is known without loading it."""

    @property
    def nbytes(self) -> int: ...

    def load(self) -> Partial: ...


@dataclass(frozen=True)
class PartialInMemory:
    """A `PartialRef` that simply holds its partial."""

    partial: Partial

    @property
    def nbytes(self) -> int:
        return self.partial.nbytes

    def load(self) -> Partial:
        return self.partial
