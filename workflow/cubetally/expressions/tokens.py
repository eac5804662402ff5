"""Cut an expression into tokens, and point at a place in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from cubetally.errors import UserError
from cubetally.expressions.tree import KEYWORDS, PLAIN_NAME

CONTEXT = 60  # characters shown on either side of a mistake

_TOKEN = re.compile(
    rf"""(?P<date>[0-9]{{4}}-(?:0[1-9]|1[0-2])(?![\w.]))
    | (?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?P<tail>\w*)
    | (?P<name>{PLAIN_NAME})
    | `(?P<quoted>(?:[^`]|``)+)`(?P<part>\.\w+)?
    | (?P<text>'(?:[^']|'')*'|"(?:[^"]|"")*")
    | (?P<symbol>\*\*|[=!<>]=|&&|\|\||//|<>|=[<>]|\S)""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Token:
    kind: Literal["number", "name", "text", "symbol", "end"]
    text: str  # without its quotes
    position: int

    def is_symbol(self, *symbols: str) -> bool:
        return self.kind == "symbol" and self.text in symbols


def mistake(expression: str, position: int, problem: str) -> UserError:
    """The problem, then the expression with a mark under the place."""
    start, end = max(0, position - CONTEXT), position + CONTEXT
    before = ("..." if start else "") + expression[start:position]
    after = expression[position:end] + ("..." if end < len(expression) else "")
    line = re.sub(r"\s", " ", before + after)
    return UserError(f"{problem}\n    {line}\n    {' ' * len(before)}^")


def tokens(expression: str) -> Iterator[Token]:
    for found in _TOKEN.finditer(expression):
        typed, position = found[0], found.start()
        if found["date"]:  # as arithmetic, `time > 2001-06-01` would quietly mean `time > 1994`
            problem = "this looks like a date. Choose dates with `select`; to subtract, put spaces around the minus."
            raise mistake(expression, position, problem)
        if found["tail"]:
            problem = f"'{typed}' is not a number. Put a name that starts with a digit in backticks: `{typed}`."
            raise mistake(expression, position, problem)
        if found["number"]:
            yield Token("number", typed, position)
        elif found["quoted"]:
            yield Token("name", found["quoted"].replace("``", "`") + (found["part"] or ""), position)
        elif found["text"]:
            yield Token("text", typed[1:-1].replace(typed[0] * 2, typed[0]), position)
        else:
            yield Token("name" if found["name"] and typed not in KEYWORDS else "symbol", typed, position)
    yield Token("end", "", len(expression.rstrip()))
