"""What shares mean for each statistic and with each other key, and that they are made once."""

from itertools import groupby

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import cubetally
from cubetally.engine import budget
from cubetally.engine.cubes import planning
from cubetally.engine.reduce import layout
from cubetally.query.shares import conservative, matrix
from cubetally.statistics import kernels
from cubetally.tables.cube import Cube
from cubetally.tables.stored import load_table
from support.grids import box, box_shares, cell_areas, regular, triangular, write_regions
from support.workspace import one_table

BOXES = {"a": (-20, 33, -31, 40), "b": (10, 70.5, 25, 200), "c": (1, 2, 3, 4), "d": (-80, 5, 7, 350)}
COLUMNS = {name: f"{name}(v)" for name in ("count", "missing", "min", "max", "sum", "mean", "var")}
COLUMNS |= {"q": "quantile(v, 0.3)", "cov": "cov(v, n)", "whole": "sum(n)"}
GROUPINGS = {"size": {"of": "n", "edges": [0, 30, 80]}, "half": {"subsets": {"all": {}, "north": {"lat": {"min": 0}}}}}
KEYS = {
    "time": lambda cells: cells,
    "lat": lambda cells: cells,
    "time.month": lambda cells: cells.assign(month=cells.time.dt.month),
    "size": lambda cells: cells[cells.n <= 80].assign(size=lambda own: 30 * (own.n >= 30)),
    "half": lambda cells: pd.concat([cells.assign(half="all"), cells[cells.lat >= 0].assign(half="north")]),
}


def by_hand(cells):
    valid = cells.dropna()
    v, n, w = valid.v.to_numpy(), valid.n.to_numpy(), valid.w.to_numpy()
    counts = {"count": len(v), "missing": len(cells) - len(v), "whole": cells.n @ cells.w}
    if not len(v):
        return counts
    (var, cov), _ = np.cov(v, n, aweights=w, ddof=0)
    q = float(np.quantile(v, 0.3, weights=w, method="inverted_cdf"))
    return counts | {
        "min": v.min(),
        "max": v.max(),
        "sum": v @ w,
        "mean": v @ w / w.sum(),
        "var": var,
        "q": q,
        "cov": cov,
    }


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("by", "weights", "is_narrowed", "order"),
    [
        ([], None, False, "time lat lon"),
        (["time"], "area", False, "time lat lon"),
        (["time"], "days", True, "lon time lat"),
        (["time.month", "lat"], "area", True, "time lat lon"),
        (["size"], None, True, "lat lon time"),
        (["half", "time.month"], "area", False, "time lon lat"),
    ],
)
def test_every_statistic(tmp_path, monkeypatch, compiled, by, weights, is_narrowed, order):
    monkeypatch.setattr(kernels, "FEWEST_CELLS", 1 if compiled else 2**30)
    monkeypatch.setattr(layout, "MANY_ROWS", 1 if compiled else 2**30)
    random, grid = np.random.default_rng(0), regular(12)
    ds = grid.expand_dims(time=pd.date_range("2001-01-01", periods=9, freq="9D"))
    ds["v"] = (ds.v + random.normal(size=ds.v.shape)).where(random.random(ds.v.shape) > 0.2)
    ds["n"], ds["days"] = (ds.v.dims, random.integers(0, 100, ds.v.shape)), ("time", random.random(9))
    groupings = GROUPINGS | {
        "region": write_regions(tmp_path / "r.json", **{k: [box(*ends)] for k, ends in BOXES.items()})
    }
    narrowing = {"select": {"lon": {"min": -20, "max": 100}}, "where": "n > 15"} if is_narrowed else {}
    zarr = tmp_path / "a.zarr"
    ds.transpose(*order.split()).to_zarr(zarr, consolidated=False, encoding={"v": {"chunks": (4, 4, 4)}})
    found = cubetally.table(
        zarr, by=["region", *by], groupings=groupings, weights=weights, columns=COLUMNS, min_coverage=0, **narrowing
    )

    factor = {None: 1, "area": xr.DataArray(cell_areas(grid), dims=grid.v.dims), "days": ds.days}[weights]
    shares = {name: xr.DataArray(box_shares(grid, *ends), dims=grid.v.dims) for name, ends in BOXES.items()}
    cells = pd.concat(
        ds.assign(w=share * factor, region=name).to_dataframe().reset_index() for name, share in shares.items()
    )
    cells = cells.query("w > 0 and n > 15 and (lon <= 100 or lon >= 340)" if is_narrowed else "w > 0")
    for key in by:
        cells = KEYS[key](cells)
    expected = pd.DataFrame([by_hand(own) for _, own in cells.groupby(list(found.columns[: len(by) + 1]))])
    for name in COLUMNS:
        np.testing.assert_allclose(found[name].to_numpy(float), expected[name], rtol=1e-9, atol=1e-9, err_msg=name)


def test_a_row_for_each_variable(tmp_path):
    ds = regular(10).assign(ones=lambda ds: ds.v * 0 + 1, level=("z", [1.0, 3]))
    region = write_regions(tmp_path / "r.json", r=[box(0, 10, 5, 20)])
    table = cubetally.table(
        ds, by="region", groupings={"region": region}, variables=["ones", "level"], statistics=["sum"]
    )
    assert table.set_index("variable")["sum"].to_dict() == {"ones": 1.5, "level": 4}


