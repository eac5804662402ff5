"""Unusual layouts give the right tables."""

import netCDF4
import numpy as np
import pytest

from support.datasets import characters
from support.workspace import LATITUDE, LONGITUDE, Workspace, days_since

SUM = {"columns": {"s": "sum(v)"}}
# Each case is its files' variables, a table, and the table's columns.
CASES = {
    "ragged": (
        [
            {
                "rows": ("station", [2, 1], {"sample_dimension": "obs"}),
                "site": ("station letters", characters(["a", "b"], 2), {"cf_role": "timeseries_id"}),
                "time": ("obs", [0, 31, 0], days_since()),
                "v": ("obs", [1, 2, 4]),
            }
        ],
        {"by": ["site"], **SUM},
        {"site": ["a", "b"], "s": [3, 4]},
    ),
    "stray": (
        [{"time": ("time", [day], days_since()), "v": ("x", [day, 1])} for day in (0, 31)],
        {"select": {"time": "2001-02"}, **SUM},
        {"s": [32]},
    ),
    "staggered": (
        [
            {
                "XLAT": ("y x", [[1.0], [5]], LATITUDE),
                "XLAT_U": ("y edge", [[1.0, 3], [5, 7]], LATITUDE),
                "t": ("y x", [[10], [20]], {"coordinates": "XLAT"}),
                "v": ("y edge", [[1, 2], [4, 8]], {"coordinates": "XLAT_U"}),
            }
        ],
        {"select": {"lat": {"min": 2}}, "columns": {"s": "sum(v)", "t": "sum(t)"}},
        {"s": [14], "t": [20]},
    ),
    "swath": (
        [{"scan_time": ("y x", [[0.5, 1.5], [1.5, np.nan]], days_since()), "v": ("y x", [[1, 2], [4, 8]])}],
        {"by": ["time.day"], **SUM},
        {"day": [1, 2], "s": [1, 6]},
    ),
    "calendars": (
        [
            {"time": ("time", [59], days_since("2004-01-01", calendar=calendar)), "v": ("time", [value])}
            for value, calendar in enumerate(["standard", "360_day", "noleap"])
        ],
        {"by": ["time.date"], **SUM},
        {"date": ["2004-02-29", "2004-02-30", "2004-03-01"], "s": [0, 1, 2]},
    ),
    "triangles": (
        [
            {
                "clat": ("cell", [30.0, 30], {**LATITUDE, "bounds": "lats"}),
                "clon": ("cell", [45.0, 105], {**LONGITUDE, "bounds": "lons"}),
                "lats": ("cell nv", [[0.0, 0, 90]] * 2),
                "lons": ("cell nv", [[0.0, 90, 0], [90, 120, 0]]),
                "v": ("cell", [1, 5], {"coordinates": "clat clon"}),
            }
        ],
        {"weights": "area", "columns": {"m": "mean(v)"}},
        {"m": [pytest.approx(2)]},
    ),
    "stale": (
        [{"time": ("time", [15], days_since(bounds="b")), "b": ("time nv", [[9000, 9031]]), "v": ("time", [1])}],
        {"by": ["time.year"], **SUM},
        {"year": [2025], "s": [1]},
    ),
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("layouts"))
    for name, (files, _, _) in CASES.items():
        for number, variables in enumerate(files):
            workspace.netcdf(f"{name}/{number}.nc", **variables)
    with netCDF4.Dataset(workspace.netcdf("types/0.nc", v=("x", [1.0])), "a") as file:
        file.createVariable("lists", file.createVLType("i4", "list"), ["x"])[0] = np.arange(3, dtype="i4")
        file.createVariable("sky", file.createEnumType("u1", "cloud", {"clear": 0, "grey": 1}), ["x"])[0] = 1
        file.createVariable("never_written", "f4", ["x"])
    tables = {name: {"from": name, **table} for name, (_, table, _) in CASES.items()} | {"types": {"from": "types"}}
    workspace.tally({"datasets": {name: {"files": f"data/{name}"} for name in tables}, "tables": tables})
    return workspace


@pytest.mark.parametrize("name", CASES)
def test_layout(finished, name):
    assert finished.table(name).to_dict("list") == CASES[name][2]


def test_doubts_are_recorded(finished):
    assert finished.table("types").variable.tolist() == ["never_written", "sky", "v"]
    said = "\n".join(finished.warnings())
    assert [word for word in ("'lists'", "never_written", "outside its bounds") if word not in said] == []
