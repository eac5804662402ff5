"""Reads labels out of paths by a pattern such as `{model}_{year:int}.nc`, and fills such patterns in."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from cubetally.config.label_patterns import DIRECTIVES, Placeholder, pieces
from cubetally.config.specs import Label
from cubetally.errors import UserError, unknown

EPOCH = datetime(1970, 1, 1)
# Numbers take every digit that they can: `{lead:int}*.nc` must not read 120 as 1.
_TYPES = {"text": "[^/]+?", "int": "[0-9]+", "float": r"[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"}
_TYPES["unix"] = r"[0-9]+(?:\.[0-9]+)?"
_WILDCARDS = {"**/": "(?:[^/]+/)*?", "**": "[^/]*?", "*": "[^/]*?", "?": "[^/]"}


class Labeller:
    """Reads labels out of paths, by a pattern that the config's validation has accepted."""

    def __init__(self, pattern: str) -> None:
        self._groups: dict[tuple[str, str], str] = {}  # the regex group of each label's type, or directive
        self._types: dict[str, str] = {}
        regex, after_wildcard = "", False
        for piece in pieces(pattern.removeprefix("./").strip("/")):
            if isinstance(piece, str):
                parts = re.findall(r"\*\*/|\*\*?|.", piece, re.DOTALL)
                regex += "".join(_WILDCARDS.get(part) or re.escape(part) for part in parts)
                after_wildcard = piece.endswith("*")
            else:
                regex += self._placeholder(piece, after_wildcard)
                after_wildcard = self._types[piece.name] == "text"
        self._regex = re.compile(f"/{regex}\\Z")

    def labels(self, path: str) -> dict[str, Label] | None:
        """The labels in the absolute `path`. None if it does not end as the pattern does."""
        found = self._regex.search(path)
        if not found:
            return None
        texts: dict[str, dict[str, str]] = {name: {} for name in self._types}
        for (name, part), group in self._groups.items():
            texts[name][part] = found[group]
        return {name: _label(name, self._types[name], parts) for name, parts in texts.items()}

    def _placeholder(self, placeholder: Placeholder, after_wildcard: bool) -> str:
        name = placeholder.name
        if placeholder.directives:
            self._types[name] = "time"
            return "".join(
                self._group(name, part[1], DIRECTIVES[part[1]]) if part.startswith("%") else re.escape(part)
                for part in re.findall("%.|[^%]+", placeholder.format)
            )
        kind = self._types[name] = placeholder.format or "text"
        # After a wildcard, the hyphen of `run-5` is no sign.
        sign = "" if kind == "text" else r"(?:(?<![^\W_])[-+])?" if after_wildcard else "[-+]?"
        return self._group(name, kind, sign + _TYPES[kind])

    def _group(self, name: str, part: str, regex: str) -> str:
        """The regex for one part of a label. A part that appears twice must have the same text twice."""
        if (name, part) in self._groups:
            return f"(?P={self._groups[name, part]})"
        group = self._groups[name, part] = f"g{len(self._groups)}"
        return f"(?P<{group}>{regex})"


def _label(name: str, kind: str, parts: dict[str, str]) -> Label:
    text = " ".join(parts.values())
    try:
        if kind == "time":
            return _time(parts)
        if kind == "unix":
            return EPOCH + timedelta(seconds=float(text))
    except (ValueError, OverflowError):
        remedy = "`unix` counts seconds." if kind == "unix" else f"For other calendars, use {{{name}:int}}."
        raise UserError(f"{{{name}}} is '{text}', which is not a time in the standard calendar. {remedy}") from None
    if kind == "int" and abs(int(text)) >= 2**63:
        raise UserError(f"{{{name}}} is {text}, which is too large for `int`. Leave it as text.")
    return int(text) if kind == "int" else float(text) if kind == "float" else text


def _time(parts: dict[str, str]) -> datetime:
    time = datetime.strptime(" ".join(parts.values()), " ".join(f"%{directive}" for directive in parts))
    # strptime lets day 366 run into the next year, and one of two parts that disagree win.
    if any(int(time.strftime(f"%{part}")) != int(parts[part]) for part in parts if part in "Yymdj"):
        raise ValueError
    return in_utc(time)


def in_utc(time: datetime) -> datetime:
    """The same moment in UTC, without a zone. A time without a zone is taken to be in UTC."""
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time


def fill(pattern: str, labels: Mapping[str, Label]) -> str:
    """The path that `pattern` names for a file with these labels."""
    return "".join(piece if isinstance(piece, str) else _shown(piece, pattern, labels) for piece in pieces(pattern))


def _shown(placeholder: Placeholder, pattern: str, labels: Mapping[str, Label]) -> str:
    name, wanted = placeholder.name, placeholder.format
    # The headers of a sheet may have any letter case.
    label = labels.get(name, next((labels[key] for key in labels if key.lower() == name.lower()), None))
    if label is None:
        raise UserError(f"'{pattern}': {unknown('label', name, labels)}")
    if isinstance(label, datetime):
        if wanted == "unix":
            return str((label - EPOCH) // timedelta(seconds=1))
        if not placeholder.directives:
            raise UserError(f"'{pattern}': {name} is a time, so say how to write it, as in {{{name}:%Y%m%d}}.")
        return label.strftime(wanted.replace("%Y", f"{label.year:04d}"))
    try:
        return format(label, "" if wanted in _TYPES else wanted)
    except ValueError:
        raise UserError(f"'{pattern}': {name} is '{label}', which cannot be written as '{wanted}'.") from None
