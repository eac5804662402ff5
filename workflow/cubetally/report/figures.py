"""Draws a table's figure, as PNG and PDF."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cubetally.report.choice import choose
from cubetally.system.atomic import published, remove
from cubetally.tables.table import Table

METADATA: dict[str, dict[str, Any]] = {"png": {}, "pdf": {"CreationDate": None}}  # no date, so that reruns are equal
LAYOUT_TABLES = ("GDEF", "GPOS", "GSUB", "MATH", "kern")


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

    with _style():
        from cubetally.report.layout import compose

        figure = compose(table, chart)
        for suffix, path in paths.items():
            with published(path) as draft:
                figure.savefig(draft, format=suffix, metadata=METADATA[suffix])
    return list(paths.values())


def warm_up() -> None:
    """Draws an empty figure into memory, so that this process has all that Matplotlib loads on first use."""
    with _style():
        from cubetally.report.layout import Figure

        figure = Figure(figsize=(1, 1))
        figure.subplots().set_title("title")
        for suffix in METADATA:
            figure.savefig(io.BytesIO(), format=suffix)


@contextmanager
def _style() -> Iterator[None]:
    # Matplotlib copes with a read-only home, but warns about it as it loads.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    import matplotlib.style
    from fontTools.subset import Options

    from cubetally.report.style import SETTINGS

    # No PDF reader uses a font's layout tables, and cutting them down would take half of a figure's time.
    dropped = getattr(Options, "_drop_tables_default", [])
    dropped += [name for name in LAYOUT_TABLES if name not in dropped]
    with matplotlib.style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield
