"""Parses an expression into a tree, by precedence climbing. Nothing is ever executed."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from cubetally.errors import UserError, unknown
from cubetally.expressions.durations import parse_duration
from cubetally.expressions.tree import (
    ALONG,
    COMPARISONS,
    FUNCTIONS,
    KEYWORDS,
    PLAIN_NAME,
    PRECEDENCE,
    ROLLING,
    Aggregate,
    Along,
    Branch,
    Name,
    Node,
    Number,
    Operation,
    Signature,
    Text,
    aggregates,
    names,
    show,
)
from cubetally.limits import EXPRESSION_CHARACTERS, EXPRESSION_DEPTH, WINDOW_STEPS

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
    """One word or symbol of an expression, and where it starts."""

    kind: Literal["number", "name", "text", "symbol", "end"]
    text: str  # without its quotes
    position: int

    def is_symbol(self, *symbols: str) -> bool:
        """Whether the token is one of these operators, brackets or keywords."""
        return self.kind == "symbol" and self.text in symbols


def mistake(expression: str, position: int, problem: str) -> UserError:
    """An error that states the problem, then shows the expression with a mark under the place."""
    start, end = max(0, position - CONTEXT), position + CONTEXT
    before = ("..." if start else "") + expression[start:position]
    after = expression[position:end] + ("..." if end < len(expression) else "")
    line = re.sub(r"\s", " ", before + after)
    return UserError(f"{problem}\n    {line}\n    {' ' * len(before)}^")


def tokens(expression: str) -> Iterator[Token]:
    """The tokens of an expression, and then one of the kind `end`."""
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


# What people bring from other languages.
_SPELLINGS = {"^": "**", "=": "==", "<>": "!=", "=<": "<=", "=>": ">=", "\N{MINUS SIGN}": "-"}
_SPELLINGS |= {"&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "~": "not"}
_SPELLINGS |= {keyword.upper(): keyword for keyword in KEYWORDS}
_TEXT_RULE = "quoted text can only be compared with a name, by == or !=. To quote a name, use backticks."
_TOO_DEEP = f"more than {EXPRESSION_DEPTH} levels of brackets and operators. Split the expression."


def parse_column(text: str, signatures: Mapping[str, Signature]) -> Node:
    """Parses a table's column: arithmetic on the aggregates in `signatures`."""
    node = _Parser(text, signatures, is_column=True).whole()
    if not aggregates(node):
        raise mistake(text, 0, "a column needs an aggregate, such as mean(x).")
    return node


def parse_condition(text: str, signatures: Mapping[str, Signature] | None = None) -> Node:
    """Parses arithmetic on single cells. `signatures` serve only to explain that aggregates have no place here."""
    return _Parser(text, signatures or {}, is_column=False).whole()


