"""Keeps generated data between runs."""

from collections.abc import Callable
from pathlib import Path

from cubetally.system.atomic import published


def kept(folder: Path, fill: Callable[[Path], object]) -> Path:
    """Create and fill `folder`, unless an earlier run finished doing so."""
    if not folder.exists():
        with published(folder) as draft:
            draft.mkdir()
            fill(draft)
    return folder
