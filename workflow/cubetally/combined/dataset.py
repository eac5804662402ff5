"""A dataset's files as one cube: its axes, and where each variable's cells come from."""

import math
from collections.abc import Hashable, Sequence
from functools import cache
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from cubetally.cf.dataset import Variable, VariableMeta, part_of
from cubetally.cf.levels import KIND_WORDS, comparable_units, same_values
from cubetally.combined.advice import no_cube
from cubetally.combined.arrangement import Arrangement
from cubetally.combined.axes import digest_of
from cubetally.combined.contributions import Contribution, contributions_of
from cubetally.combined.dimensions import require_dimension
from cubetally.combined.inputs import DatasetInputs
from cubetally.combined.request import Names, Select, assigned
from cubetally.combined.virtual_array import Patch, VirtualArray
from cubetally.dataset.alignment import shared_name
from cubetally.dataset.archive import SchemaGroup
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.io.source import Box

MOST_EXAMPLES = 32  # files that are opened to learn types and chunks
HELD_CELLS = 4_000_000
MOST_FETCHED = 8


class Holder(NamedTuple):
    share: Contribution
    variable: Variable


class StoredVariable(NamedTuple):
    """What only an open file tells of a variable."""

    dtype: np.dtype  # of the decoded values
    is_verbatim: bool
    chunks: tuple[int, ...]
    attrs: dict[str, Any]