def test_shares_are_made_once_for_each_grid(workspace, monkeypatch):
    made, regridded = [], conservative.regridded
    monkeypatch.setattr(conservative, "regridded", lambda *grids: made.append(grids) or regridded(*grids))
    (workspace.folder / "data").mkdir()
    config = one_table(
        {"by": ["model", "to"], "columns": {"m": "mean(v)"}}, {"groupings": {"to": {"grid": 45}}}, labels="{model}.nc"
    )

    def run_with(**steps):
        for name, step in steps.items():
            regular(step).to_netcdf(workspace.folder / "data" / f"{name}.nc")
        matrix.CACHE._held.clear()  # as in a new job
        workspace.tally(config)
        return len(made)

    assert run_with(a=10, b=10, c=20) == 2
    assert run_with(d=10) == 2
    for path in (workspace.results / ".cubetally" / "shares").iterdir():
        content = bytearray(path.read_bytes())
        content[-20] ^= 1
        path.write_bytes(content)
    assert run_with(e=10) == 3
    table = workspace.table().set_index("model").m
    assert table["a"].tolist() == table["d"].tolist() == table["e"].tolist()


@pytest.mark.parametrize("compiled", [False, True])
def test_spells_and_functions_along_time_follow_each_cell_with_a_share(tmp_path, monkeypatch, compiled):
    monkeypatch.setattr(kernels, "FEWEST_CELLS", 1 if compiled else 2**30)
    grid = regular(30)
    wet = np.random.default_rng(1).random((40, *grid.v.shape)) > 0.4
    ds = grid.assign(v=(("time", "lat", "lon"), wet * 1.0)).assign_coords(time=pd.date_range("2001", periods=40))
    region = write_regions(tmp_path / "r.json", **{name: [box(*ends)] for name, ends in BOXES.items()})
    columns = {"longest": "longest_spell(v > 0)", "number": "spells(v > 0, 3)", "change": "sum(diff(v))"}
    found = cubetally.table(ds, by="region", groupings={"region": region}, columns=columns)
    for row, ends in zip(found.itertuples(), BOXES.values(), strict=True):
        shares = box_shares(grid, *ends)
        lengths = [len(list(run)) for series in wet[:, shares > 0].T for holds, run in groupby(series) if holds]
        assert (row.longest, row.number) == (max(lengths), sum(length >= 3 for length in lengths))
        assert row.change == pytest.approx((shares * (1.0 * wet[-1] - wet[0])).sum())


@pytest.mark.parametrize("block_cells", [128, 1024])
@pytest.mark.parametrize("by", [[], ["time"]])
def test_blocks_smaller_than_the_grid_or_than_a_row(tmp_path, monkeypatch, block_cells, by):
    """With the first, a grid is too large to be held whole. With the second, a running state spans the blocks."""
    monkeypatch.setattr(budget, "LARGEST_BLOCK", block_cells)
    monkeypatch.setattr(matrix, "MOST_LISTED_CELLS", block_cells)
    monkeypatch.setattr(kernels, "FEWEST_CELLS", 1)
    monkeypatch.setattr(layout, "MANY_ROWS", 1)
    grid = regular(12, -180)
    values = np.random.default_rng(2).random((7, *grid.v.shape))
    ds = grid.assign(v=(("time", "lat", "lon"), values))
    areas = [box_shares(grid, y, y + 90, x, x + 90) * cell_areas(grid) for y in (-90, 0) for x in range(0, 360, 90)]
    totals = np.einsum("tyx,ryx->tr", values, areas)
    found = cubetally.table(ds, by=[*by, "to"], groupings={"to": {"grid": 90}}, columns={"s": "sum(v)"})
    np.testing.assert_allclose(found.s, totals.ravel() if by else totals.sum(axis=0))

    region = write_regions(tmp_path / "r.json", r=[box(*BOXES["c"])])
    found = cubetally.table(ds, by=[*by, "r"], groupings={"r": region}, columns={"s": "sum(v)"})
    totals = (values * box_shares(grid, *BOXES["c"])).sum(axis=(1, 2))
    np.testing.assert_allclose(found.s, totals if by else totals.sum())


def test_a_regridded_table_may_be_a_cube(workspace, monkeypatch):
    monkeypatch.setattr(planning, "PARTIAL_BYTES", 0)
    monkeypatch.setattr(planning, "REGION_ROWS", 2000)
    (workspace.folder / "data").mkdir()
    ds = regular(12, -180).expand_dims(time=pd.date_range("2001", periods=6))
    ds["v"] = ds.v * np.arange(1, 7)[:, None, None]
    ds.to_netcdf(workspace.folder / "data" / "a.nc")
    table, groupings = {"by": ["time", "to"], "columns": {"m": "mean(v)"}}, {"to": {"grid": 6}}
    config = one_table(table | {"formats": ["netcdf"]}, {"groupings": groupings})
    config["tables"]["again"] = {"from": "t", "by": ["whole"], "columns": {"s": "sum(m)"}}
    groupings["whole"] = {"grid": 360}
    workspace.tally(config)
    assert isinstance(load_table(workspace.results / ".cubetally" / "results" / "t.table"), Cube)
    written = xr.load_dataset(workspace.results / "tables" / "t.nc")
    np.testing.assert_allclose(
        written.m, ds.v.sel(lat=written.lat, lon=(written.lon + 180) % 360 - 180, method="nearest")
    )
    assert written.lon_bnds[-1].values.tolist() == [354, 360]
    assert workspace.table("again").s[0] == pytest.approx(float((ds.v * cell_areas(ds)).sum()))


def test_groups_that_no_cell_is_in(tmp_path):
    region = write_regions(tmp_path / "r.json", far=[box(-50, -40, 0, 10)])
    for source in (regular(10).isel(lat=[0, 1]), (mesh := triangular()).isel(cell=mesh.lat > 60)):
        with pytest.warns(cubetally.DataWarning, match="no cell is left"):
            assert cubetally.table(source, by="r", groupings={"r": region}, columns={"m": "mean(v)"}).empty
