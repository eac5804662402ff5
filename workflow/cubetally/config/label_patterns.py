"""Parses patterns with labels in braces, such as `{model}_{start:%Y%m}.nc`. `dataset.labels` applies them to paths."""

import re
from dataclasses import dataclass

from cubetally.errors import UserError, listing, unknown

LABEL_TYPES = ("text", "int", "float", "unix")
# What each directive of a time matches. Widths are fixed, so that digits cannot be shared out in two ways.
DIRECTIVES = dict.fromkeys("ymdHMS", "[0-9]{2}") | {
    "Y": "[0-9]{4}",
    "j": "[0-9]{3}",
    "f": "[0-9]{1,6}",
    "b": "[A-Za-z]{3}",
    "B": "[A-Za-z]{3,9}",
    "z": "Z|[-+][0-9]{2}:?[0-9]{2}",
}
_PIECE = re.compile(r"(\{\{|\}\}|[^{}]+)|\{\s*([^{}:]*?)\s*(?::([^{}]*))?\}|.", re.DOTALL)


@dataclass(frozen=True)
class Placeholder:
    """A label in a pattern: `{name}` or `{name:format}`."""

    name: str
    format: str = ""

    @property
    def directives(self) -> list[str]:
        """The letters of a time's format: Y and m for `%Y%m`."""
        return re.findall("%(.?)", self.format)


def pieces(pattern: str) -> list[str | Placeholder]:
    """The pattern's text and placeholders, in order. Doubled braces stand for themselves."""
    found: list[str | Placeholder] = []
    for piece in _PIECE.finditer(pattern):
        if piece[1]:
            found.append(piece[1][0] if piece[1] in ("{{", "}}") else piece[1])
        elif piece[2] and re.fullmatch(r"[^\W\d]\w*", piece[2]):
            found.append(Placeholder(piece[2], (piece[3] or "").strip()))
        else:
            raise UserError(
                f"cannot read '{piece[0]}' in '{pattern}'. Write a label as {{name}} or {{name:type}}, with letters, "
                "digits and _ in its name, and double a brace that is part of the path."
            )
    return found


def placeholders(pattern: str) -> list[Placeholder]:
    """The pattern's placeholders, in order."""
    return [piece for piece in pieces(pattern) if isinstance(piece, Placeholder)]


def label_names(pattern: str) -> list[str]:
    """The labels that a dataset's `labels` defines. Raises if they cannot be read from a path."""
    uses: dict[str, list[Placeholder]] = {}
    for placeholder in placeholders(pattern):
        uses.setdefault(placeholder.name, []).append(placeholder)
    if not uses:
        raise UserError(f"'{pattern}' defines no label. Put a name in braces, as in \"tas_{{model}}_*.nc\".")
    for name, alike in uses.items():
        if all(each.directives for each in alike):
            _check_time(name, {directive for each in alike for directive in each.directives})
        elif len({each.format or "text" for each in alike}) > 1:
            raise UserError(f"{{{name}}} appears with different types. Give it the same type each time.")
        elif alike[0].format not in ("", *LABEL_TYPES):
            raise UserError(f"{unknown('type of label', alike[0].format, LABEL_TYPES)} A time is written as %Y%m%d.")
    return list(uses)


def _check_time(name: str, directives: set[str]) -> None:
    if strays := sorted(directives - DIRECTIVES.keys()):
        known = listing(f"%{directive}" for directive in sorted(DIRECTIVES))
        raise UserError(f"{{{name}}} uses %{strays[0]}, which is not a part of a time. Known: {known}.")
    if not directives & {"Y", "y"}:
        raise UserError(f"the time {{{name}}} has no year (%Y). For a month or an hour alone, use {{{name}:int}}.")
    # %M for %m would otherwise put every file in January.
    for part, needed in (("d", "mbB"), ("H", "dj"), ("M", "H"), ("S", "M")):
        if part in directives and not directives & set(needed):
            raise UserError(f"the time {{{name}}} has %{part} without %{needed[0]}. %m is the month, %M the minute.")
