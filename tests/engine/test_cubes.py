"""A table that is made region by region equals the one that is made in the usual way, and NumPy's."""

from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
import xarray as xr

import cubetally
from cubetally.config.specs import Reading
from cubetally.engine.cubes import planning
from cubetally.engine.files import open_joined
from cubetally.errors import UserError
from cubetally.io.source import whole
from cubetally.pipeline.paths import OutputPaths
from cubetally.query.attachments.from_table import table_column
from cubetally.tables.cube import Cube, CubeArray
from cubetally.tables.stored import load_table
from support.regions import in_regions
from support.workspace import LATITUDE, LONGITUDE, days_since, one_table

pytestmark = pytest.mark.filterwarnings("ignore::cubetally.DataWarning")
LAT, LON, STEPS = np.linspace(60, -60, 5), np.arange(0.0, 360, 60), 4 * 70


def write_archive(workspace, seed=0, chunk=None):
    """Six-hourly files of unequal lengths and chunks: floats with gaps, and integers with a fill value."""
    rng = np.random.default_rng(seed)
    v = rng.normal(size=(STEPS, 5, 6)).astype("f4")
    v[rng.random(v.shape) < 0.1], v[:, 0, 0] = np.nan, np.nan
    n = rng.integers(-3, 400, v.shape).astype("i2")
    n[:8, 1] = -1
    edges = [0, *sorted(rng.choice(np.arange(2, STEPS - 1, 2), 3, replace=False)), STEPS]
    for at, (first, last) in enumerate(pairwise(edges)):
        chunks = {"chunksizes": chunk or (min(int(rng.integers(1, 9)), last - first), *rng.integers(2, 6, 2))}
        workspace.netcdf(
            f"{9 - at}.nc",
            storage={"v": chunks, "n": chunks},
            time=("time", np.arange(first, last) / 4, days_since()),
            lat=("lat", LAT, LATITUDE),
            lon=("lon", LON, LONGITUDE),
            v=("time lat lon", v[first:last], {"units": "K"}),
            n=("time lat lon", n[first:last], {"_FillValue": np.int16(-1)}),
        )
    return v[:, ::-1].astype("f8")  # as a table has it, from south to north


