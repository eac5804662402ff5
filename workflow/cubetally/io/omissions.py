"""Tells which of the things that a reader lists as unreadable are values that go unread."""

from collections.abc import Iterable

OTHER_NAME = "it has another name in this file"


def loses_values(unreadable: str, reason: str, arrays: Iterable[str]) -> bool:
    """False for an attribute, for another name of an array, and for a compound whose members are among `arrays`."""
    if ":" in unreadable or reason.startswith(OTHER_NAME):
        return False
    return not any(name.startswith(f"{unreadable}.") for name in arrays)
