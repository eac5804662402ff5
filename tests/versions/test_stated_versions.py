"""Users' caches last as long as the numbers in pipeline/versions.py do, so a changed result must raise one of them.

Each test holds what a fixed corpus gives against the record of the stated version, in the JSON file beside this one.
The corpus names its statistics, so a new one changes nothing. Floats may differ in their last digits, as CPUs do.
"""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from cubetally.config.loading import load_settings
from cubetally.dataset.header_reading import read_header
from cubetally.pipeline import versions
from cubetally.pipeline.cache import packs
from cubetally.pipeline.cache.packs import load_reduction
from cubetally.pipeline.paths import OutputPaths
from cubetally.report.figures import draw
from cubetally.tables.stored import load_table
from support.workspace import LATITUDE, LONGITUDE, Workspace, days_since

ONE_OPERAND = ("count", "missing", "min", "max", "sum", "mean", "var", "std", "median")
COLUMNS = {
    **{f"tas_{name}": f"{name}(tas)" for name in ONE_OPERAND},
    **{f"hits_{name}": f"{name}(hits)" for name in ONE_OPERAND},
    **{f"both_{name}": f"{name}(tas, hits)" for name in ("cov", "corr", "slope")},
    "high": "quantile(tas, 0.9)",
    "mixed": "mean(sqrt(abs(tas - 280)) * (hits > 3)) / max(log(tas))",
}
MEAN = {"m": "mean(tas)"}
CONFIG = {
    "datasets": {"d": {"files": "data", "convert": False}},
    "groupings": {
        "warmth": {"of": "tas", "edges": [270, 280, 285, 300]},
        "zone": {"subsets": {"north": {"lat": {"min": 0}}, "seam": {"lon": {"min": 260, "max": 10}}}},
    },
    "tables": {
        "plain": {"columns": COLUMNS},
        "weighted": {"weights": "area", "columns": COLUMNS},
        "seasons": {"by": ["time.season", "time.season_year"], "weights": "time", "columns": MEAN},
        "series": {"by": ["time"], "select": {"time": {"max": "2001-10"}}, "where": "hits != 2", "columns": MEAN},
        "map": {"by": ["lat", "lon"], "columns": MEAN},
        "histogram": {"by": ["warmth"], "columns": {"n": "count(tas)"}},
        "zones": {"by": ["zone"], "columns": MEAN},
        "of_map": {"from": "map", "weights": "area", "columns": {"mm": "mean(m)"}},
    },
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("corpus"))
    random = np.random.RandomState(11)  # NumPy promises never to change this generator's numbers
    for year in range(2):
        starts = 365.0 * year + np.array([0, 40, 170, 335])
        packed, hits = (random.randint(low, high, (4, 3, 4), "i2") for low, high in ((-900, 900), (-1, 9)))
        packed[0, 1, 1:3] = -999, 2000
        packing = {"scale_factor": 1 / 64, "add_offset": 283.0, "_FillValue": -999, "valid_max": np.int16(1000)}
        workspace.netcdf(
            f"{year}.nc",
            time=("time", starts + 5, days_since(calendar="noleap", bounds="time_bnds")),
            time_bnds=("time bnds", np.column_stack([starts, starts + np.array([10, 20, 30, 25])])),
            lat=("lat", np.float32([-50.1, 0, 35]), LATITUDE),
            lon=("lon", np.float32([0, 90, 180, 270]), LONGITUDE),
            tas=("time lat lon", packed, {"units": "K", **packing}),
            hits=("time lat lon", hits, {"_FillValue": -1}),
        )
    workspace.tally(CONFIG)
    return workspace


def differences(recorded, found, place=""):
    """The places at which they differ. Entries that only `found` has are no difference."""
    if isinstance(recorded, dict) and isinstance(found, dict):
        for name, entry in recorded.items():
            yield from differences(entry, found.get(name), f"{place}/{name}")
    elif isinstance(recorded, list) and isinstance(found, list) and len(recorded) == len(found):
        for at, pair in enumerate(zip(recorded, found, strict=True)):
            yield from differences(*pair, f"{place}/{at}")
    elif isinstance(recorded, float) and isinstance(found, float):
        if not (math.isclose(recorded, found, rel_tol=1e-9, abs_tol=1e-9) or repr(recorded) == repr(found)):
            yield f"{place}: {recorded} is now {found}"
    elif recorded != found:
        yield f"{place}: {recorded} is now {found}"


