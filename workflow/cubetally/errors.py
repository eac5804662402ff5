"""Errors that are the user's to mend. They reach the console as one message, without a traceback."""

import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from difflib import get_close_matches

NAMES_SHOWN = 40


class UserError(Exception):
    """The message names the file or config key, and the remedy."""


class DataWarning(UserWarning):
    """A number may not mean what it seems to. The message names the cause, and what settles it."""


class BadFile(UserError):
    """An input is damaged or is not data. Never raised for lack of memory or disk."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


def warn(message: str) -> None:
    """Issue a DataWarning, attributed to the line that called cubetally."""
    package, frame, level = os.path.dirname(__file__), sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DataWarning, stacklevel=level)


def counted(count: int, noun: str) -> str:
    """The count with its noun, as in "1 file" or "1,200 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Iterable[object], most: int = NAMES_SHOWN) -> str:
    """The first `most` names between commas, and the number of the others."""
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` does not exist, with the nearest name and those that do."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    hint = f" Did you mean '{by_lower[nearest[0]]}'?" if nearest else ""
    return f"unknown {what} '{name}'.{hint} Known: {listing(sorted(by_lower.values())) or 'none'}."


def bad_files(causes: Mapping[str, str]) -> str:
    """A line for each path. None is left out, for the user has to mend them all."""
    return "\n".join(f"  {path}: {cause}" for path, cause in sorted(causes.items()))
