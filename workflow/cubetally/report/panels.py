"""Divides a chart's rows and columns among its panels."""

import math
from dataclasses import dataclass, field

import numpy as np

from cubetally.errors import counted
from cubetally.report.choice import MESHES, Chart
from cubetally.report.measures import Measure, keeps_units
from cubetally.report.wording import shortened, with_units
from cubetally.tables.table import Column, Table

MOST_PANELS = 12
MOST_MEASURES = 6
DRAWABLE = 1e150  # Matplotlib overflows on much more


@dataclass(frozen=True, eq=False)
class Panel:
    """One pair of axes: one or more measures, and the table's rows for one combination of the facets."""

    chart: Chart
    measures: tuple[Measure, ...]
    rows: np.ndarray
    title: str
    units: str | None
    scale: tuple[str, int]  # panels with the same one share their scale
    notes: dict[str, None] = field(repr=False)  # what the figure leaves out; one ordered set for all its panels

    @property
    def columns(self) -> list[Column]:
        """The columns that it draws. A mesh has one."""
        return [column for measure in self.measures for column in measure.columns]

    @property
    def label(self) -> str:
        """What its values are. Where measures share a scale, the legend or the titles name them."""
        if self.chart.label:
            return shortened(self.chart.label, 80)
        if len(next(group for group in _groups(self.chart) if self.measures[0] in group)) > 1:
            return shortened(self.units, 24) if self.units and self.units != "1" else ""
        return with_units(self.measures[0].quantity, self.units)

    def floats(self, column: Column) -> np.ndarray:
        """A column's values in the panel's rows."""
        return column.values.rearranged(lambda array: array[self.rows]).floats()

    def values(self, column: Column) -> np.ndarray:
        """A column's values in the panel's rows, with NaN for those that its scale cannot show."""
        values = self.floats(column)
        if (unbounded := np.abs(values) > DRAWABLE).any():
            self.note("Infinite and huge values are drawn as missing.")
            values[unbounded] = np.nan
        if self.chart.log and (unfit := values < 1 / DRAWABLE).any():
            self.note("Zero and negative values are drawn as missing, on the log scale.")
            values[unfit] = np.nan
        return values

    def note(self, text: str) -> None:
        """Adds a line below the figure, once."""
        self.notes[text] = None


def arrange(table: Table, chart: Chart, notes: dict[str, None]) -> tuple[list[Panel], int]:
    """The panels in reading order, and how many stand side by side."""
    placed = np.ones(len(table), bool)
    for axis in (chart.x, chart.y if chart.kind in MESHES else None):
        if axis and (empty := axis.codes == axis.size).any():
            lacking = f"a positive {axis.name}" if axis.is_log else axis.name
            notes[f"Not drawn: {counted(int(empty.sum()), 'row')} without {lacking}."] = None
            placed &= ~empty
    groups = np.zeros(len(table), np.min_scalar_type(math.prod(facet.size + 1 for facet in chart.facets)))
    for facet in chart.facets:
        groups = groups * (facet.size + 1) + facet.codes.astype(groups.dtype)
    present = np.unique(groups[placed])
    count = len(present)

    measures = chart.measures[:MOST_MEASURES]
    # The measures of each row of panels, and the name of their scale.
    contents = [(group, group[0].name) for group in _groups(chart)]
    if chart.kind in MESHES:
        contents = [((measure,), scale) for group, scale in contents for measure in group]
    shown = min(count, max(2, MOST_PANELS // len(contents)))
    if len(measures) < len(chart.measures):
        notes[f"Showing the first {len(measures)} of {len(chart.measures)} columns."] = None
    if shown < count:
        notes[f"Showing the first {shown} of {count:,} values of {', '.join(f.name for f in chart.facets)}."] = None
    members = [np.flatnonzero(placed & (groups == group)) for group in present[:shown]]
    panels = [_panel(chart, *content, part, notes) for content in contents for part in members]
    if len(contents) > 1 and 1 < shown <= 4:
        return panels, shown
    if not panels or (chart.kind == "line" and len(panels) <= 3):
        return panels, 1
    return panels, len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))


def _groups(chart: Chart) -> list[tuple[Measure, ...]]:
    """The measures that are drawn, in the groups that share a scale."""
    groups: dict[str, list[Measure]] = {}
    for measure in chart.measures[:MOST_MEASURES]:
        groups.setdefault((measure.columns[0].units or "1") if chart.together else measure.name, []).append(measure)
    return [tuple(group) for group in groups.values()]


def _panel(chart: Chart, measures: tuple[Measure, ...], scale: str, rows: np.ndarray, notes: dict[str, None]) -> Panel:
    levels = {facet: int(facet.codes[rows[0]]) for facet in chart.facets}
    names = [measures[0].title] if len(measures) == 1 < len(chart.measures) else []
    title = ", ".join(names + [facet.describe(level) for facet, level in levels.items()])
    column, variable = measures[0].columns[0], -1
    units = column.units
    for facet, level in levels.items():
        if facet.is_variable:
            variable = level
            if facet.key.level_units and level < facet.size and keeps_units(column):
                units = units or facet.key.level_units[level]
    return Panel(chart, measures, rows, title, units, (scale, variable), notes)