PLAIN = {f"{name}_{x}": f"{name}({x})" for name in ("count", "missing", "min", "max", "sum", "mean") for x in "vn"}
PLAIN |= {"q": "quantile(v, 0.9)", "m": "median(n)", "r": "sum(v > 0) / count(n) - max(abs(v))", "d": "max(diff(v))"}
DAILY = ["time.daily", "lat", "lon"]
DAYS = ["time.dayofyear", "lat", "lon"]
QUANTILES = {"q": "quantile(v, 0.9, method='median_unbiased')", "m": "median(n)"}
ZONES = {"zone": {"subsets": {"north": {"lat": {"min": 0}}, "middle": {"lat": {"min": -30, "max": 30}}}}}
TABLES = {
    "daily": ("dense", {"by": DAILY, "columns": PLAIN}),
    "steps": ("dense", {"by": ["lon", "time", "lat"], "columns": PLAIN, "select": {"lon": {"min": -70, "max": 70}}}),
    "hours": ("dense", {"by": ["time.month", "time.hour", "lon"], "columns": PLAIN, "where": "lat > -50"}),
    "files": ("dense", {"by": ["file", "time.month", "lat", "lon"], "columns": PLAIN, "select": {"time.hour": 6}}),
    "variables": ("dense", {"by": DAILY, "variables": ["v"]}),
    "mixed": ("partials", {"by": DAILY}),
    "bands": (
        "dense",
        {"by": ["time.date", "b"], "columns": PLAIN, "groupings": {"b": {"of": "lat", "edges": [-90, -80, 0, 50]}}},
    ),
    "where": ("partials", {"by": DAILY, "columns": PLAIN, "where": "n > 350"}),
    "weights": ("partials", {"by": ["time", "lon"], "columns": {"m": "mean(v)", "s": "std(n)"}, "weights": "area"}),
    "spells": ("partials", {"by": ["time.monthly", "lat", "lon"], "columns": {"s": "longest_spell(v > 0)"}}),
    "coverage": ("partials", {"by": DAILY, "columns": {"m": "mean(v)", "c": "coverage(v)"}, "min_coverage": 0.8}),
    "histogram": (
        "partials",
        {
            "by": ["time.daily", "b"],
            "columns": {"n": "count(v)"},
            "groupings": {"b": {"of": "v", "edges": [-9, 0, 1, 9]}},
        },
    ),
    "subsets": ("partials", {"by": ["time", "zone"], "columns": {"m": "max(n)"}, "groupings": ZONES}),
    "regridded": (
        "partials",
        {"by": ["time.daily", "g"], "columns": {"m": "mean(v)"}, "groupings": {"g": {"grid": 45}}},
    ),
    "thresholds": ("dense", {"by": DAYS, "columns": QUANTILES, "window": {"time.dayofyear": 5}}),
    "sparse_thresholds": (
        "partials",
        {"by": DAYS, "columns": QUANTILES, "window": {"time.dayofyear": 3}, "where": "n > 99"},
    ),
    "window": (
        "partials",
        {"by": ["time.dayofyear", "lat", "lon"], "columns": {"s": "std(v)"}, "window": {"time.dayofyear": 5}},
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_regions_give_the_usual_table(workspace, name):
    way, table = TABLES[name]
    write_archive(workspace, seed=len(name))
    table = table | ({} if "columns" in table else {"statistics": ["count", "max", "mean"]})
    usual = cubetally.grid(workspace.folder / "data", **table)
    with in_regions(60 if name in ("hours", "files", "spells", "histogram", "subsets", "bands") else 700) as made:
        cube = cubetally.grid(workspace.folder / "data", **table)
    assert made.pop(way) > 1 and made.popitem()[1] == 0
    xr.testing.assert_allclose(cube, usual, rtol=1e-12)
    assert {name: each.attrs for name, each in cube.variables.items()} == {
        name: each.attrs for name, each in usual.variables.items()
    }


def chain_of_tables(**first):
    daily = {"by": DAILY, "columns": {"high": "max(v)", "top": "max(n)"}, "formats": ["netcdf", "zarr"], **first}
    monthly = {"m": "mean(high)", "jump": "max(diff(high))", "gaps": "missing(top)", "rows": "count(lat)"}
    tables = {
        "daily": {"from": "d", **daily},
        "monthly": {"from": "daily", "by": ["time.monthly", "lat", "lon"], "columns": monthly, "formats": []},
        "global": {"from": "monthly", "weights": ["area", "time"], "columns": {"m": "mean(m)"}},
        "peaks": {"from": "d", "by": ["time.month"], "where": first.get("where"), "columns": {"n": "sum(v >= high)"}},
    }
    return {"datasets": {"d": {"files": "data", "attach": {"high": {"table": "daily"}}}}, "tables": tables}


@pytest.mark.parametrize("first", [{}, {"where": "n > 300"}])
def test_a_cube_is_read_as_any_table_is(workspace, first):
    v = write_archive(workspace)
    config = chain_of_tables(**first)
    workspace.tally(config | {"output": "usual"})
    with in_regions():
        workspace.tally(config)
    paths = OutputPaths(workspace.results)
    assert all(isinstance(load_table(paths.stored_table(name)), Cube) for name in ("daily", "monthly"))
    for name in config["tables"]:
        cube, usual = (cubetally.open_table(workspace.folder / output, name) for output in ("results", "usual"))
        xr.testing.assert_allclose(cube.to_xarray(), usual.to_xarray(), rtol=1e-12)
    usual = cubetally.open_grid(workspace.folder / "usual", "daily")
    with mock.patch("cubetally.pipeline.finished.tables.LAZY_CELLS", 0):
        lazy = cubetally.open_grid(workspace.results, "daily")
    assert lazy.high.chunks and float(lazy.high[3:40:7, 2, 1].max()) == float(usual.high[3:40:7, 2, 1].max())
    for grid in (lazy, xr.load_dataset(paths.tables / "daily.nc"), xr.open_zarr(paths.tables / "daily.zarr")):
        xr.testing.assert_identical(grid.load(), usual)
    if not first:
        np.testing.assert_array_equal(usual.high, np.fmax.reduce(v.reshape(70, 4, 5, 6), 1))


def test_files_share_the_decoded_chunks_of_an_attached_cube(workspace):
    write_archive(workspace)
    with in_regions():
        workspace.tally(chain_of_tables())
    cube, decoded = load_table(OutputPaths(workspace.results).stored_table("daily")), []
    with mock.patch.object(CubeArray, "chunk", autospec=True, side_effect=CubeArray.chunk) as decode:
        for _ in range(2):
            with open_joined([str(workspace.folder / "data/9.nc")], {}, Reading()) as ds:
                high = table_column(cube, "high", ds, {}).variable
                high.read(whole(high.shape))
            decoded.append(decode.call_count)
    assert decoded[0] == decoded[1] > 0


def test_a_window_wraps_round_between_regions():
    data = np.random.default_rng(7).normal(size=(3, 365, 2, 3))
    time = xr.date_range("2001", periods=3 * 365, calendar="noleap", use_cftime=True)
    array = xr.DataArray(data.reshape(-1, 2, 3), {"time": time}, ("time", "y", "x"), "v").chunk(time=10)
    with in_regions(600) as made:
        found = cubetally.grid(
            array, by=["time.dayofyear", "y", "x"], window={"time.dayofyear": 5}, columns={"m": "median(v)"}
        )
    assert made["dense"] > 2
    np.testing.assert_allclose(found.m, np.median([np.roll(data, k, 1) for k in range(-2, 3)], axis=(0, 1)))


@pytest.mark.parametrize(
    ("key", "rows", "chunk", "shards"),
    [("time.daily", 10**6, 16, 5), ("time.dayofyear", 60 * 30, 35, 2)],
    ids=["a bounded part of the input", "even parts of an axis that cannot grow"],
)
def test_regions_divide_the_work(workspace, key, rows, chunk, shards):
    write_archive(workspace, chunk=(1, 5, 6))
    config = one_table({"by": [key, "lat", "lon"], "columns": {"m": "max(v)"}, "formats": []})
    with in_regions(rows), mock.patch.object(planning, "REGION_CELLS", 2000):
        assert made_shards(workspace.tally(config)) == shards
    (name,) = config["tables"]
    assert load_table(OutputPaths(str(workspace.results)).stored_table(name)).grid.chunks == (chunk, 5, 6)


def made_shards(plan):
    return sum(len(job.items) for job in plan.schedule.jobs.values() if job.stage == "reduce")


def test_shards_are_kept_checked_and_made_again(workspace, capsys):
    from cubetally.cli.main import main

    v = write_archive(workspace, chunk=(1, 5, 6))
    config = {"datasets": {"d": {"files": "data"}}, "tables": {"daily": chain_of_tables()["tables"]["daily"]}}
    folder, last = workspace.results / ".cubetally/results/daily.shards", workspace.folder / "data/6.nc"
    with in_regions(), mock.patch.object(planning, "SHARD_CELLS", 1000):
        last.rename(workspace.folder / "later.nc")
        before = made_shards(workspace.tally(config))
        (workspace.folder / "later.nc").rename(last)
        added, shards = made_shards(workspace.tally(config)), sorted(folder.iterdir())
        assert len(shards) - before <= added <= len(shards) - before + 1 < len(shards)
        assert not workspace.tally(config).schedule.jobs

        content = bytearray(shards[0].read_bytes())
        content[40] ^= 1
        shards[0].write_bytes(content)
        with pytest.raises(UserError, match="is gone or damaged"):
            cubetally.open_grid(workspace.results, "daily")
        assert main(["verify", str(workspace.results)]) == 1
        assert f"{shards[0]}: altered" in capsys.readouterr().out
        assert made_shards(workspace.tally(config)) == 1
    assert main(["clean", str(workspace.results)]) == main(["verify", str(workspace.results)]) == 0
    high = cubetally.open_grid(workspace.results, "daily").high
    np.testing.assert_array_equal(high, np.fmax.reduce(v.reshape(70, 4, 5, 6), 1))


def test_a_damaged_file_is_named_and_then_skipped(workspace):
    v = write_archive(workspace, chunk=(1, 5, 6))
    steps = np.arange(STEPS, STEPS + 400) / 4
    grid = {"lat": ("lat", LAT, LATITUDE), "lon": ("lon", LON, LONGITUDE)}
    data = ("time lat lon", np.ones((400, 5, 6), "f4"), {"units": "K"})
    store = workspace.zarr("bad.zarr", {"time": 200}, time=("time", steps, days_since()), v=data, **grid)
    (store / "v" / "1.0.0").write_bytes(b"damaged")
    table = {"by": DAILY, "columns": {"high": "max(v)"}, "formats": []}
    with in_regions(900):
        assert "bad.zarr: chunk [1, 0, 0] of v" in workspace.refusal(one_table(table, {"output": "stopped"}))
        assert "Run the same command again" in workspace.refusal(one_table(table, on_bad_file="skip"))
        workspace.tally(one_table(table, on_bad_file="skip"))
        at_once = cubetally.grid(workspace.folder / "data", on_bad_file="skip", **table)
    for found in (cubetally.open_grid(workspace.results, "t"), at_once):
        np.testing.assert_array_equal(found.high, np.fmax.reduce(v.reshape(70, 4, 5, 6), 1))


def test_only_rows_have_a_limit():
    array = xr.DataArray(np.ones((40, 50)), dims=("y", "x"), name="v")
    with in_regions(500), mock.patch("cubetally.limits.TABLE_ROWS", 1000):
        assert cubetally.grid(array, by=["y", "x"], columns={"n": "sum(v)"}).n.sum() == 2000
        with pytest.raises(UserError, match=r"the limit is 1,000.*no limit without csv and parquet"):
            cubetally.table(array, by=["y", "x"], columns={"n": "sum(v)"})


def test_a_cube_is_drawn_and_reported(workspace):
    from cubetally.pipeline.stages import report

    write_archive(workspace)
    config = {"datasets": {"d": {"files": "data"}}, "tables": {"daily": chain_of_tables()["tables"]["daily"]}}
    with in_regions(900):
        workspace.tally(config)
    with mock.patch.object(report, "MOST_DRAWN_ROWS", 60), mock.patch("cubetally.report.figures.draw") as draw:
        report.run_figure(OutputPaths(workspace.results), "daily", "{}", "2000")
    table, plot, _ = draw.call_args.args
    assert len(table) == 60 and plot == {"title": "daily (the first 60 of 2,100 rows)"}
    report.run(OutputPaths(workspace.results))
    assert "2,100 rows" in (workspace.results / "report.html").read_text()


def test_a_value_past_the_dtype_stops_a_cube(workspace):
    write_archive(workspace)
    with in_regions(), pytest.raises(UserError, match="uint8 cannot hold"):
        cubetally.grid(workspace.folder / "data", by=DAILY, columns={"n": {"expression": "sum(n)", "dtype": "uint8"}})


@pytest.mark.parametrize("as_cube", [False, True])
def test_quantiles_for_each_cell_are_exact_however_long_the_series(as_cube):
    data = np.random.default_rng(5).normal(size=(40_000, 2, 2)).astype("f4")
    array = xr.DataArray(data, dims=("step", "y", "x"), name="v")
    with in_regions(2) if as_cube else mock.patch.object(planning, "FEWEST_ROWS", 5):
        table = cubetally.table(array, by=["y", "x"], columns={"q": "quantile(v, 0.95)"})
    np.testing.assert_allclose(table.q, np.quantile(data.astype("f8"), 0.95, axis=0).ravel(), rtol=1e-14)


def test_a_key_that_pools_the_grid_leaves_quantiles_to_the_sketch():
    data = np.random.default_rng(6).normal(size=(200, 200))
    grid = {"lat": ("lat", np.linspace(-80, 80, 200), LATITUDE), "lon": ("lon", np.arange(200.0), LONGITUDE)}
    ds = xr.Dataset({"v": (("lat", "lon"), data), "kind": (("lat", "lon"), np.ones(data.shape, int))}, grid)
    (found,) = cubetally.table(ds, by="kind", columns={"q": "quantile(v, 0.7)"}).q
    assert 0 < abs(found - np.quantile(data, 0.7)) < 0.01
