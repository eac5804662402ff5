"""Paths as people type them: with `~` and environment variables."""

import os
import re
from dataclasses import replace
from typing import Any

from cubetally.config.urls import SCHEMES, Storage, holds_secret, is_url, public
from cubetally.errors import listing

_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|([A-Za-z_]\w*))", re.ASCII)


def expanded(path: str) -> str:
    """Expand `~` and environment variables, unless something has the very name. A URL becomes its public form.

    A variable that is unset or empty stays as typed: `$DATA/files` must not turn into `/files`.
    """
    if (path.startswith("~") or "$" in path) and not os.path.lexists(path):
        path = os.path.expanduser(_VARIABLE.sub(lambda found: os.environ.get(found[1] or found[2]) or found[0], path))
    return public(path) if is_url(path) and (holds_secret(path) or not _VARIABLE.search(path)) else path


def concealed(config: Any) -> Any:
    """A config that may be written and quoted: each URL that spells out a secret is `expanded`."""
    if isinstance(config, dict):
        return {key: concealed(value) for key, value in config.items()}
    if isinstance(config, list | tuple):
        return [concealed(value) for value in config]
    return expanded(config.strip()) if isinstance(config, str) and holds_secret(config.strip()) else config


def storage_from(keys: dict[str, Any]) -> Storage:
    """The Storage for a dataset's `storage`, whose endpoint may name an environment variable."""
    storage = Storage(**keys)
    return replace(storage, endpoint=storage.endpoint and expanded(storage.endpoint))


def path_problem(path: str, may_be_url: bool = False) -> str | None:
    """Why an expanded path that does not exist is not what the user meant, if that shows."""
    if os.path.lexists(path):
        return None
    if found := _VARIABLE.search(path):
        return f"The environment variable {found[1] or found[2]} is not set."
    if re.match(r"[A-Za-z][\w+]+://", path) and not may_be_url:
        return "Only paths on a mounted file system can be used here, not URLs."
    if re.match(r"[A-Za-z][\w+]+://", path) and not is_url(path):
        return f"A URL must begin with one of {listing(SCHEMES)}."
    return None
