"""A rollup never changes a table, whether or not it can answer it."""

import numpy as np
import pandas as pd
import pytest

from support.workspace import LATITUDE, LONGITUDE, Workspace, days_since

TABLES = {
    "summary": {},
    "by_latitude": {"by": ["lat"]},
    "moments": {"by": ["lat"], "columns": {"a": "std(v)", "b": "sum(i)", "c": "missing(i)", "d": "var(i, ddof=1)"}},
    "by_label": {"select": {"lat": 60}, "by": ["run"], "columns": {"a": "sum(v)", "b": "sum(co2)", "c": "sum(tilt)"}},
    "by_month": {"by": ["time.year", "time.month"], "columns": {"a": "sum(v)", "b": "sum(tilt)"}},
    "conditions": {"where": "lat > 5 and time > 2002", "columns": {"a": "sum(v)", "b": "sum(co2)"}},
    "subsets": {"by": ["zone"], "columns": {"a": "mean(v)", "b": "min(i)"}},
    "box": {"select": {"lon": {"min": -170, "max": -150}}, "by": ["file"], "columns": {"a": "max(v)"}},
    "map": {"by": ["lat", "lon"], "columns": {"a": "mean(v)"}},
    "of_map": {"from": "map", "weights": "area", "columns": {"a": "sum(a)"}},
    "zonal": {"by": ["lat"], "columns": {"a": "mean(v)"}},
    "of_zonal": {"from": "zonal", "weights": "area", "columns": {"a": "sum(a)"}},
}


def tables_of(workspace, rollups):
    random = np.random.default_rng(0)
    for run in range(2):
        workspace.netcdf(
            f"{run}.nc",
            time=("time", [365 * run, 365 * run + 40], days_since()),
            lat=("lat", [0.0, 60], LATITUDE),
            lon=("lon", [10.0, 200], LONGITUDE),
            v=("time lat lon", random.normal(size=(2, 2, 2))),
            i=("time lat lon", random.integers(0, 4, (2, 2, 2), "i2"), {"_FillValue": 3}),
            co2=("time", [1.0, 2]),
            tilt=("lat", [5.0, 6]),
        )
    workspace.tally(
        {
            "datasets": {"d": {"files": "data", "labels": "{run:int}.nc", "rollups": rollups}},
            "groupings": {"zone": {"subsets": {"equator": {"lat": 0}, "all": {"lat": [0, 60]}}}},
            "tables": {name: {"from": "d", **table} for name, table in TABLES.items()},
        }
    )
    return {name: workspace.table(name) for name in TABLES}


@pytest.fixture(scope="module")
def direct(tmp_path_factory):
    return tables_of(Workspace(tmp_path_factory.mktemp("direct")), [])


@pytest.mark.parametrize(
    "rollups", [[["lat", "lon"]], [["time", "lat"]], [["time.month", "lat"]], [["run", "lat"], ["time"]]], ids=str
)
def test_tables_equal_those_read_from_the_files(workspace, direct, rollups):
    for name, table in tables_of(workspace, rollups).items():
        pd.testing.assert_frame_equal(table, direct[name], rtol=1e-12, obj=name)
