"""A table's conditions and keys, as functions of a cube's fields. They work on any part of the cube."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Generic, TypeVar

import numpy as np

from cubetally.cf.dataset import Dataset, Variable, VariableMeta, in_memory
from cubetally.cf.lookup import as_operand, lookup
from cubetally.config.naming import grouping_inputs
from cubetally.config.specs import Bins, Condition, Shapes, Subsets, TableSpec
from cubetally.dataset.masks import Exclusion
from cubetally.expressions.evaluator import evaluate, holds
from cubetally.expressions.tree import Node, conjuncts, names
from cubetally.expressions.values import Values
from cubetally.query.groupers.bins import bin_codes, bin_levels
from cubetally.query.rows import distinct
from cubetally.query.selection import matches

Result = TypeVar("Result")
TEXT = VariableMeta("text")


@dataclass(frozen=True, eq=False)
class Term(Generic[Result]):
    variables: tuple[Variable, ...]
    compute: Callable[..., Result]  # takes each field's values, ready to broadcast

    @property
    def dims(self) -> set[str]:
        return {dim for variable in self.variables for dim in variable.dims}


@dataclass(frozen=True, eq=False)
class Factor:
    """Each cell's key, as a place in the sorted `levels`; -1 leaves the cell out."""

    codes: np.ndarray
    levels: np.ndarray
    meta: VariableMeta
    members: np.ndarray | None = None  # where groups overlap, a code stands for the levels flagged in its row here


def selection_term(variable: Variable, condition: Condition, place: str) -> Term[np.ndarray]:
    return Term((variable,), lambda values: matches(values, variable.meta, condition, place))


def where_terms(where: Node, variables: dict[str, Variable]) -> list[Term[np.ndarray]]:
    """One for each side of an `and`, so that a condition on coordinates alone spares chunks from being read."""
    return [_where_term(side, variables) for side in conjuncts(where)]


def _where_term(where: Node, variables: dict[str, Variable]) -> Term[np.ndarray]:
    used = names(where)

    def compute(*values: Values) -> np.ndarray:
        operands = {name: as_operand(variables[name], found) for name, found in zip(used, values, strict=True)}
        return holds(evaluate(where, lambda node: operands[node.name]))  # type: ignore[union-attr]

    return Term(tuple(variables[name] for name in used), compute)


def exclusion_term(exclusion: Exclusion) -> Term[np.ndarray]:
    variables = tuple(
        in_memory("overlap", mask.dims, Values(mask.flags), VariableMeta("integer")) for mask in exclusion.masks
    )
    return Term(variables, lambda *masks: ~reduce(np.logical_and, (mask.data for mask in masks), np.ones((), bool)))


def fixed_key(level: str | None) -> Term[Factor]:
    """The same text for every cell, or an empty key."""
    factor = Factor(np.zeros((), np.intp), np.array([] if level is None else [level], "U"), TEXT)
    return Term((), lambda: factor)


def plain_key(variable: Variable) -> Term[Factor]:
    def compute(values: Values) -> Factor:
        valid = ~values.missing()
        levels, places = np.unique(values.data[valid], return_inverse=True)
        codes = np.full(values.data.shape, -1, np.intp)
        codes[valid] = places
        return Factor(codes, _widened(levels), variable.meta)

    return Term((variable,), compute)


def key_term(ds: Dataset, table: TableSpec, name: str) -> Term[Factor] | None:
    """None if the cube lacks what the key needs."""
    grouping = table.groupings.get(name)
    needed = grouping_inputs(grouping) if grouping else (name,)
    variables = {name: variable for name in needed if (variable := lookup(ds, name)) is not None}
    if len(variables) < len(needed):
        return None
    if isinstance(grouping, Subsets):
        return _subsets_key(grouping, variables, f"groupings.{name}.subsets")
    if isinstance(grouping, Shapes):
        return _shapes_key(grouping, variables["lat"], variables["lon"])
    if isinstance(grouping, Bins):
        return _bins_key(grouping, variables[grouping.of], f"groupings.{name}.edges")
    return plain_key(variables[name])


def _widened(levels: np.ndarray) -> np.ndarray:
    if levels.dtype.kind == "f":
        return levels.astype(np.float64) + 0.0  # which makes -0.0 and 0.0 one key
    return levels.astype(np.int64) if np.can_cast(levels.dtype, np.int64) else levels


def _bins_key(bins: Bins, variable: Variable, place: str) -> Term[Factor]:
    levels = bin_levels(bins.edges, variable.meta, place)[:-1]
    meta = replace(variable.meta, is_float32=False)
    if meta.kind != "time":
        meta = replace(meta, kind="float" if levels.dtype.kind == "f" else "integer")
    return Term((variable,), lambda values: Factor(bin_codes(values, variable.meta, bins.edges, place), levels, meta))


def _subsets_key(grouping: Subsets, variables: dict[str, Variable], place: str) -> Term[Factor]:
    levels = np.array(sorted(grouping.subsets))

    def compute(*values: Values) -> Factor:
        found = dict(zip(variables, values, strict=True))
        codes, members = np.zeros((), np.intp), np.zeros((1, 0), bool)
        for subset in levels.tolist():
            inside = np.ones((), bool)
            for name, condition in grouping.subsets[subset].items():
                inside = inside & matches(found[name], variables[name].meta, condition, f"{place}.{subset}.{name}")
            patterns, codes = distinct(np.asarray(codes * 2 + inside), 2 * len(members))
            members = np.column_stack([members[patterns // 2], patterns % 2 == 1])
        return _overlapping(np.asarray(codes), members, levels)

    return Term(tuple(variables.values()), compute)


def _shapes_key(shapes: Shapes, lat: Variable, lon: Variable) -> Term[Factor]:
    from cubetally.query.groupers.shapes import load_shapes

    regions = load_shapes(shapes)
    levels = np.array(regions.names)
    return Term((lat, lon), lambda lats, lons: _overlapping(*regions.holds(lats.floats(), lons.floats()), levels))


def _overlapping(codes: np.ndarray, members: np.ndarray, levels: np.ndarray) -> Factor:
    counts = members.sum(axis=1)
    shared = bool((counts > 1).any())
    targets: Sequence[int] | np.ndarray = np.arange(len(members)) if shared else members.argmax(axis=1)
    recoding = np.append(np.where(counts > 0, targets, -1), -1)
    return Factor(np.asarray(recoding[codes]), levels, TEXT, members if shared else None)
