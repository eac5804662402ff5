"""HTML in which text stays text: whatever is not an `Html` is escaped."""

from collections.abc import Iterable, Sequence
from html import escape
from urllib.parse import quote

from cubetally.tables.display import printable

VOID_TAGS = ("img", "meta", "link")


class Html(str):
    """Markup that is safe as it is."""


def joined(parts: Iterable[str]) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(printable(part)) for part in parts))


def tag(name: str, /, *content: str, **attributes: str) -> Html:
    """In the name of an attribute, `_` stands for `-`; a last one is dropped, as in `class_`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(printable(value))}"'
        for key, value in attributes.items()
        if value
    )
    opening = f"<{name}{written}>"
    return Html(opening if name in VOID_TAGS else f"{opening}{joined(content)}</{name}>")


def file_link(path: str, *content: str) -> Html:
    """`path` is relative to the page."""
    return tag("a", *content, href=quote(path, errors="surrogateescape"))


def folded(summary: str, *content: str) -> Html:
    return tag("details", tag("summary", summary), *content)


def grid(headings: Sequence[str], rows: Iterable[Sequence[str]], looks: Sequence[str]) -> Html:
    """A table that scrolls sideways where it must. `looks` holds each column's CSS class."""

    def line(cell: str, texts: Sequence[str]) -> Html:
        return tag("tr", *(tag(cell, text, class_=look) for text, look in zip(texts, looks, strict=True)))

    body = tag("tbody", *(line("td", row) for row in rows))
    return tag("div", tag("table", tag("thead", line("th", headings)), body), class_="scroll", tabindex="0")
