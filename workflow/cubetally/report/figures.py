"""Draws a table's figure, as PNG and PDF."""

import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cubetally.report.choice import choose
from cubetally.system.atomic import published, remove
from cubetally.tables.table import Table

METADATA: dict[str, dict[str, Any]] = {"png": {}, "pdf": {"CreationDate": None}}  # no date, so that reruns are equal


def draw(table: Table, plot: Mapping[str, Any] | None, folder: Path) -> list[Path]:
    """Writes a table's figure into `folder`, and returns the paths.

    `plot` holds the config's overrides. None turns the figure off, and removes an earlier one.
    """
    paths = {suffix: folder / f"{table.name}.{suffix}" for suffix in METADATA}
    if plot is None:
        for path in paths.values():
            remove(path)
        return []
    chart = choose(table, plot)

    # Matplotlib copes with a read-only home, but warns about it as it loads.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    import matplotlib.style

    from cubetally.report.layout import compose
    from cubetally.report.style import SETTINGS

    with matplotlib.style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = compose(table, chart)
        for suffix, path in paths.items():
            with published(path) as draft:
                figure.savefig(draft, format=suffix, metadata=METADATA[suffix])
    return list(paths.values())
