"""What each file gives to the dataset, once the selection and the overlap are settled."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache

import numpy as np

from cubetally.config.specs import Selection
from cubetally.dataset.archive import Archive, ResolvedName, SchemaGroup
from cubetally.dataset.masks import Cells, Mask, along, merged
from cubetally.errors import UserError
from cubetally.query.selection import matches
from cubetally.query.tasks import FileTask, TablePlan


@dataclass(frozen=True, eq=False)
class Contribution:
    """The variables of one file that have the same dimensions."""

    file: int
    kind: SchemaGroup
    variables: tuple[str, ...]
    dims: tuple[str, ...]
    kept: dict[str, np.ndarray]  # flags, along the dimensions where some positions are left out
    masks: Cells  # where the selection is no box, as on a curvilinear grid
    yields: bool  # other files take precedence in some of its cells


def contributions_of(
    archive: Archive, assignment: TablePlan, selection: Selection, lying_along: str | None
) -> list[Contribution]:
    """In path order. With `lying_along`, variables that lack that coordinate or dimension are left out."""
    cutter = _Cutter(archive, selection, lying_along)
    shares = [share for work in assignment.tasks for share in cutter.shares(work)]
    return _without_leftovers(shares)


class _Cutter:
    def __init__(self, archive: Archive, selection: Selection, lying_along: str | None) -> None:
        self._archive, self._selection, self._lying_along = archive, selection, lying_along
        self._masks: dict[Hashable, Mask] = {}
        self._by_dims, self._meanings, self._cut = cache(self._grouped), cache(self._applying), cache(_cut)

    def shares(self, work: FileTask) -> list[Contribution]:
        at, shares = work.members[0], []
        kind = self._archive.group_of[at]
        for dims, variables in self._by_dims(kind, work.variables).items():
            masks = [self._mask(at, name, meaning, dims) for name, meaning in self._meanings(kind, dims)]
            excluded = [each.masks for each in work.exclusions]
            strips = [cells[0] for cells in excluded if len(cells) == 1 == len(cells[0].dims)]
            masks += [Mask(strip.dims, ~strip.flags) for strip in strips]
            if (cut := self._cut(tuple(masks), dims)) is not None:
                shares.append(Contribution(at, kind, variables, dims, *cut, len(strips) < len(excluded)))
        return shares

    def _grouped(self, kind: SchemaGroup, variables: tuple[str, ...]) -> dict[tuple[str, ...], tuple[str, ...]]:
        groups: dict[tuple[str, ...], tuple[str, ...]] = {}
        for name in variables:
            variable = kind.ds.find(name)
            if variable is None or variable.role == "coordinate" or variable.meta.kind == "time":
                raise UserError(f"variables: '{name}' is a coordinate or a time. Name data variables only.")
            if len(set(variable.dims)) < len(variable.dims):
                raise UserError(f"'{name}' has one dimension twice. Leave it out, by naming the others in `variables`.")
            axis = kind.meaning(self._lying_along, variable.dims) if self._lying_along else None
            if not self._lying_along or (axis and set(axis.variable.dims) <= set(variable.dims)):
                groups[variable.dims] = (*groups.get(variable.dims, ()), name)
        return groups

    def _applying(self, kind: SchemaGroup, dims: tuple[str, ...]) -> list[tuple[str, ResolvedName]]:
        meanings = [(name, found) for name in self._selection if (found := kind.meaning(name, dims))]
        return [
            (name, found) for name, found in meanings if not found.variable.dims or set(found.variable.dims) & set(dims)
        ]

    def _mask(self, at: int, name: str, meaning: ResolvedName, dims: tuple[str, ...]) -> Mask:
        if (coordinate := self._archive.coordinate(at, meaning.source)) is None:
            raise UserError(f"select.{name}: only coordinates and labels select here, and '{name}' holds data.")
        variable = meaning.variable
        if (key := (name, coordinate.digest, variable.meta, variable.dims, dims)) not in self._masks:
            values = meaning.of(self._archive.values(at, meaning.source))
            flags = matches(values, variable.meta, self._selection[name], f"select.{name}")
            others = tuple(axis for axis, dim in enumerate(variable.dims) if dim not in dims)
            self._masks[key] = Mask(tuple(dim for dim in variable.dims if dim in dims), np.asarray(flags.any(others)))
        return self._masks[key]


def _cut(masks: tuple[Mask, ...], dims: tuple[str, ...]) -> tuple[dict[str, np.ndarray], Cells] | None:
    if (cells := merged(masks)) is None:
        return None
    kept = {dim: flags for dim in dims if (flags := along(cells, dim)) is not None}
    return kept, tuple(mask for mask in cells if not mask.flags[np.ix_(*(kept[dim] for dim in mask.dims))].all())


def _without_leftovers(shares: list[Contribution]) -> list[Contribution]:
    """A file whose times were all left out still offers its land mask, say, which the other files hold too."""
    asked = {name for share in shares for name in share.variables}
    given: dict[int, set[str]] = {}
    for share in shares:
        given.setdefault(share.file, set()).update(share.variables)
    held = cache(lambda kind: asked.intersection(kind.ds.variables))
    whole = {share for share in shares if held(share.kind) <= given[share.file]}
    supplied = {name for share in whole for name in share.variables}

    def is_leftover(share: Contribution) -> bool:
        time = share.kind.ds.find("time")
        is_static = time is not None and not set(time.dims) <= set(share.dims)
        return share not in whole and is_static and supplied.issuperset(share.variables)

    return [share for share in shares if not is_leftover(share)]
