"""Evaluates a parsed expression on arrays."""

from collections.abc import Callable

import numpy as np

from cubetally.errors import UserError
from cubetally.expressions.operators import Operand, apply
from cubetally.expressions.tree import Aggregate, Along, Name, Node, Number, Operation, Text, show
from cubetally.expressions.values import Values

Lookup = Callable[[Name | Along | Aggregate], Values]


def evaluate(node: Node, lookup: Lookup) -> Values:
    """The value of an expression, where `lookup` gives that of each name, function along time or aggregate in it.

    Operands broadcast as in NumPy, and are never written to. The result may share memory with them.
    """
    if isinstance(node, Name | Along | Aggregate):
        return lookup(node)
    with np.errstate(all="ignore"):
        return _operand(node, lookup).values()


def holds(values: Values) -> np.ndarray:
    """Where a condition is true and not missing."""
    if values.data.dtype.kind == "U":
        raise UserError("text is not a condition. Compare it with something, as in model == 'a'.")
    true = np.asarray(values.data != 0)
    if values.mask is not None or values.data.dtype.kind == "f":
        true &= ~values.missing()
    return true


def _operand(node: Node, lookup: Lookup) -> Operand:
    if isinstance(node, Number | Text):
        return Operand.literal(node.value)
    if isinstance(node, Name | Along | Aggregate):
        return Operand.of(lookup(node))
    operands = [_operand(child, lookup) for child in node.operands]
    if any(operand.is_text for operand in operands):
        _check_text(node, operands)
    return apply(node.operator, operands)


def _check_text(node: Operation, operands: list[Operand]) -> None:
    if node.operator in ("==", "!=") and all(operand.is_text for operand in operands):
        return
    text = next(child for child, operand in zip(node.operands, operands, strict=True) if operand.is_text)
    if isinstance(text, Text):
        remedy = "Write a number without quotes, and choose dates with `select`."
        raise UserError(f"cannot compute {show(node)}: it compares numbers with text. {remedy}")
    remedy = f"Text can only be compared with quoted text, as in {show(text)} == 'a', or used in `by` and `select`."
    raise UserError(f"cannot compute {show(node)}: {show(text)} is text. {remedy}")
