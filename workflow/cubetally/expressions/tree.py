"""The parsed form of an expression."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
KEYWORDS = ("and", "or", "not")
FUNCTIONS = dict.fromkeys(("abs", "sqrt", "exp", "log", "log10", "sin", "cos"), 1) | {"minimum": 2, "maximum": 2}
FUNCTIONS |= {"fill": 2, "if": 3}  # the last operand of `if` may be left out
ROLLING = ("rolling_sum", "rolling_mean", "rolling_min", "rolling_max")
ALONG = ("lag", "diff", *ROLLING)
# How tightly each operator binds, as in Python. "neg" is the minus sign.
PRECEDENCE = {"or": 1, "and": 2, "not": 3, "+": 5, "-": 5, "*": 6, "/": 6, "neg": 7, "**": 8}
PRECEDENCE |= dict.fromkeys(COMPARISONS, 4)
ATOM = 9
PLAIN_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"


@dataclass(frozen=True, eq=False)
class Number:
    """A number written in the expression."""

    value: int | float

    def __eq__(self, other: object) -> bool:
        """2 and 2.0 differ, for only the first keeps integers exact."""
        return isinstance(other, Number) and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash(self.value)


@dataclass(frozen=True)
class Text:
    """Quoted text, which is only ever an operand of == or !=."""

    value: str


@dataclass(frozen=True)
class Name:
    """The name of a variable, a coordinate or a label."""

    name: str


@dataclass(frozen=True)
class Operation:
    """An operator or a function of single cells."""

    operator: str
    operands: tuple["Node", ...]


@dataclass(frozen=True)
class Along:
    """A function along time, such as `lag(x, 1)`. It reads other cells, so the evaluator takes it for a variable."""

    function: str
    operands: tuple["Node", ...]  # one
    length: int | str  # a number of steps, or a duration
    center: bool = False
    dim: str = "time"

    @cached_property
    def name(self) -> str:
        """The name of the variable that holds its values."""
        return show(self)


@dataclass(frozen=True)
class Aggregate:
    """A call of a statistic, such as `mean(x)`, which reduces many cells to one value."""

    function: str
    operands: tuple["Node", ...]
    options: tuple[tuple[str, float | str], ...] = ()  # with the defaults of the numeric ones filled in


Node = Number | Text | Name | Operation | Along | Aggregate
Branch = Operation | Along | Aggregate


@dataclass(frozen=True)
class Signature:
    """How an aggregate is called: its operands, then options by position or by name."""

    operands: int = 1
    # (name, default). None makes a number required. An option whose default is text takes a word, quoted or not.
    options: tuple[tuple[str, float | str | None], ...] = ()


def walk(node: Node) -> Iterator[Node]:
    """The node and all nodes below it, parents first."""
    yield node
    if isinstance(node, Branch):
        for operand in node.operands:
            yield from walk(operand)


def leaves(*nodes: Node) -> tuple[Name | Along, ...]:
    """What the evaluator looks up for single cells: the names and the outermost functions along time."""
    found: list[Name | Along] = []
    for node in nodes:
        if isinstance(node, Name | Along):
            found.append(node)
        elif isinstance(node, Operation | Aggregate):
            found += leaves(*node.operands)
    return tuple(dict.fromkeys(found))


def leaf_names(*nodes: Node) -> tuple[str, ...]:
    """The names of the variables that hold the `leaves`."""
    return tuple(leaf.name for leaf in leaves(*nodes))


def names(*nodes: Node) -> tuple[str, ...]:
    """The variables and coordinates used, in order of appearance."""
    return tuple(dict.fromkeys(part.name for node in nodes for part in walk(node) if isinstance(part, Name)))


def aggregates(*nodes: Node) -> tuple[Aggregate, ...]:
    """The distinct aggregates called, in order of appearance."""
    return tuple(dict.fromkeys(part for node in nodes for part in walk(node) if isinstance(part, Aggregate)))


def conjuncts(condition: Node) -> list[Node]:
    """The conditions that are joined by `and`, or the condition itself."""
    if isinstance(condition, Operation) and condition.operator == "and":
        return [side for operand in condition.operands for side in conjuncts(operand)]
    return [condition]


def substitute(node: Node, renamed: Mapping[str, str | Node]) -> Node:
    """The expression with its names replaced by other names, or by expressions."""
    if isinstance(node, Name):
        found = renamed.get(node.name, node)
        return Name(found) if isinstance(found, str) else found
    if isinstance(node, Branch):
        return replace(node, operands=tuple(substitute(operand, renamed) for operand in node.operands))
    return node


def show(node: Node) -> str:
    """The expression as canonical text, which parses back to `node`."""
    if isinstance(node, Number):
        return repr(node.value)
    if isinstance(node, Text):
        return _quoted(node.value, "'")
    if isinstance(node, Name):
        is_plain = re.fullmatch(PLAIN_NAME, node.name) and node.name not in KEYWORDS
        return node.name if is_plain else _quoted(node.name, "`")
    if isinstance(node, Aggregate):
        options = [f"{name}={value!r}" for name, value in node.options]
        return f"{node.function}({', '.join([*map(show, node.operands), *options])})"
    if isinstance(node, Along):
        options = [repr(node.length)]
        if node.center:
            options.append("center=true")
        if node.dim != "time":
            options.append(f"along={show(Name(node.dim))}")
        return f"{node.function}({', '.join([*map(show, node.operands), *options])})"
    if node.operator in FUNCTIONS:
        return f"{node.operator}({', '.join(map(show, node.operands))})"
    level = PRECEDENCE[node.operator]
    if len(node.operands) == 1:
        return ("-" if node.operator == "neg" else "not ") + _bracketed(node.operands[0], level)
    left = _bracketed(node.operands[0], level + (node.operator in (*COMPARISONS, "**")))
    right = _bracketed(node.operands[1], level + (node.operator != "**"))
    return f"{left} {node.operator} {right}"


def _quoted(text: str, quote: str) -> str:
    return quote + text.replace(quote, quote * 2) + quote


def _bracketed(node: Node, loosest: int) -> str:
    text = show(node)
    if isinstance(node, Operation):
        level = PRECEDENCE.get(node.operator, ATOM)
    else:
        level = PRECEDENCE["neg"] if text.startswith("-") else ATOM
    return text if level >= loosest else f"({text})"
