"""What shares mean for each statistic and with each other key, and that they are made once."""

from itertools import groupby

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import cubetally
from cubetally.engine import layout
from cubetally.query.shares import conservative, matrix
from cubetally.statistics import kernels
from support.grids import box, box_shares, cell_areas, regular, write_regions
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
