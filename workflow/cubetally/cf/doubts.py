"""A doubt is a reading of a file that neither its metadata nor the config settle. All doubts are worded here.

Those that a header shows come from `Dataset.doubts`, and are reported when a table is planned. Those that only the
values show come from `Variable.doubts`, and are kept with the partials. docs/doubts.md lists every kind.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from cubetally.errors import UserError, counted, listing

AREA_WEIGHTS = "weights: area"  # among the names that a table uses, if it weights by area
VARIABLES_SHOWN = 3  # with a message each, of those that have the same kind of doubt


@dataclass(frozen=True)
class Doubt:
    """What is assumed about one variable of a file, and what would settle it."""

    kind: str  # the name of its row in docs/doubts.md
    variable: str
    assumption: str  # sentences that name the variable, and say what was seen and what is assumed
    remedy: str  # a sentence that names the key that settles it
    stops: bool = False  # it only warns if the assumption is probably right
    names: tuple[str, ...] | None = None  # it concerns tables that use one of these; by default, `variable`
    along: tuple[str, ...] = ()  # and whose cells lie along all of these dimensions
    path: str = ""  # empty in a header, which many files share

    def in_file(self, path: str) -> "Doubt":
        """The same doubt, about the file at `path`."""
        return replace(self, path=path)

    def concerns(self, used: Collection[str], dims: Collection[str]) -> bool:
        """Whether it could change an aggregate that uses these names, and whose cells lie along `dims`."""
        names = (self.variable,) if self.names is None else self.names
        return any(name in used for name in names) and all(dim in dims for dim in self.along)


def warn_or_stop(doubts: Iterable[Doubt]) -> list[str]:
    """The warnings for some doubts, each once for all its files. Raises UserError if any of them stops."""
    distinct = sorted(set(doubts), key=lambda doubt: (doubt.kind, doubt.variable, doubt.path, doubt.assumption))
    if stopping := [doubt for doubt in distinct if doubt.stops]:
        raise UserError("\n".join(_messages(stopping)))
    return _messages(distinct)


def _messages(doubts: list[Doubt]) -> list[str]:
    by_kind: dict[str, dict[str, list[Doubt]]] = {}
    for doubt in doubts:
        by_kind.setdefault(doubt.kind, {}).setdefault(doubt.variable, []).append(doubt)
    messages: list[str] = []
    for by_variable in by_kind.values():
        variables = list(by_variable)
        if len(variables) <= VARIABLES_SHOWN:
            messages += map(_message, by_variable.values())
        else:
            messages.append(f"{_message(by_variable[variables[0]])} Likewise: {listing(map(repr, variables[1:]))}.")
    return messages


def _message(alike: list[Doubt]) -> str:
    first, others = alike[0], len({doubt.path for doubt in alike}) - 1
    files = f"{first.path} and {counted(others, 'other file')}" if others else first.path
    return f"{files}: {first.assumption} {first.remedy}"
