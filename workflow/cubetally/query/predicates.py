"""A table's `select` and `where`, as tests that can be evaluated on any part of a dataset."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from cubetally.cf.dataset import Variable, VariableMeta, in_memory
from cubetally.cf.lookup import as_operand
from cubetally.config.specs import Condition, Selection
from cubetally.dataset.indexing import spread
from cubetally.dataset.masks import Exclusion
from cubetally.expressions.evaluator import evaluate, holds
from cubetally.expressions.tree import Node, conjuncts, leaf_names
from cubetally.expressions.values import Values
from cubetally.query.selection import applies, matches

FindVariable = Callable[[str], Variable | None]


@dataclass(frozen=True, eq=False)
class Predicate:
    """A test of each cell. `evaluate` takes the values of `variables`, ready to broadcast, and flags what passes."""

    variables: tuple[Variable, ...]
    evaluate: Callable[..., np.ndarray]

    @property
    def dims(self) -> tuple[str, ...]:
        """The dimensions along which the result may vary."""
        return tuple(dict.fromkeys(dim for variable in self.variables for dim in variable.dims))

    def evaluate_whole(self, dims: Sequence[str]) -> np.ndarray:
        """Reads the variables whole. The result has an axis for each of `dims`, or none."""
        return self.evaluate(*(spread(variable.read(), variable.dims, dims) for variable in self.variables))


def select_predicates(selection: Selection, find: FindVariable, dims: Collection[str], place: str) -> list[Predicate]:
    """The conditions that apply to cells along `dims`. `place` is the selection's key in the config."""
    return [
        _condition_predicate(variable, condition, f"{place}.{name}")
        for name, condition in selection.items()
        if (variable := find(name)) is not None and applies(variable, dims)
    ]


def where_predicates(where: Node | None, find: FindVariable) -> list[Predicate]:
    """One for each side of an `and`, so that a condition on coordinates alone spares chunks from being read.

    A side is left out if one of its variables is not found.
    """
    predicates = []
    for side in conjuncts(where) if where else ():
        variables = {name: variable for name in leaf_names(side) if (variable := find(name)) is not None}
        if len(variables) == len(leaf_names(side)):
            predicates.append(_expression_predicate(side, variables))
    return predicates


def exclusion_predicate(exclusion: Exclusion) -> Predicate:
    """Leaves out the cells that another file supplies."""
    variables = tuple(
        in_memory("overlap", mask.dims, Values(mask.flags), VariableMeta("integer")) for mask in exclusion.masks
    )
    return Predicate(
        variables, lambda *masks: ~reduce(np.logical_and, (mask.data for mask in masks), np.ones((), bool))
    )


def _condition_predicate(variable: Variable, condition: Condition, place: str) -> Predicate:
    return Predicate((variable,), lambda values: matches(values, variable.meta, condition, place))


def _expression_predicate(expression: Node, variables: dict[str, Variable]) -> Predicate:
    def passes(*values: Values) -> np.ndarray:
        operands = {name: as_operand(variables[name], found) for name, found in zip(variables, values, strict=True)}
        return holds(evaluate(expression, lambda node: operands[node.name]))  # type: ignore[union-attr]

    return Predicate(tuple(variables.values()), passes)
