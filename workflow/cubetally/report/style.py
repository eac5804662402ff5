"""The look that all figures share."""

from typing import Any

from matplotlib import colormaps

from cubetally.report.dimensions import Dimension

INK, MUTED, RULE = "#1f2933", "#616e7c", "#e4e7eb"
# Okabe and Ito's colours, which people with colour blindness can tell apart, and three more.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#882255", "#999933", "#8c6bb1")
SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": "#9aa5b1",
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "grid.color": RULE,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "hatch.color": "#c3cad2",
    "hatch.linewidth": 0.5,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
}


def colour_of(series: Dimension | None, level: int, colormap: str | None = None) -> Any:
    """The colour of one level's line or bar. Several numeric levels take theirs from a ramp, as they are ordered."""
    if series and level == series.size:
        return MUTED
    if series and colormap:
        ramp = colormaps[colormap]
        is_palette = ramp.N <= 20  # such as tab10, whose colours are taken in turn
        return ramp(level % ramp.N if is_palette else level / max(1, min(series.size, len(COLOURS)) - 1))
    if series and series.positions is not None and 3 < series.size <= len(COLOURS):
        return colormaps["viridis"](0.88 * level / (series.size - 1))
    return COLOURS[level % len(COLOURS)]
