"""A table's conditions and keys, as functions of a cube's fields. They work on any part of the cube."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Generic, TypeVar

import numpy as np

from cubetally.cf.bins import bin_codes, bin_levels
from cubetally.cf.cube import Cube
from cubetally.cf.field import Field, Traits, held
from cubetally.cf.lookup import as_operand, lookup
from cubetally.cf.selection import matches
from cubetally.config.naming import grouping_inputs
from cubetally.config.specs import Bins, Condition, Shapes, Subsets, TableSpec
from cubetally.engine.rows import distinct
from cubetally.expressions.evaluator import evaluate, holds
from cubetally.expressions.tree import Node, conjuncts, names
from cubetally.expressions.values import Values
from cubetally.survey.work import Exclusion

Result = TypeVar("Result")
TEXT = Traits("text")


@dataclass(frozen=True, eq=False)
class Term(Generic[Result]):
    fields: tuple[Field, ...]
    compute: Callable[..., Result]  # takes each field's values, ready to broadcast

    @property
    def dims(self) -> set[str]:
        return {dim for field in self.fields for dim in field.dims}


@dataclass(frozen=True, eq=False)
class Factor:
    """Each cell's key, as a place in the sorted `levels`; -1 leaves the cell out."""

    codes: np.ndarray
    levels: np.ndarray
    traits: Traits
    members: np.ndarray | None = None  # where groups overlap, a code stands for the levels flagged in its row here


def selection_term(field: Field, condition: Condition, place: str) -> Term[np.ndarray]:
    return Term((field,), lambda values: matches(values, field.traits, condition, place))


def where_terms(where: Node, fields: dict[str, Field]) -> list[Term[np.ndarray]]:
    """One for each side of an `and`, so that a condition on coordinates alone spares chunks from being read."""
    return [_where_term(side, fields) for side in conjuncts(where)]


def _where_term(where: Node, fields: dict[str, Field]) -> Term[np.ndarray]:
    used = names(where)

    def compute(*values: Values) -> np.ndarray:
        operands = {name: as_operand(fields[name], found) for name, found in zip(used, values, strict=True)}
        return holds(evaluate(where, lambda node: operands[node.name]))  # type: ignore[union-attr]

    return Term(tuple(fields[name] for name in used), compute)


def exclusion_term(exclusion: Exclusion) -> Term[np.ndarray]:
    fields = tuple(held("overlap", mask.dims, Values(mask.flags), Traits("integer")) for mask in exclusion.masks)
    return Term(fields, lambda *masks: ~reduce(np.logical_and, (mask.data for mask in masks), np.ones((), bool)))


def fixed_key(level: str | None) -> Term[Factor]:
    """The same text for every cell, or an empty key."""
    factor = Factor(np.zeros((), np.intp), np.array([] if level is None else [level], "U"), TEXT)
    return Term((), lambda: factor)


def plain_key(field: Field) -> Term[Factor]:
    def compute(values: Values) -> Factor:
        valid = ~values.missing()
        levels, places = np.unique(values.data[valid], return_inverse=True)
        codes = np.full(values.data.shape, -1, np.intp)
        codes[valid] = places
        return Factor(codes, _widened(levels), field.traits)

    return Term((field,), compute)


def key_term(cube: Cube, table: TableSpec, name: str) -> Term[Factor] | None:
    """None if the cube lacks what the key needs."""
    grouping = table.groupings.get(name)
    needed = grouping_inputs(grouping) if grouping else (name,)
    fields = {name: field for name in needed if (field := lookup(cube, name)) is not None}
    if len(fields) < len(needed):
        return None
    if isinstance(grouping, Subsets):
        return _subsets_key(grouping, fields, f"groupings.{name}.subsets")
    if isinstance(grouping, Shapes):
        return _shapes_key(grouping, fields["lat"], fields["lon"])
    if isinstance(grouping, Bins):
        return _bins_key(grouping, fields[grouping.of], f"groupings.{name}.edges")
    return plain_key(fields[name])


def _widened(levels: np.ndarray) -> np.ndarray:
    if levels.dtype.kind == "f":
        return levels.astype(np.float64) + 0.0  # which makes -0.0 and 0.0 one key
    return levels.astype(np.int64) if np.can_cast(levels.dtype, np.int64) else levels


def _bins_key(bins: Bins, field: Field, place: str) -> Term[Factor]:
    levels = bin_levels(bins.edges, field.traits, place)[:-1]
    traits = replace(field.traits, narrow=False)
    if traits.kind != "time":
        traits = replace(traits, kind="float" if levels.dtype.kind == "f" else "integer")
    return Term((field,), lambda values: Factor(bin_codes(values, field.traits, bins.edges, place), levels, traits))


def _subsets_key(grouping: Subsets, fields: dict[str, Field], place: str) -> Term[Factor]:
    levels = np.array(sorted(grouping.subsets))

    def compute(*values: Values) -> Factor:
        found = dict(zip(fields, values, strict=True))
        codes, members = np.zeros((), np.intp), np.zeros((1, 0), bool)
        for subset in levels.tolist():
            inside = np.ones((), bool)
            for name, condition in grouping.subsets[subset].items():
                inside = inside & matches(found[name], fields[name].traits, condition, f"{place}.{subset}.{name}")
            patterns, codes = distinct(np.asarray(codes * 2 + inside), 2 * len(members))
            members = np.column_stack([members[patterns // 2], patterns % 2 == 1])
        return _overlapping(np.asarray(codes), members, levels)

    return Term(tuple(fields.values()), compute)


def _shapes_key(shapes: Shapes, lat: Field, lon: Field) -> Term[Factor]:
    from cubetally.cf.shapes import load_shapes

    regions = load_shapes(shapes)
    levels = np.array(regions.names)
    return Term((lat, lon), lambda lats, lons: _overlapping(*regions.holds(lats.floats(), lons.floats()), levels))


def _overlapping(codes: np.ndarray, members: np.ndarray, levels: np.ndarray) -> Factor:
    counts = members.sum(axis=1)
    shared = bool((counts > 1).any())
    targets: Sequence[int] | np.ndarray = np.arange(len(members)) if shared else members.argmax(axis=1)
    recoding = np.append(np.where(counts > 0, targets, -1), -1)
    return Factor(np.asarray(recoding[codes]), levels, TEXT, members if shared else None)