class CombinedDataset:
    def __init__(self, inputs: DatasetInputs, variables: Names, select: Select, along: str | None = None) -> None:
        """With `along`, that is an axis, and the default variables are those that lie along it."""
        self.inputs, self.archive = inputs, inputs.archive
        if along is not None:
            require_dimension(self.archive, along)
        table, assignment = assigned(inputs, variables, select)
        self.shares = contributions_of(self.archive, assignment, table.select, None if table.variables else along)
        if not self.shares:
            raise UserError(f"dataset '{inputs.spec.name}': no variable has a selected cell along '{along}'.")
        self.arrangement = Arrangement(self.archive, self.shares, along)
        self.axes = self.arrangement.axes
        self._examples: dict[Hashable, int] = {}
        self._opened = cache(self._open)
        self._spans_in_file = cache(self.arrangement.spans_in_file)
        self._key_of = {
            (share, each.dim): key for key, axis in self.axes.items() for share, each in axis.members.items()
        }
        self.holders: dict[str, list[Holder]] = {}
        for share in self.shares:
            for name in share.variables:
                self.holders.setdefault(name, []).append(Holder(share, share.kind.ds.variables[name]))
        if absent := [name for name in table.variables or () if name not in self.holders]:
            raise UserError(f"select: no cell of '{absent[0]}' is selected. Leave it out of `variables`.")
        self.holders = {name: self.holders[name] for name in table.variables or sorted(self.holders)}

    def variable(self, name: str, as_floats: bool = False) -> VirtualArray:
        """In a type that holds its values and its gaps."""
        holders = self.holders[name]
        keys = {share: self._own_keys(share) for share, _ in holders}
        if len(set(map(frozenset, keys.values()))) > 1:
            difference = f"give '{name}' different dimensions or scalar coordinates"
            raise no_cube(self.archive, keys, difference, lambda share: frozenset(keys[share]))
        order = keys[max(keys, key=lambda share: len(share.dims))]
        if (every := self._widened(order, holders)) is None:
            raise no_cube(self.archive, keys, f"hold '{name}' at the same cells", lambda share: share.file)
        return self._virtual_array(name, every, holders, self._type(holders, every, as_floats), is_data=True)

    def coordinate_holders(self, shares: Sequence[Contribution]) -> dict[str, list[Holder]]:
        """By key, the coordinates and labels that are no axis. `file` is among them."""
        holders: dict[str, list[Holder]] = {}
        fields_of = cache(self._coordinates_of)
        for share in shares:
            for key, variable in fields_of(share.kind, share.dims):
                holders.setdefault(key, []).append(Holder(share, variable))
        return holders

    def coordinate(self, key: str, holders: list[Holder]) -> VirtualArray | None:
        """None if the files' values cannot be laid side by side, as when each variable has its own height."""
        own = {tuple(self._key_of[share, dim] for dim in variable.dims) for share, variable in holders}
        first = holders[0].variable.meta
        every = {variable.meta for _, variable in holders}
        if any(KIND_WORDS[each.kind] != KIND_WORDS[first.kind] or not comparable_units(first, each) for each in every):
            return None
        keys = list(dict.fromkeys(key for each in sorted(own, key=len, reverse=True) for key in each))
        if not all(self._spans_in_file(share).keys() >= set(keys) for share, _ in holders):
            return None
        names = {variable.name for _, variable in holders}
        name, dtype = names.pop() if len(names) == 1 else key, self._coordinate_type(holders)
        if len(self._distinct(keys, holders)) > 1:
            plain = self._virtual_array(name, keys, holders, dtype)
            if self.is_at_hand(plain) and self._agree(plain):
                return plain
        widened = self._widened(keys, holders)
        return None if widened is None else self._virtual_array(name, widened, holders, dtype)

    def is_at_hand(self, coordinate: VirtualArray) -> bool:
        """Whether it is small, and mostly known from the headers."""
        found = [self.archive.coordinate(patch.file, patch.variable) for patch in coordinate.patches]
        unread = [each for each in found if each is None or each.data is None]
        return None not in found and len(unread) <= MOST_FETCHED and math.prod(coordinate.shape) <= HELD_CELLS

    def fetch_coordinate(self, at: int, name: str, box: Box) -> Values:
        return part_of(self.archive.values(at, name), box).rearranged(np.copy)

    def stored(self, holder: Holder) -> StoredVariable | None:
        """As in a file with the same header. None for text, times and labels."""
        share = holder.share
        alike: Hashable = (share.kind, self.archive.files[share.file].header.layout.digest)
        if alike not in self._examples and len(self._examples) >= MOST_EXAMPLES:
            alike = share.kind
        return self._opened(self._examples.setdefault(alike, share.file)).get(holder.variable.name)

    def _open(self, at: int) -> dict[str, StoredVariable]:
        with self.inputs.files.opened(at) as (_, ds):
            arrays = {name: variable.stored for name, variable in ds.variables.items() if variable.stored}
            return {
                name: StoredVariable(
                    found.decode(np.zeros(1, found.array.dtype)).data.dtype,
                    found.verbatim,
                    found.array.chunks,
                    found.array.attrs,
                )
                for name, found in arrays.items()
            }

    def _own_keys(self, share: Contribution) -> list[str]:
        scalars = [key for key, axis in self.axes.items() if share in axis.members and not axis.members[share].dim]
        return scalars + [self._key_of[share, dim] for dim in share.dims]

    def _coordinates_of(self, kind: SchemaGroup, dims: tuple[str, ...]) -> list[tuple[str, Variable]]:
        taken = {name for key, axis in self.axes.items() if axis.values is not None for name in (key, axis.name)}
        return [
            (shared_name(kind.ds, name), variable)
            for name, variable in kind.ds.variables.items()
            if variable.role == "coordinate" or (variable.meta.kind == "time" and len(variable.dims) < 2)
            if set(variable.dims) <= set(dims) and not taken & {name, shared_name(kind.ds, name)}
        ]

    def _distinct(self, keys: Sequence[str], holders: Sequence[Holder]) -> dict[tuple[Any, ...], Holder]:
        """By what they hold, and then their spans. Of equal ones, the first."""
        distinct: dict[tuple[Any, ...], Holder] = {}
        for holder in holders:
            spans = self._spans_in_file(holder.share)
            content = digest_of(self.archive, holder.share, holder.variable.name) or holder.share.file
            distinct.setdefault((content, *(spans[key] for key in keys)), holder)
        return distinct

    def _widened(self, keys: list[str], holders: list[Holder]) -> list[str] | None:
        """With the fewest further axes along which the files' versions lie apart: a mask in each month's file."""
        firm = [holder for holder in holders if not holder.share.yields]
        further = [
            key
            for key, axis in self.axes.items()
            if key not in keys and len(axis.spans) > 1 and all(key in self._spans_in_file(each) for each, _ in holders)
        ]
        choices = (list(more) for count in range(len(further) + 1) for more in combinations(further, count))
        more = next((more for more in choices if self._lie_apart([*more, *keys], firm)), None)
        if more is None:
            return None
        leading = [key for key in self.arrangement.promoted if key in (*keys, *more)]
        return list(dict.fromkeys([*leading, *more, *keys]))

    def _lie_apart(self, keys: list[str], holders: list[Holder]) -> bool:
        claims: dict[tuple[int, ...], Hashable] = {}
        for content, *spans in self._distinct(keys, holders):
            cells = product(*(self.axes[key].atoms[span] for key, span in zip(keys, spans, strict=True)))
            if any(claims.setdefault(cell, content) != content for cell in cells):
                return False
        return True

    def _agree(self, coordinate: VirtualArray) -> bool:
        """Where they meet, but for rounding."""
        shown, meta = coordinate.read(self.fetch_coordinate), coordinate.meta
        for patch in coordinate.patches:
            box = tuple(slice(int(span.targets[0]), int(span.targets[-1]) + 1) for span in patch.spans)
            own = coordinate.only([patch]).read(self.fetch_coordinate, box)
            if not (same_values(own, meta, part_of(shown, box), meta) | own.missing()).all():
                return False
        return True

    def _virtual_array(
        self, name: str, keys: list[str], holders: list[Holder], dtype: np.dtype, is_data: bool = False
    ) -> VirtualArray:
        patches = []
        for holder in self._distinct(keys, holders).values():
            share, variable = holder
            spans, stored = self._spans_in_file(share), self.stored(holder) if is_data else None
            in_file = {self._key_of[share, dim]: dim for dim in variable.dims}
            dims = tuple(in_file.get(key) for key in keys)
            chunks = dict(zip(variable.dims, stored.chunks if stored else variable.shape, strict=True))
            patches.append(
                Patch(
                    share.file,
                    variable.name,
                    dims,
                    variable.dims,
                    tuple(self.axes[key].spans[spans[key]] for key in keys),
                    tuple(max(chunks.get(dim or "", 1), 1) for dim in dims),
                    share.masks if is_data else (),
                )
            )
        patches.sort(key=lambda patch: patch.file, reverse=self.inputs.spec.overlap != "last")
        sizes = {self.axes[key].name: self.axes[key].size for key in keys}
        return VirtualArray(name, sizes, _meta(holders), dtype, patches)

    def _type(self, holders: list[Holder], keys: list[str], as_floats: bool) -> np.dtype:
        """Integers stay integers only where none can be missing."""
        found = {self._decoded(self.stored(holder)) for holder in holders}
        if not as_floats and all(is_verbatim for _, is_verbatim in found) and self._fill(holders, keys):
            found = {self._decoded(self._opened(share.file).get(variable.name)) for share, variable in holders}
            if all(is_verbatim for _, is_verbatim in found):
                return np.result_type(*(dtype for dtype, _ in found))
        return np.result_type(np.float32, *(dtype for dtype, _ in found))

    @staticmethod
    def _decoded(stored: StoredVariable | None) -> tuple[np.dtype, bool]:
        return (stored.dtype, stored.is_verbatim) if stored else (np.dtype(np.float64), False)

    def _fill(self, holders: list[Holder], keys: list[str]) -> bool:
        cells = sum(
            math.prod(len(self.axes[key].spans[span].targets) for key, span in zip(keys, spans, strict=True))
            for _, *spans in self._distinct(keys, holders)
        )
        is_plain = not any(share.masks or share.yields for share, _ in holders)
        return is_plain and cells == math.prod(self.axes[key].size for key in keys)

    def _coordinate_type(self, holders: list[Holder]) -> np.dtype:
        found = (self.archive.coordinate(share.file, variable.name) for share, variable in holders)
        return np.result_type(*{each.dtype if each else "f8" for each in found})


def _meta(holders: list[Holder]) -> VariableMeta:
    """Those of the least precise, so that rounding is allowed for."""
    return max((variable.meta for _, variable in holders), key=lambda meta: (meta.kind == "float", meta.is_float32))
