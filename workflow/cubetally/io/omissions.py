"""Tells which of the things that a reader lists as unreadable are values that go unread."""

from collections.abc import Iterable


def loses_values(unreadable: str, arrays: Iterable[str]) -> bool:
    """False for an attribute, and for a compound variable whose members are among the `arrays`."""
    return ":" not in unreadable and not any(name.startswith(f"{unreadable}.") for name in arrays)
