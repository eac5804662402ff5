"""HTML in which text stays text: whatever is not an `Html` is escaped."""

from collections.abc import Iterable, Sequence
from html import escape
from urllib.parse import quote

from cubetally.tables.display import printable

VOID_TAGS = ("img", "meta", "link")


class Html(str):
    """Markup that is safe as it is."""


def joined(parts: Iterable[str]) -> Html:
    """The parts one after another, with those that are plain text escaped."""
    return Html("".join(part if isinstance(part, Html) else escape(printable(part)) for part in parts))


def tag(name: str, /, *content: str, **attributes: str) -> Html:
    """An element. In an attribute's name, `_` stands for `-`, and a last one is dropped, as in `class_`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(printable(value))}"'
        for key, value in attributes.items()
        if value
    )
    opening = f"<{name}{written}>"
    return Html(opening if name in VOID_TAGS else f"{opening}{joined(content)}</{name}>")


def file_link(path: str, *content: str) -> Html:
    """A link to a file, whose `path` is relative to the page."""
    return tag("a", *content, href=quote(path, errors="surrogateescape"))


def folded(summary: str, *content: str) -> Html:
    """Content that is hidden until its summary is clicked."""
    return tag("details", tag("summary", summary), *content)


def grid(headings: Sequence[str], rows: Iterable[Sequence[str]], classes: Sequence[str]) -> Html:
    """A table that scrolls sideways if it must. `classes` holds each column's CSS class."""

    def line(cell: str, texts: Sequence[str]) -> Html:
        return tag("tr", *(tag(cell, text, class_=css_class) for text, css_class in zip(texts, classes, strict=True)))

    body = tag("tbody", *(line("td", row) for row in rows))
    return tag("div", tag("table", tag("thead", line("th", headings)), body), class_="scroll", tabindex="0")
