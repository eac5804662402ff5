"""Whatever a table holds, it gets a figure; a `plot` key that cannot work gets an explanation."""

from dataclasses import replace
from typing import get_args

import matplotlib.style
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from cubetally.config.models import Kind
from cubetally.errors import UserError
from cubetally.report.choice import choose
from cubetally.report.layout import compose
from cubetally.report.style import SETTINGS
from support.tables import column, crossed, key, stamp, table

KEYS = {
    "lat": ([-90.0, -30, 0, 45, 90], {"axis": "lat"}),
    "lon": ([0.0, 10, 20, 340, 350], {"axis": "lon"}),
    "azimuth": ([0.0, 90, 180, 270, 360], {}),
    "elevation": ([-5, 10, 30, 60, 90], {}),
    "level": ([1, 50, 100, 250, 500, 850, 1000], {"units": "hPa"}),
    "frequency": ([5e8 + 1e7 * n for n in range(12)], {"units": "Hz"}),
    "serial": ([2**62, 2**62 + 1, 2**62 + 2], {}),
    "time": ([stamp(1), stamp(2001, 2, 30), stamp(2001, 3, 1, 5)], {"kind": "time", "calendar": "360_day"}),
    "period": ([stamp(2001), stamp(2002)], {"kind": "time", "edges": [stamp(2001), stamp(2002), stamp(2010)]}),
    "year": ([-5, 1999, 2000], {"origin": "time.year"}),
    "month": ([1, 2, 12], {"origin": "time.month"}),
    "day": ([1, 30, 31], {"origin": "time.day"}),
    "date": (["2001-02-30", "2001-03-31"], {"origin": "time.date"}),
    "season_year": ([2000, 2001], {"origin": "time.season_year"}),
    "season": (["DJF", "JJA"], {"origin": "time.season"}),
    "speed": ([-np.inf, 0, 5], {"edges": [-np.inf, 0, 1, 5, np.inf]}),
    "file": (["a/$x^$.nc", "a/_b\n.nc", "a/caf\udce9 天.nc", "a/" + "long" * 50], {}),
    "model": ([f"m{n:02}" for n in range(11)], {}),
    "variable": (["pr", "tas"], {}),
}
EXPRESSIONS = ("mean(v)", "min(v)", "max(v)", "std(v)", "quantile(v, 0.9)", "sum(a) / sum(b)", "1")
NUMBERS = (0.0, -1.0, 1.0, 1 + 2**-52, 5e-324, 1e140, -1e308, np.inf, np.nan)


@st.composite
def tables(draw):
    keys = []
    for name in draw(st.lists(st.sampled_from(list(KEYS)), max_size=3, unique=True)):
        levels, meta = KEYS[name]
        chosen = levels[: draw(st.sampled_from([len(levels), 1, 2]))]
        keys.append(key(name, chosen + [None] * draw(st.booleans()), **meta))
    keys = crossed(*keys)
    random = np.random.default_rng(draw(st.integers(0, 9)))
    kept = random.random(len(keys[0].codes)) < draw(st.sampled_from([1, 0.5])) if keys else np.ones(1, bool)
    columns = [
        column(f"c{index}", random.choice(draw(st.lists(st.sampled_from(NUMBERS), min_size=1)), kept.sum()), expression)
        for index, expression in enumerate(draw(st.lists(st.sampled_from(EXPRESSIONS), min_size=1, max_size=3)))
    ]
    return table(*(replace(each, codes=each.codes[kept]) for each in keys), *columns)


def rendered(source, chart):
    with matplotlib.style.context(["default", SETTINGS]):
        figure = compose(source, chart)
        figure.set_dpi(20)
        figure.canvas.draw()
    return np.asarray(figure.canvas.buffer_rgba())


FEW = settings(max_examples=12, phases=[Phase.generate])  # shrinking would draw figures for minutes
pytestmark = pytest.mark.filterwarnings("error", "ignore:Glyph .* missing from font")


@FEW
@given(tables())
def test_any_table_is_drawn(source):
    assert rendered(source, choose(source, {})).min() < 255


@FEW
@given(tables(), st.data())
def test_any_override_is_drawn_or_explained(source, data):
    names = st.sampled_from([*(each.name for each in source.keys), "time"])
    options = {"kind": st.sampled_from(get_args(Kind)), "x": names, "y": names, "facet": st.lists(names, max_size=1)}
    extents = st.sampled_from([{"min": 0.5}, {"max": 20}, {"min": 100, "max": 1e9}])
    options |= dict.fromkeys(("limits", "x_limits", "y_limits"), extents)
    options |= dict.fromkeys(("log_x", "together"), st.just(True))
    options |= {"hatch": st.just({"column": "c0", "max": 0}), "colormap": st.sampled_from(["tab10", "BrBG"])}
    try:
        chart = choose(source, data.draw(st.fixed_dictionaries({"log": st.booleans()}, optional=options)))
    except UserError as error:
        assert str(error).startswith("tables.t.plot")
    else:
        assert rendered(source, chart).min() < 255
