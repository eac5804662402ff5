"""A mapping with comments, and its text as YAML."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

WIDTH = 116
_PLAIN = re.compile(r"(?!(?i:yes|no|on|off|true|false|null)\Z)[A-Za-z_/][\w./+()* -]*(?<! )", re.ASCII)


@dataclass
class DraftSection:
    """A mapping that is written one key to a line. Values other than sections stay on their key's line."""

    values: dict[str, Any] = field(default_factory=dict)
    comments: dict[str, Sequence[str]] = field(default_factory=dict)  # paragraphs above a key
    ending: Sequence[str] = ()  # paragraphs after the last key
    is_spaced: bool = False

    def add(self, key: str, value: Any, *comment: str) -> None:
        """Sets a key, with paragraphs of comment above it."""
        self.values[key], self.comments[key] = value, comment

    def plain(self) -> dict[str, Any]:
        """The values as nested dicts, without the comments."""
        return {key: value.plain() if isinstance(value, DraftSection) else value for key, value in self.values.items()}

    def lines(self, indent: str = "") -> Iterator[str]:
        """The section as lines of YAML."""
        for at, (key, value) in enumerate(self.values.items()):
            if self.is_spaced and at > 0:
                yield ""
            yield from _commented(self.comments.get(key, ()), indent)
            if isinstance(value, DraftSection):
                yield f"{indent}{inline(key)}:"
                yield from value.lines(f"{indent}  ")
            elif isinstance(value, list) and len(inline(value)) > WIDTH:
                yield f"{indent}{inline(key)}:"
                yield from (f"{indent}  - {inline(item)}" for item in value)
            else:
                yield f"{indent}{inline(key)}: {inline(value)}"
        if self.is_spaced and self.ending:
            yield ""
        yield from _commented(self.ending, indent)


def inline(value: Any) -> str:
    """A value as YAML on one line, quoted only where it must be."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(key)}: {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(inline, value))}]"
    if not isinstance(value, str) or _PLAIN.fullmatch(value):
        return str(value)
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=2**31).rstrip("\n")


def _commented(paragraphs: Sequence[str], indent: str) -> Iterator[str]:
    """Paragraphs as comment lines. One that starts with a space is not wrapped. No text can end the comment."""
    for paragraph in paragraphs:
        text = "".join(symbol if symbol.isprintable() else " " for symbol in paragraph)
        room = WIDTH - len(indent)
        wrapped = textwrap.wrap(text, room, break_on_hyphens=False, break_long_words=False)
        lines = [text[1:]] if text.startswith(" ") else wrapped
        yield from (f"{indent}# {line}".rstrip() for line in lines or [""])
