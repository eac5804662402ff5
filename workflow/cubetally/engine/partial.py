"""The states of a table's rows, for some part of the data."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from cubetally.cf.field import Traits
from cubetally.cf.levels import unify
from cubetally.engine.rows import distinct, number_rows
from cubetally.statistics.registry import STATES
from cubetally.statistics.state import State


@dataclass(frozen=True, eq=False)
class KeyCodes:
    """Row i has the key `levels[codes[i]]`, or an empty one where the code is `len(levels)`."""

    name: str
    levels: np.ndarray
    traits: Traits
    codes: np.ndarray

    def with_codes(self, codes: np.ndarray) -> "KeyCodes":
        return KeyCodes(self.name, self.levels, self.traits, codes)

    def pruned(self) -> "KeyCodes":
        """Without the levels that no row has."""
        used, codes = distinct(self.codes, len(self.levels) + 1)
        return KeyCodes(self.name, self.levels[used[used < len(self.levels)]], self.traits, codes.astype(np.int32))

    def equals(self, other: "KeyCodes") -> bool:
        pairs = ((self.levels, other.levels), (self.codes, other.codes))
        return self.traits == other.traits and all(a is b or np.array_equal(a, b) for a, b in pairs)


Keys = tuple[KeyCodes, ...]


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
        return Partial(keys, size, {slot: state.take(rows) for slot, state in self.states.items()})

    def pruned(self) -> "Partial":
        return Partial(tuple(key.pruned() for key in self.keys), self.size, self.states)

    def to_plain(self) -> dict[str, Any]:
        return {
            "keys": [[key.name, key.levels, list(astuple(key.traits)), key.codes] for key in self.keys],
            "size": self.size,
            "states": [[slot, state.name, state.arrays()] for slot, state in self.states.items()],
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Partial":
        keys = tuple(KeyCodes(name, levels, Traits(*traits), codes) for name, levels, traits, codes in plain["keys"])
        states = {slot: STATES[kind].from_arrays(arrays) for slot, kind, arrays in plain["states"]}
        return cls(keys, plain["size"], states)


def merge(partials: Sequence[Partial]) -> Partial:
    """Merge the states of equal keys, in the order given."""
    first = partials[0]
    if len(partials) == 1:
        return first
    rows: Sequence[np.ndarray | None]
    if all(other.keys is first.keys or all(map(KeyCodes.equals, first.keys, other.keys)) for other in partials):
        keys, size, rows = first.keys, first.size, [None] * len(partials)
    else:
        keys, size, rows = unite([partial.keys for partial in partials])
    states = {}
    for slot in dict.fromkeys(slot for partial in partials for slot in partial.states):
        holders = [at for at, partial in enumerate(partials) if slot in partial.states]
        parts = [partials[at].states[slot] for at in holders]
        states[slot] = type(parts[0]).merge(parts, [rows[at] for at in holders], size)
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


def common_levels(column: Sequence[KeyCodes]) -> tuple[np.ndarray, Traits, list[np.ndarray]]:
    """The levels of all the keys, and for each key the new code of each old one, the empty one included."""
    different = {id(key.levels): key for key in column if len(key.levels)}
    if len(different) > 1:
        levels, traits, moved = unify([(key.levels, key.traits) for key in different.values()], column[0].name)
    else:
        only = next(iter(different.values()), column[0])
        levels, traits, moved = only.levels, only.traits, [np.arange(len(only.levels))]
    empty = np.array([len(levels)])
    recodings = {at: np.concatenate([places, empty]) for at, places in zip(different, moved, strict=False)}
    return levels, traits, [recodings.get(id(key.levels), empty) for key in column]


def _concatenated(column: Sequence[KeyCodes]) -> KeyCodes:
    levels, traits, recodings = common_levels(column)
    codes = np.concatenate([recoding[key.codes] for key, recoding in zip(column, recodings, strict=True)])
    return KeyCodes(column[0].name, levels, traits, codes)
