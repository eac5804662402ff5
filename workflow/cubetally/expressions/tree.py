"""The parsed form of an expression."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Number:
    value: int | float


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Operation:
    """An operator or a function of single cells."""

    operator: str
    operands: tuple["Node", ...]


@dataclass(frozen=True)
class Aggregate:
    function: str
    operands: tuple["Node", ...]
    options: tuple[tuple[str, float], ...] = ()  # every option of the signature, defaults filled in


Node = Number | Name | Operation | Aggregate


@dataclass(frozen=True)
class Signature:
    """How an aggregate is called: its operands, then numeric options by position or by name."""

    operands: int = 1
    options: tuple[tuple[str, float | None], ...] = ()  # (name, default); None makes it required


def walk(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Operation | Aggregate):
        for operand in node.operands:
            yield from walk(operand)


def names(*nodes: Node) -> tuple[str, ...]:
    """The variables and coordinates used, in order of appearance."""
    return tuple(dict.fromkeys(part.name for node in nodes for part in walk(node) if isinstance(part, Name)))


def aggregates(*nodes: Node) -> tuple[Aggregate, ...]:
    return tuple(dict.fromkeys(part for node in nodes for part in walk(node) if isinstance(part, Aggregate)))
