"""The config of docs/cdo.md against the real CDO, and each difference that the page explains."""

import shutil
import subprocess

import netCDF4
import numpy as np
import pytest

from support.manual import configs_in, follow
from support.workspace import LATITUDE, LONGITUDE, Workspace, days_since

pytestmark = pytest.mark.skipif(not shutil.which("cdo"), reason="cdo is not installed, so nothing is compared with it")

LATS, LONS = np.arange(-85.0, 90, 10), np.arange(5.0, 360, 10)
MONTH_ENDS = np.cumsum([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] * 3)
GAP = -999.0


def write_model(workspace, calendar="noleap", stamp=0.5):
    """Three years of months, a file for each variable and year. `stamp` places the time within its bounds."""
    random = np.random.default_rng(1)
    ends = MONTH_ENDS if calendar == "noleap" else 30 * np.arange(1, 37)
    bounds = np.column_stack([np.append(0, ends[:-1]), ends]).astype(float)
    tas = 250 + 50 * np.cos(np.radians(LATS))[:, None] + random.normal(0, 5, (36, len(LATS), len(LONS)))
    tas += 0.1 * np.arange(36)[:, None, None]
    for name, values in {"tas": tas, "pr": tas / 100 + random.gamma(1, 0.1, tas.shape)}.items():
        stored = np.where(random.random(tas.shape) < 0.05, GAP, values)
        stored[:, 2, 3] = GAP
        for year in range(3):
            months = slice(12 * year, 12 * year + 12)
            workspace.netcdf(
                f"{name}_{year}.nc",
                time=("time", bounds[months] @ [1 - stamp, stamp], days_since(calendar=calendar, bounds="time_bnds")),
                time_bnds=("time nv", bounds[months]),
                lat=("lat", LATS, LATITUDE),
                lon=("lon", LONS, LONGITUDE),
                **{name: ("time lat lon", stored[months], {"_FillValue": GAP})},
            )
    for name in ("tas", "pr"):
        cdo(workspace, f"mergetime data/{name}_0.nc data/{name}_1.nc data/{name}_2.nc", f"{name}.nc")
    return workspace


def cdo(workspace, operators, output="out.nc"):
    """The last variable of the output, flat."""
    command = ["cdo", "-s", "-O", "-L", "-b", "F64", *operators.split(), output]
    subprocess.run(command, cwd=workspace.folder, check=True, capture_output=True)
    with netCDF4.Dataset(workspace.folder / output) as result:
        return list(result.variables.values())[-1][:].filled(np.nan).ravel()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    workspace = write_model(Workspace(tmp_path_factory.mktemp("model")))
    follow(workspace, configs_in("cdo.md")["Operators"])
    return workspace


@pytest.mark.parametrize(
    "operators",
    [
        *(f"{name} tas.nc" for name in ("zonmean", "timmean", "timstd", "timstd1", "ymonmean", "yearmax")),
        "yearmonmean tas.nc",
        "timcor tas.nc pr.nc",
        "ymonsub tas.nc -ymonmean tas.nc",
    ],
)
def test_operators_of_the_same_definition(model, operators):
    np.testing.assert_allclose(model.table(operators.split()[0]).tas, cdo(model, operators), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("operator", ["fldmean", "fldstd"])
def test_field_statistics_differ_only_by_the_shape_of_cells(model, workspace, operator):
    theirs = cdo(model, f"{operator} tas.nc")
    np.testing.assert_allclose(model.table(operator).tas, theirs, atol=0.03)

    cdo(model, "gridarea tas.nc", "areas.nc")
    ours = workspace.ask(
        {"by": ["time"], "weights": "area", "columns": {"tas": f"{operator.removeprefix('fld')}(tas)"}},
        files=str(model.folder / "tas.nc"),
        attach={"area": {"file": str(model.folder / "areas.nc"), "variable": "cell_area"}},
    )
    np.testing.assert_allclose(ours.tas, theirs, rtol=1e-9)


def test_a_trend_is_per_year_and_not_per_step(model, workspace):
    np.testing.assert_allclose(model.table("trend").tas, 12 * cdo(model, "trend tas.nc intercept.nc"), atol=0.02)

    write_model(workspace, calendar="360_day")
    ours = workspace.ask({"by": ["lat", "lon"], "columns": {"b": "slope(tas, time)"}})
    np.testing.assert_allclose(ours.b, 12 * cdo(workspace, "trend tas.nc intercept.nc"), atol=1e-9)


def test_cdo_puts_a_month_stamped_at_its_end_into_the_next(workspace):
    write_model(workspace, stamp=1)
    ours = workspace.ask({"by": ["time.month", "lat", "lon"], "columns": {"m": "mean(tas)"}})
    np.testing.assert_allclose(ours.m[ours.month == 12], cdo(workspace, "selmon,1 -ymonmean tas.nc"), rtol=1e-9)


def test_a_chain_of_operators_is_a_table_over_a_table(model, workspace):
    workspace.tally(
        {
            "datasets": {"d": {"files": str(model.folder / "tas.nc")}},
            "tables": {
                "maps": {
                    "select": {"lon": {"min": -170, "max": -120}, "lat": {"min": -5, "max": 5}, "time": 2002},
                    "by": ["lat", "lon"],
                    "columns": {"m": "mean(tas)"},
                },
                "t": {"from": "maps", "weights": "area", "columns": {"m": "mean(m)"}},
            },
        }
    )
    theirs = cdo(model, "fldmean -timmean -selyear,2002 -sellonlatbox,-170,-120,-5,5 tas.nc")
    np.testing.assert_allclose(workspace.table().m, theirs, rtol=1e-9)


def test_mergetime_counts_an_overlap_twice(model, workspace):
    for name in ("a.nc", "b.nc"):
        shutil.copy(model.folder / "data/tas_0.nc", workspace.folder / name)
    ours = workspace.ask({"by": ["lat", "lon"], "columns": {"s": "sum(tas)"}}, files="?.nc", overlap="keep")
    cdo(workspace, "mergetime a.nc b.nc", "both.nc")
    np.testing.assert_allclose(ours.s, cdo(workspace, "timsum both.nc"), rtol=1e-9)


@pytest.mark.parametrize(
    ("table", "ours", "theirs"),
    [
        ("timmean", "fldmean", "fldmean -timmean tas.nc"),
        ("ymonsub", "yearmax", "yearmax -ymonsub tas.nc -ymonmean tas.nc"),
    ],
)
def test_cdo_reads_the_grid_and_time_of_gridded_tables(model, table, ours, theirs):
    np.testing.assert_allclose(cdo(model, f"{ours} results/tables/{table}.nc"), cdo(model, theirs), rtol=1e-9)
