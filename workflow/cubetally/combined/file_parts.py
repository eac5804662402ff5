"""What each file gives to a combined dataset, once the selection and the overlap rule are applied."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from cubetally.cf.dataset import Variable
from cubetally.config.specs import Selection
from cubetally.dataset.archive import Archive, ResolvedName, SchemaGroup
from cubetally.dataset.masks import CellSet, Mask, along, merged, on
from cubetally.errors import UserError
from cubetally.query.selection import applies, matches
from cubetally.query.tasks import FileTask, TablePlan

Finder = Callable[[SchemaGroup, str], Variable | None]  # also finds the variables that no header has


@dataclass(frozen=True, eq=False)
class FilePart:
    """The variables of one file that have the same dimensions, and which of their cells are selected."""

    file: int  # its number in the archive
    schema: SchemaGroup
    variables: tuple[str, ...]
    dims: tuple[str, ...]
    kept: dict[str, np.ndarray]  # flags, along the dimensions where some positions are left out
    masks: CellSet  # where the selection is no box, as on a curvilinear grid
    is_overlapped: bool  # other files take precedence in some of its cells


def file_parts(
    archive: Archive, plan: TablePlan, selection: Selection, lying_along: str | None, find: Finder
) -> list[FilePart]:
    """The parts of all files that have a selected cell, in the order of their paths.

    With `lying_along`, variables that lack that coordinate or dimension are left out.
    """
    builder = _PartBuilder(archive, selection, lying_along, find)
    parts = [part for task in plan.tasks for part in builder.parts(task)]
    return _without_redundant_statics(parts)


class _PartBuilder:
    """Makes each file's parts. What depends only on a schema or on a coordinate's values is worked out once."""

    def __init__(self, archive: Archive, selection: Selection, lying_along: str | None, find: Finder) -> None:
        self._archive, self._selection, self._lying_along = archive, selection, lying_along
        self._find = find
        self._masks: dict[Hashable, Mask] = {}
        self._without = cache(_all_but)
        self._variables_by_dims = cache(self._group_by_dims)
        self._selectors = cache(self._find_selectors)
        self._cut = cache(_cut)

    def parts(self, task: FileTask) -> list[FilePart]:
        at, parts = task.members[0], []
        schema = self._archive.group_of[at]
        for dims, variables in self._variables_by_dims(schema, task.variables).items():
            masks = [self._mask(at, name, resolved, dims) for name, resolved in self._selectors(schema, dims)]
            excluded = [each.masks for each in task.exclusions if not each.is_copy]
            masks += [self._without(each.masks) for each in task.exclusions if each.is_copy]
            strips = [cells[0] for cells in excluded if len(cells) == 1 == len(cells[0].dims)]
            masks += [Mask(strip.dims, ~strip.flags) for strip in strips]
            if (cut := self._cut(tuple(masks), dims)) is not None:
                parts.append(FilePart(at, schema, variables, dims, *cut, len(strips) < len(excluded)))
        return parts

    def _group_by_dims(self, schema: SchemaGroup, variables: tuple[str, ...]) -> dict[tuple[str, ...], tuple[str, ...]]:
        groups: dict[tuple[str, ...], tuple[str, ...]] = {}
        for name in variables:
            variable = self._find(schema, name)
            if variable is None or variable.role == "coordinate" or variable.meta.kind == "time":
                raise UserError(f"variables: '{name}' is a coordinate or a time. Name data variables only.")
            if len(set(variable.dims)) < len(variable.dims):
                raise UserError(f"'{name}' has one dimension twice. Leave it out, by naming the others in `variables`.")
            axis = schema.resolve(self._lying_along, variable.dims) if self._lying_along else None
            if not self._lying_along or (axis and set(axis.variable.dims) <= set(variable.dims)):
                groups[variable.dims] = (*groups.get(variable.dims, ()), name)
        return groups

    def _find_selectors(self, schema: SchemaGroup, dims: tuple[str, ...]) -> list[tuple[str, ResolvedName]]:
        """The selection's names that apply to variables with these dimensions, and what each refers to."""
        resolved_names = [(name, found) for name in self._selection if (found := schema.resolve(name, dims))]
        return [(name, found) for name, found in resolved_names if applies(found.variable, dims)]

    def _mask(self, at: int, name: str, resolved: ResolvedName, dims: tuple[str, ...]) -> Mask:
        if (coordinate := self._archive.coordinate(at, resolved.source)) is None:
            raise UserError(f"select.{name}: only coordinates and labels select here, and '{name}' holds data.")
        variable = resolved.variable
        if (key := (name, coordinate.digest, variable.meta, variable.dims, dims)) not in self._masks:
            values = resolved.of(self._archive.values(at, resolved.source))
            flags = matches(values, variable.meta, self._selection[name], f"select.{name}")
            others = tuple(axis for axis, dim in enumerate(variable.dims) if dim not in dims)
            self._masks[key] = Mask(tuple(dim for dim in variable.dims if dim in dims), np.asarray(flags.any(others)))
        return self._masks[key]


def _all_but(cells: CellSet) -> Mask:
    dims = tuple(dim for mask in cells for dim in mask.dims)
    return Mask(dims, ~reduce(np.logical_and, (on(mask, dims) for mask in cells)))


def _cut(masks: tuple[Mask, ...], dims: tuple[str, ...]) -> tuple[dict[str, np.ndarray], CellSet] | None:
    """A part's `kept` and `masks`, for the cells that all `masks` select. None if there are none."""
    if (cells := merged(masks)) is None:
        return None
    kept = {dim: flags for dim in dims if (flags := along(cells, dim)) is not None}
    return kept, tuple(mask for mask in cells if not mask.flags[np.ix_(*(kept[dim] for dim in mask.dims))].all())


def _without_redundant_statics(parts: list[FilePart]) -> list[FilePart]:
    """Drops the static variables, such as a land mask, of files with no selected time, if other files give them."""
    asked = {name for part in parts for name in part.variables}
    given: dict[int, set[str]] = {}
    for part in parts:
        given.setdefault(part.file, set()).update(part.variables)
    held = cache(lambda schema: asked.intersection(schema.ds.variables))
    whole = {part for part in parts if held(part.schema) <= given[part.file]}
    supplied = {name for part in whole for name in part.variables}

    def is_redundant(part: FilePart) -> bool:
        time = part.schema.ds.find("time")
        is_static = time is not None and not set(time.dims) <= set(part.dims)
        return part not in whole and is_static and supplied.issuperset(part.variables)

    return [part for part in parts if not is_redundant(part)]
