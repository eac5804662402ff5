"""Variables whose values are computed from others as they are read."""

from collections.abc import Iterable
from functools import partial
from math import prod

import numpy as np

from cubetally.cf.dataset import Dataset, Role, Variable, VariableMeta
from cubetally.cf.doubts import Doubt
from cubetally.cf.lookup import as_operand, known_names, lookup, require_one_grid
from cubetally.cf.rounding import Rounding
from cubetally.cf.snapshots import are_snapshots
from cubetally.dataset.indexing import spread
from cubetally.errors import UserError, unknown
from cubetally.expressions.evaluator import evaluate
from cubetally.expressions.operators import PASSING_ON
from cubetally.expressions.tree import Along, Name, Node, Operation, leaf_names, names, show
from cubetally.expressions.values import Values
from cubetally.io.source import Box, lengths


def computed(ds: Dataset, name: str, expression: Node) -> Variable:
    """The expression as a variable of `ds`, which must already hold any function along time that it calls."""
    inputs = operands_of(ds, leaf_names(expression), show(expression))
    sizes = sizes_of(inputs.values())
    dims = tuple(sizes)

    def read(box: Box) -> Values:
        spans = dict(zip(dims, box, strict=True))
        found = {
            key: as_operand(each, spread(each.read(tuple(spans[dim] for dim in each.dims)), each.dims, dims))
            for key, each in inputs.items()
        }
        values = evaluate(expression, lambda leaf: found[leaf.name])  # type: ignore[union-attr]
        return values.rearranged(lambda array: np.broadcast_to(array, lengths(box)))

    role: Role = "data" if any(each.role == "data" for each in inputs.values()) else "other"
    used = tuple(inputs.values())
    shape, meta = tuple(sizes.values()), meta_of(ds, expression)
    return Variable(name, dims, shape, meta, role, read, doubts=partial(doubts_of, used), inputs=used)


def doubts_of(variables: Iterable[Variable]) -> list[Doubt]:
    """The doubts that reading any of the variables gave rise to."""
    return [doubt for variable in variables for doubt in variable.doubts()]


def operands_of(ds: Dataset, wanted: Iterable[str], place: str) -> dict[str, Variable]:
    """The variables with these names, which must lie on one grid. `place` begins the message if they do not."""
    wanted = list(wanted)
    dims = {dim for name in wanted if (found := ds.find(name)) and found.role == "data" for dim in found.dims}
    variables = {}
    for name in wanted:
        if (variable := lookup(ds, name, dims)) is None:
            raise UserError(f"{place}: in {ds.path}, {unknown('variable', name, known_names(ds))}")
        variables[name] = variable
    require_one_grid(ds, variables.values(), place)
    return variables


def sizes_of(variables: Iterable[Variable]) -> dict[str, int]:
    """The dimensions of the variables broadcast together. Those of the largest come last, in their order in memory."""
    sizes: dict[str, int] = {}
    for variable in sorted(variables, key=lambda variable: -prod(variable.shape)):
        own = dict(zip(variable.dims, variable.shape, strict=True))
        for dim, size in own.items():
            if sizes.get(dim, size) != size:
                raise UserError(f"'{variable.name}' has {size} cells along '{dim}', and others have {sizes[dim]}.")
        sizes = {dim: size for dim, size in own.items() if dim not in sizes} | sizes
    return sizes


def meta_of(ds: Dataset, expression: Node) -> VariableMeta:
    """The kind of an expression's values, which is found by computing it on one made-up cell."""
    variables = operands_of(ds, names(expression), show(expression))
    if isinstance(expression, Name) and variables[expression.name].meta.kind != "time":
        return variables[expression.name].meta

    def cell(leaf: Node) -> Values:
        if isinstance(leaf, Name):
            return Values(np.array({"text": "a", "integer": 1}.get(variables[leaf.name].meta.kind, 1.0)))
        values = evaluate(leaf.operands[0], cell)  # type: ignore[union-attr]
        if values.data.dtype.kind == "U":
            raise UserError(f"cannot compute {show(leaf)}: it needs numbers, not text.")
        return Values(values.floats()) if leaf.function == "rolling_mean" else values  # type: ignore[union-attr]

    is_float = evaluate(expression, cell).data.dtype.kind == "f"
    return VariableMeta(
        "float" if is_float else "integer",
        rounding=_rounding(expression, variables),
        is_snapshot=are_snapshots(ds, variables.values()),
    )


def _rounding(node: Node, variables: dict[str, Variable]) -> Rounding | None:
    """That of the one variable whose values an expression merely passes on, if there is one."""
    if isinstance(node, Name):
        return variables[node.name].meta.rounding
    if isinstance(node, Along) and node.function in ("lag", "rolling_min", "rolling_max"):
        return _rounding(node.operands[0], variables)
    if not isinstance(node, Operation) or node.operator not in PASSING_ON:
        return None
    passed = node.operands[1:] if node.operator == "if" else node.operands
    found = {rounding for operand in passed if (rounding := _rounding(operand, variables))}
    if len(found) != 1:
        return None
    origin, step, relative, absolute, stored = found.pop()
    if node.operator in ("neg", "abs"):  # so that it holds for either sign
        return Rounding(0, step, relative, absolute + abs(origin) * relative, stored)
    return Rounding(origin, step, relative, absolute, stored)
