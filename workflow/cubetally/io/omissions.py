"""Tells which of the things that a reader lists as unreadable are values that go unread."""

from collections.abc import Iterable

SEVERAL = "several variables have that name, and so each has a longer one"


def loses_values(unreadable: str, reason: str, arrays: Iterable[str]) -> bool:
    """False for an attribute, for a name that several share, and for a compound whose members are among `arrays`."""
    if ":" in unreadable or reason.startswith(SEVERAL):
        return False
    return not any(name.startswith(f"{unreadable}.") for name in arrays)
