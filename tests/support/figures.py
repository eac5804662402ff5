"""Draw figures in memory, and read back their words and pixels."""

import matplotlib.style
import numpy as np
from matplotlib import colormaps
from matplotlib.text import Text

from cubetally.config.document import read_config
from cubetally.config.loading import load_settings
from cubetally.pipeline.paths import OutputPaths
from cubetally.report.choice import choose
from cubetally.report.layout import compose
from cubetally.report.style import SETTINGS
from cubetally.tables.cube import Cube
from cubetally.tables.stored import load_table
from support.tables import table

LOWEST, HIGHEST = (colormaps["viridis"](end, bytes=True) for end in (0.0, 1.0))


def drawn(source, plot):
    with matplotlib.style.context(["default", SETTINGS]):
        figure = compose(source, choose(source, plot))
        figure.canvas.draw()
    return figure


def figure_of(*parts, **plot):
    return drawn(table(*parts), plot)


def figure_in(workspace, name, config=None):
    """The figure of a table that the workspace has computed, by default from its config.yaml."""
    settings = load_settings(config or read_config(workspace.folder / "config.yaml"))
    source = load_table(OutputPaths(workspace.results).stored_table(name))
    return drawn(source.to_table() if isinstance(source, Cube) else source, settings.tables[name].plot)


def words(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_visible()]


def colour_at(axes, *point):
    pixels = np.asarray(axes.figure.canvas.buffer_rgba())
    across, up = axes.transData.transform(point)
    return tuple(pixels[len(pixels) - 1 - int(up), int(across)])


def hatched(axes, *point):
    return any(patch.get_hatch() and patch.get_path().contains_point(point) for patch in axes.patches)


def held(each):
    return each.levels[each.codes]
