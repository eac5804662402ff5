"""The states of a table's rows for some part of the data, and how such partials are combined."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from cubetally.cf.categorical import Categorical
from cubetally.cf.dataset import VariableMeta
from cubetally.cf.levels import unify
from cubetally.query.rows import number_rows
from cubetally.statistics.registry import STATES
from cubetally.statistics.state import State

Keys = tuple[Categorical, ...]


@dataclass(frozen=True, eq=False)
class Partial:
    keys: Keys  # rows are distinct, and sorted by their codes
    size: int
    states: dict[str, State]  # by slot; one that is absent has seen no cell

    @property
    def nbytes(self) -> int:
        return 4 * self.size * len(self.keys) + sum(state.nbytes for state in self.states.values())

    def take(self, rows: np.ndarray | slice) -> "Partial":
        size = len(range(self.size)[rows]) if isinstance(rows, slice) else len(rows)
        keys = tuple(key.with_codes(key.codes[rows]) for key in self.keys)
        return Partial(keys, size, {accumulator: state.take(rows) for accumulator, state in self.states.items()})

    def pruned(self) -> "Partial":
        return Partial(tuple(key.pruned() for key in self.keys), self.size, self.states)

    def to_plain(self) -> dict[str, Any]:
        return {
            "keys": [[key.name, key.levels, list(astuple(key.meta)), key.codes] for key in self.keys],
            "size": self.size,
            "states": [[accumulator, state.name, state.arrays()] for accumulator, state in self.states.items()],
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Partial":
        keys = tuple(
            Categorical(name, levels, codes, VariableMeta(*meta)) for name, levels, meta, codes in plain["keys"]
        )
        states = {accumulator: STATES[kind].from_arrays(arrays) for accumulator, kind, arrays in plain["states"]}
        return cls(keys, plain["size"], states)


def merge(partials: Sequence[Partial]) -> Partial:
    """Merge the states of equal keys, in the order given."""
    first = partials[0]
    if len(partials) == 1:
        return first
    rows: Sequence[np.ndarray | None]
    if all(other.keys is first.keys or all(map(Categorical.equals, first.keys, other.keys)) for other in partials):
        keys, size, rows = first.keys, first.size, [None] * len(partials)
    else:
        keys, size, rows = unite([partial.keys for partial in partials])
    states = {}
    for accumulator in dict.fromkeys(accumulator for partial in partials for accumulator in partial.states):
        holders = [at for at, partial in enumerate(partials) if accumulator in partial.states]
        parts = [partials[at].states[accumulator] for at in holders]
        states[accumulator] = type(parts[0]).merge(parts, [rows[at] for at in holders], size)
    return Partial(keys, size, states)


def unite(key_sets: Sequence[Keys]) -> tuple[Keys, int, list[np.ndarray]]:
    """The rows of all the sets, their number, and where each set's rows went."""
    different = list({id(keys): keys for keys in key_sets}.values())
    columns = [_concatenated(column) for column in zip(*different, strict=True)]
    rows, size, codes = number_rows([key.codes for key in columns], [len(key.levels) + 1 for key in columns])
    ends = np.cumsum([len(keys[0].codes) for keys in different]).tolist()
    places = {id(keys): rows[end - len(keys[0].codes) : end] for keys, end in zip(different, ends, strict=True)}
    united = tuple(key.with_codes(column) for key, column in zip(columns, codes, strict=True))
    return united, size, [places[id(keys)] for keys in key_sets]


def common_levels(column: Sequence[Categorical]) -> tuple[np.ndarray, VariableMeta, list[np.ndarray]]:
    """The levels of all the keys, and for each key the new code of each old one, the empty one included."""
    different = {id(key.levels): key for key in column if len(key.levels)}
    if len(different) > 1:
        levels, meta, moved = unify([(key.levels, key.meta) for key in different.values()], column[0].name)
    else:
        only = next(iter(different.values()), column[0])
        levels, meta, moved = only.levels, only.meta, [np.arange(len(only.levels))]
    empty = np.array([len(levels)])
    recodings = {at: np.concatenate([places, empty]) for at, places in zip(different, moved, strict=False)}
    return levels, meta, [recodings.get(id(key.levels), empty) for key in column]


def _concatenated(column: Sequence[Categorical]) -> Categorical:
    levels, meta, recodings = common_levels(column)
    codes = np.concatenate([recoding[key.codes] for key, recoding in zip(column, recodings, strict=True)])
    return Categorical(column[0].name, levels, codes, meta)


FAN_IN = 256


class Fold:
    def __init__(self, state_bytes: int) -> None:
        self._state_bytes = state_bytes
        self._leaves: list[Partial] = []
        self._leaf_bytes = 0
        self._branches: list[tuple[int, Partial]] = []  # with their heights, the highest first
        self.nbytes = 0  # of the branches

    def add(self, partial: Partial) -> None:
        self._leaves.append(partial)
        self._leaf_bytes += partial.nbytes
        if len(self._leaves) >= FAN_IN or self._leaf_bytes > self._state_bytes // 4:
            self._grow()

    def _grow(self) -> None:
        branches = self._branches
        branches.append((0, merge(self._leaves)))
        self._leaves, self._leaf_bytes = [], 0
        while True:
            self.nbytes = sum(branch.nbytes for _, branch in branches)
            if len(branches) < 2 or (branches[-2][0] > branches[-1][0] and self.nbytes <= self._state_bytes):
                return
            (height, earlier), (_, later) = branches[-2:]
            branches[-2:] = [(height + 1, merge([earlier, later]))]

    def drain(self) -> Partial | None:
        """All that was added since the last call."""
        parts = [branch for _, branch in self._branches] + self._leaves
        self._branches, self._leaves, self._leaf_bytes, self.nbytes = [], [], 0, 0
        return merge(parts) if parts else None