def require_as_recorded(name, found):
    path = Path(__file__).with_name(f"{name.lower()}-{getattr(versions, name)}.json")
    lines = (
        f"{json.dumps(key)}: {json.dumps(value, default=lambda array: array.tolist())}" for key, value in found.items()
    )
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    if not path.exists():
        path.write_text(text)
        pytest.fail(f"{path.name} is newly recorded. Compare it with the earlier record, and commit it in its place.")
    changes = "\n".join(list(differences(json.loads(path.read_text()), json.loads(text)))[:10])
    assert not changes, (
        f"Results have changed, but users would keep their cached ones:\n{changes}\nIf the change is meant, raise "
        f"{name} in workflow/cubetally/pipeline/versions.py, and run this test again to record the new version."
    )


def test_headers_are_those_of_the_stated_version(corpus):
    header = read_header(str(corpus.folder / "data/0.nc"), load_settings(CONFIG).datasets["d"].reading)
    found = {"aliases": dict(header.schema.aliases)}
    for variable in header.schema.variables:
        meta = variable.meta
        meaning = [meta.kind, meta.units, meta.calendar, meta.axis, meta.is_float32]
        measures = {kind: dims for kind, dims in variable.measures if not isinstance(dims, str)}
        found[variable.name] = {"dims": variable.dims, "role": variable.role, "meta": meaning, "measures": measures}
    for name, coordinate in header.coordinates.items():
        found[name] |= {"values": coordinate.values().data, "range": [coordinate.low, coordinate.high]}
    require_as_recorded("HEADERS", found)


def test_tables_and_partials_are_those_of_the_stated_version(corpus):
    found = {
        f"{name}.{column}": values.tolist()
        for name in CONFIG["tables"]
        for column, values in corpus.table(name).items()
    }
    for name in ("count", "min", "sum", "var", "median", "cov"):  # one statistic of each kind of state
        column = "cov(tas, hits)" if name == "cov" else f"{name}(tas)"
        alone = Workspace(corpus.folder / name)
        alone.folder.mkdir()
        alone.ask({"columns": {"c": column}}, files="../data/0.nc", convert=False)
        paths = OutputPaths(alone.results)
        ((key, job),) = packs.packs_by_key(paths).items()
        (piece,) = load_reduction(paths.pack(job), key).pieces
        found[f"partial of {name}"] = {state.name: state.arrays() for state in piece.load().states.values()}
    require_as_recorded("ARITHMETIC", found)


def test_figures_are_those_of_the_stated_version(corpus, monkeypatch, tmp_path):
    """Their words and data. Pixels and ticks change with Matplotlib, whose version is in the key."""
    found = {}

    def describe(figure, path, **_):
        path.touch()
        found[name] = {"texts": [text.get_text() for text in figure.texts]}
        for at, axes in enumerate(figure.axes):
            found[name][f"axes {at}"] = {
                "words": [axes.get_title("left"), axes.get_title(), axes.get_xlabel(), axes.get_ylabel()],
                "scales": [axes.get_xscale(), axes.get_yscale()],
                "lines": [line.get_xydata() for line in axes.lines],
                "patches": len(axes.patches),
            }

    monkeypatch.setattr(Figure, "savefig", describe)
    for name in ("series", "map", "histogram", "zones"):
        draw(load_table(OutputPaths(corpus.results).stored_table(name)), {}, tmp_path)
    require_as_recorded("DRAWING", found)


def test_a_change_is_noticed_but_not_rounding_or_an_addition():
    recorded = {"a": [1.0, math.nan], "b": "K"}
    assert not list(differences(recorded, {"a": [1 + 1e-13, math.nan], "b": "K", "new": 1}))
    assert len(list(differences(recorded, {"a": [1 + 1e-7, 0.0]}))) == 3