class _Parser:
    """Reads one expression. Each method takes one construct from the tokens that are pending."""

    def __init__(self, text: str, signatures: Mapping[str, Signature], is_column: bool) -> None:
        if len(text) > EXPRESSION_CHARACTERS:
            raise UserError(f"the expression has {len(text):,} characters, and the limit is {EXPRESSION_CHARACTERS:,}.")
        self.text, self.signatures, self.is_column = text, signatures, is_column
        self.pending = list(tokens(text))[::-1]
        self.in_aggregate = False
        self.nesting = 0
        self.extents: dict[int, tuple[int, int]] = {}  # the height and size of each branch, by id
        self.branches: list[Node] = []  # keeps those ids taken

    @property
    def ahead(self) -> Token:
        return self.pending[-1]

    def accept(self, symbol: str) -> bool:
        return self.ahead.is_symbol(symbol) and bool(self.pending.pop())

    def mistake(self, token: Token, problem: str) -> UserError:
        return mistake(self.text, token.position, problem)

    def unexpected(self, wanted: str) -> UserError:
        token = self.ahead
        if token.kind == "end":
            return self.mistake(token, f"the expression ends where {wanted} should follow.")
        if token.kind != "text" and token.text in _SPELLINGS:
            return self.mistake(token, f"write '{_SPELLINGS[token.text]}' in place of '{token.text}'.")
        if token.is_symbol("`", "'", '"'):
            return self.mistake(token, "this quote is never closed.")
        return self.mistake(token, f"expected {wanted}, not '{token.text}'. Put an odd name in backticks.")

    def whole(self) -> Node:
        first = self.ahead
        node = self.expression()
        if self.ahead.kind != "end":
            raise self.unexpected("an operator")
        if isinstance(node, Text):
            raise self.mistake(first, _TEXT_RULE)
        return node

    def expression(self, loosest: int = 0) -> Node:
        """An operand, and all following operators that bind at least as tightly as `loosest`."""
        self.nesting += 1
        if self.nesting > EXPRESSION_DEPTH:
            raise self.mistake(self.ahead, _TOO_DEEP)
        left = self.operand(loosest)
        compared: Node | None = None  # the right side of the comparison just read
        while (token := self.ahead).kind == "symbol" and token.text != "not":
            level = PRECEDENCE.get(token.text, -1)
            if level < loosest:
                break
            self.pending.pop()
            right = self.expression(level + (token.text != "**"))
            if compared is not None and token.text in COMPARISONS:
                left = self.operation(token, "and", left, self.operation(token, token.text, compared, right))
            else:
                left = self.operation(token, token.text, left, right)
            compared = right if token.text in COMPARISONS else None
        self.nesting -= 1
        return left

    def operand(self, loosest: int) -> Node:
        token = self.ahead
        if self.accept("("):
            inner = self.expression()
            if not self.accept(")"):
                raise self.unexpected("')'")
            return inner
        if self.accept("+"):
            return self.expression(PRECEDENCE["neg"])
        if self.accept("-"):
            inner = self.expression(PRECEDENCE["neg"])
            return Number(-inner.value) if isinstance(inner, Number) else self.operation(token, "neg", inner)
        if loosest <= PRECEDENCE["not"] and self.accept("not"):
            return self.operation(token, "not", self.expression(PRECEDENCE["not"]))
        if token.kind in ("symbol", "end"):
            raise self.unexpected("a name or a number")
        self.pending.pop()
        if token.kind == "number":
            return self.number(token)
        if token.kind == "text":
            return Text(token.text)
        return self.call(token) if self.accept("(") else self.name(token)

    def number(self, token: Token) -> Number:
        if math.isinf(float(token.text)):
            raise self.mistake(token, "this number is too large.")
        return Number(int(token.text) if token.text.replace("_", "").isdigit() else float(token.text))

    def name(self, token: Token) -> Name:
        node = Name(token.text)
        if self.is_column and not self.in_aggregate:
            remedy = f"Say how to reduce it, as in mean({show(node)}), or move it into `by`."
            raise self.mistake(token, f"'{token.text}' stands outside an aggregate. {remedy}")
        return node

    def call(self, token: Token) -> Node:
        if token.text in self.signatures:
            return self.aggregate(token)
        if token.text in ALONG:
            return self.along(token)
        if token.text not in FUNCTIONS:
            known = [*FUNCTIONS, *ALONG, *(self.signatures if self.is_column else ())]
            raise self.mistake(token, unknown("function", token.text, known))
        operands, named = self.arguments()
        if token.text == "if":
            if named or len(operands) not in (2, 3):
                raise self.mistake(token, "write it as if(condition, a) or if(condition, a, b).")
        elif named or len(operands) != FUNCTIONS[token.text]:
            raise self.mistake(token, f"write it as {_usage(token.text, Signature(FUNCTIONS[token.text]))}.")
        return self.operation(token, token.text, *operands)

    def along(self, token: Token) -> Node:
        function = token.text
        if self.is_column and not self.in_aggregate:
            raise self.mistake(
                token,
                f"{function}() works on cells, so it stands inside an aggregate, as in max({function}(x, 5)). "
                "To apply it to a table's rows, make a table `from` that one.",
            )
        positional, named = self.arguments()
        options = ("n", "center", "along") if function in ROLLING else ("n", "along")
        usage = f"write it as {function}(x, n), where n is a number of steps or a quoted duration such as '5d'."
        if not 1 <= len(positional) <= 2:
            raise self.mistake(token, usage)
        if not names(positional[0]):
            raise self.mistake(token, f"{function}() needs a variable.")
        given = self.options(token, options, positional[1:], named)
        length = given.get("n", Number(1) if function == "diff" else None)
        if not isinstance(length, Number | Text):
            raise self.mistake(token, usage)
        center = (_word(given.get("center", Name("false"))) or "").lower()
        if center not in ("true", "false"):
            raise self.mistake(token, "center must be true or false.")
        if not (dim := _word(given.get("along", Name("time")))):
            raise self.mistake(token, "along must be the name of a dimension.")
        node = Along(function, (positional[0],), self.length(token, length), center == "true", dim)
        return self.within_limits(token, node)

    def length(self, token: Token, given: Number | Text) -> int | str:
        """The n of a function along time."""
        if isinstance(given, Text):
            try:
                duration = parse_duration(given.value)
            except UserError as error:
                raise self.mistake(token, str(error)) from None
            if token.text in ROLLING and duration.microseconds + duration.months <= 0:
                raise self.mistake(token, f"a window must be longer than '{given.value}'.")
            return given.value
        least = 1 if token.text in ROLLING else -WINDOW_STEPS
        if given.value % 1 or not least <= given.value <= WINDOW_STEPS:
            raise self.mistake(token, f"n must be a whole number from {least:,} to {WINDOW_STEPS:,}.")
        return int(given.value)

    def options(
        self, token: Token, known: Collection[str], positional: list[Node], named: list[tuple[Token, Node]]
    ) -> dict[str, Node]:
        """The options of a call by name, from the arguments that follow its operands."""
        given = dict(zip(known, positional, strict=False))
        for option, value in named:
            if option.text not in known:
                raise self.mistake(option, unknown(f"option of {token.text}()", option.text, known))
            if option.text in given:
                raise self.mistake(option, f"{option.text} is given twice.")
            given[option.text] = value
        return given

    def aggregate(self, token: Token) -> Node:
        function, signature = token.text, self.signatures[token.text]
        pairwise = ""
        if function in ("min", "max"):
            pairwise = f" For the {function}imum of two values, use {function}imum(x, y)."
        if self.in_aggregate or not self.is_column:
            place = "inside another aggregate" if self.in_aggregate else "in a condition"
            remedy = "Compute it in a table of its own, then use that table with `from` or `attach`."
            raise self.mistake(token, f"{function}() cannot stand {place}. {remedy}{pairwise}")
        self.in_aggregate = True
        positional, named = self.arguments()
        self.in_aggregate = False
        operands, rest = tuple(positional[: signature.operands]), positional[signature.operands :]
        usage = f"write it as {_usage(function, signature)}."
        if len(operands) < signature.operands or len(rest) > len(signature.options):
            raise self.mistake(token, usage + pairwise)
        if any(isinstance(operand, Text) for operand in operands):
            raise self.mistake(token, _TEXT_RULE)
        if not names(*operands):
            raise self.mistake(token, f"{function}() needs a variable, to know which cells to cover.")
        options = dict(signature.options)
        given = self.options(token, options, rest, named)
        settled: list[tuple[str, float | str]] = []
        for name, default in options.items():
            if isinstance(default, str):
                if name in given:
                    if not (word := _word(given[name])):
                        raise self.mistake(token, f"{name} must be a word in quotes, as in {name}='{default}'.")
                    settled.append((name, word))
                continue
            setting = given.get(name, None if default is None else Number(default))
            if not isinstance(setting, Number):
                raise self.mistake(token, f"{name} must be given as a plain number: {usage}")
            settled.append((name, setting.value))
        return self.within_limits(token, Aggregate(function, operands, tuple(settled)))

    def arguments(self) -> tuple[list[Node], list[tuple[Token, Node]]]:
        positional: list[Node] = []
        named: list[tuple[Token, Node]] = []
        while not self.accept(")"):
            token = self.ahead
            # As the first argument, `qc = 0` is a mistyped comparison.
            if positional and token.kind == "name" and self.pending[-2].is_symbol("="):
                del self.pending[-2:]
                named.append((token, self.expression()))
            else:
                positional.append(self.expression())
            if not self.accept(",") and not self.ahead.is_symbol(")"):
                raise self.unexpected("',' or ')'")
        return positional, named

    def operation(self, token: Token, operator: str, *operands: Node) -> Node:
        kinds = {type(operand) for operand in operands}
        if Text in kinds and (operator not in ("==", "!=") or Name not in kinds):
            raise self.mistake(token, _TEXT_RULE)
        return self.within_limits(token, Operation(operator, operands))

    def within_limits(self, token: Token, node: Branch) -> Node:
        """The node, unless it is too deep or too large. Size counts too: a chained comparison repeats its middle."""
        heights, sizes = zip(*(self.extents.get(id(operand), (1, 1)) for operand in node.operands), strict=True)
        height, size = 1 + max(heights), 1 + sum(sizes)
        if height > EXPRESSION_DEPTH or size > EXPRESSION_CHARACTERS:
            raise self.mistake(token, _TOO_DEEP)
        self.extents[id(node)] = height, size
        self.branches.append(node)
        return node


def _word(node: Node) -> str | None:
    """The text of an option that is a word, quoted or not."""
    return node.value if isinstance(node, Text) else node.name if isinstance(node, Name) else None


def _usage(function: str, signature: Signature) -> str:
    numeric = [(name, default) for name, default in signature.options if not isinstance(default, str)]
    options = [name if default is None else f"{name}={default:g}" for name, default in numeric]
    return f"{function}({', '.join([*'ab'[: signature.operands], *options])})"
