"""Paths as people type them."""

import os
import re

_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|([A-Za-z_]\w*))", re.ASCII)


def expanded(path: str) -> str:
    """Expand `~` and environment variables, unless something has the very name.

    A variable that is unset or empty stays as typed: `$DATA/files` must not turn into `/files`.
    """
    if not (path.startswith("~") or "$" in path) or os.path.lexists(path):
        return path
    return os.path.expanduser(_VARIABLE.sub(lambda found: os.environ.get(found[1] or found[2]) or found[0], path))


def path_problem(path: str) -> str | None:
    """Why an expanded path that does not exist is not what the user meant, if that shows."""
    if os.path.lexists(path):
        return None
    if found := _VARIABLE.search(path):
        return f"The environment variable {found[1] or found[2]} is not set."
    if re.match(r"[A-Za-z][\w+]+://", path):
        return "Only paths on a mounted file system can be used, not URLs."
    return None
